// With pgfan.catalog_on, a tool must see on a group what it sees on one of the group's targets.
import { spawnSync } from 'node:child_process';
import { describe, expect, test } from 'vitest';
import { isCatalogQuery } from '../../src/listener/group/catalog-query.js';
import { jdbc } from '../support/jdbc.js';
import { createDatabase } from '../support/postgres.js';
import { serveForFile } from '../support/service.js';
import { errorOf, send, WireClient } from '../support/wire-client.js';
import { findPsql, output } from './login-support.js';

const objects = (
  id: number,
) => `create type mood as enum ('calm', 'busy'); create domain cents as int check (value > 0);
  create table items (id serial primary key, mood mood, price cents default 1, parent int references items);
  create index on items (mood) where price > 1; comment on table items is 'things'; create view busy as table items;
  create function twice(int) returns int language sql as 'select 2 * $1'; insert into items values (${id}, 'calm');
  create table parts (n int) partition by list (n); create table part partition of parts default;`;
const [a, b] = [await createDatabase(objects(1)), await createDatabase(objects(2))];
const tenants = await createDatabase(
  [1, 2].map((n) => `create schema t_${n}; set search_path = t_${n}; ${objects(n)}`).join(''),
);
const discover = {
  kind: 'schemas',
  sql: `select nspname from pg_namespace where nspname ~ '^t_' order by 1`,
};
const api = await serveForFile({
  connections: [
    { name: 'a', dsn: a.dsn, groups: ['shards'] },
    { name: 'b', dsn: b.dsn, groups: ['shards'] },
    { name: 'tenants', dsn: tenants.dsn, discover },
  ],
  wire: { port: 0, auth: 'trust' },
});
await api.call('POST', '/v1/connections/tenants/refresh');
const port = api.service.wirePort!;
const dsnOf = (database: string, catalogOn = '') =>
  `postgres://postgres@127.0.0.1:${port}/${database}${catalogOn && `?options=-cpgfan.catalog_on%3D${catalogOn}`}`;
const GROUPS = [
  { group: dsnOf('shards', 'b'), one: dsnOf('b') },
  { group: dsnOf('tenants', '*'), one: dsnOf('tenants.t_1') },
];

describe.for(GROUPS)('on $group', ({ group, one }) => {
  test("psql's commands", async ({ skip }) => {
    const program = findPsql();
    skip(!program, 'psql is not installed');
    const commands =
      'd,dt+,d items,d+ items,d+ busy,d items_pkey,d items_id_seq,d+ parts,d part,di,df+,dT+,dD,dn,dp,dx,dP,sf twice,sv busy';
    const args = commands.split(',').flatMap((command) => ['-c', `\\${command}`]);
    const [seen, expected] = await Promise.all(
      [group, one].map((dsn) => output(program!, '-Xw', ...args, dsn)),
    );
    expect(expected).toContain('FOREIGN KEY (parent)');
    expect(seen).toBe(expected);
  });

  test("asyncpg's lookup of types", async ({ skip }) => {
    skip(spawnSync('/usr/bin/python3', ['-c', 'import asyncpg']).status !== 0, 'asyncpg is not installed');
    const script = `
import asyncio, sys, asyncpg
async def main():
    client = await asyncpg.connect(sys.argv[1])
    print(sorted(tuple(row)[:2] for row in await client.fetch("select id, array[mood] from items where mood = $1", "calm")))
    total = "with pgfan_each as (select * from items where mood = $1) select sum(id), array_agg(mood) from pgfan_each"
    print(tuple(await client.fetchrow(total, "calm")))
    for moods in [], [["busy", None], ["calm", "busy"]], None:
        print([row[0] for row in await client.fetch("select $1::mood[]::text", moods)][1])
asyncio.run(main())`;
    expect(await output('/usr/bin/python3', '-c', script, group)).toBe(
      `[(1, ['calm']), (2, ['calm'])]\n(3, ['calm', 'calm'])\n{}\n{{busy,NULL},{calm,busy}}\nNone`,
    );
  });
});

test("JDBC's metadata", async (context) => {
  const body = `try (Connection c = DriverManager.getConnection(url)) {
    DatabaseMetaData m = c.getMetaData();
    String schema = c.getSchema();
    for (ResultSet r : new ResultSet[] { m.getSchemas(), m.getTables(null, schema, "%", null), m.getColumns(null, schema, "items", "%"),
        m.getPrimaryKeys(null, schema, "items"), m.getImportedKeys(null, schema, "items"), m.getIndexInfo(null, schema, "items", false, true),
        m.getFunctions(null, schema, "%"), m.getUDTs(null, schema, "%", null) })
      while (r.next()) for (int i = 1; i <= r.getMetaData().getColumnCount(); i++) System.out.print(r.getString(i) + " ");
    System.out.print(m.getSQLKeywords().length() + " " + m.getMaxTableNameLength() + " " + c.getTransactionIsolation());
    PreparedStatement total = c.prepareStatement("with pgfan_each as (select mood from items where id > ?) select max(mood) from pgfan_each");
    for (int turn = 0; turn < 7; turn++) {
      total.setInt(1, 0);
      ResultSet r = total.executeQuery();
      while (r.next()) System.out.print(" " + r.getObject(1) + " " + r.getMetaData().getColumnTypeName(1));
    }
  }`;
  const [shards, b, schemas, schema] = await jdbc(context)(
    body,
    ...GROUPS.flatMap(({ group, one }) => [group, one]),
  );
  expect(b).toContain('items_pkey');
  // A tool that reads the catalog may see the temporary schema that a reduce has left.
  const withoutTemp = (text = '') => text.replace(/pg_(toast_)?temp_\d+ \S+ /g, '');
  expect([shards, schemas].map(withoutTemp)).toEqual([b, schema].map(withoutTemp));
});

