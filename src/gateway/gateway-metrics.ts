// No metric here is labelled by target, server or queue: their number must not grow with the fleet.
import { Counter } from 'prom-client';
import { FAN_OUT_STATUSES } from '../api/statuses.js';
import { isFull } from '../pool/server.js';
import { LatencyHistogram } from '../telemetry/latency-histogram.js';
import type { Metrics, MetricDefinition } from '../telemetry/metrics.js';
import type { Gateway } from './gateway.js';
import { TARGET_STATUSES } from './outcome.js';

const sum = <Item>(items: readonly Item[], read: (item: Item) => number): number =>
  items.reduce((total, item) => total + read(item), 0);

const metric = (
  name: string,
  help: string,
  read: (gateway: Gateway) => number,
): MetricDefinition<Gateway> => ({
  name,
  help,
  read,
});

/** A figure that all processes share, or that the primary alone knows in full. */
const ofPrimary = (...args: Parameters<typeof metric>): MetricDefinition<Gateway> => ({
  ...metric(...args),
  aggregator: 'first',
});

const STATE: MetricDefinition<Gateway>[] = [
  ofPrimary('pgfan_targets', 'Targets that requests can select.', ({ fleet }) => fleet.targets.length),
  ofPrimary('pgfan_targets_paused', 'Targets that an admin has paused.', ({ fleet }) =>
    sum(fleet.targets, ({ paused }) => Number(paused)),
  ),
  ofPrimary('pgfan_discovery_failing', 'Connections whose latest discovery failed.', ({ fleet }) =>
    sum(fleet.all, ({ discovery }) => Number(Boolean(discovery?.status.error))),
  ),
  metric('pgfan_pool_backends', 'Backends that are open, opening or closing.', ({ servers }) =>
    sum(servers.all, ({ open }) => open),
  ),
  metric('pgfan_pool_idle_backends', 'Backends that wait for a caller.', ({ servers }) =>
    sum([...servers.registry.pools], ({ stats }) => stats.idle),
  ),
  metric(
    'pgfan_pool_waiting',
    "Targets that wait for their pool's or their server's limit, or at a pause.",
    ({ fleet, servers: { registry } }) =>
      sum([...registry.pools], ({ stats }) => stats.waiting) +
      registry.connectionLimits.waiting +
      sum(fleet.targets, ({ waitingAtPause }) => waitingAtPause),
  ),
  ofPrimary('pgfan_servers_down', 'Servers that did not answer the latest login.', ({ servers }) =>
    sum(servers.states, ({ failure }) => Number(failure !== undefined)),
  ),
  ofPrimary('pgfan_servers_full', 'Servers whose whole budget is in use.', ({ servers }) =>
    sum(servers.states, (state) => Number(isFull(state))),
  ),
  metric(
    'pgfan_queued_targets',
    'Targets that have no backend yet, for whatever reason.',
    ({ dispatcher }) => dispatcher.queuedTargets,
  ),
  metric('pgfan_queued_targets_limit', 'limits.queuedTargets.', ({ config }) => config.limits.queuedTargets),
  metric('pgfan_named_queues', 'Named queues in use.', ({ dispatcher }) => dispatcher.queues.size),
  metric(
    'pgfan_fanouts_running',
    'Queries and jobs that have not finished.',
    ({ dispatcher }) => dispatcher.running.size,
  ),
  metric(
    'pgfan_answer_bytes',
    'The part of limits.totalResponseBytes in use.',
    ({ answerMemory }) => answerMemory.used + answerMemory.recordingBytes,
  ),
  metric('pgfan_answer_limit_bytes', 'limits.totalResponseBytes.', ({ answerMemory }) => answerMemory.limit),
  metric(
    'pgfan_request_bytes',
    'The memory of unfinished requests and their plans.',
    ({ dispatcher }) => dispatcher.requestMemory.used,
  ),
  metric('pgfan_jobs', 'Jobs, running or kept.', ({ jobs }) => jobs.size),
  metric('pgfan_jobs_kept_bytes', 'The part of jobs.keepBytes in use.', ({ jobs }) => jobs.keptBytes),
  metric(
    'pgfan_schedule_times_fired_total',
    'Times of schedules for which this replica started a job.',
    ({ scheduler }) => scheduler.fired,
  ),
  {
    name: 'pgfan_schedule_times_missed_total',
    help: 'Times of schedules that started no job. Only one replica counts each.',
    labelNames: ['reason'],
    read: ({ scheduler }) => Object.entries(scheduler.missed).map(([reason, count]) => [{ reason }, count]),
  },
  ofPrimary(
    'pgfan_notices_spool_limit_bytes',
    "Each sink's part of notices.spool.maxBytes, or 0 without a spool.",
    ({ config: { notices } }) => Math.floor((notices.spool?.maxBytes ?? 0) / notices.sinks.length),
  ),
  metric('pgfan_sessions', 'Open sessions.', ({ sessions }) => sessions.size),
  metric(
    'pgfan_notifications_dropped_total',
    'Notifications that a full session queue dropped.',
    ({ sessions }) => sessions.droppedNotifications,
  ),
];

