import { figure } from '../statistics.js';
import type { Measurement } from './measure.js';

export const MAX_RSS_MB = 700;
export const MAX_HEALTH_MS = 250;
const MAX_MISS_LENGTH = 400;

/** Where a measurement falls short. In a quick run, memory and time are not judged. */
export function missesOf(measurement: Measurement, quick: boolean): string[] {
  const { death, wrongOutcome, peakRssMb, health, query, pooler } = measurement;
  const misses = [];
  if (death !== undefined) misses.push(`the process died: ${death}`);
  if (wrongOutcome !== undefined) misses.push(`its outcome was wrong: ${wrongOutcome}`);
  const probes = { '/healthz': health, 'the 400 kB query': query, 'the pooler client': pooler };
  for (const [name, { calls, failures, firstFailure }] of Object.entries(probes)) {
    if (failures > 0) misses.push(`${name} failed ${failures} of ${calls} times: ${firstFailure}`);
  }
  if (!quick && peakRssMb >= MAX_RSS_MB) misses.push(`peak RSS was ${figure(peakRssMb)} MB`);
  if (!quick && health.slowestMs > MAX_HEALTH_MS) misses.push(`/healthz took ${figure(health.slowestMs)} ms`);
  return misses.map((miss) => miss.replace(/\s+/g, ' ').slice(0, MAX_MISS_LENGTH));
}
