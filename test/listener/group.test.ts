import { spawnSync } from 'node:child_process';
import postgres from 'postgres';
import { describe, expect, test } from 'vitest';
import { nothingHeld } from '../faults/support.js';
import { openSession } from '../support/jobs.js';
import { createDatabase } from '../support/postgres.js';
import { activeQueries, eventually, serve, serveForFile } from '../support/service.js';
import {
  errorOf,
  fieldsOf,
  frame,
  int32,
  rowsOf,
  send,
  typesOf,
  WireClient,
} from '../support/wire-client.js';
import { connectPg, findPsql, output, psql } from './login-support.js';

const setup = (id: number, odd: string) => `create type mood as enum ('calm', 'busy'); create sequence ids;
  create table items as select ${id} as id, 'calm'::mood as mood; create table odd (x ${odd})`;
const [a, b] = [await createDatabase(setup(1, 'int')), await createDatabase(setup(2, 'text'))];
const connections = [
  { name: 'a', dsn: a.dsn, groups: ['shards'] },
  { name: 'b', dsn: b.dsn, groups: ['shards'] },
];
const wire = { port: 0, auth: 'trust' };
const port = (await serveForFile({ connections, wire })).service.wirePort!;
const login = (parameters = {}) => WireClient.login(port, 'shards', parameters);
const sorted = async (client: WireClient, sql: string) => (await client.rows(sql)).map(String).sort();
const statusAfter = async (client: WireClient, sql: string) =>
  String((await client.ask(send.query(sql))).at(-1)!.body);

describe('real clients', () => {
  test('psql', async ({ skip }) => {
    const program = findPsql();
    skip(!program, 'psql is not installed');
    const printed = await psql(program!, port, 'user=app dbname=shards', 'table items');
    expect(printed.split('\n').sort()).toEqual(['1|calm|a', '2|calm|b']);
  });

  test('pg, with parameters and a named statement', async () => {
    const client = await connectPg(port, { database: 'shards' });
    for (const [id, target] of [
      [1, 'a'],
      [2, 'b'],
    ]) {
      const text = 'select * from items where id = $1 and mood = $2';
      expect(await client.query({ name: 'one', text, values: [id, 'calm'] })).toMatchObject({
        rowCount: 1,
        rows: [{ id, mood: 'calm', pgfan_target: target }],
      });
    }
  });

  test("postgres, with a database's own type as a parameter, a cursor and a transaction", async () => {
    const sql = postgres({ host: '127.0.0.1', port, user: 'app', database: 'shards', max: 1 });
    try {
      const rows = await sql.begin((tx) => tx`select id from items where mood = ${'calm'}`);
      expect(rows.map(({ id }) => id).sort()).toEqual([1, 2]);
      const batches = [];
      for await (const batch of sql`select generate_series(1, 5)`.cursor(4)) batches.push(batch.length);
      expect(batches).toEqual([4, 4, 2]);
    } finally {
      await sql.end();
    }
  });

  test('psycopg2 with its defaults', async ({ skip }) => {
    const python = ['/usr/bin/python3', 'python3'].find(
      (each) => spawnSync(each, ['-c', 'import psycopg2']).status === 0,
    );
    skip(!python, 'psycopg2 is not installed');
    const script = `import psycopg2
connection = psycopg2.connect(host='127.0.0.1', port=${port}, user='app', dbname='shards')
cursor = connection.cursor()
try: cursor.execute('delete from items')
except psycopg2.Error as error: print(error.pgcode)
connection.rollback()
cursor.execute("select id, date '2020-01-02' from items where id > %s", (1,))
print(cursor.fetchall())
connection.commit()`;
    expect(await output(python!, '-c', script)).toBe("25006\n[(2, datetime.date(2020, 1, 2), 'b')]");
  });

  test('dblink, from inside a server', async ({ skip }) => {
    skip(
      (await a.query(`select from pg_available_extensions where name = 'dblink'`)).length === 0,
      'dblink is not installed',
    );
    const rows = await a.query(`create extension dblink;
      select * from dblink('host=127.0.0.1 port=${port} dbname=shards', 'select id from items') as t(id int, target text) order by id`);
    expect(rows).toEqual([
      { id: 1, target: 'a' },
      { id: 2, target: 'b' },
    ]);
  });
});