/** These exist only where there is a journal. */
const JOURNAL_STATE: MetricDefinition<Gateway>[] = [
  metric('pgfan_journal_up', 'Whether the journal answered the latest heartbeat.', ({ journal }) =>
    Number(journal!.replica.isUp !== false),
  ),
  metric(
    'pgfan_journal_outages_total',
    'Times that the journal stopped answering.',
    ({ journal }) => journal!.replica.outages,
  ),
  metric(
    'pgfan_replicas',
    'Live replicas of the journal, as of the latest heartbeat.',
    ({ journal }) => journal!.replica.others + Number(journal!.replica.takesJobs),
  ),
  metric(
    'pgfan_job_takeovers_total',
    'Jobs that this replica took over.',
    ({ journal }) => journal!.jobs.takeovers.count,
  ),
  metric(
    'pgfan_prepared_transactions',
    "Targets of the journal's unfinished atomic transactions that are prepared, or may be.",
    ({ transactions }) => transactions.recovery!.prepared,
  ),
  metric(
    'pgfan_prepared_transactions_oldest_seconds',
    "The age of the journal's oldest unfinished atomic transaction.",
    ({ transactions }) => transactions.recovery!.oldestMs / 1000,
  ),
];

export function exposeGatewayMetrics(metrics: Metrics, gateway: Gateway): void {
  const registers = [metrics.registry];
  const latency = (name: string, help: string): LatencyHistogram =>
    new LatencyHistogram(name, help, metrics.registry);
  const runTimes = latency('pgfan_target_run_seconds', "The time that a target's SQL took.");
  const waitTimes = latency('pgfan_target_wait_seconds', 'The time that a target queued and connected.');
  const fanOuts = new Counter({
    name: 'pgfan_fanouts_total',
    help: 'Finished queries and jobs.',
    labelNames: ['kind', 'status'],
    registers,
  });
  // Prometheus cannot see the first increase of a series that starts at 1.
  for (const kind of ['query', 'job'])
    for (const status of FAN_OUT_STATUSES) fanOuts.inc({ kind, status }, 0);
  const outcomes = Object.fromEntries(TARGET_STATUSES.map((status) => [status, 0]));

  gateway.observers.push(({ runs, background, status }) => {
    fanOuts.inc({ kind: background ? 'job' : 'query', status });
    for (const { outcome } of runs) {
      const { verdict, timing } = outcome!;
      outcomes[verdict.status]!++;
      waitTimes.observe((timing.queueMs + timing.connectMs) / 1000);
      if (verdict.sent) runTimes.observe(timing.runMs / 1000);
    }
  });
  metrics.expose(
    () => gateway,
    [
      ...STATE,
      ...(gateway.journal ? JOURNAL_STATE : []),
      {
        name: 'pgfan_target_outcomes_total',
        help: 'Targets of finished fan-outs.',
        labelNames: ['status'],
        read: () => Object.entries(outcomes).map(([status, count]) => [{ status }, count]),
      },
    ],
  );
}
