import { beforeEach, describe, expect, test } from 'vitest';
import { createDatabase } from '../support/postgres.js';
import { serveForFile } from '../support/service.js';

const db = await createDatabase(`
  create table t (id int primary key);
  create table parent (id int primary key);
  create table child (parent_id int constraint child_fk references parent deferrable initially deferred);
  create procedure commit_then_fail() language plpgsql as $$ begin insert into t values (9); commit; raise 'late'; end $$`);
const { run } = await serveForFile({ connections: [{ name: 'db', dsn: db.dsn, pool: { max: 1 } }] });

const ids = async () => (await db.query('select id from t order by id')).map(({ id }) => id);
const failed = (code: string, safeToRetry: boolean, error = {}) => ({
  status: 'error',
  safeToRetry,
  rows: [],
  error: { code, ...error },
});

beforeEach(() => db.query('delete from t; delete from child'));

describe('a script', () => {
  test('has a result for each statement', async () => {
    const sql = `insert into t values (1), (2), (3); update t set id = id + 10 where id > 1; delete from t where id = 99; select id, ';' as s from t order by id;`;
    expect(await run(sql)).toMatchObject({
      status: 'ok',
      command: 'SELECT',
      rowCount: 3,
      rows: [
        [1, ';'],
        [12, ';'],
        [13, ';'],
      ],
      earlier: [
        { command: 'INSERT', rowCount: 3, columns: [], rows: [] },
        { command: 'UPDATE', rowCount: 2 },
        { command: 'DELETE', rowCount: 0 },
      ],
    });
    expect(await run('create temp table x ()')).toMatchObject({ command: 'CREATE TABLE', rowCount: null });
  });

  test('fails as a whole, back to its own last COMMIT', async () => {
    expect(await run('insert into t values (1); insert into t values (1)')).toMatchObject(
      failed('23505', true),
    );
    expect(await ids()).toEqual([]);
    expect(
      await run('begin; insert into t values (2); commit; insert into t values (3); select 1 / 0'),
    ).toMatchObject(failed('22012', false));
    expect(await ids()).toEqual([2]);
  });

  test.each(['', '-- nothing to do', ' ; /* still nothing */ ;'])(
    'with no statement is ok: %j',
    async (sql) => {
      for (const mode of [{}, { readOnly: true }, { transaction: false }]) {
        expect(await run(sql, mode)).toMatchObject({
          status: 'ok',
          command: null,
          rowCount: null,
          rows: [],
          columns: [],
        });
      }
    },
  );

  test('ignores empty statements after the last', async () => {
    expect(await run('select 6;; -- trailing words')).toMatchObject({ rows: [[6]], command: 'SELECT' });
  });

  test('that leaves a transaction open is rolled back', async () => {
    expect(await run('begin; insert into t values (1) returning id')).toMatchObject(failed('25001', true));
    expect(await run('commit')).toMatchObject({ status: 'ok' });
    expect(await ids()).toEqual([]);
  });

  test('that can commit inside itself is not safe to retry', async () => {
    expect(await run('call commit_then_fail()')).toMatchObject(failed('P0001', false));
    expect(await ids()).toEqual([9]);
    expect(await run('select 1 / 0; call commit_then_fail()')).toMatchObject(failed('22012', true));
  });
});

describe('a list', () => {
  test('is one transaction, and names the statement that failed', async () => {
    const insert = { sql: 'insert into t values ($1)', params: [1] };
    expect(await run([insert, 'select 1', insert])).toMatchObject(failed('23505', true, { statement: 2 }));
    expect(await run([insert, { sql: 'select $1::int[]', params: [['x']] }])).toMatchObject(
      failed('22P02', true, { statement: 1 }),
    );
    expect(await run(['call commit_then_fail()'])).toMatchObject(failed('2D000', true));
    expect(await ids()).toEqual([]);
    expect(await run([insert, 'lock table t', 'table t'])).toMatchObject({
      rows: [[1]],
      earlier: [{ command: 'INSERT' }, { command: 'LOCK TABLE' }],
      notices: [],
    });
  });

  test('may hold its own transaction control', async () => {
    expect(await run(['begin', 'insert into t values (1)', 'commit'])).toMatchObject({
      status: 'ok',
      notices: [],
    });
    expect(await run(['insert into t values (2)', 'commit', 'select 1 / 0'])).toMatchObject(
      failed('22012', false),
    );
    expect(await ids()).toEqual([1, 2]);
  });

  test('takes single statements only', async () => {
    expect(await run(['select 1; select 2'])).toMatchObject(failed('42601', true, { statement: 0 }));
  });
});