describe('answers', () => {
  test('several statements, no rows, no columns and no statement', async () => {
    const client = await login();
    const replies = await client.ask(send.query('select 1 where false; select; do $$ begin end $$'));
    expect(typesOf(replies)).toBe('TCTDDCCZ');
    expect(replies.filter(({ type }) => type === 'C').map(({ body }) => String(body))).toEqual([
      'SELECT 0\0',
      'SELECT 2\0',
      'DO\0',
    ]);
    expect(typesOf(await client.ask(send.query('-- nothing')))).toBe('IZ');
    expect(
      typesOf(
        await client.ask(send.parse('', ''), send.bind(), send.describe('P'), send.execute(), send.sync),
      ),
    ).toBe('12nIZ');
  });

  test('binary results, for all columns or some', async () => {
    const client = await login();
    await client.ask(send.parse('s', 'select id, mood, id from items where id = $1'), send.sync);
    const fetch = async (bind: Buffer) => rowsOf(await client.ask(bind, send.execute(), send.sync));
    expect(await fetch(send.bind('s', ['2'], '', { binaryResults: true }))).toEqual([
      ['\0\0\0\x02', 'calm', '\0\0\0\x02', 'b'],
    ]);
    const shorts = (...values: number[]) => Buffer.from(values.flatMap((value) => [0, value]));
    const mixed = frame('B', '', 's', shorts(1, 1, 1), int32(4), int32(1), shorts(4, 0, 0, 1, 0));
    expect(await fetch(mixed)).toEqual([['1', 'calm', '\0\0\0\x01', 'a']]);
  });

  test('a row limit suspends the portal, which ends with its transaction', async () => {
    const client = await login();
    const start = [
      send.parse('', "select repeat('x', 70000) from generate_series(1, 3)"),
      send.bind(),
      send.describe('P'),
    ];
    const replies = await client.ask(...start, send.execute('', 4), send.execute('', 4), send.sync);
    expect(typesOf(replies)).toBe('12TDDDDsDDCZ');
    expect(rowsOf(replies).map(([text]) => text!.length)).toEqual(Array(6).fill(70000));
    expect(errorOf(await client.ask(send.execute(), send.sync))?.C).toBe('34000');
  });

  test('after an error, everything up to Sync is skipped', async () => {
    const client = await login();
    const bad = [send.parse('', 'select nope'), send.bind(), send.describe('P')];
    expect(typesOf(await client.ask(...bad, send.execute(), ...bad, send.sync))).toBe('12EZ');
    expect(typesOf(await client.ask(...bad, send.query('select 1'), send.sync))).toBe('12EZ');
    expect(typesOf(await client.ask(...bad, send.sync))).toBe('12EZ');
    expect(errorOf(await client.ask(frame('B', 'cut short'), send.sync))?.C).toBe('08P01');
    expect(errorOf(await client.ask(frame('Q', Buffer.from("select '\xff'\0", 'latin1'))))?.C).toBe('22021');
    expect(await sorted(client, 'select 3')).toEqual(['3,a', '3,b']);
  });

  test('notices name their target', async () => {
    const replies = await (await login()).ask(send.query(`do $$ begin raise notice 'hello'; end $$`));
    const notices = replies.filter(({ type }) => type === 'N').map(fieldsOf);
    expect(notices.map(({ M, W }) => `${M} ${W}`).sort()).toEqual([
      'hello pgfan target a',
      'hello pgfan target b',
    ]);
  });

  test("a failed target, or differing columns, fails the statement with every target's outcome", async () => {
    const client = await login();
    const replies = await client.ask(send.query('select 1 / (id - 2) from items'));
    expect(typesOf(replies)).not.toContain('C');
    expect(errorOf(replies)).toMatchObject({
      C: '22012',
      M: 'division by zero; 1 of 2 targets failed: b: error 22012; a: ok',
    });
    await expect(client.rows('table odd')).rejects.toThrow(/columns differ: a: .*x int4.*b: .*x text/);
  });
});

