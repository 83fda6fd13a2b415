import { request } from 'node:http';
import { json } from 'node:stream/consumers';
import { expect, onTestFinished, test } from 'vitest';
import { createClient } from '../../src/client/client.js';
import type { LoadRequest } from '../../src/client/types.js';
import { newJournal } from '../support/journal.js';
import { PGBOUNCER, startPgBouncer } from '../support/pgbouncer.js';
import { createDatabase } from '../support/postgres.js';
import { eventually, serve, serveForFile } from '../support/service.js';

const [east, west] = [await createDatabase(), await createDatabase()];
const role = `role_${east.name}`;
await east.query(`create role ${role} login; revoke create on schema public from public`);
const journal = await newJournal();
const connections = [
  { name: 'east', dsn: east.dsn },
  { name: 'west', dsn: west.dsn },
  { name: 'limited', dsn: east.dsn.replace('postgres@', `${role}@`) },
];
const { url } = await serveForFile({ journal, connections });
const client = createClient({ url });

const COMMITTED = { outcome: 'committed', pending: [] };
const ROLLED_BACK = { outcome: 'rolledBack', pending: [] };
const LEFTOVERS = `select relname::text from pg_class where relname like 'pgfan_load%'
  union all select gid from pg_prepared_xacts where database = current_database()`;

let tables = 0;

/** A table on both databases. In `moreSql`, `$t` stands for its name. */
async function newTable(moreSql = '') {
  const table = `t${++tables}`;
  for (const db of [east, west])
    await db.query(
      `create table $t (id serial primary key, name text unique); insert into $t (name) values ('a'), ('b'); ${moreSql}`.replaceAll(
        '$t',
        table,
      ),
    );
  const rowsIn = async (db: typeof east) => {
    expect(await db.query(LEFTOVERS)).toEqual([]);
    return (await db.query(`select string_agg(id || name, ' ' order by id) as rows from ${table}`))[0].rows;
  };
  return {
    table,
    rows: async () => [await rowsIn(east), await rowsIn(west)],
    load: (file: string, options: Partial<LoadRequest> = {}) =>
      client.load({ targets: ['east', 'west'], table, atomic: true, ...options }, `id,name\n${file}\n`),
  };
}

const referred = (action = '') =>
  `create table $t_ref (id int references $t ${action}); insert into $t_ref values (1), (2)`;

test.each([
  ['append', '', {}, '3,x', '1a 2b 3x'],
  ['append to a view', 'create view $t_view as table $t', {}, '3,x', '1a 2b 3x'],
  ['update', '', { onConflict: 'update' }, '2,c\n3,x', '1a 2c 3x'],
  ['ignore', '', { onConflict: 'ignore' }, '2,c\n3,x', '1a 2b 3x'],
  ['replace', '', { replace: true }, '3,x', '3x'],
  ['replace in place', referred(), { replace: true }, '1,c\n2,d\n3,x', '1c 2d 3x'],
  ['replace with a swap', referred(), { replace: true }, '1,b\n2,a\n3,x', '1b 2a 3x'],
  ['replace with stand-ins', referred('on delete cascade'), { replace: true }, '1,b\n2,a\n3,x', '1b 2a 3x'],
] as const)('%s commits on both or on neither, and once', async (mode, sql, given, file, loaded) => {
  const { table, load, rows } = await newTable(sql);
  const options = { ...given, table: mode.endsWith('view') ? `${table}_view` : table };
  await west.query(`alter table ${table} add constraint no_x check (name <> 'x')`);
  for (const once of [undefined, table]) {
    // One at a time, so that east has prepared when west fails.
    expect(await load(file, { ...options, once, concurrency: 1 })).toMatchObject({
      status: 'error',
      atomic: ROLLED_BACK,
      results: [
        { safeToRetry: true, error: { code: '40000' } },
        { safeToRetry: true, error: { code: '23514' } },
      ],
    });
    expect(await rows()).toEqual(['1a 2b', '1a 2b']);
  }

  await west.query(`alter table ${table} drop constraint no_x`);
  const dry = await load(file, { ...options, dryRun: true });
  expect([dry.status, dry.atomic, await rows()]).toEqual(['ok', undefined, ['1a 2b', '1a 2b']]);
  expect(await load(file, { ...options, once: table })).toMatchObject({ status: 'ok', atomic: COMMITTED });
  expect(await rows()).toEqual([loaded, loaded]);
  expect(await load('9,z', { ...options, once: table })).toMatchObject({
    atomic: COMMITTED,
    results: [{ alreadyApplied: true }, { alreadyApplied: true }],
  });
  expect((await load(mode.startsWith('append') ? '4,y' : file, options)).atomic).toEqual(COMMITTED);
  expect(await rows()).toEqual(Array(2).fill(mode.startsWith('append') ? `${loaded} 4y` : loaded));
});

