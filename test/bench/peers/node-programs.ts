import { program } from '../child.js';
import { targetNames, type OpenPeer } from '../peer.js';
import { startServerProcess } from '../server-process.js';
import type { BenchContext } from '../context.js';
import type { Workload } from '../workloads.js';
import { overHttp } from './over-http.js';

/** A gateway on Fastify, pino and this driver. */
export function openGateway(driver: 'pg' | 'postgres'): OpenPeer {
  return async (context, workload) => {
    const logFile = context.newPath(`${driver}.ndjson`);
    const service = await start('gateway', context, workload, { driver, logFile });
    // This gateway leaves timestamps as Postgres printed them.
    const expectedRows = JSON.stringify(workload.expectedRows).replace(/T(\d\d:[\d:.]+\+\d\d):00"/g, ' $1"');
    return { ...(await overHttp(context, service, workload, { expectedRows })), name: driver, logFile };
  };
}

/** The floor shows the least that any peer on Node must cost: the servers' own work, the reads, and one HTTP hop. */
export const openFloor: OpenPeer = async (context, workload) => {
  const service = await start('floor', context, workload);
  const expectedRows = `"SELECT ${workload.expectedRows.length}"`;
  return { ...(await overHttp(context, service, workload, { expectedRows })), name: 'floor' };
};

function start(name: string, context: BenchContext, workload: Workload, more = {}) {
  const settings = { dsn: context.dsn, names: targetNames(workload), ...more };
  return startServerProcess(context, (port) => [program(name), JSON.stringify({ ...settings, port })]);
}