test('nothing is written', async () => {
  const client = await login({ options: '-c default_transaction_read_only=off' });
  for (const sql of [
    'delete from items',
    "select nextval('ids')",
    'begin read write; delete from items',
    'set transaction read write; delete from items',
    'set "Transaction_Read_Only" = off; delete from items',
    'reset transaction_read_only; delete from items',
    'set session characteristics as transaction read write; delete from items',
    'do $$ begin commit; delete from items; end $$',
    "select set_config('transaction_read_only', 'off', true); delete from items",
  ]) {
    expect(errorOf(await client.ask(send.query(sql)))?.C, sql).toMatch(/^2[5D]/);
    await client.rows('rollback');
  }
  for (const sql of [
    'copy items to stdout',
    'listen x',
    'prepare p as select',
    'declare c cursor for select',
    "prepare transaction 'x'",
    "commit prepared 'x'",
  ])
    await expect(client.rows(sql), sql).rejects.toMatchObject({ code: '0A000' });
  expect(await sorted(client, 'select id from items')).toEqual(['1,a', '2,b']);
});

test('a transaction fails and recovers as in Postgres', async () => {
  const client = await login();
  const statuses = [];
  for (const sql of [
    'begin',
    'savepoint s',
    'select 1/0',
    'select',
    'rollback to nope',
    'rollback to s',
    'commit and chain',
    'commit',
  ])
    statuses.push(await statusAfter(client, sql));
  expect(statuses.join('')).toBe('TTEEETTI');
});

test('settings last exactly as long as they do on a direct connection', async () => {
  const [group, direct] = [
    await login({ work_mem: '1MB' }),
    await WireClient.login(Number(new URL(a.dsn).port), a.name, { work_mem: '1MB' }),
  ];
  for (const sql of [
    "set work_mem = '2MB'",
    "set work_mem = 'nonsense'",
    "set work_mem = '3MB'; select 1/0",
    "set local work_mem = '4MB'; show work_mem",
    "begin; set work_mem = '5MB'; savepoint s; set local work_mem = '6MB'",
    'rollback to savepoint s',
    'rollback and chain',
    "set work_mem = '7MB'; set local work_mem = '8MB'",
    'commit',
    "set my.a.b = 'b'; set my.a.c = 'c'; show my.a.b",
    'set role pg_monitor; reset all; select current_user',
    'discard all',
    'select current_user',
  ]) {
    const seen = async (client: WireClient) => {
      const replies = await client.ask(send.query(sql));
      return [errorOf(replies)?.C, rowsOf(replies)[0]?.[0], await client.value('show work_mem')];
    };
    expect(await seen(group), sql).toEqual(await seen(direct));
  }
  expect(
    typesOf(
      await group.ask(
        send.parse('', "set client_encoding to 'utf8';"),
        send.bind(),
        send.execute(),
        send.sync,
      ),
    ),
  ).toBe('12CZ');
  await expect(group.rows("set client_encoding = 'latin1'")).rejects.toMatchObject({ code: '0A000' });
});

test('a cancel, or leaving, stops every target', async () => {
  const running = (count: number) =>
    eventually(async () =>
      expect(
        [...(await activeQueries(a)), ...(await activeQueries(b))].filter((sql) => sql.includes('sleep')),
      ).toHaveLength(count),
    );
  const client = await login();
  const answer = client.ask(send.query('select pg_sleep(60)'));
  await running(2);
  await client.cancel();
  expect(errorOf(await answer)?.C).toBe('57014');
  await running(0);
  client.write(send.query('select pg_sleep(60)'));
  await running(2);
  client.socket.destroy();
  await running(0);
});

