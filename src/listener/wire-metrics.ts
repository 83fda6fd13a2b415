import { STATE_KINDS, type StateKind } from '../sql/session-state.js';
import { LatencyHistogram } from '../telemetry/latency-histogram.js';
import type { Metrics } from '../telemetry/metrics.js';

const zeros = <Key extends string>(keys: readonly Key[]): Record<Key, number> =>
  Object.fromEntries(keys.map((key) => [key, 0])) as Record<Key, number>;

const byLabel = (label: string, counts: Record<string, number>): [Record<string, string>, number][] =>
  Object.entries(counts).map(([value, count]) => [{ [label]: value }, count]);

/** The listener's metrics, which are on /metrics whether or not the listener is configured. */
export class WireMetrics {
  readonly logins = zeros(['ok', 'refused']);
  readonly pins: Record<StateKind, number> = zeros(STATE_KINDS);
  readonly loginSeconds: LatencyHistogram;
  loginsInFlight = 0;
  loginsAbandoned = 0;
  clients = 0;
  pinnedClients = 0;
  leases = 0;

  constructor(metrics: Metrics) {
    this.loginSeconds = new LatencyHistogram(
      'pgfan_login_duration_seconds',
      'From accepting a Postgres client to telling it that it is logged in.',
      metrics.registry,
    );
    metrics.expose(
      () => undefined,
      [
        {
          name: 'pgfan_logins_total',
          help: 'Logins that got an answer.',
          labelNames: ['result'],
          read: () => byLabel('result', this.logins),
        },
        {
          name: 'pgfan_logins_in_flight',
          help: 'Clients accepted and not yet logged in.',
          read: () => this.loginsInFlight,
        },
        {
          name: 'pgfan_logins_abandoned_total',
          help: 'Clients that left, or ran out of time, before an answer.',
          read: () => this.loginsAbandoned,
        },
        {
          name: 'pgfan_wire_clients',
          help: 'Postgres clients that are logged in.',
          read: () => this.clients,
        },
        {
          name: 'pgfan_wire_pinned_clients',
          help: 'Those that keep a backend until they leave.',
          read: () => this.pinnedClients,
        },
        {
          name: 'pgfan_wire_pins_total',
          help: 'Clients pinned, by the state that they made.',
          labelNames: ['reason'],
          read: () => byLabel('reason', this.pins),
        },
        {
          name: 'pgfan_wire_leases_total',
          help: 'Times that a Postgres client was given a backend.',
          read: () => this.leases,
        },
      ],
    );
  }
}
