import type { ClientMeter, Counters } from '../client-meter.js';
import type { StatsReport } from './service.js';

/** Averages cover the time since the start of the period before this one. */
export const STATS_PERIOD_MS = 60_000;

export const NO_COUNTS: Readonly<Counters> = {
  leases: 0,
  transactions: 0,
  queries: 0,
  receivedBytes: 0,
  sentBytes: 0,
  transactionMs: 0,
  queryMs: 0,
  waitMs: 0,
};

const COUNTER_NAMES = Object.keys(NO_COUNTS) as (keyof Counters)[];

/** Adds `more` to `sum` in place, `factor` times. */
export function addCounters(sum: Counters, more: Counters, factor = 1): Counters {
  for (const name of COUNTER_NAMES) sum[name] += more[name] * factor;
  return sum;
}

interface DatabaseCounters {
  meters: Set<ClientMeter>;
  ofFormerClients: Counters;
  /** The totals at the start of the last period, and of this one. */
  atPeriodStarts: [Counters, Counters];
}

/** The counters of each database name. Clients count in meters of their own, which are added up only on demand. */
export class DatabaseStats {
  private readonly byDatabase = new Map<string, DatabaseCounters>();
  private periodStarts: [number, number] = [performance.now(), performance.now()];
  private readonly timer = setInterval(() => this.startPeriod(), STATS_PERIOD_MS).unref();

  /** Counters outlast their last client only where `isKept`, since clients can make up any number of globs. */
  constructor(private readonly isKept: (database: string) => boolean) {}

  get databases(): string[] {
    return [...this.byDatabase.keys()];
  }

  join(database: string, meter: ClientMeter): void {
    const counters = this.byDatabase.get(database) ?? {
      meters: new Set(),
      ofFormerClients: { ...NO_COUNTS },
      atPeriodStarts: [NO_COUNTS, NO_COUNTS],
    };
    counters.meters.add(meter);
    this.byDatabase.set(database, counters);
  }

  leave(database: string, meter: ClientMeter): void {
    const counters = this.byDatabase.get(database)!;
    meter.enter('idle');
    counters.meters.delete(meter);
    addCounters(counters.ofFormerClients, meter.counters);
    this.dropIfUnused(database, counters);
  }

  report(database: string): StatsReport {
    const counters = this.byDatabase.get(database);
    const total = counters ? totalOf(counters) : NO_COUNTS;
    const recent = counters ? addCounters({ ...total }, counters.atPeriodStarts[0], -1) : NO_COUNTS;
    return { database, total, recent, recentMs: performance.now() - this.periodStarts[0] };
  }

  close(): void {
    clearInterval(this.timer);
  }

  private startPeriod(): void {
    this.periodStarts = [this.periodStarts[1], performance.now()];
    for (const [database, counters] of this.byDatabase) {
      counters.atPeriodStarts = [counters.atPeriodStarts[1], totalOf(counters)];
      this.dropIfUnused(database, counters);
    }
  }

  private dropIfUnused(database: string, { meters }: DatabaseCounters): void {
    if (meters.size === 0 && !this.isKept(database)) this.byDatabase.delete(database);
  }
}

function totalOf({ meters, ofFormerClients }: DatabaseCounters): Counters {
  const total = { ...ofFormerClients };
  for (const meter of meters) addCounters(total, meter.counters);
  return total;
}
