import assert from 'node:assert/strict';
import { mkdirSync, writeFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { targetNames, type BenchPeer } from '../peer.js';
import { startServerProcess, type ServerProcess } from '../server-process.js';
import type { BenchContext } from '../context.js';
import { until } from '../until.js';
import type { Workload } from '../workloads.js';
import { overHttp, type Expectations } from './over-http.js';

export const PROGRAM = fileURLToPath(new URL('../../../dist/src/cli/main.js', import.meta.url));

export interface PgfanPeer extends BenchPeer {
  service: ServerProcess;
}

export interface PgfanService extends ServerProcess {
  logFile: string;
}

interface PgfanOptions {
  logFile?: string;
  nodeFlags?: string[];
  dsn?: string;
  processes?: number;
}

/** The built `pgfan serve`, as its users run it, with a file sink. Every row is delivered, as JSON. */
export async function openPgfan(
  context: BenchContext,
  workload: Workload,
  options?: PgfanOptions,
): Promise<PgfanPeer> {
  const service = await startPgfan(context, workload, options);
  const peer = await overHttp(context, service, workload, pgfanExpectations(workload));
  return { ...peer, name: 'pgfan', logFile: service.logFile, service };
}

/** Resolves when every process serves, so that new connections go to all of them in turns. */
export async function startPgfan(
  context: BenchContext,
  workload: Workload,
  {
    logFile = context.newPath('pgfan.ndjson'),
    nodeFlags = [],
    dsn = context.dsn,
    processes = 1,
  }: PgfanOptions = {},
): Promise<PgfanService> {
  const service = await startServerProcess(context, (port) => {
    const configFile = context.newPath('pgfan.json');
    const settings = {
      http: { port },
      processes,
      connections: targetNames(workload).map((name) => ({ name, dsn })),
      notices: { sinks: [{ type: 'file', path: logFile }] },
      ...workload.settings,
    };
    writeFileSync(configFile, JSON.stringify(settings));
    return [...nodeFlags, ...profilerFlags(context), PROGRAM, 'serve', '--config', configFile];
  });
  const allServe = async () =>
    (await service.client.text('GET', '/metrics')).includes(`\npgfan_processes ${processes}\n`);
  assert(processes === 1 || (await until(allServe)), `pgfan did not start ${processes} processes`);
  return { ...service, logFile };
}

export function pgfanExpectations({ notices, expectedRows }: Workload): Expectations {
  const returned = notices?.returned ? Array(notices.count).fill(notices.message) : [];
  return {
    expectedRows: JSON.stringify(expectedRows),
    checkResult: (result) =>
      assert.deepEqual(
        result.notices.map(({ message }) => message),
        returned,
      ),
  };
}

export function profilerFlags({ options: { cpuProf } }: BenchContext) {
  if (!cpuProf) return [];
  mkdirSync(cpuProf, { recursive: true });
  return ['--cpu-prof', `--cpu-prof-dir=${cpuProf}`];
}

export async function noticeCounts({ service }: PgfanPeer) {
  const metrics = await service.client.text('GET', '/metrics');
  const valueOf = (name: string) => {
    const sample = new RegExp(`^pgfan_notices_${name}(?:\\{.*\\})? (\\S+)$`, 'm').exec(metrics);
    assert(sample, `/metrics has no pgfan_notices_${name}`);
    return Number(sample[1]);
  };
  return {
    received: valueOf('received_total'),
    filtered: valueOf('filtered_total'),
    written: valueOf('written_total'),
    dropped: valueOf('dropped_total'),
    pending: valueOf('pending'),
  };
}
