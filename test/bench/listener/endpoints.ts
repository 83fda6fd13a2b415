// Where a Postgres client can connect: pgfan's listener, PgBouncer, or the server itself.
import { spawn } from 'node:child_process';
import { chownSync, closeSync, openSync, readFileSync, writeFileSync } from 'node:fs';
import { SetupError } from '../../../src/errors.js';
import { serverAccount } from '../../../src/local-postgres/account.js';
import { freePort } from '../../../src/local-postgres/free-port.js';
import { findProgram } from '../../support/programs.js';
import { killOnExit, program } from '../child.js';
import { tryPeer } from '../compare-peers.js';
import { PeerMissing, type PeerName } from '../peer.js';
import { profilerFlags, PROGRAM } from '../peers/pgfan.js';
import type { BenchReport } from '../report.js';
import { startServerProcess } from '../server-process.js';
import type { BenchContext } from '../context.js';
import { until } from '../until.js';
import { cpuMs } from '../usage.js';
import type { BenchRole } from './roles.js';

export const DATABASE = 'postgres';
/** pgfan's default. */
export const POOL_SIZE = 10;
/** Enough descriptors for 1,024 clients, as many sockets that are still closing, and some files. */
const OPEN_FILES = 2200;

export interface EndpointSetup {
  /** The role whose verifier the proxies are given. Without one, they ask the server. */
  role?: BenchRole;
  /** PEM text, for clients that ask for TLS. The proxies never use TLS to the server. */
  tls?: { cert: string; key: string };
  /** pgfan's pool settings, where they are not the defaults. */
  pool?: object;
}

export interface Endpoint {
  name: PeerName;
  port: number;
  /** The CPU time that the proxy has used so far, or NaN for a direct connection. */
  cpuMs(): number;
  close(): Promise<void>;
}

export interface PgfanEndpoint extends Endpoint {
  pid: number;
  loginCount(): Promise<number>;
}

/** Opens the endpoints that were asked for and are installed. */
export async function openEndpoints(context: BenchContext, report: BenchReport, setup: EndpointSetup) {
  requireOpenFiles();
  const pgfan = await openListener(context, setup);
  const others = [
    await tryPeer(context, report, 'pgbouncer', () => openPgBouncer(context, setup)),
    await tryPeer(context, report, 'direct', () => openDirect(context)),
  ].filter((endpoint) => endpoint !== undefined);
  return [pgfan, ...others] as [PgfanEndpoint, ...Endpoint[]];
}

/** Node has raised its own limit as far as it may, and every process started here inherits that. */
function requireOpenFiles() {
  const limit = (process.report.getReport() as any).userLimits?.open_files.soft;
  if (limit < OPEN_FILES) {
    throw new SetupError(`This scenario needs ${OPEN_FILES} open files, and \`ulimit -Hn\` allows ${limit}`);
  }
}

async function openDirect({ remote }: BenchContext): Promise<Endpoint> {
  return { name: 'direct', port: remote.port, cpuMs: () => NaN, close: async () => undefined };
}

/** A minimal pooler, which shows the least that any pooler on Node must cost. It trusts every login. */
export async function openBarePooler(context: BenchContext, { tls }: EndpointSetup): Promise<Endpoint> {
  const settings = { serverPort: context.remote.port, poolSize: POOL_SIZE, tls };
  const { port, pid, stop } = await startServerProcess(context, (port) => [
    program('bare-pooler'),
    JSON.stringify({ ...settings, port }),
  ]);
  return { name: 'floor', port, cpuMs: () => cpuMs(pid), close: stop };
}

