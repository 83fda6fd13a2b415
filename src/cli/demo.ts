import { once } from 'node:events';
import { request, type IncomingMessage } from 'node:http';
import { createServer } from 'node:net';
import { relative } from 'node:path';
import { json } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';
import { startService } from '../app.js';
import { loadConfig } from '../config/load.js';
import type { Config } from '../config/types.js';
import { Cluster } from '../local-postgres/cluster.js';
import { unsetLibpqVariables } from '../local-postgres/environment.js';
import { findPostgres } from '../local-postgres/find.js';
import {
  createJournalDatabase,
  createShards,
  DEMO_SETTINGS,
  newPassword,
  SERVER_SETTINGS,
  type DemoConnection,
} from './demo-shards.js';
import { SAMPLE_JOBS, SAMPLE_SCHEDULES } from './demo-work.js';
import { DEFAULT_URL } from './flags.js';
import { STOP_SIGNALS } from './stop-signals.js';
import { shellWord } from './terminal/text.js';

const SAMPLE_MIGRATIONS = fileURLToPath(new URL('../../../demo/migrations', import.meta.url));

/** Serves sample shards from a throwaway Postgres. Resolves once it has been told to stop and has cleaned up. */
export async function demo(options: { port?: number }): Promise<void> {
  const interruption = new AbortController();
  const interrupt = (): void => interruption.abort();
  // The listeners stay after the first signal: under npm one Ctrl-C arrives twice, and must not cut the clean-up
  // short.
  for (const name of STOP_SIGNALS) process.on(name, interrupt);
  try {
    await runUntilStopped(options.port, interruption.signal);
  } catch (error) {
    if (!interruption.signal.aborted) throw error;
  } finally {
    for (const name of STOP_SIGNALS) process.off(name, interrupt);
  }
}

async function runUntilStopped(port: number | undefined, signal: AbortSignal): Promise<void> {
  unsetLibpqVariables();
  const installation = await findPostgres({ signal, onProgress: console.log });
  console.log(`Starting a throwaway Postgres ${installation.version} ...`);
  const cluster = await Cluster.start(installation, {
    password: newPassword(),
    settings: SERVER_SETTINGS,
    signal,
  });
  try {
    const connections = await createShards(cluster, signal);
    const journalDsn = await createJournalDatabase(cluster, signal);
    await serveShards(await demoConfig(connections, journalDsn, port), signal);
  } finally {
    await cluster.destroy();
  }
}

async function demoConfig(
  connections: DemoConnection[],
  journalDsn: string,
  port: number | undefined,
): Promise<Config> {
  return loadConfig({
    document: {
      ...DEMO_SETTINGS,
      wire: { ...DEMO_SETTINGS.wire, port: await listenerPort(port ?? Number(new URL(DEFAULT_URL).port)) },
      connections,
      journal: { dsn: journalDsn },
      schedules: SAMPLE_SCHEDULES,
      log: { level: 'warn' },
    },
    flags: { 'http.port': port },
    // PGFAN_ variables are meant for the user's real service.
    env: {},
  });
}

/** The port after the HTTP port, or any free one if that cannot be had, since the demo has no flag for it. */
async function listenerPort(httpPort: number): Promise<number> {
  if (httpPort === 0) return 0;
  try {
    const probe = createServer().listen(httpPort + 1, '127.0.0.1');
    await once(probe, 'listening');
    await once(probe.close(), 'close');
    return httpPort + 1;
  } catch {
    return 0;
  }
}

async function serveShards(config: Config, signal: AbortSignal): Promise<void> {
  const service = await startService(config);
  try {
    const { url, wirePort } = service;
    const names = config.connections.map(({ name }) => name).join(', ');
    console.log(`pgfan is serving the shards ${names} at ${url}\n`);
    console.log(await showFanOut(url, signal));
    for (const job of SAMPLE_JOBS) await post(new URL('/v1/jobs', url), job, signal);
    console.log('\nPaste the curl line into another terminal, and its notices are logged here.');
    console.log(`Or apply the sample migrations to every shard:\n\n${indent(migrateLines(url))}\n`);
    console.log(
      `Or use psql on all shards, on one, or on the admin database:\n\n${indent(psqlLines(wirePort!))}\n`,
    );
    console.log(`Or open the console in a browser:\n\n${indent([`${url}/console`])}\n`);
    console.log('Press Ctrl-C to stop and remove everything.');
    if (!signal.aborted) await once(signal, 'abort');
  } finally {
    await service.close(0); // Nothing in a throwaway database is worth waiting for.
  }
}

