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
  /** Each read starts its period anew, so a `peek` leaves it out. */
  resetsOnRead?: boolean;
  read(snapshot: Snapshot): MetricValue;
}

/** One process's metrics, as plain data. */
export type MetricValues = Awaited<ReturnType<Registry['getMetricsAsJSON']>>;

/** The /metrics page. Hot paths keep plain numbers, which are read here only when someone asks. */
export class Metrics {
  readonly registry = new Registry();
  /** Set in a primary: gives the metrics of the other processes. */
  others: ((peek: boolean) => Promise<MetricValues[]>) | undefined;
  private readonly refreshers: ((peek: boolean) => void)[] = [];

  get contentType(): string {
    return this.registry.contentType;
  }

  /** All of `metrics` are read from one snapshot, so that sums across them hold on every page. */
  expose<Snapshot>(snapshot: () => Snapshot, metrics: MetricDefinition<Snapshot>[]): void {
    const instruments = metrics.map(({ name, help, labelNames = [], aggregator = 'sum' as const }) => {
      const options = { name, help, labelNames, aggregator, registers: [this.registry] };
      return name.endsWith('_total') ? new Counter(options) : new Gauge(options);
    });
    this.refreshers.push((peek) => {
      const now = snapshot();
      instruments.forEach((instrument, index) => {
        const metric = metrics[index]!;
        const result = peek && metric.resetsOnRead ? [] : metric.read(now);
        instrument.reset();
        if (typeof result === 'number') instrument.inc(result);
        else for (const [labels, value] of result) instrument.inc(labels, value);
      });
    });
  }

  values(peek: boolean): Promise<MetricValues> {
    this.refresh(peek);
    return this.registry.getMetricsAsJSON();
  }

  async text(peek: boolean): Promise<string> {
    const others = await this.others?.(peek);
    if (others) return AggregatorRegistry.aggregate([await this.values(peek), ...others]).metrics();
    this.refresh(peek);
    return this.registry.metrics();
  }

  private refresh(peek: boolean): void {
    for (const refresh of this.refreshers) refresh(peek);
  }
}

/** Adds what only ever rises in `more`, such as its counters, to `sums`. */
export function addCounters(sums: MetricValues, more: MetricValues): MetricValues {
  const counters = more.filter(({ type }) => String(type) !== 'gauge');
  return AggregatorRegistry.aggregate([sums, counters]).getMetricsAsArray() as unknown as MetricValues;
}
