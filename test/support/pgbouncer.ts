// The system's PgBouncer, in front of the shared Postgres.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { chmodSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { serverAccount } from '../../src/local-postgres/account.js';
import { freePort } from '../../src/local-postgres/free-port.js';
import { sharedPostgres } from './postgres.js';
import { findProgram } from './programs.js';
import { eventually } from './service.js';

/** Undefined where it is not installed. */
export const PGBOUNCER = findProgram('pgbouncer');

/** By default each database gets one backend, so every client is handed the one that the last client used. */
export async function startPgBouncer({
  mode = 'transaction',
  poolSize = 1,
  more = '',
  connectQuery = '',
} = {}) {
  const postgres = sharedPostgres();
  const [port, account] = await Promise.all([freePort(), serverAccount()]);
  const folder = mkdtempSync(join(tmpdir(), 'pgfan-pgbouncer-'));
  const file = join(folder, 'pgbouncer.ini');
  writeFileSync(
    file,
    `[databases]
* = host=${postgres.host} port=${postgres.port} user=postgres ${connectQuery && `connect_query='${connectQuery}'`}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = ${port}
unix_socket_dir =
auth_type = any
pool_mode = ${mode}
default_pool_size = ${poolSize}
${more}
`,
  );
  // It refuses to run as root, and the account that root borrows must read the file.
  chmodSync(folder, 0o755);
  chmodSync(file, 0o644);

  const child = spawn(PGBOUNCER!, [file], { ...account, stdio: ['ignore', 'ignore', 'pipe'] });
  const exited = once(child, 'exit');
  let log = '';
  child.stderr.setEncoding('utf8').on('data', (text) => (log += text));
  const stop = async () => {
    child.kill('SIGKILL');
    await exited;
    rmSync(folder, { recursive: true, force: true });
  };
  await eventually(() => {
    if (!log.includes('process up')) throw new Error(`PgBouncer did not start: ${log}`);
  }).catch((error) => stop().then(() => Promise.reject(error)));
  return {
    stop,
    host: '127.0.0.1',
    port,
    dsn: (database: string) => `postgres://postgres@127.0.0.1:${port}/${database}`,
  };
}