const QUERY = {
  targets: 'shards',
  sql: ['call audit_orders()', 'select count(*) as orders, sum(total) as sales from orders'],
};

/** The parts of an answer that the demo shows. */
interface DemoAnswer {
  status: string;
  durationMs: number;
  results: {
    target: string;
    status: string;
    columns: { name: string }[];
    rows: string[][];
    notices: { severity: string; message: string }[];
  }[];
}

/** Runs the first fan-out, and gives it as text for an 80-column terminal: the curl line, then the answer. */
async function showFanOut(serviceUrl: string, signal: AbortSignal): Promise<string> {
  const url = new URL('/v1/query', serviceUrl);
  // The log shares this terminal, and its lines would land in the middle of the answer.
  const answer = (await post(url, { ...QUERY, notices: { log: 'off' } }, signal)) as DemoAnswer;
  if (answer.status !== 'ok') throw new Error(`the demo's fan-out failed: ${JSON.stringify(answer)}`);

  return [
    'One request runs SQL on all of them at once:',
    indent(curlLines(url)),
    `The answer came in ${Math.ceil(answer.durationMs)} ms, as JSON, with each shard's rows and notices:`,
    indent(rowLines(answer)),
    indent(noticeLines(answer)),
  ].join('\n\n');
}

async function post(url: URL, body: unknown, signal: AbortSignal): Promise<unknown> {
  // The request goes through node:http because fetch refuses to call some ports.
  const response = await new Promise<IncomingMessage>((resolve, reject) => {
    request(url, { method: 'POST', agent: false, signal }, resolve)
      .on('error', reject)
      .end(JSON.stringify(body));
  });
  const answer = await json(response);
  if (response.statusCode! >= 400)
    throw new Error(`the demo's request was refused: ${JSON.stringify(answer)}`);
  return answer;
}

function curlLines(url: URL): string[] {
  return [
    `curl -s ${url.href} -d '{`,
    `  "targets": "${QUERY.targets}",`,
    `  "sql": ["${QUERY.sql[0]}",`,
    `          "${QUERY.sql[1]}"]}'`,
  ];
}

function psqlLines(port: number): string[] {
  const psql = `psql -h 127.0.0.1 -p ${port}`;
  return [
    `${psql} -U app shards -c 'select count(*) from orders'`,
    `${psql} -U app eu1`,
    `${psql} -U ops pgfan -c 'show pools'`,
  ];
}

/** Under `npm run demo` the command may not be installed, and the reader's terminal is in the clone. */
function migrateLines(url: string): string[] {
  const within = (path: string): string => {
    const short = relative('', path);
    return shellWord(short.startsWith('..') ? path : short);
  };
  const command = process.env.npm_lifecycle_event === 'demo' ? `node ${within(process.argv[1]!)}` : 'pgfan';
  const line = `${command} migrate up ${within(SAMPLE_MIGRATIONS)}`;
  return url === DEFAULT_URL ? [line] : [`${line} \\`, `  --url ${url}`];
}

function rowLines({ results }: DemoAnswer): string[] {
  const line = (target: string, status: string, values: string[]): string =>
    target.padEnd(8) + status.padEnd(6) + values.map((value) => value.padStart(12)).join('');
  const names = results[0]?.columns.map(({ name }) => name) ?? [];
  return [
    line('target', 'status', names),
    ...results.flatMap(({ target, status, rows }) => rows.map((row) => line(target, status, row))),
  ];
}

function noticeLines({ results }: DemoAnswer): string[] {
  return results.flatMap(({ target, notices }) =>
    notices.map(({ severity, message }) => `${target.padEnd(8)}${severity}: ${message}`),
  );
}

function indent(lines: string[]): string {
  return lines.map((line) => `  ${line}`).join('\n');
}
