// The Query view's logic, without a browser.
import fc from 'fast-check';
import { describe, expect, onTestFinished, test } from 'vitest';
import { createClient } from '../../src/client/client.js';
import { barsOf, linesOf } from '../../src/console/query/chart-data.js';
import { loadCatalog, suggest } from '../../src/console/query/completion.js';
import { csvOf } from '../../src/console/query/csv.js';
import { differenceOf } from '../../src/console/query/difference.js';
import { groupErrors, marksOf } from '../../src/console/query/errors.js';
import { findingsOf, isWhole, statusOf } from '../../src/console/query/findings.js';
import { DEFAULT_WRITE_OPTIONS, readRequest, writeRequest } from '../../src/console/query/request.js';
import { MAX_NOTICES, QueryRun } from '../../src/console/query/run.js';
import { ALL, TargetList } from '../../src/console/query/selection.js';
import { MAX_ROWS } from '../../src/console/ui/grid/merge.js';
import { sortRows } from '../../src/console/ui/grid/sort.js';
import { startFaultProxy } from '../support/fault-proxy.js';
import { createDatabase } from '../support/postgres.js';
import { DISCOVER, schemasSql } from '../support/schemas.js';
import { eventually, serveForFile } from '../support/service.js';

const db = await createDatabase(`${schemasSql(['a', 'b', 'c'])}
  create table a.odd (n int); create table b.odd (n int); create table c.odd (n text);
  create table log (n int); create table "Order Lines" ("user" text, qty int); create domain amount as numeric`);
const { url, service } = await serveForFile({
  connections: [{ name: 's', dsn: db.dsn, groups: ['every'], discover: DISCOVER }],
});
await service.gateway.fleet.whenReady();
const client = createClient({ url });
const NAMES = ['s.a', 's.b', 's.c'];

const draftOf = (sql: string, more = {}): any => ({
  sql,
  selection: ALL,
  form: 'rows',
  totalsOn: '',
  ...more,
});
const read = (sql: string, more = {}) => readRequest(draftOf(sql, more), NAMES);
const write = (sql: string, options = {}) =>
  writeRequest(draftOf(sql), NAMES, { ...DEFAULT_WRITE_OPTIONS, ...options }, false);

async function finish(run: QueryRun) {
  await run.done;
  const state = run.state.get();
  const told = findingsOf(run.request, state).map(({ title, text }) => `${title} ${text}`);
  return { ...state, run, told, status: statusOf(run.request, state) };
}
const ran = (request: any) => finish(new QueryRun(client, request));

