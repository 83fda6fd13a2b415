// Makes this process's report for one admin. A large fleet is read in slices, so that clients are served meanwhile.
import type { Socket } from 'node:net';
import { TLSSocket } from 'node:tls';
import type { ListenerApi } from '../../gateway/api.js';
import type { Caller } from '../../gateway/caller.js';
import { forEachInSlices } from '../../gateway/targets/slices.js';
import type { Target } from '../../gateway/targets/target.js';
import type { BackendState } from '../../pool/pool.js';
import type { PooledBackend } from '../../pool/pooled-backend.js';
import type { LoggedInClient } from '../client-context.js';
import { AdminScope } from './scope.js';
import type { ClientReport, DatabaseReport, PoolKey, Report, ServerReport, SocketReport } from './service.js';
import type { DatabaseStats } from './stats.js';

export interface ReportSources {
  gateway: ListenerApi;
  clients: LoggedInClient[];
  clientsLoggingIn: number;
  stats: DatabaseStats;
  /** Each client's SQL runs as its own user. */
  isPassthrough: boolean;
}

export async function makeReport(admin: Caller, sources: ReportSources): Promise<Report> {
  const { gateway, clientsLoggingIn, stats, isPassthrough } = sources;
  const scope = new AdminScope(gateway, admin);
  const report: Report = { databases: [], pools: [], clients: [], servers: [], stats: [], clientsLoggingIn };

  const holders = new Map<PooledBackend, ClientReport>();
  await forEachInSlices(sources.clients, (loggedIn) => {
    const { client, database, identity } = loggedIn.context;
    if (client.closed || !scope.seesClient(loggedIn)) return;
    const target = loggedIn.kind === 'target' && !isPassthrough ? scope.find(database) : undefined;
    const reported = clientReport(loggedIn, { database, role: target?.conninfo.user ?? identity.user });
    report.clients.push(reported);
    if (client.handler.pooled) holders.set(client.handler.pooled, reported);
  });

  const poolOwners = new Set<Target>();
  const withStats = new Set<string>();
  await forEachInSlices(scope.targets, (target) => {
    report.databases.push(databaseReport(target, isPassthrough));
    poolOwners.add(target.poolOwner);
    if (!isDiscovered(target)) withStats.add(target.name);
  });

  const addBackends = (owner: Target): void => {
    for (const pool of owner.pools) {
      for (const { pooled, state } of pool.backends) {
        const isInSchema = state === 'active' && pooled.schema !== undefined;
        const database = isInSchema ? `${owner.name}.${pooled.schema}` : owner.name;
        if (!scope.sees(database)) continue;
        const holder = state === 'active' ? holders.get(pooled) : undefined;
        const server = serverReport(pooled, state, { database, role: pool.conninfo.user }, holder);
        if (holder) holder.link = server.id;
        report.servers.push(server);
      }
    }
  };
  await forEachInSlices(poolOwners, (owner) => {
    addBackends(owner);
    if (!scope.sees(owner.name)) return;
    for (const { conninfo, loginsUnderWay: loggingIn, stats: pool } of owner.pools) {
      if (isDiscovered(owner) && loggingIn + pool.waiting === 0) continue;
      report.pools.push({ database: owner.name, role: conninfo.user, loggingIn, waiting: pool.waiting });
    }
  });
  // Pinned clients and running work keep their backends after a reload has replaced the connection.
  await forEachInSlices(gateway.fleet.retired.targets, (target) => {
    if (target.poolOwner === target && !poolOwners.has(target)) addBackends(target);
  });

  await forEachInSlices(stats.databases, (name) => void (scope.sees(name) && withStats.add(name)));
  await forEachInSlices(withStats, (name) => report.stats.push(stats.report(name)));
  return report;
}

/** There may be tens of thousands of these, so they have a pool's and a counter's row only once they are used. */
function isDiscovered({ name, config }: Target): boolean {
  return name !== config.name;
}

function databaseReport(target: Target, isPassthrough: boolean): DatabaseReport {
  const { name, conninfo, config, pool, paused } = target;
  const { host, port } = conninfo.hosts[0]!;
  return {
    name,
    host,
    port,
    database: conninfo.database,
    role: isPassthrough ? null : conninfo.user,
    poolSize: config.pool.max,
    serverBudget: pool.server.limit,
    paused,
  };
}

function clientReport({ context, pid, cancels }: LoggedInClient, key: PoolKey): ClientReport {
  const { id, client, identity, meter, reported } = context;
  return {
    ...key,
    ...endpointsOf(client.socket),
    id,
    link: null,
    pid,
    cancels,
    connectedAt: wallTimeOf(meter.loggedInAt),
    requestedAt: wallTimeOf(meter.requestedAt),
    applicationName: reported.get('application_name') ?? '',
    user: identity.user,
    waitMs: meter.phase === 'waiting' ? performance.now() - meter.phaseSince : null,
    pinReason: client.handler.pinReason ?? null,
  };
}

function serverReport(
  pooled: PooledBackend,
  state: BackendState,
  key: PoolKey,
  holder: ClientReport | undefined,
): ServerReport {
  const { backend, login, openedAt, idleSince, retired } = pooled;
  const endpoints = endpointsOf(backend.transport.socket);
  return {
    ...key,
    ...endpoints,
    id: `${login.pid}/${key.database}`,
    link: holder?.id ?? null,
    pid: login.pid,
    cancels: holder?.cancels ?? 0,
    connectedAt: wallTimeOf(openedAt),
    requestedAt: holder?.requestedAt ?? (state === 'idle' ? wallTimeOf(idleSince) : null),
    applicationName: backend.parameters.get('application_name') ?? '',
    state,
    retired,
  };
}

type Endpoints = Pick<SocketReport, 'address' | 'port' | 'localAddress' | 'localPort' | 'tls'>;

/** A Unix socket has no addresses. */
function endpointsOf(socket: Socket): Endpoints {
  const protocol = socket instanceof TLSSocket && socket.getProtocol();
  return {
    address: socket.remoteAddress ?? null,
    port: socket.remotePort ?? null,
    localAddress: socket.localAddress ?? null,
    localPort: socket.localPort ?? null,
    tls: protocol ? `${protocol}/${socket.getCipher().name}` : '',
  };
}

function wallTimeOf(moment: number): number {
  return Date.now() - (performance.now() - moment);
}
