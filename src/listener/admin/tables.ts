// The answers to SHOW, made of the reports of all processes. Columns have PgBouncer's names and order, and pgfan's own come last.
import type { WireConfig } from '../../config/types.js';
import { packageFile } from '../../telemetry/package-file.js';
import type { Counters } from '../client-meter.js';
import type { ClientReport, DatabaseReport, PoolKey, Report, ServerReport, SocketReport } from './service.js';
import { addCounters, NO_COUNTS, STATS_PERIOD_MS } from './stats.js';

export type Value = string | number | null;

export interface Column {
  name: string;
  type: 'text' | 'int4' | 'int8';
}

export interface Table {
  columns: Column[];
  /** False if the rows come from the settings alone. */
  needsReports: boolean;
  /** Each row is made when its turn comes, so that a long table can be sent in slices. */
  rows(reports: Report[], config: WireConfig): Iterable<Value[]>;
}

type Field<Item> = Column & { read(item: Item): Value };

const text = <Item>(name: string, read: (item: Item) => string | null): Field<Item> => ({
  name,
  type: 'text',
  read,
});
const int4 = <Item>(name: string, read: (item: Item) => number | null): Field<Item> => ({
  name,
  type: 'int4',
  read,
});
const int8 = <Item>(name: string, read: (item: Item) => number): Field<Item> => ({
  name,
  type: 'int8',
  read: (item) => Math.round(read(item)),
});

function table<Item>(
  itemsOf: (reports: Report[], config: WireConfig) => Iterable<Item>,
  fields: Field<NoInfer<Item>>[],
  needsReports = true,
): Table {
  return {
    columns: fields,
    needsReports,
    *rows(reports, config) {
      for (const item of itemsOf(reports, config)) yield fields.map((field) => field.read(item));
    },
  };
}

const POOL_MODE = 'transaction';

const wholeSeconds = (ms: number): number => Math.floor(ms / 1000);
const microsecondsPart = (ms: number): number => Math.floor((ms % 1000) * 1000);
const timeOf = (ms: number | null): string | null =>
  ms === null ? null : `${new Date(ms).toISOString().slice(0, 19).replace('T', ' ')} UTC`;

const NO_POOL_COUNTS = {
  activeClients: 0,
  waitingClients: 0,
  pinnedClients: 0,
  cancels: 0,
  serverCancels: 0,
  active: 0,
  idle: 0,
  resetting: 0,
  loggingIn: 0,
  waiting: 0,
  maxWaitMs: 0,
};

type PoolCounts = PoolKey & typeof NO_POOL_COUNTS;

function poolsOf(reports: Report[]): PoolCounts[] {
  const pools = new Map<string, PoolCounts>();
  const poolOf = ({ database, role }: PoolKey): PoolCounts => {
    const key = `${database}\0${role}`;
    if (!pools.has(key)) pools.set(key, { database, role, ...NO_POOL_COUNTS });
    return pools.get(key)!;
  };
  for (const report of reports) {
    for (const reported of report.pools) {
      const pool = poolOf(reported);
      pool.loggingIn += reported.loggingIn;
      pool.waiting += reported.waiting;
    }
    for (const server of report.servers) {
      const pool = poolOf(server);
      pool[server.state]++;
      pool.serverCancels += server.cancels;
    }
    for (const client of report.clients) {
      const pool = poolOf(client);
      pool[client.waitMs === null ? 'activeClients' : 'waitingClients']++;
      pool.maxWaitMs = Math.max(pool.maxWaitMs, client.waitMs ?? 0);
      pool.cancels += client.cancels;
      if (client.pinReason) pool.pinnedClients++;
    }
  }
  return [...pools.values()];
}

/** A column for a state that pgfan's clients and backends are never in. */
const never = (name: string): Field<unknown> => int4(name, () => 0);

const POOLS = table(poolsOf, [
  text('database', (pool) => pool.database),
  text('user', (pool) => pool.role),
  int4('cl_active', (pool) => pool.activeClients),
  int4('cl_waiting', (pool) => pool.waitingClients),
  int4('cl_active_cancel_req', (pool) => pool.cancels),
  never('cl_waiting_cancel_req'),
  int4('sv_active', (pool) => pool.active),
  int4('sv_active_cancel', (pool) => pool.serverCancels),
  never('sv_being_canceled'),
  int4('sv_idle', (pool) => pool.idle),
  never('sv_used'),
  int4('sv_tested', (pool) => pool.resetting),
  int4('sv_login', (pool) => pool.loggingIn),
  int4('maxwait', (pool) => wholeSeconds(pool.maxWaitMs)),
  int4('maxwait_us', (pool) => microsecondsPart(pool.maxWaitMs)),
  text('pool_mode', () => POOL_MODE),
  int4('cl_pinned', (pool) => pool.pinnedClients),
  int4('all_waiting', (pool) => pool.waiting),
]);

