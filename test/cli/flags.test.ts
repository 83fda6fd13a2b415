import { expect, test } from 'vitest';
import { firstTarget } from '../../src/cli/query/reduce-target.js';
import { ignoredFlags } from '../../src/cli/query/request.js';
import { createClient } from '../../src/index.js';
import { createDatabase } from '../support/postgres.js';
import { serveForFile } from '../support/service.js';
import { pgfan } from './support.js';

const { dsn, name } = await createDatabase();
const { url, service, stream } = await serveForFile({
  connections: [
    { name: 'broken', dsn, discover: { sql: 'select nope' } },
    { name: 'eu1', dsn },
    { name: 'eu2', dsn, groups: ['big'] },
    { name: 'a', dsn, discover: { sql: 'select current_database()' } },
  ],
});
await service.gateway.fleet.whenReady();
const run = (...args: string[]) => pgfan(args, { PGFAN_URL: url });

test.each([
  ['query --once 1 --once 2 select', '--once takes one value'],
  ['query -c a.yaml --config=b.yaml select', '--config takes one value'],
  ['query --reduce a --reduce b select', '--reduce takes one value'],
  ['query --label --dry-run select', '--label has no value'],
  ['query --detach --fail-on-drift select', 'cannot go with --fail-on-drift'],
  ['check -c a.yaml -c b.yaml', '--config takes one value'],
  [`jobs --url ${url}/a list --url ${url}/b`, '--url takes one value'],
])('a flag is not lost in silence: %#', async (call, message) => {
  expect(await run(...call.split(' '))).toMatchObject({
    code: 2,
    stdout: '',
    stderr: expect.stringContaining(message),
  });
});

test("a later value overrides a wrapper script's default", async () => {
  const flags = '-t eu1 --format json --format csv -s work_mem=1MB -s Work_Mem=2MB'.split(' ');
  expect((await run('query', ...flags, 'show work_mem')).stdout).toBe('pgfan_target,work_mem\r\neu1,2MB\r\n');
});

test('one value may be given twice, and a value may look like a flag', async () => {
  const flags = '-t eu1 --format csv --format csv -s work_mem=1MB -s work_mem=1MB -p -Victor --param=--quiet';
  expect(
    await run('query', ...flags.split(' '), 'select concat($1::text, $2::text)', '--no-escape-formulas'),
  ).toMatchObject({
    code: 0,
    stdout: 'pgfan_target,concat\r\neu1,-Victor--quiet\r\n',
  });
  expect(await run('query', '--version')).toEqual(await run('--version'));
});

test('a flag without effect gets a warning, and the run goes on', async () => {
  expect(await run('query', '-q', '-t', 'eu1', '--dry-run', '--no-transaction', 'select 1')).toMatchObject({
    code: 0,
    stderr: expect.stringMatching(/^pgfan: --no-transaction does nothing with --dry-run.*\n$/),
  });
  expect(ignoredFlags({ escapeFormulas: false, quiet: true, notices: 'debug' })).toHaveLength(2);
  expect(ignoredFlags({ escapeFormulas: false, detach: true, format: 'csv' })).toHaveLength(2);
  expect(
    ignoredFlags({ escapeFormulas: false, format: 'csv', transaction: false, notices: 'debug' }),
  ).toEqual([]);
});

test("a job's CSV can go without escapes", async () => {
  const id = (await run('query', '--detach', '-t', 'eu1', `select '=1' as f`)).stdout.trim();
  const { stdout } = await run('jobs', 'wait', id, '--format', 'csv', '--no-escape-formulas');
  expect(stdout).toBe('pgfan_target,f\r\neu1,=1\r\n');
});

test.each([
  [['a.*'], []],
  [['eu?'], ['eu1']],
  [['e*2', 'eu1'], []],
  [['*'], ['eu*', 'broken']],
  [['big', 'a'], ['e*2']],
])('a reduce over %j without %j runs on the first target', async (target, exclude) => {
  const [start] = await stream({ targets: target, exclude, sql: 'select 1' });
  expect(await firstTarget(createClient({ url }), { target, exclude })).toBe(start.targets[0]);
});

test('--reduce takes a glob, and says why one gives it no target', async () => {
  const reduce = (glob: string) =>
    run('query', '-t', glob, 'select 2 n', '--reduce', 'select sum(n) from results', '--format', 'json');
  expect(JSON.parse((await reduce('a.*')).stdout).reduced).toMatchObject({
    target: `a.${name}`,
    rows: [['2']],
  });
  expect(await reduce('z*')).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('"z*" matches no target'),
  });
  expect(await reduce('broken.*')).toMatchObject({ code: 2, stderr: expect.stringContaining('"nope"') });
});
