// Alternating rounds among endpoints, and the table and goal that come of them.
import { spread } from '../contest.js';
import type { PeerName } from '../peer.js';
import type { Report } from '../report.js';
import type { Stage } from '../stage.js';
import { median } from '../statistics.js';
import { until } from '../until.js';
import type { Endpoint } from './endpoints.js';

const GOAL = 0.8;
/** Direct connections in such numbers take seconds to open, and no goal depends on them. */
const CROWD = 1000;
/** More than the proxies' pools can hold. */
const FEW_BACKENDS = 100;

export interface Round {
  perSecond: number;
  /** The proxy's, for each transaction or login. */
  cpuMicroseconds: number;
}

export type Rates = Map<PeerName, Round[]>;

/** Each round starts with another endpoint, so that none always follows the same one. */
export async function takeTurns(
  stage: Stage,
  endpoints: Endpoint[],
  { clients, rounds }: { clients: number; rounds: number },
  run: (endpoint: Endpoint) => Promise<Round>,
): Promise<Rates> {
  const rates: Rates = new Map(endpoints.map(({ name }) => [name, []]));
  for (let round = 0; round < (stage.options.rounds ?? stage.size(rounds, 1)); round++) {
    for (const turn of endpoints.keys()) {
      const endpoint = endpoints[(round + turn) % endpoints.length];
      if (endpoint.name === 'direct' && clients >= CROWD && round > 0) continue;
      rates.get(endpoint.name)!.push(await run(endpoint));
      if (endpoint.name === 'direct') await backendsToExit(stage);
    }
  }
  return rates;
}

/** Their exits must not fall into the next endpoint's time. */
function backendsToExit(stage: Stage) {
  return until(
    async () => (await stage.query('select count(*)::int from pg_stat_activity'))[0][0] < FEW_BACKENDS,
  );
}

export function reportRates(report: Report, label: string, unit: string, rates: Rates) {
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

export function judgeRates(report: Report, label: string, rates: Rates) {
  const value = medianRate(rates, 'pgfan') / medianRate(rates, 'pgbouncer');
  report.goal({ what: `pgfan's rate over PgBouncer's, ${label}`, value, atLeast: GOAL });
}

/** NaN if it did not run. */
function medianRate(rates: Rates, name: PeerName) {
  return median(rates.get(name)?.map(({ perSecond }) => perSecond) ?? []);
}