describe('a run', () => {
  test('drops the rows of a target that fails after giving some, and says so', async () => {
    const state = await ran(
      read(`select g, 1 / (case when who = 'b' then 3 - g else 1 end) from t, generate_series(1, 3) g`),
    );
    expect(state.tables[0]!.rows.map(([target]) => target).join()).toBe('s.a,s.a,s.a,s.c,s.c,s.c');
    expect(state).toMatchObject({
      status: 'partial',
      told: ['Partial result. The rows of 1 of 3 targets are missing: s.b.'],
    });
    expect(isWhole(state)).toBe(false);
  });

  test('keeps apart the tables of different statements and of different columns', async () => {
    const { tables } = await ran(read('select 1; set local work_mem = 8000; select * from odd'));
    expect(tables.map(({ statement, targets }) => [statement, targets])).toEqual([
      [0, NAMES],
      [2, ['s.a', 's.b']],
      [2, ['s.c']],
    ]);
  });

  const IGNORES_CANCEL = `do $$ declare until timestamptz := clock_timestamp() + '6 s'; begin
    while clock_timestamp() < until loop
      begin perform pg_sleep(1); exception when query_canceled then null; end;
    end loop; end $$`;

  test.each([
    ['confirmed', 'select generate_series(1, 2000000000)'],
    ['not confirmed', `select generate_series(1, 35000); ${IGNORES_CANCEL}`],
  ])('stops a read that has more rows than there is room for, and keeps them (cancel %s)', async (_, sql) => {
    const state = await ran(read(sql));
    expect(state.tables[0]!.rows).toHaveLength(MAX_ROWS);
    expect(state).toMatchObject({ status: 'partial', told: [expect.stringMatching(/^The result is cut/)] });
    expect(groupErrors(state)).toEqual([]);
  });

  test('never stops a write for its rows', async () => {
    const state = await ran(write('select generate_series(1, 34000); insert into log values (1)'));
    expect(state.told).toEqual([
      'Committed on 3 targets.',
      'The result is cut. The console had room for 100,000 rows.',
    ]);
    expect(await db.query('delete from log returning n')).toHaveLength(3);
  });

  test('cuts totals that have too many rows', async () => {
    const state = await ran(
      read('select 1', { form: 'totals', totalsSql: 'select generate_series(1, 150000)' }),
    );
    expect(state.told).toEqual(['The result is cut. The console had room for 100,000 rows of 150,000.']);
    expect(state.reduced!.truncated).toBe(true);
  });

  test('marks partial totals', async () => {
    const state = await ran(
      read('select n + 1 from odd', {
        form: 'totals',
        totalsSql: 'select count(*) from results',
        allowPartial: true,
      }),
    );
    expect(state).toMatchObject({
      status: 'partial',
      told: ['Partial totals. They lack rows of 1 of 3 targets: s.c.'],
    });
  });

  test.each([read, write])('keeps only the latest notices (%#)', async (requestOf) => {
    const state = await ran(
      requestOf(`do $$ begin for i in 1..2000 loop raise notice '%', i; end loop; end $$`),
    );
    expect([state.notices.length, state.noticeCount, state.notices.at(-1)!.message]).toEqual([
      MAX_NOTICES,
      6000,
      '2000',
    ]);
  });

  test.each([read, write])('takes a cancel that comes before its start (%#)', async (requestOf) => {
    const run = new QueryRun(client, requestOf('select pg_sleep(60)'));
    run.cancel();
    expect((await finish(run)).status).toBe('canceled');
  });

  test('follows a write through a lost connection, and knows nothing of one that it abandons', async () => {
    const proxy = await startFaultProxy({ host: '127.0.0.1', port: Number(new URL(url).port) });
    onTestFinished(() => proxy.close());
    const run = new QueryRun(
      createClient({ url: `http://127.0.0.1:${proxy.port}` }),
      write('select pg_sleep(60)'),
    );
    await eventually(() =>
      expect(run.state.get().targets.map(({ status }) => status)).toEqual(['running', 'running', 'running']),
    );
    proxy.cut();
    await client.jobs.cancel(run.state.get().id!);
    expect(await finish(run)).toMatchObject({
      status: 'canceled',
      told: ['Nothing was committed on any target.'],
    });

    const abandoned = new QueryRun(client, write('select 1'));
    abandoned.abandon();
    const { status, told } = await finish(abandoned);
    expect([status, told[1]]).toEqual([
      'unknown',
      expect.stringContaining('may have committed on s.a, s.b, s.c'),
    ]);
  });

  test('says that nothing ran of a refused write', async () => {
    expect((await ran({ ...write('select 1'), targets: ['nope'] })).told).toEqual([
      expect.stringMatching(/^Nothing ran/),
    ]);
  });

  test('shows the answer of pgfan_each as totals', async () => {
    const { tables, status } = await ran(
      read(`with pgfan_each as (table t) select string_agg(who, '' order by who) from pgfan_each`),
    );
    expect([status, tables.map(({ rows }) => rows)]).toEqual(['ok', [[['abc']]]]);
  });

  test.each([true, false])(
    'marks an error in a later statement, after wide characters (transaction: %s)',
    async (hasTransaction) => {
      const sql = `select '😀😀';\nselect nope from t`;
      const [mark, ...others] = marksOf(groupErrors(await ran(write(sql, { hasTransaction }))), sql, 0);
      expect([sql.slice(mark!.from, mark!.to), others]).toEqual(['nope', []]);
      expect(mark!.message).toContain('(3 targets)');
    },
  );

  test('finds how two groups differ, counting repeats', async () => {
    const { run } = await ran(
      read(
        `select 'x' union all select 'x' from t where who = 'a' union all select who from t where who = 'b'`,
        { form: 'compare' },
      ),
    );
    expect(await differenceOf(run.lastTableOf('s.a')!, run.lastTableOf('s.b')!)).toEqual({
      extra: [['b']],
      missing: [['x']],
    });
  });
});

test("the CSV of the rows in hand is the service's own", async () => {
  const request = read(
    `select * from (values ('=1+1', -1.50), (E'a,"b"\\n', null), ('', 9007199254740993), (null, 'NaN'), ('\\.', 0)) v ("@text", n)`,
  );
  let [own, served] = ['', ''];
  for await (const text of csvOf((await ran(request)).tables[0]!)) own += text;
  for await (const chunk of client.csv(request)) served += chunk;
  expect(own).toBe(served);
});

