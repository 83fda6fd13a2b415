import { AggregatorRegistry, Counter, Gauge, Registry } from 'prom-client';

/** A plain value, or one value for each set of labels. */
export type MetricValue = number | [labels: Record<string, string>, value: number][];

export interface MetricDefinition<Snapshot> {
  /** A name that ends in `_total` is a counter, any other a gauge. */
  name: string;
  help: string;
  labelNames?: string[];
  /** With several processes, the page has their sum, unless this asks for the primary's value or the largest. */
  aggregator?: 'first' | 'max';
  read(snapshot: Snapshot): MetricValue;
}

/** One process's metrics, as plain data. */
export type MetricValues = Awaited<ReturnType<Registry['getMetricsAsJSON']>>;

/** The /metrics page. Hot paths keep plain numbers, which are read here only when someone asks. */
export class Metrics {
  readonly registry = new Registry();
  /** Set in a primary: gives the metrics of the other processes. */
  others: (() => Promise<MetricValues[]>) | undefined;
  private readonly refreshers: (() => void)[] = [];

  get contentType(): string {
    return this.registry.contentType;
  }

  /** All of `metrics` are read from one snapshot, so that sums across them hold on every page. */
  expose<Snapshot>(snapshot: () => Snapshot, metrics: MetricDefinition<Snapshot>[]): void {
    const instruments = metrics.map(({ name, help, labelNames = [], aggregator = 'sum' as const }) => {
      const options = { name, help, labelNames, aggregator, registers: [this.registry] };
      return name.endsWith('_total') ? new Counter(options) : new Gauge(options);
    });
    this.refreshers.push(() => {
      const now = snapshot();
      instruments.forEach((instrument, index) => {
        const result = metrics[index]!.read(now);
        instrument.reset();
        if (typeof result === 'number') instrument.inc(result);
        else for (const [labels, value] of result) instrument.inc(labels, value);
      });
    });
  }

  values(): Promise<MetricValues> {
    this.refresh();
    return this.registry.getMetricsAsJSON();
  }

  async text(): Promise<string> {
    const others = await this.others?.();
    if (others) return AggregatorRegistry.aggregate([await this.values(), ...others]).metrics();
    this.refresh();
    return this.registry.metrics();
  }

  private refresh(): void {
    for (const refresh of this.refreshers) refresh();
  }
}

/** Adds what only ever rises in `more`, such as its counters, to `sums`. */
export function addCounters(sums: MetricValues, more: MetricValues): MetricValues {
  const counters = more.filter(({ type }) => String(type) !== 'gauge');
  return AggregatorRegistry.aggregate([sums, counters]).getMetricsAsArray() as unknown as MetricValues;
}