/** The columns in which clients and backends differ. */
interface SocketState {
  type: 'C' | 'S';
  user: string;
  state: string;
  waitMs: number;
  closeNeeded: boolean;
}

function socketFields<Item extends SocketReport>(stateOf: (item: Item) => SocketState): Field<Item>[] {
  return [
    text('type', (socket) => stateOf(socket).type),
    text('user', (socket) => stateOf(socket).user),
    text('database', (socket) => socket.database),
    text('state', (socket) => stateOf(socket).state),
    text('addr', (socket) => socket.address),
    int4('port', (socket) => socket.port),
    text('local_addr', (socket) => socket.localAddress),
    int4('local_port', (socket) => socket.localPort),
    text('connect_time', (socket) => timeOf(socket.connectedAt)),
    text('request_time', (socket) => timeOf(socket.requestedAt)),
    int4('wait', (socket) => wholeSeconds(stateOf(socket).waitMs)),
    int4('wait_us', (socket) => microsecondsPart(stateOf(socket).waitMs)),
    int4('close_needed', (socket) => Number(stateOf(socket).closeNeeded)),
    text('ptr', (socket) => socket.id),
    text('link', (socket) => socket.link ?? ''),
    int4('remote_pid', (socket) => socket.pid),
    text('tls', (socket) => socket.tls),
    text('application_name', (socket) => socket.applicationName),
  ];
}

const CLIENTS = table<ClientReport>(
  (reports) => reports.flatMap(({ clients }) => clients),
  [
    ...socketFields(({ user, waitMs }: ClientReport) => ({
      type: 'C',
      user,
      state: waitMs === null ? 'active' : 'waiting',
      waitMs: waitMs ?? 0,
      closeNeeded: false,
    })),
    text('pin_reason', (client) => client.pinReason),
  ],
);

const SERVERS = table(
  (reports) => reports.flatMap(({ servers }) => servers),
  socketFields(({ role, state, retired }: ServerReport) => ({
    type: 'S',
    user: role,
    state: state === 'resetting' ? 'tested' : state,
    waitMs: 0,
    closeNeeded: retired,
  })),
);

/** A database is paused once every process has paused it. */
function databasesOf(reports: Report[]): (DatabaseReport & { open: number })[] {
  const databases = new Map<string, DatabaseReport & { open: number }>();
  for (const report of reports) {
    for (const reported of report.databases) {
      const known = databases.get(reported.name);
      if (!known) {
        databases.set(reported.name, { ...reported, open: 0 });
        continue;
      }
      known.poolSize += reported.poolSize;
      known.serverBudget = Math.max(known.serverBudget, reported.serverBudget);
      known.paused &&= reported.paused;
    }
    for (const server of report.servers) {
      const database = databases.get(server.database);
      if (database) database.open++;
    }
  }
  return [...databases.values()];
}

const DATABASES = table(databasesOf, [
  text('name', (database) => database.name),
  text('host', (database) => database.host),
  int4('port', (database) => database.port),
  text('database', (database) => database.database),
  text('force_user', (database) => database.role),
  int4('pool_size', (database) => database.poolSize),
  never('min_pool_size'),
  never('reserve_pool'),
  text('pool_mode', () => POOL_MODE),
  int4('max_connections', (database) => database.serverBudget),
  int4('current_connections', (database) => database.open),
  int4('paused', (database) => Number(database.paused)),
  never('disabled'),
]);

interface DatabaseTotals {
  database: string;
  total: Counters;
  perSecond: Counters;
}

function statsOf(reports: Report[]): DatabaseTotals[] {
  const stats = new Map<string, DatabaseTotals>();
  for (const { database, total, recent, recentMs } of reports.flatMap((report) => report.stats)) {
    const sums = stats.get(database) ?? { database, total: { ...NO_COUNTS }, perSecond: { ...NO_COUNTS } };
    addCounters(sums.total, total);
    addCounters(sums.perSecond, recent, 1000 / Math.max(recentMs, 1));
    stats.set(database, sums);
  }
  return [...stats.values()];
}

const microsecondsEach = (ms: number, count: number): number => (count > 0 ? (ms * 1000) / count : 0);

