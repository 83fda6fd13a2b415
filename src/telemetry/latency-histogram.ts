import type { Registry } from 'prom-client';

/** The upper bounds of the buckets, in seconds. */
export const LATENCY_BUCKETS = [0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 600];

/** A histogram without labels. prom-client's own takes a microsecond for each value, and a fan-out has two for each target. */
export class LatencyHistogram {
  readonly type = 'histogram';
  /** The last count is of the values beyond every bucket. */
  private readonly counts = new Float64Array(LATENCY_BUCKETS.length + 1);
  private sum = 0;

  constructor(
    readonly name: string,
    readonly help: string,
    registry: Registry,
  ) {
    registry.registerMetric(this as never);
  }

  observe(seconds: number): void {
    let bucket = 0;
    while (bucket < LATENCY_BUCKETS.length && seconds > LATENCY_BUCKETS[bucket]!) bucket++;
    this.counts[bucket]!++;
    this.sum += seconds;
  }

  /** The registry reads a metric through this. */
  get(): object {
    const { name, help, type } = this;
    let count = 0;
    const buckets = [...LATENCY_BUCKETS, '+Inf'].map((le, bucket) => ({
      metricName: `${name}_bucket`,
      labels: { le },
      value: (count += this.counts[bucket]!),
    }));
    const totals = Object.entries({ sum: this.sum, count }).map(([suffix, value]) => ({
      metricName: `${name}_${suffix}`,
      labels: {},
      value,
    }));
    return { name, help, type, aggregator: 'sum', values: [...buckets, ...totals] };
  }
}
