// When each alert must fire, and when it must not, for two replicas `a` and `b` that are scraped once a minute.

/** A series without `instance` is given for both replicas. Values are in promtool's notation, and the last one lasts. */
export type Series = Record<string, string>;

export interface AlertCase {
  /** The labels beyond `job` and `severity` of each alert that `when` fires. No other alert may fire. */
  fires: Record<string, string>[];
  when: Series;
  /** The first minute in which it fires. */
  minute: number;
  /** Each of these comes near, and fires nothing at any time. */
  notWhen: Series[];
}

/** A busy service with nothing wrong. */
export const HEALTHY: Series = {
  up: '1',
  process_cpu_seconds_total: '0+30x60',
  pgfan_targets: '50',
  pgfan_journal_up: '1',
  pgfan_queued_targets_limit: '1000',
  pgfan_answer_limit_bytes: '1000',
  pgfan_notices_spool_limit_bytes: '1000',
  'pgfan_target_outcomes_total{status="ok"}': '0+100x60',
};

const ONCE = [{}];
const A = [{ instance: 'a' }];
const SINK = [{ instance: 'a', sink: 'file' }];

/** A counter that rises once, in minute 3. */
const ONE_EVENT = '0 0 0 1';
/** A counter that has old events, and that a restart sets back. */
const OLD_EVENTS = '7 7 7 0';

