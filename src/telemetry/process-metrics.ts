import { monitorEventLoopDelay } from 'node:perf_hooks';
import { getHeapStatistics } from 'node:v8';
import type { Metrics } from './metrics.js';

const SAMPLE_MS = 20;

/** What only the service's own parts know about the process. */
export interface ProcessState {
  droppedLogLines: number;
  descriptorShortages: number;
  isReloadFailing: boolean;
}

/** Returns the function that stops the sampling. */
export function exposeProcessMetrics(metrics: Metrics, state: () => ProcessState): () => void {
  const delay = monitorEventLoopDelay({ resolution: SAMPLE_MS });
  delay.enable();
  const lateness = (nanoseconds: number): number => Math.max(0, nanoseconds / 1e9 - SAMPLE_MS / 1000);
  const cpuSeconds = ({ user, system }: NodeJS.CpuUsage): number => (user + system) / 1e6;
  let lastResidentBytes = 0;
  // Node reads this figure from a file, and the page must work when no descriptor is free.
  const residentBytes = (): number => {
    try {
      return (lastResidentBytes = process.memoryUsage.rss());
    } catch {
      return lastResidentBytes;
    }
  };
  residentBytes();

  metrics.expose(state, [
    {
      name: 'pgfan_event_loop_delay_seconds',
      help: 'How late the gathering thread ran a timer, since this page was last read.',
      labelNames: ['quantile'],
      aggregator: 'max',
      resetsOnRead: true,
      read() {
        const readings = [0.5, 0.99, 1].map((quantile): [Record<string, string>, number] => [
          { quantile: String(quantile) },
          lateness(delay.percentile(quantile * 100)),
        ]);
        delay.reset();
        return readings;
      },
    },
    {
      name: 'pgfan_log_dropped_total',
      help: "Lines of pgfan's own log that stderr was too slow for.",
      read: ({ droppedLogLines }) => droppedLogLines,
    },
    {
      name: 'pgfan_descriptor_shortages_total',
      help: 'Times that a backend, a login or a client had to give way for lack of file descriptors.',
      read: ({ descriptorShortages }) => descriptorShortages,
    },
    {
      name: 'pgfan_reload_failing',
      help: '1 if the latest reload was refused, so that older settings are in force.',
      read: ({ isReloadFailing }) => Number(isReloadFailing),
    },
    {
      name: 'process_resident_memory_bytes',
      help: 'Resident memory.',
      read: residentBytes,
    },
    {
      name: 'process_cpu_seconds_total',
      help: 'CPU time, over all threads.',
      read: () => cpuSeconds(process.cpuUsage()),
    },
    {
      name: 'nodejs_heap_size_used_bytes',
      help: "The gathering thread's heap in use.",
      read: () => getHeapStatistics().used_heap_size,
    },
  ]);
  return () => delay.disable();
}
