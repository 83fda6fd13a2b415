// Reads what Linux reports about accept queues. A client dropped from a full queue never reaches the process.
import { readFileSync } from 'node:fs';
import type { Logger } from 'pino';
import type { Metrics } from './metrics.js';

function readProc(path: string): string | undefined {
  try {
    return readFileSync(`/proc/${path}`, 'utf8');
  } catch {
    return undefined;
  }
}

export function warnIfBacklogIsCapped(log: Logger, setting: string, backlog: number): void {
  const somaxconn = Number(readProc('sys/net/core/somaxconn'));
  if (somaxconn < backlog) {
    log.warn(
      { setting, backlog, somaxconn },
      `the kernel caps ${setting} at ${somaxconn}; raise net.core.somaxconn`,
    );
  }
}

/** /proc/net/netstat has pairs of lines: a group's names, then its values. */
function listenOverflows(): number {
  const [names, values] = (readProc('net/netstat') ?? '')
    .split('\n')
    .filter((line) => line.startsWith('TcpExt:'))
    .map((line) => line.split(' '));
  return Number(values?.[names!.indexOf('ListenOverflows')]);
}

export function exposeListenOverflows(metrics: Metrics): void {
  let last = listenOverflows();
  if (Number.isNaN(last)) return;
  metrics.expose(listenOverflows, [
    {
      name: 'pgfan_listen_overflows_total',
      help: 'Handshakes that the kernel dropped at a full accept queue, for every listener in this network namespace.',
      // The file cannot be read while no descriptor is free, and a counter must not fall.
      read: (count) => (last = count || last),
    },
  ]);
}
