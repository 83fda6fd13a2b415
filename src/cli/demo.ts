import { once } from 'node:events';
import { request, type IncomingMessage } from 'node:http';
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
  newPassword,
  SERVER_SETTINGS,
  type DemoConnection,
} from './demo-shards.js';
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
    await serveShards(demoConfig(connections, journalDsn, port), signal);
  } finally {
    await cluster.destroy();
  }
}

function demoConfig(connections: DemoConnection[], journalDsn: string, port: number | undefined): Config {
  return loadConfig({
    document: { connections, journal: { dsn: journalDsn }, log: { level: 'warn' } },
    flags: { 'http.port': port },
    // PGFAN_ variables are meant for the user's real service.
    env: {},
  });
}

async function serveShards(config: Config, signal: AbortSignal): Promise<void> {
  const service = await startService(config);
  try {
    const names = config.connections.map(({ name }) => name).join(', ');
    console.log(`pgfan is serving the shards ${names} at ${service.url}\n`);
    console.log(await showFanOut(service.url, signal));
    console.log('\nPaste the curl line into another terminal, and its notices are logged here.');
    console.log(`Or apply the sample migrations to every shard:\n\n${indent(migrateLines(service.url))}\n`);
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
  const answer = await post(url, { ...QUERY, notices: { log: 'off' } }, signal);
  if (answer.status !== 'ok') throw new Error(`the demo's fan-out failed: ${JSON.stringify(answer)}`);

  return [
    'One request runs SQL on all of them at once:',
    indent(curlLines(url)),
    `The answer came in ${Math.ceil(answer.durationMs)} ms, as JSON, with each shard's rows and notices:`,
    indent(rowLines(answer)),
    indent(noticeLines(answer)),
  ].join('\n\n');
}

async function post(url: URL, body: unknown, signal: AbortSignal): Promise<DemoAnswer> {
  // The request goes through node:http because fetch refuses to call some ports.
  const response = await new Promise<IncomingMessage>((resolve, reject) => {
    request(url, { method: 'POST', agent: false, signal }, resolve)
      .on('error', reject)
      .end(JSON.stringify(body));
  });
  return (await json(response)) as DemoAnswer;
}

function curlLines(url: URL): string[] {
  return [
    `curl -s ${url.href} -d '{`,
    `  "targets": "${QUERY.targets}",`,
    `  "sql": ["${QUERY.sql[0]}",`,
    `          "${QUERY.sql[1]}"]}'`,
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
