import assert from 'node:assert/strict';
import { mkdirSync, writeFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { targetNames, type BenchPeer } from '../peer.js';
import { startServerProcess, type ServerProcess } from '../server-process.js';
import type { BenchContext } from '../context.js';
import type { Workload } from '../workloads.js';
import { overHttp } from './over-http.js';

export const PROGRAM = fileURLToPath(new URL('../../../dist/src/cli/main.js', import.meta.url));

export interface PgfanPeer extends BenchPeer {
  service: ServerProcess;
}

/** The built `pgfan serve`, as its users run it, with a file sink. Every row is delivered, as JSON. */
export async function openPgfan(
  context: BenchContext,
  workload: Workload,
  { logFile = context.newPath('pgfan.ndjson'), nodeFlags = [] as string[] } = {},
): Promise<PgfanPeer> {
  const service = await startServerProcess(context, (port) => {
    const configFile = context.newPath('pgfan.json');
    const settings = {
      http: { port },
      connections: targetNames(workload).map((name) => ({ name, dsn: context.dsn })),
      notices: { sinks: [{ type: 'file', path: logFile }] },
      ...workload.settings,
    };
    writeFileSync(configFile, JSON.stringify(settings));
    return [...nodeFlags, ...profilerFlags(context), PROGRAM, 'serve', '--config', configFile];
  });

  const { notices, expectedRows } = workload;
  const returned = notices?.returned ? Array(notices.count).fill(notices.message) : [];
  const peer = await overHttp(context, service, workload, {
    expectedRows: JSON.stringify(expectedRows),
    checkResult: (result) =>
      assert.deepEqual(
        result.notices.map(({ message }) => message),
        returned,
      ),
  });
  return { ...peer, name: 'pgfan', logFile, service };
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
