import { randomBytes } from 'node:crypto';
import { command } from '../connection/command.js';
import { connect } from '../connection/connect.js';
import { parseConninfo } from '../conninfo/conninfo.js';
import type { Cluster } from '../local-postgres/cluster.js';

/** The server's settings, which let atomic requests run on the shards. */
export const SERVER_SETTINGS = { max_prepared_transactions: '100' };

/** The settings beside `connections` that the manual's examples count on. Like the HTTP port, the listener asks for no password. */
export const DEMO_SETTINGS = {
  defaults: { pool: { settings: 'follow' } },
  wire: { auth: 'trust', users: [{ name: 'app' }, { name: 'ops', admin: true }] },
};

const SHARDS = [
  { name: 'eu1', region: 'eu', orders: 1840, cities: ['Berlin', 'Hamburg', 'Vienna', 'Zurich'] },
  { name: 'eu2', region: 'eu', orders: 1215, cities: ['Paris', 'Lyon', 'Madrid', 'Lisbon'] },
  { name: 'us1', region: 'us', orders: 2630, cities: ['New York', 'Boston', 'Chicago', 'Atlanta'] },
  { name: 'us2', region: 'us', orders: 975, cities: ['Seattle', 'Denver', 'Austin', 'San Diego'] },
];

const SCHEMA = `
  create table orders (
    id int generated always as identity primary key,
    customer_id int not null,
    city text not null,
    status text not null check (status in ('placed', 'shipped', 'delivered', 'returned')),
    total numeric(10, 2) not null,
    placed_at timestamptz not null
  );

  create procedure audit_orders() language plpgsql as $$
  declare
    order_count bigint := (select count(*) from orders);
    batch record;
  begin
    for batch in
      select sum(count(*)) over (order by half) as done,
             count(*) filter (where status = 'returned') as returned
      from (select status, ntile(2) over (order by id) as half from orders) as halves
      group by half order by half
    loop
      raise notice 'audited % of % orders: % returns in this batch', batch.done, order_count, batch.returned;
    end loop;
  end $$`;

// The sample has ninety days of orders. Most are small, and the newest are not yet delivered.
const SAMPLE_ORDERS = `
  insert into orders (customer_id, city, status, total, placed_at)
  select 1000 + random() * $1::int / 3,
         cities[1 + floor(random() * cardinality(cities))],
         case when days_ago < 1 then 'placed' when days_ago < 4 then 'shipped'
              when random() < 0.04 then 'returned' else 'delivered' end,
         9 + 240 * random() ^ 3,
         date_trunc('second', now() - days_ago * interval '1 day')
  from (select 90 * random() as days_ago from generate_series(1, $1::int)) as ages,
       string_to_array($2, ',') as cities
  order by days_ago desc`;

export interface DemoConnection {
  name: string;
  dsn: string;
  groups: string[];
}

export function newPassword(): string {
  return randomBytes(18).toString('hex');
}

/** Creates one database for each shard, and gives them as entries for `connections`. */
export async function createShards(cluster: Cluster, signal: AbortSignal): Promise<DemoConnection[]> {
  // Any local user can reach the demo's HTTP port, and a superuser could run programs as the server's user.
  const password = newPassword();
  await runAll(cluster.dsn(), signal, [
    [`create role demo login password '${password}'`],
    ...SHARDS.map(({ name }): SqlWithParams => [`create database ${name} owner demo`]),
  ]);

  const connections: DemoConnection[] = [];
  for (const { name, region, orders, cities } of SHARDS) {
    const dsn = `postgres://demo:${password}@${cluster.host}:${cluster.port}/${name}`;
    await runAll(dsn, signal, [
      [SCHEMA],
      ['select setseed(1.0 / $1::int)', [String(orders)]],
      [SAMPLE_ORDERS, [String(orders), cities.join(',')]],
    ]);
    connections.push({ name, dsn, groups: ['shards', region] });
  }
  return connections;
}

/** Creates a database for the journal, which the shards' role cannot enter, and gives its DSN. */
export async function createJournalDatabase(cluster: Cluster, signal: AbortSignal): Promise<string> {
  const password = newPassword();
  await runAll(cluster.dsn(), signal, [
    [`create role journal login password '${password}'`],
    ['create database journal owner journal'],
    ['revoke connect on database journal from public'],
  ]);
  return `postgres://journal:${password}@${cluster.host}:${cluster.port}/journal`;
}

type SqlWithParams = [sql: string, params?: string[]];

async function runAll(dsn: string, signal: AbortSignal, statements: SqlWithParams[]): Promise<void> {
  const backend = await connect(parseConninfo(dsn), { timeoutMs: 30_000, maxMessageBytes: 1 << 20, signal });
  try {
    for (const [sql, params] of statements) {
      signal.throwIfAborted();
      await command(backend, sql, params);
    }
  } finally {
    await backend.close();
  }
}