export const ALERT_CASES: Record<string, AlertCase> = {
  PgfanDown: { fires: ONCE, when: { up: '1 0' }, minute: 2, notWhen: [{ up: '1 0 1' }] },
  PgfanReplicaDown: {
    fires: A,
    when: { 'up{instance="a"}': '1 0' },
    minute: 6,
    notWhen: [
      { 'up{instance="a"}': '1 0 0 1', 'up{instance="b"}': '1 1 1 0 0 1' },
      { 'up{job="other"}': '0' },
    ],
  },
  PgfanNotScraped: {
    fires: [{ job: '' }],
    when: { up: '1 stale' },
    minute: 6,
    notWhen: [{ up: '1 stale 1' }],
  },
  PgfanRestarting: {
    fires: A,
    when: { 'process_cpu_seconds_total{instance="a"}': '9 1 9 1 9 1' },
    minute: 5,
    notWhen: [
      { process_cpu_seconds_total: '9 1 9 1' },
      { 'process_cpu_seconds_total{job="other"}': '4 3 2 1' },
    ],
  },
  PgfanProcessDied: {
    fires: A,
    when: { 'pgfan_process_restarts_total{instance="a"}': ONE_EVENT },
    minute: 3,
    notWhen: [{ pgfan_process_restarts_total: OLD_EVENTS }],
  },
  PgfanReloadFailed: {
    fires: A,
    when: { 'pgfan_reload_failing{instance="a"}': '0 1' },
    minute: 6,
    notWhen: [{ pgfan_reload_failing: '0 1 1 0' }],
  },
  PgfanReplicasDisagree: {
    fires: ONCE,
    when: { 'pgfan_targets{instance="a"}': '50 51' },
    minute: 16,
    notWhen: [
      { 'pgfan_targets{instance="a"}': '50 51', 'pgfan_targets{instance="b"}': '50 50 50 51' },
      { 'pgfan_targets{job="pgfan-staging"}': '3' },
    ],
  },
  PgfanInternalErrors: {
    fires: [{ instance: 'a', code: 'internal_error' }],
    when: { 'pgfan_http_problems_total{instance="a", code="internal_error"}': ONE_EVENT },
    minute: 3,
    notWhen: [
      { 'pgfan_http_problems_total{code="internal_error"}': OLD_EVENTS },
      { 'pgfan_http_problems_total{code="invalid_request"}': '0+9x60' },
    ],
  },
  PgfanServerDown: {
    fires: ONCE,
    when: { pgfan_servers_down: '0 1' },
    minute: 3,
    notWhen: [{ pgfan_servers_down: '0 1 1 0' }],
  },
  PgfanServerFull: {
    fires: A,
    when: { pgfan_servers_full: '0 1', 'pgfan_pool_waiting{instance="a"}': '9' },
    minute: 11,
    notWhen: [
      { pgfan_servers_full: '1', pgfan_pool_waiting: '0' },
      { 'pgfan_servers_full{instance="a"}': '1', 'pgfan_pool_waiting{instance="b"}': '9' },
    ],
  },
  PgfanDiscoveryFailing: {
    fires: ONCE,
    when: { pgfan_discovery_failing: '0 1' },
    minute: 11,
    notWhen: [{ pgfan_discovery_failing: '0 1 1 1 0' }],
  },
  PgfanTargetsPaused: {
    fires: A,
    when: { 'pgfan_targets_paused{instance="a"}': '0 1' },
    minute: 31,
    notWhen: [{ pgfan_targets_paused: '1x20 0' }],
  },
  PgfanUnknownOutcomes: {
    fires: ONCE,
    when: { 'pgfan_target_outcomes_total{status="unknown"}': ONE_EVENT },
    minute: 3,
    notWhen: [{ 'pgfan_target_outcomes_total{status="unknown"}': OLD_EVENTS }],
  },
  PgfanTargetsFailing: {
    fires: ONCE,
    when: {
      'pgfan_target_outcomes_total{status="error"}': '0+50x60',
      'pgfan_fanouts_total{kind="query", status="partial"}': '0+50x60',
    },
    minute: 11,
    notWhen: [
      {
        'pgfan_target_outcomes_total{status="error"}': '0+5x60',
        'pgfan_target_outcomes_total{status="canceled"}': '0+50x60',
        'pgfan_fanouts_total{kind="query", status="partial"}': '0+50x60',
      },
      {
        'pgfan_target_outcomes_total{instance="a", status="error"}': '0+2000x60',
        'pgfan_fanouts_total{instance="a", kind="query", status="error"}': '0+1x60',
      },
    ],
  },
  PgfanJobFailed: {
    fires: ONCE,
    when: { 'pgfan_fanouts_total{kind="job", status="partial"}': ONE_EVENT },
    minute: 3,
    notWhen: [{ 'pgfan_fanouts_total{kind="job", status="ok"}': '0+9x60' }],
  },
  PgfanScheduleMissed: {
    fires: [{ reason: 'refused' }],
    when: { 'pgfan_schedule_times_missed_total{instance="b", reason="refused"}': ONE_EVENT },
    minute: 3,
    notWhen: [{ 'pgfan_schedule_times_missed_total{reason="refused"}': OLD_EVENTS }],
  },
  PgfanJournalDown: {
    fires: ONCE,
    when: { pgfan_journal_up: '1 0' },
    minute: 2,
    notWhen: [{ pgfan_journal_up: '1 0 1' }, { pgfan_journal_up: 'stale' }],
  },
  PgfanReplicaLostJournal: {
    fires: A,
    when: {
      'pgfan_journal_up{instance="a"}': '1 0',
      // It still reports a transaction that the other has finished.
      'pgfan_prepared_transactions{instance="a"}': '2',
      'pgfan_prepared_transactions_oldest_seconds{instance="a"}': '290+60x60',
    },
    minute: 3,
    notWhen: [{ 'pgfan_journal_up{instance="a"}': '1 0 0 1' }],
  },
  PgfanPreparedTransactionStuck: {
    fires: ONCE,
    when: { pgfan_prepared_transactions: '2', pgfan_prepared_transactions_oldest_seconds: '0+60x60' },
    minute: 7,
    notWhen: [
      { pgfan_prepared_transactions: '40', pgfan_prepared_transactions_oldest_seconds: '200' },
      { pgfan_prepared_transactions: '0', pgfan_prepared_transactions_oldest_seconds: '900' },
    ],
  },
  PgfanRefusingRequests: {
    fires: [{ instance: 'a', code: 'queue_full' }],
    when: { 'pgfan_http_problems_total{instance="a", code="queue_full"}': '0+9x60' },
    minute: 6,
    notWhen: [{ 'pgfan_http_problems_total{code="queue_full"}': '0 0 900' }],
  },
  PgfanQueueNearlyFull: {
    fires: A,
    when: { 'pgfan_queued_targets{instance="a"}': '0 900' },
    minute: 6,
    notWhen: [{ pgfan_queued_targets: '700' }, { pgfan_queued_targets: '1000 1000 0' }],
  },
  PgfanAnswerMemoryNearlyFull: {
    fires: A,
    when: { 'pgfan_answer_bytes{instance="a"}': '0 950' },
    minute: 11,
    notWhen: [{ pgfan_answer_bytes: '800' }],
  },
  PgfanOverloaded: {
    fires: [{ instance: 'a', quantile: '0.99' }],
    when: { 'pgfan_event_loop_delay_seconds{instance="a", quantile="0.99"}': '0 0.3' },
    minute: 11,
    notWhen: [{ 'pgfan_event_loop_delay_seconds{quantile="1"}': '0.3' }],
  },
  PgfanOutOfDescriptors: {
    fires: A,
    when: { 'pgfan_descriptor_shortages_total{instance="a"}': ONE_EVENT },
    minute: 3,
    notWhen: [{ pgfan_descriptor_shortages_total: OLD_EVENTS }],
  },
  PgfanAcceptQueueOverflows: {
    fires: A,
    when: { 'pgfan_listen_overflows_total{instance="a"}': '0+9x60' },
    minute: 6,
    notWhen: [{ pgfan_listen_overflows_total: '0 0 900' }],
  },
  PgfanSinkDown: {
    fires: SINK,
    when: {
      'pgfan_notices_sink_up{instance="a", sink="file"}': '1 0',
      'pgfan_notices_sink_up{sink="b"}': '1',
    },
    minute: 6,
    notWhen: [{ 'pgfan_notices_sink_up{sink="file"}': '1 0 0 1' }],
  },
  PgfanSpoolNearlyFull: {
    fires: SINK,
    when: {
      'pgfan_notices_spool_bytes{instance="a", sink="file"}': '0 800',
      'pgfan_notices_spool_bytes{sink="stdout"}': '700',
    },
    minute: 3,
    notWhen: [{ 'pgfan_notices_spool_bytes{sink="file"}': '0', pgfan_notices_spool_limit_bytes: '0' }],
  },
  PgfanNoticesDropped: {
    fires: SINK,
    when: { 'pgfan_notices_dropped_total{instance="a", sink="file"}': ONE_EVENT },
    minute: 3,
    notWhen: [{ 'pgfan_notices_dropped_total{sink="file"}': OLD_EVENTS }],
  },
  PgfanLogDropped: {
    fires: A,
    when: { 'pgfan_log_dropped_total{instance="a"}': ONE_EVENT },
    minute: 3,
    notWhen: [{ pgfan_log_dropped_total: OLD_EVENTS }],
  },
};
