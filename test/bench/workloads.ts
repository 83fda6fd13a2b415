import type { BenchContext } from './context.js';
import { figure } from './statistics.js';

const CONNECTIONS = 50;
const PAYMENT_COLUMNS = 'id int, account int8, note text, amount numeric, placed_at timestamptz, paid bool';

/** One fan-out, the same for every peer. */
export interface Workload {
  /** What each connection does. */
  label: string;
  connections: number;
  sql: string;
  params?: number[];
  /** pgfan is asked to keep the statement prepared, as the driver gateways always do. */
  prepare?: boolean;
  /** The result's columns as SQL declares them, for peers that must be told. */
  columns: string;
  /** Each connection's rows, as pgfan's JSON has them. */
  expectedRows: unknown[][];
  /** What each connection raises. */
  notices?: { count: number; message: string; returned: boolean };
  /** For HTTP peers: this many callers at once, each making its requests one after another. */
  concurrent?: { callers: number; requestsEach: number };
  /** pgfan's settings, where they are not the defaults. */
  settings?: Record<string, unknown>;
}

/** No other peer resets its connections between callers. */
export const NO_RESET = { defaults: { pool: { reset: 'none' } } };

export const selectOne: Workload = {
  label: 'select 1',
  connections: CONNECTIONS,
  sql: 'select 1 as one',
  columns: 'one int',
  expectedRows: [[1]],
  settings: NO_RESET,
};

/** The notices are logged and not returned, since dblink returns none. */
export async function raiseNotices(context: BenchContext, count: number, bytes: number): Promise<Workload> {
  const message = ''.padEnd(bytes, 'order 4711 moved to the archive, with its 3 items and 1 payment; ');
  await context.query(`
    create or replace function raise_${bytes}(total int) returns int language plpgsql as $$
    begin
      for i in 1..total loop
        raise notice using message = '${message}';
      end loop;
      return total;
    end $$`);
  return {
    label: `${figure(count)} notices of ${bytes < 1000 ? `${bytes} B` : `${bytes / 1000} kB`}`,
    connections: CONNECTIONS,
    sql: `select raise_${bytes}(${count}) as raised`,
    columns: 'raised int',
    expectedRows: [[count]],
    notices: { count, message, returned: false },
  };
}

export const noticeStorm = (context: BenchContext) => raiseNotices(context, 100, 1000);

export async function readRows(context: BenchContext, count: number): Promise<Workload> {
  const table = `payments_${count}`;
  await context.query(`
    create table ${table} (${PAYMENT_COLUMNS}, primary key (id));
    insert into ${table}
    select n, n * 1000003::int8, 'payment ' || md5(n::text), round(n * 7919 % 100000 / 100.0, 2),
           timestamptz '2025-01-01 00:00+00' + n * interval '61.000137 s', n % 3 > 0
    from generate_series(1, ${count}) n`);
  await context.query(`vacuum (freeze, analyze) ${table}`); // Otherwise autovacuum would run during the timing.
  const [[expectedRows]] = await context.query(`
    select json_agg(json_build_array(id, account::text, note, amount::text, placed_at, paid) order by id)
    from ${table}`);
  return {
    label: `${figure(count)} rows of six types`,
    connections: CONNECTIONS,
    sql: `select * from ${table}`,
    columns: PAYMENT_COLUMNS,
    expectedRows,
  };
}

export async function lookUpRow(context: BenchContext): Promise<Workload> {
  const all = await readRows(context, 1000);
  const id = 711;
  return {
    ...all,
    label: 'one row by its key',
    sql: `${all.sql} where id = $1`,
    params: [id],
    expectedRows: [all.expectedRows[id - 1]],
    settings: NO_RESET,
  };
}
