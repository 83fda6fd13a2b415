// Where a Postgres client can connect: pgfan's listener, PgBouncer, or the server itself.
import { spawn } from 'node:child_process';
import { chownSync, closeSync, openSync, readFileSync, writeFileSync } from 'node:fs';
import { SetupError } from '../../../src/errors.js';
import { serverAccount } from '../../../src/local-postgres/account.js';
import { freePort } from '../../../src/local-postgres/free-port.js';
import { findProgram } from '../../support/programs.js';
import { adopt, program } from '../child.js';
import { tryPeer } from '../contest.js';
import { PeerMissing, type PeerName } from '../peer.js';
import { profilerFlags, PROGRAM } from '../peers/pgfan.js';
import type { Report } from '../report.js';
import { startService } from '../service.js';
import type { Stage } from '../stage.js';
import { until } from '../until.js';
import { cpuMs } from '../usage.js';
import type { Role } from './roles.js';

export const DATABASE = 'postgres';
/** pgfan's default. */
export const POOL_SIZE = 10;
/** The crowd of 1,024, twice over for sockets that are still closing, and some files. */
const OPEN_FILES = 2200;

export interface Setup {
  /** Whose verifiers the proxies are given. With none, they ask the server. */
  role?: Role;
  /** PEM text, for clients that ask for TLS. The proxies never use TLS to the server. */
  tls?: { cert: string; key: string };
}

export interface Endpoint {
  name: PeerName;
  port: number;
  /** Used so far by the proxy. NaN where there is none. */
  cpuMs(): number;
  close(): Promise<void>;
}

export interface PgfanEndpoint extends Endpoint {
  loginCount(): Promise<number>;
}

/** Those that were asked for and are installed. */
export async function openEndpoints(stage: Stage, report: Report, setup: Setup) {
  requireOpenFiles();
  const pgfan = await openPgfan(stage, setup);
  const others = [
    await tryPeer(stage, report, 'pgbouncer', () => openPgBouncer(stage, setup)),
    await tryPeer(stage, report, 'direct', () => openDirect(stage)),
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

async function openDirect({ remote }: Stage): Promise<Endpoint> {
  return { name: 'direct', port: remote.port, cpuMs: () => NaN, close: async () => undefined };
}

/** What any pooler on Node must pay. It takes every login on trust. */
export async function openBarePooler(stage: Stage, { tls }: Setup): Promise<Endpoint> {
  const settings = { serverPort: stage.remote.port, poolSize: POOL_SIZE, tls };
  const { port, pid, stop } = await startService(stage, (port) => [
    program('bare-pooler'),
    JSON.stringify({ ...settings, port }),
  ]);
  return { name: 'floor', port, cpuMs: () => cpuMs(pid), close: stop };
}

async function openPgfan(stage: Stage, { role, tls }: Setup): Promise<PgfanEndpoint> {
  const { host, port } = stage.remote;
  const login = role ? `${role.user}:${role.password}` : 'postgres';
  const connections = [
    { name: DATABASE, dsn: `postgres://${login}@${host}:${port}/${DATABASE}?sslmode=disable` },
  ];
  const wire = {
    port: 0,
    ...(role ? { users: [{ name: role.user, password: role.verifier }] } : { auth: 'passthrough' }),
    tls: tls && { cert: save(stage, 'pgfan.crt', tls.cert), key: save(stage, 'pgfan.key', tls.key) },
  };
  const service = await startService(stage, (port) => {
    const configFile = save(stage, 'pgfan.json', JSON.stringify({ http: { port }, wire, connections }));
    return [...profilerFlags(stage), PROGRAM, 'serve', '--config', configFile];
  });
  const [, wirePort] = await awaitLine('pgfan', service.outputFile, /"wirePort":(\d+)/);
  return {
    name: 'pgfan',
    port: Number(wirePort),
    cpuMs: () => cpuMs(service.pid),
    close: service.stop,
    async loginCount() {
      // On a connection of its own, since a kept one would idle out between the counts.
      const metrics = await (await fetch(`http://127.0.0.1:${service.port}/metrics`)).text();
      return Number(/^pgfan_login_duration_seconds_count (\d+)$/m.exec(metrics)?.[1]);
    },
  };
}

async function openPgBouncer(stage: Stage, { role, tls }: Setup): Promise<Endpoint> {
  const pgbouncer = findProgram('pgbouncer');
  if (!pgbouncer) throw new PeerMissing('apt-get install pgbouncer');

  // It refuses to run as root, and the account that root borrows must read its files.
  const [port, account] = await Promise.all([freePort(), serverAccount()]);
  const give = (name: string, text: string) => {
    const path = save(stage, name, text);
    if (account.uid !== undefined) chownSync(path, account.uid, account.gid!);
    return path;
  };
  const settings = {
    listen_addr: '127.0.0.1',
    listen_port: port,
    unix_socket_dir: '',
    pool_mode: 'transaction',
    auth_type: 'scram-sha-256',
    auth_file: give('users.txt', role ? `"${role.user}" "${role.verifier}"\n` : '"postgres" ""\n'),
    ...(!role && { auth_user: 'postgres' }),
    server_tls_sslmode: 'disable',
    ...(tls && {
      client_tls_sslmode: 'allow',
      client_tls_cert_file: give('pgbouncer.crt', tls.cert),
      client_tls_key_file: give('pgbouncer.key', tls.key),
    }),
    // These match pgfan's defaults. PgBouncer's own would slow it down.
    default_pool_size: POOL_SIZE,
    max_client_conn: 10_000,
    listen_backlog: 4096,
    log_connections: 0,
    log_disconnections: 0,
  };
  const lines = [
    '[databases]',
    `${DATABASE} = host=${stage.remote.host} port=${stage.remote.port}`,
    '[pgbouncer]',
    ...Object.entries(settings).map(([key, value]) => `${key} = ${value}`),
  ];
  const outputFile = stage.newPath('pgbouncer.log');
  const output = openSync(outputFile, 'w');
  const configFile = give('pgbouncer.ini', `${lines.join('\n')}\n`);
  const { child, stop } = adopt(
    spawn(pgbouncer, [configFile], { ...account, stdio: ['ignore', output, output] }),
  );
  closeSync(output);
  await awaitLine('PgBouncer', outputFile, /process up/);
  return { name: 'pgbouncer', port, cpuMs: () => cpuMs(child.pid!), close: stop };
}

function save(stage: Stage, name: string, text: string) {
  const path = stage.newPath(name);
  writeFileSync(path, text, { mode: 0o600 });
  return path;
}

async function awaitLine(who: string, file: string, pattern: RegExp) {
  const read = () => readFileSync(file, 'utf8');
  if (!(await until(async () => pattern.test(read())))) throw new Error(`${who} did not start:\n${read()}`);
  return pattern.exec(read())!;
}
