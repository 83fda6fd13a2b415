// A service of several processes, with a caller on each child.
import { readFileSync } from 'node:fs';
import { Agent } from 'node:http';
import { expect } from 'vitest';
import { apiAt } from './api.js';
import { tokenOf, type ServiceProcess } from './service-process.js';
import { eventually } from './service.js';

export function childrenOf(pid: number): number[] {
  return readFileSync(`/proc/${pid}/task/${pid}/children`, 'utf8').split(' ').filter(Boolean).map(Number);
}

export function isRunning(pid: number): boolean {
  try {
    return !/^\d+ \(.*\) Z/.test(readFileSync(`/proc/${pid}/stat`, 'utf8'));
  } catch {
    return false;
  }
}

let probes = 0;

/** One caller for each child, on a connection that it keeps. The audit line of a query shows which child that is. */
export async function callerOnEach(service: ServiceProcess, target: string, count = 2, token = 'admin') {
  const callers = new Map<number, ReturnType<typeof apiAt> & { pid: number }>();
  await eventually(async () => {
    const agent = new Agent({ keepAlive: true, maxSockets: 1 });
    const api = apiAt(service.url, { authorization: `Bearer ${tokenOf(token)}` }, agent);
    const label = `probe ${++probes}`;
    await api.query({ targets: target, sql: 'select 1', label });
    const pid = await eventually(() => service.log().find((line) => line.label === label)!.pid);
    callers.set(pid, { ...api, pid });
    expect(callers.size).toBe(count);
  });
  return [...callers.values()];
}