test('without the setting every target answers, and with it every target still gives its data', async () => {
  const client = await WireClient.login(port, 'shards');
  const tables = `select relname from pg_class where relname = 'items'`;
  expect((await client.rows(tables)).sort()).toEqual([
    ['items', 'a'],
    ['items', 'b'],
  ]);
  await client.ask(send.parse('s', tables), send.describe('S', 's'), send.sync);
  await client.rows(`set pgfan.catalog_on = '*'`);
  expect(await client.rows(tables)).toEqual([['items']]);
  expect(errorOf(await client.ask(send.bind('s'), send.execute(), send.sync))?.M).toContain('cached plan');
  expect(await client.rows('select id from items')).toHaveLength(2);
  expect(await client.value(`with pgfan_each as (${tables}) select count(*) from pgfan_each`)).toBe('2');
  expect(errorOf(await client.ask(send.query(`set pgfan.catalog_on = 'tenants.t_1'`)))?.C).toBe('22023');
  await client.rows('reset all');
  expect(await client.rows(tables)).toHaveLength(2);
});

test('only what reads nothing but the catalog counts as a question about it', () => {
  const asks = (sql: string) => isCatalogQuery(sql, { standardStrings: true });
  const catalog = [
    'show server_version',
    'select pg_catalog.version(), current_schema',
    `select current_setting('jit') as cur, set_config('jit', 'off', false) as new`,
    'table information_schema.columns',
    // The form of psql's \gdesc.
    `SELECT name, pg_catalog.format_type(tp, tpm) FROM (VALUES ('id', '23'::pg_catalog.oid, -1)) s(name, tp, tpm)`,
    // The form of psql's tab completion.
    `SELECT c.relname, NULL::pg_catalog.text FROM pg_catalog.pg_class c WHERE c.relkind IN ('r', 'v') AND (c.relname) LIKE 'it%'
      AND pg_catalog.pg_table_is_visible(c.oid) UNION ALL SELECT NULL::pg_catalog.text, n.nspname FROM pg_catalog.pg_namespace n LIMIT 1000`,
    'with recursive t (o) as (select oid from pg_type union select o from t) select * from t, lateral unnest(array[o, o])',
    'select extract(day from now()), a is distinct from b from (pg_class c join pg_am on true), pg_index order by x, y',
  ];
  const data = [
    'select 1',
    'select now()',
    'select report(), version()',
    'select version(), report() from (values (1)) as v (n)',
    'select pg_database_size(current_database())',
    'select * from pg_stat_user_tables join pg_class on true',
    'select * from pg_search_documents',
    'select * from report(), pg_class',
    'select * from pg_class c join pg_am on c.limit = 1, items',
    'select * from (select from pg_class) c, (pg_am cross join app.pg_class)',
    'select (select count(*) from items) from pg_class',
    'select 1 as from_, 2 from pg_class union table items',
    'with items as (select from items) select from items, pg_class',
    'select from (with items as (select) select) x, items, pg_class',
    'select from pg_class, rows from (report())',
    'select from pg_class, U&"items"',
  ];
  expect(catalog.filter((sql) => !asks(sql))).toEqual([]);
  expect(data.filter(asks)).toEqual([]);
});

test.each(['shards', 'tenants'])(
  'postgres_fdw is told why it cannot use %s, and dblink gets the total',
  async (group) => {
    const client = await createDatabase(`create extension postgres_fdw; create extension dblink;
    create server fleet foreign data wrapper postgres_fdw options (host '127.0.0.1', port '${port}', dbname '${group}');
    create user mapping for public server fleet; create foreign table items (id int) server fleet`);
    await expect(client.query('table items')).rejects.toMatchObject({
      code: '0A000',
      message: expect.stringContaining('postgres_fdw reads through cursors'),
      hint: expect.stringContaining('dblink'),
    });
    const total = `select * from dblink('fleet', 'with pgfan_each as (table items) select sum(id) from pgfan_each') as t (n int)`;
    expect(await client.query(total)).toEqual([{ n: 3 }]);
  },
);
