// Samples /metrics, and derives rates from neighbouring samples.
import { readMetrics } from '../api/client.js';
import { usePoll, type Poll } from '../api/use-poll.js';

export const SAMPLE_MS = 2000;
export const WINDOW_MS = 10 * 60_000;

/** Samples further apart, as after an outage or in a hidden tab, have a gap between them. */
const MAX_STEP_MS = 5 * SAMPLE_MS;

/** The metrics that the Fleet view reads. The others are not kept. */
const LINE =
  /^(pgfan_(?:target|pool|queued|notices|journal|reload|wire_leases)\w*)(?:\{\w+="(.*)"\})? (\S+)$/gm;

export interface Sample {
  time: number;
  /** By the metric's name, and then by the value of its one label, or by '' if it has none. */
  values: Map<string, Map<string, number>>;
}

/** It lives outside the view, so that the plots are still there after a visit to another. */
let history: Sample[] = [];

export function useSamples(): Poll<Sample[]> {
  return usePoll(async (signal) => {
    const sample = parseSample(await readMetrics(signal), Date.now());
    history = [...history.filter(({ time }) => time > sample.time - WINDOW_MS && time < sample.time), sample];
    return history;
  }, SAMPLE_MS);
}

function parseSample(text: string, time: number): Sample {
  const values: Sample['values'] = new Map();
  for (const [, name, label = '', value] of text.matchAll(LINE)) {
    const unescaped = label.replace(/\\(.)/g, (_, character: string) =>
      character === 'n' ? '\n' : character,
    );
    values.set(name!, (values.get(name!) ?? new Map<string, number>()).set(unescaped, Number(value)));
  }
  return { time, values };
}

export function seriesOf({ values }: Sample, name: string): [label: string, value: number][] {
  return [...(values.get(name) ?? [])];
}

/** The value for one label, or the sum over all of them. */
export function valueOf(sample: Sample, name: string, label?: string): number {
  if (label !== undefined) return sample.values.get(name)?.get(label) ?? 0;
  return seriesOf(sample, name).reduce((sum, [, value]) => sum + value, 0);
}

/** The time between two samples. Each figure is null where nothing can be said, as when pgfan has restarted. */
export class Step {
  constructor(
    private readonly before: Sample,
    readonly after: Sample,
  ) {}

  get isGap(): boolean {
    return this.after.time - this.before.time > MAX_STEP_MS;
  }

  increase(name: string, label?: string): number | null {
    const increase = valueOf(this.after, name, label) - valueOf(this.before, name, label);
    return increase < 0 ? null : increase;
  }

  perSecond(name: string, labels?: string[]): number | null {
    const increases = (labels ?? [undefined]).map((label) => this.increase(name, label));
    if (increases.includes(null)) return null;
    return (
      (increases.reduce<number>((sum, each) => sum + each!, 0) * 1000) / (this.after.time - this.before.time)
    );
  }

  meanMs(histogram: string): number | null {
    const [seconds, count] = [this.increase(`${histogram}_sum`), this.increase(`${histogram}_count`)];
    return seconds === null || !count ? null : (seconds * 1000) / count;
  }
}
