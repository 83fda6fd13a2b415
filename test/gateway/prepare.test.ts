import { performance } from 'node:perf_hooks';
import { expect, onTestFinished, test, vi } from 'vitest';
import { serveDatabase } from '../support/service.js';

const TABLE = `create table item (id int, name text); insert into item values (1, 'one'), (2, 'two')`;
const LOOKUP = 'select name from item where id = $1 offset 0';

/** The clock stands still unless the test moves it, so that no statement expires on a slow machine. */
async function setUp(pool: object = { reset: 'none' }) {
  const api = await serveDatabase(TABLE, { pool: { max: 1, connectTimeoutMs: '1m', ...pool } });
  let now = performance.now();
  const clock = vi.spyOn(performance, 'now').mockImplementation(() => now);
  onTestFinished(() => clock.mockRestore());
  return {
    ...api,
    prepared: (sql: unknown, params?: unknown[], more = {}) =>
      api.run(sql, { params, prepare: true, ...more }),
    /** Each statement that the backend keeps, with the time of its Parse. */
    async kept() {
      const result = await api.run('select statement, prepare_time::text from pg_prepared_statements');
      expect(result.status).toBe('ok');
      return result.rows;
    },
    advance: (ms: number) => (now += ms),
  };
}

test.each([
  ['alone', (id) => [LOOKUP, [id]]],
  ['under readOnly', (id) => [LOOKUP, [id], { readOnly: true }]],
  ['in a list', (id) => [[{ sql: LOOKUP, params: [id] }]]],
] as [string, (id: number) => [unknown, unknown[]?, object?]][])(
  'a statement %s is parsed once, and again when its table changes',
  async (_, request) => {
    const { prepared, kept, db } = await setUp();
    expect(await prepared(...request(1))).toMatchObject({ status: 'ok', rows: [['one']] });
    const first = await kept();
    expect(first).toEqual([[LOOKUP, expect.any(String)]]);
    expect(await prepared(...request(2))).toMatchObject({ status: 'ok', rows: [['two']] });
    expect(await kept()).toEqual(first);

    await db.query('alter table item alter name type int using length(name)');
    expect(await prepared(...request(1))).toMatchObject({ columns: [{ type: 'int4' }], rows: [[3]] });
    await db.query('alter table item alter id type text');
    expect(await prepared(...request(2))).toMatchObject({ status: 'ok', rows: [[3]] });
    expect(await kept()).toEqual([[LOOKUP, expect.not.stringContaining(first[0][1])]]);
  },
);

test('nothing is kept without the field, or where backends are reset', async () => {
  const shared = await setUp();
  expect((await shared.run(LOOKUP, { params: [1] })).rows).toEqual([['one']]);
  expect(await shared.kept()).toEqual([]);
  const { prepared } = await setUp({ reset: 'discard' });
  expect((await prepared(`select count(*)::int + $1 from pg_prepared_statements`, [0])).rows).toEqual([[0]]);
});

test('errors are those of a statement that is not kept, and one that has begun is not run again', async () => {
  const { prepared, run, db } = await setUp();
  await db.query('create sequence runs');
  const divide = `select nextval('runs') / (id - $1) from item where id = 1`;
  expect((await prepared(divide, [0])).rows).toEqual([['1']]);
  expect((await prepared(divide, [1])).error.code).toBe('22012');
  expect(await db.query('select last_value from runs')).toEqual([{ last_value: '2' }]);

  await prepared(LOOKUP, [1]);
  for (const [sql, params] of [
    [LOOKUP, ['x']],
    ['select nothing from item where id = $1', [1]],
    ['select nothing from item where id = $1', [1]],
  ] as const) {
    const { status, error, safeToRetry } = await prepared(sql, [...params]);
    expect(status).toBe('error');
    expect(await run(sql, { params })).toMatchObject({ status, error, safeToRetry });
  }
  expect((await prepared(LOOKUP, [2])).rows).toEqual([['two']]);
});

test("a parameter's new type is in force after five seconds", async () => {
  const { prepared, db, advance } = await setUp();
  await db.query('create table reading (value real)');
  const insert = 'insert into reading values ($1) returning value::text';
  await prepared(insert, ['1']);
  await db.query('alter table reading alter value type numeric');
  advance(5001);
  expect((await prepared(insert, ['1.23456789'])).rows).toEqual([['1.23456789']]);
});