const STATS = table(statsOf, [
  text('database', ({ database }) => database),
  int8('total_xact_count', ({ total }) => total.transactions),
  int8('total_query_count', ({ total }) => total.queries),
  int8('total_received', ({ total }) => total.receivedBytes),
  int8('total_sent', ({ total }) => total.sentBytes),
  int8('total_xact_time', ({ total }) => total.transactionMs * 1000),
  int8('total_query_time', ({ total }) => total.queryMs * 1000),
  int8('total_wait_time', ({ total }) => total.waitMs * 1000),
  int8('avg_xact_count', ({ perSecond }) => perSecond.transactions),
  int8('avg_query_count', ({ perSecond }) => perSecond.queries),
  int8('avg_recv', ({ perSecond }) => perSecond.receivedBytes),
  int8('avg_sent', ({ perSecond }) => perSecond.sentBytes),
  int8('avg_xact_time', ({ perSecond }) => microsecondsEach(perSecond.transactionMs, perSecond.transactions)),
  int8('avg_query_time', ({ perSecond }) => microsecondsEach(perSecond.queryMs, perSecond.queries)),
  int8('avg_wait_time', ({ perSecond }) => microsecondsEach(perSecond.waitMs, perSecond.leases)),
  int8('total_server_assignment_count', ({ total }) => total.leases),
  int8('avg_server_assignment_count', ({ perSecond }) => perSecond.leases),
  // Debian's exporter asks for the count of queries by the name that it had before PgBouncer 1.8.
  int8('total_requests', ({ total }) => total.queries),
]);

function listsOf(reports: Report[], { users }: WireConfig): [string, number][] {
  const sum = (countOf: (report: Report) => number): number =>
    reports.reduce((total, report) => total + countOf(report), 0);
  // The zeros are the sizes of PgBouncer's caches of structures and of names, which pgfan does not have.
  return Object.entries({
    databases: databasesOf(reports).length,
    users: users.length,
    pools: poolsOf(reports).length,
    free_clients: 0,
    used_clients: sum(({ clients }) => clients.length),
    login_clients: sum(({ clientsLoggingIn }) => clientsLoggingIn),
    free_servers: 0,
    used_servers: sum(({ servers }) => servers.length),
    dns_names: 0,
    dns_zones: 0,
    dns_queries: 0,
    dns_pending: 0,
  });
}

const LISTS = table(listsOf, [text('list', ([name]) => name), int4('items', ([, count]) => count)]);

/** The listener's settings under PgBouncer's names, with times in seconds. */
function settingsOf(config: WireConfig): [string, string | number][] {
  return Object.entries({
    auth_type: config.auth,
    client_login_timeout: config.loginTimeoutMs / 1000,
    client_tls_sslmode: config.requireTls ? 'require' : config.tls ? 'allow' : 'disable',
    listen_addr: config.host,
    listen_backlog: config.backlog,
    listen_port: config.port,
    max_client_conn: config.maxClients,
    pool_mode: POOL_MODE,
    query_wait_timeout: config.waitTimeoutMs / 1000,
    stats_period: STATS_PERIOD_MS / 1000,
  });
}

const CONFIG = table<[string, string | number]>(
  (_, config) => settingsOf(config),
  [text('key', ([key]) => key), text('value', ([, value]) => String(value)), text('changeable', () => 'no')],
  false,
);

const VERSION = table(
  () => [packageFile().version],
  [text('version', (version) => `pgfan ${version}`)],
  false,
);

const HELP = table(
  () =>
    Object.entries({
      'SHOW POOLS': 'Counts the clients and backends of each pool.',
      'SHOW CLIENTS': 'Lists the clients, with the reason for each pin.',
      'SHOW SERVERS': 'Lists the backends.',
      'SHOW DATABASES': 'Lists the targets, and says which are paused.',
      'SHOW STATS': "Gives the totals and averages of the clients' work.",
      'SHOW LISTS': 'Counts the databases, users, pools, clients and backends.',
      'SHOW CONFIG': "Gives the listener's settings.",
      'SHOW VERSION': "Gives pgfan's version.",
      'PAUSE [name]': 'Makes new work wait, and answers once all backends are closed.',
      'RESUME [name]': 'Lets the waiting work run.',
      'RECONNECT [name]': 'Closes each backend as soon as it is unused.',
      RELOAD: 'Reads the settings file again.',
    }),
  [text('command', ([command]) => command), text('description', ([, description]) => description)],
  false,
);

/** By the word that follows SHOW. */
export const TABLES: ReadonlyMap<string, Table> = new Map(
  Object.entries({ POOLS, CLIENTS, SERVERS, DATABASES, STATS, LISTS, CONFIG, VERSION, HELP }),
);