describe('the grid sorts as Postgres does', () => {
  const digits = fc.tuple(
    fc.constantFrom('', '-'),
    fc.stringMatching(/^9007199254740990[0-9]{1,2}(\.0{0,20}[0-9])?$/),
  );
  const numbers = fc.sample(
    digits.map((parts) => parts.join('')),
    { seed: 1, numRuns: 300 },
  );
  test.each([
    ['numeric', [...numbers, 'NaN', '1e400', '-1e400', '1e-400', '0', '-1e-400', null]],
    ['amount', ['10', '9', '-2.5']],
    ['float8', ['NaN', 'Infinity', '-Infinity', '1e21', '9e20', '1e-7', '0']],
    [
      'timestamptz',
      [
        'infinity',
        '2024-01-01 00:00:00.000002',
        '2024-01-01 00:00:00.000001',
        '10000-01-01',
        '0044-03-15 BC',
        '0100-01-01 BC',
        '0090-01-01',
      ],
    ],
    ['interval', ['1 year', '100 days', '-1 day', '25:00:00', '1 day', '2 mons -00:00:01', '00:00:00.5']],
  ])('%s', async (type, values) => {
    const rowsOf = async (order: string) => {
      const sql = `select v::${type} from unnest($1::text[]) with ordinality u (v, i) order by ${order}`;
      return (await ran({ targets: 's.a', sql, params: [values], values: 'text' })).tables[0]!;
    };
    const table = await rowsOf('i');
    expect(await sortRows(table, { column: 1, descending: false })).toEqual((await rowsOf('1, i')).rows);
    expect(await sortRows(table, { column: 1, descending: true })).toEqual(
      (await rowsOf('1 desc nulls last, i')).rows,
    );
  });
});

test('the picker counts the targets that the service selects', async () => {
  const list = new TargetList(await client.connections.list());
  const selections = [
    list.withTargets(ALL, ['s.b'], false),
    list.withTargets({ targets: ['every'], exclude: ['s.a', 's.c'] }, ['s.c'], true),
    list.withTargets({ targets: [], exclude: [] }, list.search('S.?'), true),
    list.selectorsOf({ targets: ['s', '*.a'], exclude: ['gone', 's.c'] }),
  ];
  const counted = selections.map((selection) => list.resolve(selection));
  expect(counted).toEqual([['s.a', 's.c'], ['s.b', 's.c'], NAMES, ['s.a', 's.b']]);
  for (const [index, selection] of selections.entries())
    expect((await client.query({ ...selection, sql: '' })).results.map(({ target }) => target)).toEqual(
      counted[index],
    );
});

test("completion knows a target's own tables, their aliases, and names that need quotes", async () => {
  const catalog = await loadCatalog(client, 's.c');
  const offered = (sql: string, qualifier?: string) =>
    suggest(catalog, sql, qualifier).map(({ apply, detail }) => `${apply} ${detail}`);
  expect(offered('select  from odd')).toEqual(expect.arrayContaining(['n text', '"Order Lines" public']));
  expect(offered('select  from odd')).not.toContain('n integer');
  expect(offered('select l. from "Order Lines" as l', 'l')).toEqual(['"user" text', 'qty integer']);
});

test('a chart says what it leaves out, and draws no line through repeated points', () => {
  const columns = [
    { name: 'x', type: 'int4' },
    { name: 'y', type: 'numeric' },
  ];
  const rows = [...Array.from({ length: 150 }, (_, index) => ['1', String(index)]), ['2', null]];
  const { bars, note } = barsOf({ columns, rows }, { kind: 'bars', x: 0, y: 1 });
  expect([bars[0]!.text, bars.at(-1)!.text]).toEqual(['149', '50']);
  expect(note).toBe(
    'The chart shows the 100 largest of 150 rows. It leaves out 1 row without a finite value.',
  );
  expect(linesOf({ columns, rows }, { kind: 'lines', x: 0, y: 1 })).toBeUndefined();
  const exact = linesOf({ columns, rows: [['1.50', '9007199254740993']] }, { kind: 'lines', x: 0, y: 1 });
  expect(exact).toMatchObject({ xTexts: ['1.50'], lines: [{ texts: ['9007199254740993'] }] });
});