test('a bad value in staged rows keeps its line, and a backend that has used a temporary table still prepares', async () => {
  const { load, rows } = await newTable();
  const options = { targets: 'east', onConflict: 'update' } as const;
  const { results } = await load('3,c\nfour,d', options);
  expect(results[0]!.error!.message).toMatch(/^line 3, column "id": invalid input/);
  expect((await load('3,c', { ...options, atomic: false })).status).toBe('ok');
  expect((await load('4,d', options)).atomic).toEqual(COMMITTED);
  expect((await rows())[0]).toBe('1a 2b 3c 4d');
});

test('a role that may create no table is told so, and any schema on its search_path will do', async () => {
  const { table, load, rows } = await newTable(
    `grant all on $t, $t_id_seq to ${role}; alter table $t enable row level security; create policy open on $t using (true)`,
  );
  const options = { targets: ['limited', 'west'] };
  for (const dryRun of [false, true]) {
    expect((await load('3,c', { ...options, dryRun })).results[0]!.error).toMatchObject({
      code: '42501',
      message: expect.stringContaining(table),
      hint: expect.stringContaining('Grant the role CREATE'),
    });
  }
  expect(await rows()).toEqual(['1a 2b', '1a 2b']);
  await east.query(`create schema authorization ${role}`);
  expect((await load('3,c', options)).atomic).toEqual(COMMITTED);
  expect(await rows()).toEqual(['1a 2b 3c', '1a 2b 3c']);
});

test('targets of one database do not wait for each other to stage in the same schema', async () => {
  const db = await createDatabase(`create schema "T 1"; create schema t2;
    create table "T 1".t (id int primary key); create table t2.t (id int primary key); create table shared (id serial, n int);
    create view v as table shared`);
  const discover = { kind: 'schemas', sql: "values ('T 1'), ('t2')" };
  const api = await serve({
    journal,
    connections: [{ name: 'db', dsn: db.dsn, discover, pool: { max: 1 } }],
  });
  await eventually(async () => expect(await api.metric('pgfan_targets')).toBe(2));
  const tenants = createClient({ url: api.url });
  const all = { targets: '*', atomic: true };
  expect((await tenants.load({ ...all, table: 't', onConflict: 'update' }, 'id\n1\n')).atomic).toEqual(
    COMMITTED,
  );
  expect((await tenants.load({ ...all, table: 'public.v' }, 'n\n1\n')).atomic).toEqual(COMMITTED);
  expect(
    await db.query('select from "T 1".t union all select from t2.t union all select from shared'),
  ).toHaveLength(4);
});

test('what cannot be atomic is refused before the file has arrived', async () => {
  const without = await serve({ connections });
  for (const [base, more, detail] of [
    [url, '&waves=1', /waves/],
    [without.url, '', /journal\.dsn/],
  ] as const) {
    const upload = request(`${base}/v1/load?targets=east&table=t&atomic=true${more}`, { method: 'POST' });
    upload.write('id\n');
    const answer = await new Promise((resolve) =>
      upload.on('response', (response) => resolve(json(response))),
    );
    upload.on('error', () => {}).destroy();
    expect(answer).toMatchObject({ status: 400, detail: expect.stringMatching(detail) });
  }
});

test.skipIf(!PGBOUNCER)('it merges into schemas behind a transaction pooler', async () => {
  const db = await createDatabase(
    'create schema t1; create schema t2; create table t1.t (id int primary key); create table t2.t (id int primary key)',
  );
  const bouncer = await startPgBouncer();
  onTestFinished(() => bouncer.stop());
  const discover = { kind: 'schemas', sql: "values ('t1'), ('t2')" };
  const api = await serve({
    journal,
    connections: [{ name: 'db', dsn: bouncer.dsn(db.name), pooler: 'transaction', discover }],
  });
  await eventually(async () => expect(await api.metric('pgfan_targets')).toBe(2));
  const options = { targets: '*', table: 't', atomic: true, onConflict: 'update', once: 'k' } as const;
  expect((await createClient({ url: api.url }).load(options, 'id\n1\n')).atomic).toEqual(COMMITTED);
  expect(await db.query('table t1.t union all table t2.t')).toEqual([{ id: 1 }, { id: 1 }]);
  expect(await db.query(LEFTOVERS)).toEqual([]);
});