test('a slow reader makes the servers wait, and loses no row', async () => {
  const client = await login();
  client.socket.pause();
  const answer = client.ask(send.query("select repeat('x', 10000) from generate_series(1, 3000)"));
  await eventually(async () =>
    expect(
      await a.query(
        `select from pg_stat_activity where datname = '${a.name}' and wait_event = 'ClientWrite'`,
      ),
    ).toHaveLength(1),
  );
  expect(await sorted(await login(), 'select 1')).toEqual(['1,a', '1,b']);
  client.socket.resume();
  expect((await answer).filter(({ type }) => type === 'D')).toHaveLength(6000);
});

test('a target with no free backend fails the statement after waitTimeoutMs', async () => {
  const narrow = connections.map((connection) => ({ ...connection, pool: { max: 1 } }));
  const { wirePort } = (await serve({ connections: narrow, wire: { ...wire, waitTimeoutMs: 1000 } })).service;
  await (await WireClient.login(wirePort!, 'b')).rows('begin');
  const client = await WireClient.login(wirePort!, 'shards');
  await expect(client.rows('select 1')).rejects.toThrow(/b: timeout 53300/);
});

test('a Describe that has its backend may wait for a lock past waitTimeoutMs', async () => {
  const pgfan = await serve({ connections, wire: { ...wire, waitTimeoutMs: 200 } });
  const { wirePort } = pgfan.service;
  const [locker, client] = [
    await WireClient.login(Number(new URL(a.dsn).port), a.name),
    await WireClient.login(wirePort!, 'shards'),
  ];
  // Two idle backends in each pool spare the Describe any wait for a login or a reset.
  const sessions = await Promise.all([1, 2].map(() => openSession(pgfan, { targets: 'shards' })));
  for (const session of sessions) await session.close();
  await nothingHeld(pgfan);
  await locker.rows('begin; lock table items');
  const described = client.ask(send.parse('', 'table items'), send.describe('S'), send.sync);
  const blocked = `select from pg_stat_activity where datname = '${a.name}' and wait_event_type = 'Lock'
    and now() - query_start > '400 ms'`;
  await eventually(async () => expect(await a.query(blocked)).toHaveLength(1));
  await locker.rows('commit');
  expect(typesOf(await described)).toBe('1tTZ');
});

test('a discover connection is a group, and a list that never loaded is not passed over', async () => {
  const discovering = [
    { name: 'found', dsn: a.dsn, groups: ['both'], discover: { sql: `values ('${a.name}'), ('${b.name}')` } },
    { name: 'broken', dsn: a.dsn, groups: ['both'], discover: { sql: 'select 1/0' } },
  ];
  const { service } = await serve({ connections: discovering, wire });
  await service.gateway.fleet.whenReady();
  const to = (database: string) => WireClient.login(service.wirePort!, database);
  expect(await sorted(await to('found'), 'select id from items')).toEqual([
    `1,found.${a.name}`,
    `2,found.${b.name}`,
  ]);
  await expect((await to('both')).rows('select 1')).rejects.toThrow(/1 of 3 targets failed.*broken: error/);
  for (const database of ['broken', 'broken.x'])
    await expect(to(database)).rejects.toThrow('division by zero');
});

test('a long message is split as a short one is', async () => {
  const client = await login();
  const script = `select '😀'; ${'begin;'.repeat(5000)} select nope`;
  const answers = await client.ask(send.query(script));
  expect(answers.filter(({ body }) => String(body) === 'BEGIN\0')).toHaveLength(5000);
  expect(errorOf(answers)?.P).toBe(String([...script].length - 3));
  expect(await statusAfter(client, `rollback; ${'begin;'.repeat(5000)}`)).toBe('T');
  expect(errorOf(await client.ask(send.parse('', 'begin;'.repeat(5000)), send.sync))?.C).toBe('42601');
});
