import { expect, test } from 'vitest';
import { likelyFix } from '../../src/cli/check/advice.js';
import { runsInProcess } from '../../src/cli/open-client.js';
import { milliseconds, names, setting } from '../../src/cli/flags.js';
import { pointAt } from '../../src/cli/query/error-lines.js';
import { refuseBackslashCommands } from '../../src/cli/query/sql-source.js';
import { exitStatusOf, summaryLines } from '../../src/cli/query/summary.js';
import { FanOutTracker } from '../../src/cli/query/fan-out-tracker.js';
import { styleOf } from '../../src/cli/terminal/style.js';
import { JsonView } from '../../src/cli/views/json-views.js';
import { RowReorderBuffer } from '../../src/cli/views/rows-view.js';

const plain = styleOf({});

function summaryInput(results: Record<string, object | null>, more: any = {}, events: object[] = []) {
  const tracker = new FanOutTracker();
  const heard = Object.entries(results).filter(([, result]) => result);
  const status = heard.every(([, result]: any) => result.status === 'ok') ? 'ok' : 'partial';
  for (const event of [
    { type: 'start', id: 'q', targets: Object.keys(results) },
    { type: 'complete', target: 'a', command: 'UPDATE' },
    ...heard.map(([target, result]) => ({ type: 'result', target, noticesOmitted: 0, ...result })),
    ...events,
    ...(heard.length === Object.keys(results).length ? [{ type: 'end', status, durationMs: 12 }] : []),
  ])
    tracker.accept(event as any);
  return { tracker, request: {}, rowsPrinted: () => 0, ...more };
}

const ok = { status: 'ok' };
const failure = (status: string, safeToRetry: boolean, message: string, more = {}) => ({
  status,
  safeToRetry,
  error: { code: 'P0001', message, ...more },
});

test('groups identical errors, and sorts targets by what may have committed', () => {
  const results = {
    a: ok,
    b: failure('error', true, 'no', { detail: 'key 1' }),
    c: failure('error', false, 'no', { detail: 'key 2' }),
    d: failure('unknown', false, 'lost\x1b'),
    e: null,
  };
  const run = summaryInput(results, {
    rowsPrinted: (target: string) => (target === 'b' || target === 'a' ? 7 : 0),
  });
  expect(summaryLines(run, plain)).toEqual([
    'b, c: ERROR P0001: no',
    '  DETAIL (b): key 1',
    'd: UNKNOWN P0001: lost\\x1b',
    'Disregard the 7 rows printed for b: it did not succeed.',
    '',
    '5 targets: 1 ok, 2 failed, 2 unknown.',
    'Committed: a',
    'Nothing committed, safe to retry: b',
    'Part may have committed, check before a retry: c',
    'Unknown, may have committed, check before a retry: d, e',
  ]);
  expect(exitStatusOf(run)).toBe(1);
});

test('says committed only of what was', () => {
  const said = (more: object, events?: object[]) =>
    summaryLines(summaryInput({ a: ok }, more, events), plain).join();
  expect(said({})).toBe('1 target: 1 ok (12 ms). Committed.');
  expect(said({ request: { dryRun: true } })).toBe('1 target: 1 ok (12 ms). Dry run: rolled back.');
  expect(said({}, [{ type: 'complete', target: 'a', command: 'ROLLBACK' }])).toBe('1 target: 1 ok (12 ms).');
  expect(said({ quiet: true })).toBe('');
});

test('a failed read is not told about commits', () => {
  const fate = (text: string, request = {}) =>
    summaryLines(summaryInput({ a: failure('error', true, 'no') }, { source: { text }, request }), plain).at(
      -1,
    );
  for (const text of ["-- update\nSELECT 'delete'; table t;", 'with x as (select 1) table x'])
    expect(fate(text)).toBe('Safe to retry: a');
  expect(fate('call report()', { readOnly: true })).toBe('Safe to retry: a');
  for (const text of ['select 1; drop table t', 'with x as (delete from t) select', 'select 1 into t'])
    expect(fate(text)).toBe('Nothing committed, safe to retry: a');
});

test('a write whose rows a limit took is no success, unlike one cut by --max-rows', () => {
  const cut = { a: { ...ok, truncated: true } };
  expect(exitStatusOf(summaryInput(cut))).toBe(1);
  expect(summaryLines(summaryInput(cut, { quiet: true }), plain).at(-1)).toContain('Committed.');
  expect(exitStatusOf(summaryInput(cut, { request: { maxRows: 0 } }))).toBe(0);
  const job = { request: undefined };
  expect(exitStatusOf(summaryInput(cut, job))).toBe(1);
  expect(exitStatusOf(summaryInput(cut, job, [{ type: 'row', target: 'a', row: [] }]))).toBe(0);
});

test('a fan-out that its token made read-only is never called committed', () => {
  const start = { type: 'start', id: 'q', targets: ['a'], readOnly: true };
  expect(summaryLines(summaryInput({ a: ok }), plain).join()).toContain('Committed');
  expect(summaryLines(summaryInput({ a: ok }, {}, [start]), plain).join()).not.toContain('Committed');
});

test('drift is status 3 when asked for, and a comparison that left a target out is no success', () => {
  const status = (...groups: string[][]) =>
    exitStatusOf(
      summaryInput({ a: ok, b: ok }, { failOnDrift: true }, [
        { type: 'groups', groups: groups.map((targets) => ({ targets })) },
      ]),
    );
  expect([status(['a', 'b']), status(['a'], ['b']), status(['a']), status()]).toEqual([0, 3, 1, 1]);
});

