import { expect, test } from 'vitest';
import { NoticePrinter } from '../../src/cli/query/notice-printer.js';
import { styleOf } from '../../src/cli/terminal/style.js';
import { TableFormat } from '../../src/cli/views/table-format.js';
import { createDatabase } from '../support/postgres.js';
import { copies, serveForFile } from '../support/service.js';
import { ON_SCREEN, pgfan } from './support.js';

const usual = await createDatabase('create table t as select 1 n');
const odd = await createDatabase('create table t as values (0), (2); alter table t rename column1 to n');
const connections = copies(30, usual.dsn, { pool: { max: 1 } });
connections[14]!.dsn = odd.dsn;
const { service } = await serveForFile({ connections });
const piped = (...args: string[]) => pgfan(args, { PGFAN_URL: service.url });
const onScreen = async (...args: string[]) => {
  const { stderr, ...rest } = await pgfan(args, { PGFAN_URL: service.url, ...ON_SCREEN });
  return { ...rest, stderr: stderr.replaceAll('\x1b[K', '').replace(/\r(\[[^\r]*)?/g, '') };
};
const lineCount = (text: string) => text.split('\n').length - 1;

test('identical command tags are one line on a screen, and one a target in a pipe', async () => {
  const sql = 'update t set n = n';
  expect((await onScreen('query', sql)).stdout.split('\n')).toEqual([
    'count  command   targets',
    expect.stringMatching(/^[- ]+$/),
    expect.stringMatching(/^ {3}29 {2}UPDATE 1 {2}t1, t2, .* and \d+ more$/),
    '    1  UPDATE 2  t15',
    '',
  ]);
  expect(lineCount((await piped('query', sql)).stdout)).toBe(32);
  expect((await onScreen('query', '-t', 't1,t15', sql)).stdout).toBe(
    'target  command\n------  --------\nt1      UPDATE 1\nt15     UPDATE 2\n',
  );
});

test("neighbours with the same rows are a range in a screen's table, and never in CSV", async () => {
  const id = (await piped('query', '--detach', 'table t order by n')).stdout.trim();
  expect((await onScreen('jobs', 'wait', id)).stdout.split('\n').slice(2)).toEqual([
    't1 ... t14 (14)   1',
    't15               0',
    't15               2',
    't16 ... t30 (15)  1',
    '',
  ]);
  expect(lineCount((await piped('jobs', 'wait', id)).stdout)).toBe(33);
  expect(lineCount((await onScreen('jobs', 'wait', id, '--format', 'csv')).stdout)).toBe(32);
  expect((await onScreen('jobs', 'cancel', id)).stdout).toMatch(/^count .*\n.*\n +30 {2}ok .* more\n$/);
});

test('a range waits while it grows, and is printed once it stops', () => {
  const format = new TableFormat(styleOf({ isTTY: true }, { NO_COLOR: '1' }));
  const targets = Array.from({ length: 20 }, (_, index) => `t${index + 1}`);
  format.observe({ type: 'start', id: 'q', targets });
  const columns = [{ name: 'n', type: 'int4' }] as any;
  const print = (names: string[], value = '1') => [
    ...format.lines(names.map((target) => ({ target, statement: 0, columns, rows: [[value]] }))),
  ];
  expect([...print(targets.slice(0, 6)), ...print(targets.slice(6, 12))]).toEqual([]);
  expect(print([]).slice(2)).toEqual(['t1 ... t12 (12)  1']);
  expect([...print(['t13']), ...print(['t14'], '2')]).toEqual(['t13              1']);
  expect([...format.closingLines()]).toEqual(['t14              2']);
});

test('a notice that every target sends is shown for the first, and counted for the rest', async () => {
  const sql = 'drop table if exists gone';
  const notices = (text: string) => text.split('\n').filter((line) => line.includes('NOTICE'));
  expect(notices((await onScreen('query', sql)).stderr)).toEqual([
    expect.stringMatching(/^t\d+: NOTICE: table "gone"/),
    expect.stringMatching(/^t\d+, t\d+, t\d+ and 26 more: NOTICE: table "gone"/),
  ]);
  expect(notices((await piped('query', sql)).stderr)).toHaveLength(30);
});

test('no notice goes uncounted, however many differ', () => {
  const lines: string[] = [];
  const errStyle = styleOf({ isTTY: true, columns: 20_000 }, { NO_COLOR: '1' });
  const printer = new NoticePrinter({ errStyle, printErr: (more) => lines.push(...more) }, 11);
  const send = (target: string, message: string) =>
    printer.print(target, { severity: 'NOTICE', code: '00000', message });
  for (const target of 'aabbc') send(target, 'tick');
  expect(lines).toEqual(['a: NOTICE: tick', 'a: NOTICE: tick']);
  for (let index = 0; index < 300; index++) send('a', String(index).padEnd(10_000, 'x'));
  expect(lines).toContain('b, c (3 times): NOTICE: tick');
  printer.flush();
  expect(lines).toHaveLength(303);
});

test('nearly all targets are given by their exceptions', async () => {
  const sql = 'update t set n = n / (case n when 1 then 0 else 1 end)';
  expect((await onScreen('query', sql)).stderr).toContain('safe to retry: all 30 targets except t15\n');
  expect((await piped('query', sql)).stderr).toMatch(/safe to retry: t1, t2, .*t14, t16, .*t30\n/);
});

test('check gives many alike connections one row', async () => {
  const { stdout } = await onScreen(
    'check',
    ...copies(12, usual.dsn).map(({ name, dsn }) => `${name}=${dsn}`),
  );
  expect(stdout).toMatch(
    /-\nt1 \.\.\. t12 \(12\) +ok .*\n\nmax_prepared_transactions [^]*\n\nThe settings are valid. 12 of 12/,
  );
});
