import { program } from '../child.js';
import { targetNames, type OpenPeer } from '../peer.js';
import { startService } from '../service.js';
import type { Stage } from '../stage.js';
import type { Workload } from '../workloads.js';
import { overHttp } from './over-http.js';

/** A gateway on Fastify, pino and this driver. */
export function openGateway(driver: 'pg' | 'postgres'): OpenPeer {
  return async (stage, workload) => {
    const logFile = stage.newPath(`${driver}.ndjson`);
    const service = await start('gateway', stage, workload, { driver, logFile });
    // It leaves times as Postgres printed them.
    const expectedRows = JSON.stringify(workload.expectedRows).replace(/T(\d\d:[\d:.]+\+\d\d):00"/g, ' $1"');
    return { ...(await overHttp(stage, service, workload, { expectedRows })), name: driver, logFile };
  };
}

/** What any peer on Node must pay: the servers' own work, the reads, and one HTTP hop. */
export const openFloor: OpenPeer = async (stage, workload) => {
  const service = await start('floor', stage, workload);
  const expectedRows = `"SELECT ${workload.expectedRows.length}"`;
  return { ...(await overHttp(stage, service, workload, { expectedRows })), name: 'floor' };
};

function start(name: string, stage: Stage, workload: Workload, more = {}) {
  const settings = { dsn: stage.dsn, names: targetNames(workload), ...more };
  return startService(stage, (port) => [program(name), JSON.stringify({ ...settings, port })]);
}
