// Drivers that cache statements and use binary values must see through the pooler what they see directly.
import { execFile, spawnSync } from 'node:child_process';
import { promisify } from 'node:util';
import { expect, test, type TestContext } from 'vitest';
import { jdbc } from '../support/jdbc.js';
import { servePooler } from '../support/pooler.js';
import { createDatabase } from '../support/postgres.js';

const PYTHON = '/usr/bin/python3';
const SETUP = `create table parcel (kg int); create table fee (amount bigint); insert into fee values (250);
  create schema north; create type north.state as enum ('open'); create table north.ticket (state north.state);
  create schema south; create type south.state as enum ('open'); create table south.ticket (state south.state);
  create schema shop; create table shop.sale (n int); create table public.sale (n int)`;

/** The DSNs of a database of its own, and of another behind a pool of one. */
async function bothWays(): Promise<string[]> {
  return [(await createDatabase(SETUP)).dsn, (await servePooler(SETUP)).dsn];
}

async function python(module: string, { skip }: TestContext, script: string): Promise<string[]> {
  skip(
    spawnSync(PYTHON, ['-c', `import ${module}`]).status !== 0,
    `${module} is not installed for ${PYTHON}`,
  );
  const run = async (dsn: string) => (await promisify(execFile)(PYTHON, ['-c', script, dsn])).stdout;
  return Promise.all((await bothWays()).map(run));
}

test('asyncpg', async (context) => {
  const script = `
import asyncio, sys, asyncpg
async def main(dsn):
    a, b = await asyncpg.connect(dsn), await asyncpg.connect(dsn)
    insert = "insert into parcel values ($1)"
    await a.execute(insert, 1)
    await b.execute("alter table parcel alter kg type real")
    await b.execute(insert, 2.5)
    await a.execute(insert, 7)
    print([kg for kg, in await b.fetch("select kg from parcel order by kg")])

    select = "select amount from fee"
    held = await a.prepare(select)
    print(await a.fetchval(select))
    await b.execute("alter table fee alter amount type float8")
    print(await b.fetchval(select))
    try:
        print(await held.fetchval())
    except asyncpg.InvalidCachedStatementError as error:
        print(error.sqlstate)
    print(await a.fetchval(select))

    for client, schema in [(a, "north"), (b, "south")] * 2:
        async with client.transaction():
            await client.execute("set local search_path = " + schema)
            await client.execute("insert into ticket values ($1)", "open")
    print(*await a.fetchrow("select (select count(*) from north.ticket), (select count(*) from south.ticket)"))

    async with asyncpg.create_pool(dsn, min_size=1, max_size=1, server_settings={"search_path": "shop"}) as pool:
        for n in range(2):
            await pool.execute("insert into sale values ($1)", n)
    print(await a.fetchval("select count(*) from shop.sale"))
asyncio.run(main(sys.argv[1]))`;
  const right = '[1.0, 2.5, 7.0]\n250\n250.0\n0A000\n250.0\n2 2\n2\n';
  expect(await python('asyncpg', context, script)).toEqual([right, right]);
});

test('psycopg 3', async (context) => {
  const script = `
import sys, psycopg
def connect(**more):
    return psycopg.connect(sys.argv[1], autocommit=True, prepare_threshold=0, **more)
a, b = connect(), connect()
def amount(client):
    try:
        return client.execute("select amount from fee", binary=True).fetchone()[0]
    except psycopg.Error as error:
        return error.sqlstate, error.diag.source_function
print(amount(a))
b.execute("alter table fee alter amount type float8")
print(amount(b), amount(a))

for client, schema in [(a, "north"), (b, "south")] * 2:
    with client.transaction():
        client.execute("set local search_path = " + schema)
        client.execute("insert into ticket values (%s)", ["open"])

shop = connect(options="-csearch_path=shop")
shop.execute("begin; set local search_path = public; reset search_path; insert into sale values (1); commit", prepare=False)
with shop.pipeline():
    shop.execute("discard all", prepare=False)
    shop.execute("insert into sale values (%b)", [2], prepare=False)
print(b.execute("select n from shop.sale order by n").fetchall())

reader = connect(options="-c role=pg_monitor")
with reader.transaction():
    reader.execute("reset role")
    print(reader.execute("select current_user").fetchone()[0])`;
  const right = "250\n250.0 ('0A000', 'RevalidateCachedQuery')\n[(1,), (2,)]\npg_monitor\n";
  expect(await python('psycopg', context, script)).toEqual([right, right]);
});

test('JDBC', async (context) => {
  const run = jdbc(context);
  const body = `
    // Without the version the driver sends SET, which would pin the one backend.
    url += "&prepareThreshold=1&assumeMinServerVersion=10";
    try (Connection a = DriverManager.getConnection(url); Connection b = DriverManager.getConnection(url);
         Connection shop = DriverManager.getConnection(url + "&currentSchema=shop")) {
      for (int round = 0; round < 4; round++) {
        if (round == 2) b.createStatement().execute("alter table fee alter amount type float8");
        for (Connection client : new Connection[] {b, a}) {
          try (PreparedStatement select = client.prepareStatement("select amount from fee")) {
            ResultSet rows = select.executeQuery();
            rows.next();
            System.out.print(rows.getObject(1) + " ");
          }
        }
      }
      PreparedStatement insert = a.prepareStatement("insert into parcel values (?)");
      for (int kg = 6; kg <= 7; kg++) {
        insert.setInt(1, kg);
        insert.addBatch();
        insert.executeBatch();
        b.createStatement().execute("alter table parcel alter kg type real");
      }
      shop.createStatement().execute("discard all");
      shop.setAutoCommit(false);
      shop.createStatement().execute("set local search_path = public; reset search_path; insert into sale values (1)");
      shop.commit();
      ResultSet rows = b.createStatement().executeQuery("select sum(kg), (select count(*) from shop.sale) from parcel");
      rows.next();
      System.out.print(rows.getInt(1) + " " + rows.getInt(2));
    }`;
  const right = '250 250 250 250 250.0 250.0 250.0 250.0 13 1';
  expect(await run(body, ...(await bothWays()))).toEqual([right, right]);
}, 120_000);