export async function openListener(
  context: BenchContext,
  { role, tls, pool }: EndpointSetup,
  processes = 1,
): Promise<PgfanEndpoint> {
  const { host, port } = context.remote;
  const login = role ? `${role.user}:${role.password}` : 'postgres';
  const connections = [
    { name: DATABASE, dsn: `postgres://${login}@${host}:${port}/${DATABASE}?sslmode=disable`, pool },
  ];
  const wire = {
    port: 0,
    ...(role ? { users: [{ name: role.user, password: role.verifier }] } : { auth: 'passthrough' }),
    tls: tls && { cert: save(context, 'pgfan.crt', tls.cert), key: save(context, 'pgfan.key', tls.key) },
  };
  const service = await startServerProcess(context, (port) => {
    const configFile = save(
      context,
      'pgfan.json',
      JSON.stringify({ http: { port }, wire, connections, processes }),
    );
    return [...profilerFlags(context), PROGRAM, 'serve', '--config', configFile];
  });
  const [, wirePort] = await awaitLine('pgfan', service.outputFile, /"wirePort":(\d+)/);
  return {
    name: 'pgfan',
    pid: service.pid,
    port: Number(wirePort),
    cpuMs: () => cpuMs(service.pid),
    close: service.stop,
    async loginCount() {
      // Each count uses a new connection, since a kept one would time out between the counts.
      const metrics = await (await fetch(`http://127.0.0.1:${service.port}/metrics`)).text();
      return Number(/^pgfan_login_duration_seconds_count (\d+)$/m.exec(metrics)?.[1]);
    },
  };
}

async function openPgBouncer(context: BenchContext, { role, tls }: EndpointSetup): Promise<Endpoint> {
  const pgbouncer = findProgram('pgbouncer');
  if (!pgbouncer) throw new PeerMissing('apt-get install pgbouncer');

  // PgBouncer refuses to run as root, and the unprivileged user must be able to read its files.
  const [port, account] = await Promise.all([freePort(), serverAccount()]);
  const saveForPgBouncer = (name: string, text: string) => {
    const path = save(context, name, text);
    if (account.uid !== undefined) chownSync(path, account.uid, account.gid!);
    return path;
  };
  const settings = {
    listen_addr: '127.0.0.1',
    listen_port: port,
    unix_socket_dir: '',
    pool_mode: 'transaction',
    auth_type: 'scram-sha-256',
    auth_file: saveForPgBouncer(
      'users.txt',
      role ? `"${role.user}" "${role.verifier}"\n` : '"postgres" ""\n',
    ),
    ...(!role && { auth_user: 'postgres' }),
    server_tls_sslmode: 'disable',
    ...(tls && {
      client_tls_sslmode: 'allow',
      client_tls_cert_file: saveForPgBouncer('pgbouncer.crt', tls.cert),
      client_tls_key_file: saveForPgBouncer('pgbouncer.key', tls.key),
    }),
    // These settings match pgfan's defaults. PgBouncer's own defaults would slow it down.
    default_pool_size: POOL_SIZE,
    max_client_conn: 10_000,
    listen_backlog: 4096,
    log_connections: 0,
    log_disconnections: 0,
  };
  const lines = [
    '[databases]',
    `${DATABASE} = host=${context.remote.host} port=${context.remote.port}`,
    '[pgbouncer]',
    ...Object.entries(settings).map(([key, value]) => `${key} = ${value}`),
  ];
  const outputFile = context.newPath('pgbouncer.log');
  const output = openSync(outputFile, 'w');
  const configFile = saveForPgBouncer('pgbouncer.ini', `${lines.join('\n')}\n`);
  const { child, stop } = killOnExit(
    spawn(pgbouncer, [configFile], { ...account, stdio: ['ignore', output, output] }),
  );
  closeSync(output);
  await awaitLine('PgBouncer', outputFile, /process up/);
  return { name: 'pgbouncer', port, cpuMs: () => cpuMs(child.pid!), close: stop };
}

function save(context: BenchContext, name: string, text: string) {
  const path = context.newPath(name);
  writeFileSync(path, text, { mode: 0o600 });
  return path;
}

async function awaitLine(who: string, file: string, pattern: RegExp) {
  const read = () => readFileSync(file, 'utf8');
  if (!(await until(async () => pattern.test(read())))) throw new Error(`${who} did not start:\n${read()}`);
  return pattern.exec(read())!;
}