test("points at an error's position, whatever comes before it", () => {
  const text = "select '😀';\r\n\tselect '日本', nope;";
  expect(pointAt({ text, file: 'dir/a.sql' }, { position: 28 }, plain)).toEqual([
    "  a.sql:2: select '日本', nope;",
    '                          ^',
  ]);
  expect(pointAt({ text: 'select 1;\n-- why\nvacuum t' }, { statement: 1 }, plain)).toEqual([
    '  LINE 3: vacuum t',
  ]);

  const long = `select ${'1, '.repeat(200)}nope${', 1'.repeat(200)}`;
  const [line, caret] = pointAt(
    { text: long },
    { position: 608 },
    styleOf({ isTTY: true }, { NO_COLOR: '1' }),
  );
  expect([line!.length < 80, line!.indexOf('nope')]).toEqual([true, caret!.indexOf('^')]);
});

test("refuses psql's commands, but no backslash in quotes or comments", () => {
  expect(() => refuseBackslashCommands({ text: 'select 1;\r\n\\connect x', file: 'a.sql' })).toThrow(
    'a.sql:2: \\connect is a psql command',
  );
  expect(() => refuseBackslashCommands({ text: 'copy t from stdin\n1\n\\.\n' })).toThrow(/line 3.*COPY/);
  for (const text of ["select '\\d', E'\\'', $$\n\\d$$ -- \\d", "select 'it\\'s \\n'", 'select "\\"'])
    expect(() => refuseBackslashCommands({ text })).not.toThrow();
});

test('flags', () => {
  expect(['250ms', '1.5s', '2MIN'].map(milliseconds)).toEqual([250, 1500, 120_000]);
  for (const text of ['30', '0s', '99d', 's']) expect(() => milliseconds(text)).toThrow(/with its unit/);
  expect(names('b, c\nd', ['a'])).toEqual(['a', 'b', 'c', 'd']);
  expect(() => names('')).toThrow(/must be a name/);
  expect(setting('search_path=a=b')).toEqual({ search_path: 'a=b' });

  const both = { PGFAN_URL: 'u', PGFAN_CONFIG: 'c' };
  expect([
    runsInProcess({ config: 'c' }, both),
    runsInProcess({ db: ['d'] }, both),
    runsInProcess({}, { PGFAN_CONFIG: 'c' }),
    runsInProcess({ url: 'u' }, { PGFAN_CONFIG: 'c' }),
    runsInProcess({}, both),
    runsInProcess({}, {}),
  ]).toEqual([true, true, true, false, false, false]);
});

test('rows wait for their turn, within a bound', () => {
  const order = new RowReorderBuffer(['a', 'b', 'c']);
  for (const target of ['c', 'b', 'a']) {
    order.startStatement(target, []);
    order.add(target, [target]);
  }
  order.finish('c', true);
  expect(order.takeInOrder().map(({ target }) => target)).toEqual(['a']);
  order.add('b', ['x'.repeat(5_000_000)]);
  expect(order.isFull).toBe(true);
  order.finish('b', false);
  expect([order.isFull, order.takeAll().map(({ rows }) => rows)]).toEqual([false, [[['c']]]]);
  expect(['a', 'b', 'c'].map((target) => order.rowsReleased(target))).toEqual([1, 0, 1]);
});

test('an answer too large for JSON is refused whole', async () => {
  const printed: string[] = [];
  const view = new JsonView({ print: (lines: string[]) => printed.push(...lines) } as any, 500);
  for (const event of [
    { type: 'start', id: 'q', targets: ['a'] },
    { type: 'columns', target: 'a', columns: [] },
    { type: 'row', target: 'a', row: ['x'.repeat(500)] },
    { type: 'result', target: 'a', status: 'ok' },
    { type: 'end', status: 'ok', durationMs: 1 },
  ])
    view.accept({ ...event, raw: JSON.stringify(event) } as any);
  await view.finish();
  expect([printed, view.missingOutput]).toEqual([[], expect.stringMatching(/too large.*--format ndjson/)]);
});

test('advice fits the cause', () => {
  const fix = (code: string, message: string) => likelyFix({ code, message });
  expect(fix('28000', 'no pg_hba.conf entry for host')).toContain('Add a line');
  expect(fix('08001', 'getaddrinfo ENOTFOUND db')).toContain('DNS');
  expect(fix('08001', 'timed out after 10 ms while asking for TLS')).toContain('firewalls');
  expect(fix('08001', 'the TLS handshake failed: self-signed certificate')).toContain('sslrootcert');
});

test('advice names flags, and a statement that needs no transaction gets some', () => {
  const hintOf = (more: object) =>
    summaryLines(summaryInput({ a: failure('error', true, 'no', more) }), plain)[1];
  expect(hintOf({ code: '25001', routine: 'PreventInTransactionBlock' })).toContain('--no-transaction');
  expect(hintOf({ hint: 'Set reduce.allowPartial to go on.' })).toBe('  HINT: Add --allow-partial to go on.');
  expect(hintOf({ code: '2D000' })).toBe('');
});

test('a rollout names the targets that had the key, and counts its key as a write', () => {
  const tracker = new FanOutTracker();
  for (const event of [
    { type: 'start', id: 'q', targets: ['a', 'b', 'c'] },
    { type: 'complete', target: 'a', command: 'SELECT' },
    { type: 'result', target: 'a', ...ok },
    { type: 'result', target: 'b', ...ok, alreadyApplied: true },
    { type: 'result', target: 'c', ...failure('error', true, 'no') },
    { type: 'end', status: 'partial', durationMs: 12 },
  ])
    tracker.accept(event as any);
  const lines = summaryLines({ tracker, request: { once: 'k' }, rowsPrinted: () => 0 } as any, plain);
  expect(lines.slice(-3)).toEqual([
    'Committed: a',
    'Already applied: b',
    'Nothing committed, safe to retry: c',
  ]);
});
