// Real drivers and programs, with their default settings, on a connection.
import { execFile, spawnSync } from 'node:child_process';
import { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { promisify } from 'node:util';
import pg from 'pg';
import postgres from 'postgres';
import { expect, onTestFinished, test } from 'vitest';
import { servePooler } from '../support/pooler.js';
import { createDatabase } from '../support/postgres.js';
import { program } from './login-support.js';

const TABLE = "create table t (n int primary key, word text); insert into t values (1, 'één')";

test('psql', async (context) => {
  const psql = program('psql', context);
  const { dsn } = await servePooler(TABLE);
  const commands = [
    '\\dt',
    "\\copy t from program 'echo 2,two' csv",
    '\\copy t to stdout csv',
    "do $$ begin raise notice 'hello'; end $$",
    'select 1 / 0',
    "set timezone = 'Asia/Tokyo'",
    'show timezone',
  ];
  const { stdout, stderr } = await psql('-XAtq', dsn, ...commands.flatMap((command) => ['-c', command]));
  expect(stdout).toBe('public|t|table|postgres\n1,één\n2,two\nAsia/Tokyo\n');
  expect(stderr).toMatch(/hello\n.*division by zero/);
});

test('pgbench, with 40 clients on 4 backends', async (context) => {
  const pgbench = program('pgbench', context);
  const { db, dsn, metric } = await servePooler(undefined, { pool: { max: 4 } });
  await pgbench('-i', '-q', dsn);
  for (const mode of ['simple', 'extended', 'prepared']) {
    const { stdout } = await pgbench('-n', '-c40', '-t10', '-M', mode, dsn);
    expect(stdout).toContain('processed: 400/400');
  }
  const [{ count, total, sums }] = await db.query(`select count(*)::int, sum(delta) as total, array[
    (select sum(abalance) from pgbench_accounts), (select sum(tbalance) from pgbench_tellers),
    (select sum(bbalance) from pgbench_branches)] as sums from pgbench_history`);
  expect([count, sums]).toEqual([1200, [total, total, total]]);
  expect(await metric('pgfan_wire_pins_total')).toBe(0);
}, 120_000);

test('pg_dump gives what it gives directly', async (context) => {
  const pgDump = program('pg_dump', context);
  const { db, dsn } = await servePooler(
    `${TABLE}; create view v as select n from t; select lo_from_bytea(7, 'abc')`,
  );
  // Newer versions put a random key on these lines.
  const dump = async (from: string) => (await pgDump(from)).stdout.replace(/^\\(un)?restrict .*$/gm, '');
  const direct = await dump(db.dsn);
  expect(direct).toContain('één');
  expect(await dump(dsn)).toBe(direct);
});

test('pg, with one statement name for different SQL', async () => {
  const { dsn, metric } = await servePooler(undefined, { pool: { max: 2 } });
  const work = async (who: number) => {
    const client = new pg.Client(dsn);
    await client.connect();
    for (let n = 0; n < 10; n++) {
      const { rows } = await client.query({
        name: 'add',
        text: `select $1::int + ${who} as sum`,
        values: [n],
      });
      expect(rows).toEqual([{ sum: n + who }]);
      await expect(client.query('select 1 / $1', [0])).rejects.toMatchObject({ code: '22012' });
    }
    await client.end();
  };
  await Promise.all([0, 1, 2, 3, 4, 5].map(work));
  expect(await metric('pgfan_wire_pins_total')).toBe(0);
});

test('postgres, which pipelines and prepares everything', async () => {
  const { dsn, metric } = await servePooler(TABLE, { pool: { max: 2 } });
  const sql = postgres(dsn, { max: 6 });
  onTestFinished(() => sql.end());
  const numbers = Array.from({ length: 200 }, (_, n) => n);
  const answers = numbers.map((n) =>
    sql`select 1000 / ${n % 10}::int * 0 + ${n}::int as n`.then(
      ([row]) => row!.n,
      ({ code }) => code,
    ),
  );
  expect(await Promise.all(answers)).toEqual(numbers.map((n) => (n % 10 ? n : '22012')));
  await sql.begin((within) => within`insert into t values (${2}, ${'two'})`);
  await pipeline(Readable.from(['3\tthree\n']), await sql`copy t from stdin`.writable());
  const seen = [];
  for await (const rows of sql`select n from t order by n`.cursor(2)) seen.push(rows.map(({ n }) => n));
  expect(seen).toEqual([[1, 2], [3]]);
  expect(await metric('pgfan_wire_pins_total')).toBe(0);
});

test('psycopg2', async ({ skip }) => {
  const python = '/usr/bin/python3';
  skip(spawnSync(python, ['-c', 'import psycopg2']).status !== 0, `psycopg2 is not installed for ${python}`);
  const { dsn, metric } = await servePooler(TABLE);
  const script = `
import io, sys, psycopg2
first, second = psycopg2.connect(sys.argv[1]), psycopg2.connect(sys.argv[1])
with first, first.cursor() as cursor:
    cursor.execute("insert into t values (%s, %s)", (2, "it's"))
    cursor.copy_from(io.StringIO("3\\tthree\\n"), "t")
second.cursor().execute("delete from t")
second.rollback()
with first, first.cursor("named") as cursor:
    cursor.execute("select n, date '2020-01-02' from t order by n")
    print([(n, day.month) for n, day in cursor])`;
  expect((await promisify(execFile)(python, ['-c', script, dsn])).stdout).toBe('[(1, 1), (2, 1), (3, 1)]\n');
  expect(await metric('pgfan_wire_pins_total')).toBe(0);
});

test('dblink', async () => {
  const { dsn } = await servePooler(TABLE);
  const caller = await createDatabase('create extension dblink');
  await caller.query('select dblink_exec($1, $2)', [dsn, "insert into t values (2, 'two')"]);
  const rows = await caller.query(
    "select * from dblink($1, 'select word from t order by n') as t (word text)",
    [dsn],
  );
  expect(rows).toEqual([{ word: 'één' }, { word: 'two' }]);
});
