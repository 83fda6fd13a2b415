// Drivers and frameworks with their default settings: 50 connections share 4 backends, each with a schema of its own.
import { execFile, spawnSync } from 'node:child_process';
import { promisify } from 'node:util';
import knex from 'knex';
import { expect, test, type TestContext } from 'vitest';
import { jdbc } from '../support/jdbc.js';
import { servePooler } from '../support/pooler.js';

const PYTHON = '/usr/bin/python3';
const CLIENTS = Array.from({ length: 50 }, (_, n) => n);
const ROUNDS = 3;
const SETUP = CLIENTS.map((n) => `create schema s${n}; create view s${n}.mine as select ${n} as n`).join(';');

/** `clients` gives one line for each of its connections in each round, which must be the same in every round. */
async function expectLines(clients: (dsn: string) => Promise<string>, lineOf: (n: number) => string) {
  const pooler = await servePooler(SETUP, { pool: { max: 4, settings: 'follow' } });
  const expected = CLIENTS.flatMap((n) => Array<string>(ROUNDS).fill(lineOf(n)));
  expect((await clients(pooler.dsn)).trim().split('\n').sort()).toEqual(expected.sort());
  expect(await pooler.metric('pgfan_wire_pins_total')).toBe(0);
}

function python({ skip }: TestContext, modules: string, script: string) {
  const found = `import importlib.util as u; assert all(map(u.find_spec, '${modules}'.split()))`;
  skip(spawnSync(PYTHON, ['-c', found]).status !== 0, `${PYTHON} lacks one of: ${modules}`);
  return async (dsn: string) => (await promisify(execFile)(PYTHON, ['-c', script, dsn])).stdout;
}

/** Runs the generator `client(n)` on a thread for each connection. All have connected before any goes past its first yield. */
const ON_THREADS = `
import threading
from concurrent.futures import ThreadPoolExecutor
connected = threading.Barrier(${CLIENTS.length}, timeout=50)
def lines(n):
    steps = client(n)
    next(steps)
    connected.wait()
    return list(steps)
with ThreadPoolExecutor(${CLIENTS.length}) as threads:
    for each in threads.map(lines, range(${CLIENTS.length})):
        print(*each, sep="\\n")`;

test('JDBC', async (context) => {
  const run = jdbc(context);
  // The driver prepares a statement on the server at its fifth use.
  const body = `
    var clients = new java.util.ArrayList<Connection>();
    for (int n = 0; n < ${CLIENTS.length}; n++) {
      Connection client = DriverManager.getConnection(url);
      client.setSchema("s" + n);
      if (n % 2 == 1) client.setTransactionIsolation(Connection.TRANSACTION_REPEATABLE_READ);
      clients.add(client);
    }
    var threads = new java.util.ArrayList<Thread>();
    for (Connection client : clients) threads.add(new Thread(() -> {
      String sql = "select concat_ws(' ', n, current_setting(?), current_setting('application_name')) from mine";
      for (int use = 1; use <= 3 * ${ROUNDS}; use++) try (PreparedStatement select = client.prepareStatement(sql)) {
        select.setString(1, "transaction_isolation");
        ResultSet rows = select.executeQuery();
        rows.next();
        if (use % 3 == 0) System.out.println(client.getSchema() + " " + rows.getString(1));
      } catch (SQLException error) { System.out.println(error); }
    }));
    for (Thread thread : threads) thread.start();
    for (Thread thread : threads) thread.join();`;
  await expectLines(
    async (dsn) => (await run(body, dsn))[0]!,
    (n) => `s${n} ${n} ${n % 2 ? 'repeatable read' : 'read committed'} PostgreSQL JDBC Driver`,
  );
}, 120_000);

test('Django', (context) => {
  const script = `
import sys, django
from urllib.parse import urlparse
from django.conf import settings
from django.db import connections, transaction
url = urlparse(sys.argv[1])
database = dict(ENGINE="django.db.backends.postgresql", NAME="db", USER=url.username, HOST=url.hostname, PORT=url.port)
zones = {f"c{n}": {**database, "TIME_ZONE": f"Etc/GMT+{1 + n % 12}"} for n in range(${CLIENTS.length})}
settings.configure(USE_TZ=True, DATABASES={"default": database, **zones})
django.setup()
def client(n):
    cursor = connections[f"c{n}"].cursor()
    cursor.execute("set search_path = %s", [f"s{n}"])
    yield
    for _ in range(${ROUNDS}):
        with transaction.atomic(f"c{n}"):
            cursor.execute("set search_path = public")
            transaction.set_rollback(True, f"c{n}")
        cursor.execute("select n || ' ' || current_setting('timezone') from mine")
        yield cursor.fetchone()[0]
${ON_THREADS}`;
  return expectLines(python(context, 'django psycopg2', script), (n) => `${n} Etc/GMT+${1 + (n % 12)}`);
});

test('SQLAlchemy', (context) => {
  const script = `
import sys
from sqlalchemy import create_engine, func, select, text
def client(n):
    engine = engines[n]
    with engine.begin() as connection:
        connection.execute(select(func.set_config("search_path", f"s{n}", False)))
    yield
    for _ in range(${ROUNDS}):
        with engine.connect() as connection:
            line = connection.execute(text("select n from mine")).scalar()
        yield line
engines = [create_engine(sys.argv[1].replace("postgres:", "postgresql:")) for _ in range(${CLIENTS.length})]
${ON_THREADS}`;
  return expectLines(python(context, 'sqlalchemy psycopg2', script), String);
});

test('asyncpg', (context) => {
  const script = `
import asyncio, sys, asyncpg
async def client(pool, n, connected):
    async with pool.acquire() as connection:
        await connection.execute("select set_config($1, $2, false)", "app.tenant", f"t{n}")
        await connection.execute(f"set search_path = s{n}")
        await connected.wait()
        for _ in range(${ROUNDS}):
            print(*await connection.fetchrow("select n, current_setting('app.tenant') from mine"))
async def main():
    connected = asyncio.Barrier(${CLIENTS.length})
    async with asyncpg.create_pool(sys.argv[1], max_size=${CLIENTS.length}) as pool:
        await asyncio.gather(*(client(pool, n, connected) for n in range(${CLIENTS.length})))
        # The driver's pool has reset each connection.
        assert await pool.fetchval("select current_setting('app.tenant') || current_schema") == "public"
asyncio.run(main())`;
  return expectLines(python(context, 'asyncpg', script), (n) => `${n} t${n}`);
});

test('knex', () =>
  expectLines(
    async (connection) => {
      const clients = CLIENTS.map((n) => knex({ client: 'pg', connection, searchPath: [`s${n}`, 'public'] }));
      const lines: string[] = [];
      try {
        for (let round = 0; round < ROUNDS; round++) {
          const read = async (client: knex.Knex, n: number) => `${n} ${(await client('mine').first()).n}`;
          lines.push(...(await Promise.all(clients.map(read))));
        }
      } finally {
        await Promise.all(clients.map((client) => client.destroy()));
      }
      return lines.join('\n');
    },
    (n) => `${n} ${n}`,
  ));