test("another caller's settings, DEALLOCATE or PREPARE do not change what a statement means", async () => {
  const { prepared, run, db } = await setUp();
  await db.query(`create function zone(text) returns text language sql as $$ select set_config('timezone', $1, false) $$;
    create function forget() returns void language plpgsql as $$ begin deallocate all; end $$`);
  const epoch = `select extract(epoch from timestamptz '1970-01-01')::int + $1`;
  await run(`select zone('UTC')`);
  expect((await prepared(epoch, [0])).rows).toEqual([[0]]);
  await run(`select zone('Etc/GMT+1')`);
  expect((await prepared(epoch, [0])).rows).toEqual([[3600]]);

  await run('select forget()');
  expect((await prepared(epoch, [1])).rows).toEqual([[3601]]);

  const [[name]] = (await run(`select name from pg_prepared_statements`)).rows;
  const replace = `deallocate ${name}; prepare ${name} (int) as select -1`;
  for (const [sql, status] of [
    [replace, 'ok'],
    [`do $$ begin execute '${replace}'; end $$`, 'ok'],
    [`do $$ begin execute '${replace}'; raise 'failed'; end $$`, 'error'],
  ]) {
    expect((await run(sql, { readOnly: true })).status).toBe(status);
    expect((await prepared(epoch, [2])).rows).toEqual([[3602]]);
  }
});

test('a backend keeps at most 100 statements, and no large one', async () => {
  const { prepared, kept } = await setUp();
  for (let n = 0; n < 105; n++) expect((await prepared(`select ${n} + $1`, [1])).rows).toEqual([[n + 1]]);
  expect((await prepared(`select 7 + $1 -- ${'x'.repeat(40_000)}`, [1])).rows).toEqual([[8]]);
  const expected = Array.from({ length: 100 }, (_, n) => `select ${n + 5} + $1`);
  expect((await kept()).map(([sql]) => sql).sort()).toEqual(expected.sort());
});

test.each(["'now'", "' NOW() '", '$$now$$'])('the literal %s is read at each run', async (literal) => {
  const { prepared } = await setUp();
  const sql = `select ${literal}::timestamptz = now() and $1`;
  for (let run = 0; run < 2; run++) expect((await prepared(sql, [true])).rows).toEqual([[true]]);
});

test.each([
  ["date 'today'", false],
  ["timestamp 'tomorrow 12:00'", false],
  ["'{yesterday}'::date[]", false],
  ["now() - interval '1 day'", true],
  ["'unknown'::text as today", true],
])('whether a statement with %s is reused: %s', async (value, reused) => {
  const { prepared, kept } = await setUp();
  const parsedAt = async () => {
    expect((await prepared(`select ${value}, $1::int`, [1])).status).toBe('ok');
    return (await kept())[0][1];
  };
  expect((await parsedAt()) === (await parsedAt())).toBe(reused);
});

test.each([
  ['dropped', `create type kind as enum ('a', 'b')`, 'drop type kind'],
  ['checked', `create domain kind as text check (value <> 'c')`, ''],
  [
    'checked by a function',
    `create function allowed(text) returns bool language plpgsql as $$ begin assert $1 <> 'c'; return true; end $$;
      create domain kind as text check (allowed(value))`,
    '',
  ],
])("a parameter's former type does not fail a statement when it is %s", async (_, create, drop) => {
  const { prepared, db } = await setUp();
  await db.query(`${create}; create table tag (value kind)`);
  const insert = 'insert into tag values ($1) returning value::text';
  expect((await prepared(insert, ['a'])).rows).toEqual([['a']]);
  await db.query(`alter table tag alter value type text; ${drop}`);
  expect(await prepared(insert, ['c'])).toMatchObject({ status: 'ok', rows: [['c']] });
});

test.each([
  ['set_config', `select set_config('search_path', 'exact', false)`, {}],
  ['CALL', `call public.use('exact')`, {}],
  ['settings', 'select', { settings: { search_path: 'public' } }],
  ['CREATE TEMP TABLE', 'create temp table reading (value numeric)', {}],
  ['CREATE TEMP TABLE AS', 'create temp table reading as select 0.0 as value', {}],
  ['ALTER TABLE', 'alter table reading alter value type numeric', {}],
])('a statement is parsed again after %s on its backend', async (_, sql, more) => {
  const { prepared, run, db } = await setUp();
  await db.query(`create table reading (value numeric);
    create schema exact create table reading (value numeric);
    create schema rough create table reading (value real);
    create procedure use(text) language sql as $$ select set_config('search_path', $1, false) $$`);
  await run('set search_path = rough');
  const insert = 'insert into reading values ($1) returning value::text';
  expect((await prepared(insert, ['1.23456789'])).rows).toEqual([['1.2345679']]);
  expect((await run(sql, more)).status).toBe('ok');
  expect((await prepared(insert, ['1.23456789'])).rows).toEqual([['1.23456789']]);
});

test("a statement is reused after other callers' reads, writes and transactions", async () => {
  const { prepared, run, kept } = await setUp();
  await prepared(LOOKUP, [1]);
  const first = await kept();
  await run(`begin; update item set name = 'uno' where id = 1; delete from item where id = 2; commit`);
  await run('select', { readOnly: true });
  await run(`insert into item values (3, 'three')`, { dryRun: true });
  expect((await prepared(LOOKUP, [1])).rows).toEqual([['uno']]);
  expect(await kept()).toEqual(first);
});
