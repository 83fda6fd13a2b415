import type { Api } from '../service-process.js';

/** These measure the process, and have no value at rest. Every other gauge is checked, new ones included. */
const NEVER_AT_REST = /^(process_|nodejs_|pgfan_event_loop_)/;

/** Each gauge's value, by its name and labels. */
export type Gauges = Map<string, number>;

export async function readGauges(api: Api): Promise<Gauges> {
  const { status, text } = await api.call('GET', '/metrics');
  if (status !== 200) throw new Error(`/metrics answered ${status}: ${text}`);
  const names = new Set([...text.matchAll(/^# TYPE (\w+) gauge$/gm)].map(([, name]) => name));
  return new Map(
    [...text.matchAll(/^((\w+).*) (\S+)$/gm)]
      .filter(([, , name]) => names.has(name) && !NEVER_AT_REST.test(name))
      .map(([, sample, , value]) => [sample, Number(value)]),
  );
}

export function gaugesNotAtRest(now: Gauges, atRest: Gauges): string[] {
  return [...now]
    .filter(([sample, value]) => value !== (atRest.get(sample) ?? 0))
    .map(([sample, value]) => `${sample} is ${value}, and ${atRest.get(sample) ?? 0} at rest`);
}