describe('transaction: false', () => {
  test('runs what cannot be in a transaction', async () => {
    const sql = 'create index concurrently extra on t (id); vacuum t; drop index concurrently extra';
    expect(await run(sql)).toMatchObject({ status: 'error', error: { code: '25001' } });
    const settings = { lock_timeout: '20s' };
    expect(await run(sql, { transaction: false, settings, notices: { client: 'log' } })).toMatchObject({
      status: 'ok',
      command: 'DROP INDEX',
    });
  });

  test('keeps what came before a failure, runs nothing after it, and locates it in the script', async () => {
    const sql = 'insert into t values (1); /* é🐘 */ select nope; insert into t values (2)';
    const { position } = (await run(sql)).error;
    expect(await run(sql, { transaction: false })).toMatchObject(
      failed('42703', false, { statement: 1, position }),
    );
    expect(await ids()).toEqual([1]);
  });

  test('is safe to retry when the first statement fails', async () => {
    expect(await run('select 1 / 0; select 1', { transaction: false })).toMatchObject(
      failed('22012', true, { statement: 0 }),
    );
  });

  test('is not safe to retry when a concurrent build fails, which leaves an invalid index', async () => {
    await db.query('create table twins as select 1 as n from generate_series(1, 2)');
    const sql = 'create unique index concurrently on twins (n)';
    expect(await run(sql, { transaction: false })).toMatchObject(failed('23505', false));
    expect(await db.query(`select indisvalid from pg_index where indrelid = 'twins'::regclass`)).toEqual([
      { indisvalid: false },
    ]);
  });
});

describe('errors', () => {
  test('a deferred constraint fails the target', async () => {
    const violation = failed('23503', true, { constraint: 'child_fk', table: 'child' });
    expect(await run('insert into child values ($1) returning parent_id', { params: [7] })).toMatchObject(
      violation,
    );
    expect(await run('insert into child values (8) returning parent_id')).toMatchObject(violation);
    expect(await run(['insert into child values (8)'])).toMatchObject(violation);
    expect(await run('insert into child values (8)', { dryRun: true })).toMatchObject(violation);
    expect(await db.query('table child')).toEqual([]);
  });

  test('an error after thousands of rows returns none of them', async () => {
    expect(await run('select g, 1 / (3000 - g) from generate_series(1, 4000) g')).toMatchObject({
      ...failed('22012', true),
      columns: [],
      command: null,
    });
    expect((await run('select 1')).rows).toEqual([[1]]);
  });

  test('every field reaches the caller', async () => {
    const sql = String.raw`do $$ begin raise exception 'größe zu klein' using errcode = 'ZX123', detail = E'one\ntwo',
      hint = 'try 3', schema = 's', table = 'tb', column = 'c', constraint = 'k', datatype = 'd'; end $$`;
    expect(await run(sql)).toMatchObject({
      sent: true,
      error: {
        code: 'ZX123',
        severity: 'ERROR',
        message: 'größe zu klein',
        detail: 'one\ntwo',
        hint: 'try 3',
        schema: 's',
        table: 'tb',
        column: 'c',
        constraint: 'k',
        dataType: 'd',
        context: expect.stringContaining('at RAISE'),
      },
    });
    expect((await run('select * from missing')).error.position).toBe(15);
  });

  test("the server's own timeout is an error, not a timeout", async () => {
    expect(await run('select pg_sleep(10)', { settings: { statement_timeout: 100 } })).toMatchObject(
      failed('57014', true),
    );
  });
});

