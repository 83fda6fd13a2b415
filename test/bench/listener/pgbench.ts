import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { setTimeout as delay } from 'node:timers/promises';
import { SetupError } from '../../../src/errors.js';
import { killOnExit } from '../child.js';
import type { BenchContext } from '../context.js';
import { DATABASE, type Endpoint } from './endpoints.js';
import type { RateSample } from './rates.js';
import { createRole, type BenchRole } from './roles.js';

/** pgbench derives a key for each connection, before its clock starts. Few iterations shorten that wait. */
export const ITERATIONS = 16;
const TIMEOUT_MS = 180_000;
const POLL_MS = 2;

interface PgbenchLoad {
  clients: number;
  /** Transactions of each client. */
  each: number;
  tls: boolean;
  /** A script's file, in place of `-S`. */
  script?: string;
}

/** Creates pgbench's tables, and returns the role that owns them. */
export async function setUpPgbench(context: BenchContext): Promise<BenchRole> {
  const role = await createRole(context, 'app', ITERATIONS);
  await context.query(`grant create on schema public to ${role.user}`);
  await startPgbench(context, role, context.remote.port, false, ['--initialize', '--quiet']).output;
  return role;
}

/** Returns the file of a script that makes the lookup of `-S` through a function. */
export async function functionScript(context: BenchContext): Promise<string> {
  await context.query(`create function balance_of(id int) returns int language plpgsql
    as $$ begin return (select abalance from pgbench_accounts where aid = id); end $$`);
  const path = context.newPath('function.sql');
  writeFileSync(path, '\\set id random(1, 100000)\nselect balance_of(:id);\n');
  return path;
}

/** Runs pgbench once, and throws unless it completes every transaction. */
export async function runPgbench(
  context: BenchContext,
  role: BenchRole,
  endpoint: Endpoint,
  load: PgbenchLoad,
): Promise<RateSample> {
  const { clients, each, tls, script } = load;
  const work = script ? `--file=${script}` : '--select-only';
  const args = [work, '--no-vacuum', `--client=${clients}`, `--transactions=${each}`];
  const { child, output } = startPgbench(context, role, endpoint.port, tls, args);
  async function cpuOnceConnected() {
    while (child.exitCode === null && child.signalCode === null && !hasSockets(child.pid!, clients)) {
      await delay(POLL_MS);
    }
    return endpoint.cpuMs();
  }
  const [printed, cpuBefore] = await Promise.all([output, cpuOnceConnected()]);
  const cpuMs = endpoint.cpuMs() - cpuBefore;

  const total = clients * each;
  const tps = /^tps = ([\d.]+) \((?:without initial connection|excluding connections)/m.exec(printed);
  if (!tps || !printed.includes(`actually processed: ${total}/${total}\n`)) {
    throw new Error(`pgbench did not complete ${total} transactions on ${endpoint.name}:\n${printed}`);
  }
  return { perSecond: Number(tps[1]), cpuMicroseconds: (cpuMs * 1000) / total };
}

/** pgbench does not say when it has connected. It does so one client at a time, on rising descriptors. */
function hasSockets(pid: number, count: number) {
  const STANDARD_STREAMS = 3;
  try {
    return readlinkSync(`/proc/${pid}/fd/${STANDARD_STREAMS + count - 1}`).startsWith('socket:');
  } catch {
    return false;
  }
}

function startPgbench({ remote }: BenchContext, role: BenchRole, port: number, tls: boolean, args: string[]) {
  const program = join(remote.binDir, 'pgbench');
  if (!existsSync(program)) throw new SetupError(`${remote.binDir} has no "pgbench" program`);
  const child = spawn(program, [...args, DATABASE], {
    env: {
      ...process.env,
      LC_ALL: 'C',
      PGHOST: '127.0.0.1',
      PGPORT: String(port),
      PGUSER: role.user,
      PGPASSWORD: role.password,
      PGSSLMODE: tls ? 'require' : 'disable',
      PGGSSENCMODE: 'disable',
    },
    stdio: ['ignore', 'pipe', 'pipe'],
    timeout: TIMEOUT_MS,
  });
  killOnExit(child);
  const output = Promise.all([text(child.stdout), text(child.stderr), once(child, 'exit')]).then(
    ([stdout, stderr, [code, signal]]) => {
      if (code === 0) return stdout;
      throw new Error(`pgbench ${args.join(' ')} ended with ${code ?? signal}:\n${stderr.slice(0, 2000)}`);
    },
  );
  return { child, output };
}
