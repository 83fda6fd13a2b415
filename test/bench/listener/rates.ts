// Measures the endpoints' rates in alternating rounds, and reports the table and the goal.
import { spread } from '../compare-peers.js';
import type { PeerName } from '../peer.js';
import type { BenchReport } from '../report.js';
import type { BenchContext } from '../context.js';
import { median } from '../statistics.js';
import { until } from '../until.js';
import type { Endpoint } from './endpoints.js';

/** From this many clients on, direct connections run one round: they take seconds to open, and no goal needs them. */
const MANY_CLIENTS = 1000;
/** With fewer backends than this, only the proxies' pools are left. */
const FEW_BACKENDS = 100;

export interface RateSample {
  perSecond: number;
  /** The proxy's CPU time for each transaction or login. */
  cpuMicroseconds: number;
}

export type Rates = Map<PeerName, RateSample[]>;

/** Each round starts with another endpoint, so that none always follows the same one. */
export async function alternateRounds(
  context: BenchContext,
  endpoints: Endpoint[],
  { clients, rounds }: { clients: number; rounds: number },
  run: (endpoint: Endpoint) => Promise<RateSample>,
): Promise<Rates> {
  const rates: Rates = new Map(endpoints.map(({ name }) => [name, []]));
  for (let round = 0; round < (context.options.rounds ?? context.size(rounds, 1)); round++) {
    for (const turn of endpoints.keys()) {
      const endpoint = endpoints[(round + turn) % endpoints.length];
      if (endpoint.name === 'direct' && clients >= MANY_CLIENTS && round > 0) continue;
      rates.get(endpoint.name)!.push(await run(endpoint));
      if (endpoint.name === 'direct') await backendsToExit(context);
    }
  }
  return rates;
}

/** Waits for the backends of direct connections to exit, so that their exits do not slow the next endpoint. */
function backendsToExit(context: BenchContext) {
  return until(
    async () => (await context.query('select count(*)::int from pg_stat_activity'))[0][0] < FEW_BACKENDS,
  );
}

export function reportRates(report: BenchReport, label: string, unit: string, rates: Rates) {
  const compared = (['pgbouncer', 'direct'] as const).filter((name) => rates.has(name));
  report.table(
    [label, 'rounds', `${unit}s/s`, 'middle half', ...compared.map((name) => `× ${name}`), `CPU µs/${unit}`],
    [...rates].map(([name, rounds]) => [
      name,
      rounds.length,
      medianRate(rates, name),
      spread(rounds.map(({ perSecond }) => perSecond)),
      ...compared.map((other) => medianRate(rates, name) / medianRate(rates, other)),
      median(rounds.map(({ cpuMicroseconds }) => cpuMicroseconds)),
    ]),
  );
}

export function reportRateGoal(report: BenchReport, label: string, rates: Rates, atLeast: number) {
  const value = medianRate(rates, 'pgfan') / medianRate(rates, 'pgbouncer');
  report.goal({ what: `pgfan's rate over PgBouncer's, ${label}`, value, atLeast });
}

/** Returns NaN if the endpoint did not run. */
function medianRate(rates: Rates, name: PeerName) {
  return median(rates.get(name)?.map(({ perSecond }) => perSecond) ?? []);
}