describe('COPY', () => {
  test('TO STDOUT gives a row per line', async () => {
    const sql = String.raw`copy (values (1, E'a\nb'), (2, null)) to stdout`;
    for (const mode of [{}, { readOnly: true }]) {
      expect(await run(sql, mode)).toMatchObject({
        command: 'COPY',
        rowCount: 2,
        columns: [{ name: 'copy', type: 'text' }],
        rows: [['1\ta\\nb'], ['2\t\\N']],
      });
    }
  });

  test('FROM STDIN fails the target and leaves the backend usable', async () => {
    const { pid } = await run('select 1');
    expect(await run('copy t from stdin')).toMatchObject(failed('0A000', true));
    const list = [
      { sql: 'insert into t values ($1)', params: [1] },
      { sql: 'copy t from stdin', params: [] },
      'select 1 / 0',
    ];
    expect(await run(list)).toMatchObject(failed('0A000', true));
    expect(await run('select count(*)::int from t')).toMatchObject({ rows: [[0]], pid });
  });
});

describe('readOnly and dryRun', () => {
  test('readOnly refuses a write', async () => {
    expect(await run('insert into t values (1)', { readOnly: true })).toMatchObject(failed('25006', true));
    expect(await run('insert into t values (5)')).toMatchObject({ status: 'ok' });
  });

  test.each(
    [
      'commit; insert into t values (2)',
      'set transaction read write; insert into t values (3); commit',
      'reset transaction_read_only; insert into t values (3)',
      `prepare transaction 'x'`,
      'end and chain; insert into t values (3); end',
      ['rollback', 'insert into t values (3)'],
    ].map((sql) => [sql]),
  )('transaction control is refused before it can act: %j', async (sql) => {
    for (const mode of [{ readOnly: true }, { dryRun: true }, { readOnly: true, transaction: false }]) {
      expect(await run(sql, mode)).toMatchObject({ ...failed('2D000', true), sent: false });
    }
    expect(await ids()).toEqual([]);
  });

  test.each(
    [
      'do $$ begin reset transaction_read_only; insert into t values (4); end $$',
      'do $$ begin commit; insert into t values (4); commit; end $$',
      ['select 1; commit; insert into t values (4)'],
      String.raw`set standard_conforming_strings = off; select 'a\'' ; commit; insert into t values (4); commit; --'`,
    ].map((sql) => [sql]),
  )('nothing is kept of what the scanner cannot see: %j', async (sql) => {
    await run(sql, { readOnly: true });
    await run(sql, { dryRun: true, settings: { default_transaction_read_only: 'off' } });
    expect(await ids()).toEqual([]);
  });

  test('words that only look like transaction control are let through', async () => {
    const sql = `create function one() returns int begin atomic select 1; end; select 'commit;', one() /* ; commit */`;
    const version = (await run('show server_version_num')).rows[0][0];
    const body = version >= 140000 ? sql : `select 'commit;', 1 /* ; commit */`;
    expect((await run(body, { dryRun: true })).rows).toEqual([['commit;', 1]]);
  });

  test('a dry run shows what would happen and keeps none of it', async () => {
    expect(await run('insert into t values (1), (2); table t', { dryRun: true })).toMatchObject({
      rows: [[1], [2]],
      earlier: [{ rowCount: 2 }],
    });
    expect(await ids()).toEqual([]);
  });
});

test('maxRows keeps the first rows of each statement, and the statement completes', async () => {
  const result = await run('insert into t select generate_series(1, 5) returning id; select 1', {
    maxRows: 2,
  });
  expect(result).toMatchObject({
    truncated: true,
    rows: [[1]],
    earlier: [{ rows: [[1], [2]], rowCount: 5, truncated: true }],
  });
  expect(await ids()).toHaveLength(5);
  expect(await run('table t', { maxRows: 5 })).not.toHaveProperty('truncated');
});
