import type { NoticePipeline } from '../notices/pipeline.js';
import type { Metrics, MetricDefinition } from '../telemetry/metrics.js';

type Stats = ReturnType<NoticePipeline['stats']>;

function perSink(
  name: string,
  help: string,
  read: (sink: Stats['sinks'][number]) => number,
): MetricDefinition<Stats> {
  return {
    name,
    help,
    labelNames: ['sink'],
    read: ({ sinks }) => sinks.map((sink) => [{ sink: sink.name }, read(sink)]),
  };
}

export function exposeNoticeMetrics(metrics: Metrics, pipeline: NoticePipeline): void {
  metrics.expose<Stats>(
    () => pipeline.stats(),
    [
      {
        name: 'pgfan_notices_received_total',
        help: 'Notices received from servers.',
        read: (stats) => stats.received,
      },
      {
        name: 'pgfan_notices_filtered_total',
        help: 'Notices below the log level.',
        read: (stats) => stats.filtered,
      },
      perSink('pgfan_notices_written_total', 'Notices that a sink has taken.', (sink) => sink.written),
      perSink('pgfan_notices_dropped_total', 'Notices that a sink will never get.', (sink) => sink.dropped),
      perSink(
        'pgfan_notices_pending',
        'Notices on their way to a sink, in memory or in the spool.',
        (sink) => sink.pending,
      ),
      perSink(
        'pgfan_notices_recovered',
        'Notices of an earlier run that are still in the spool.',
        (sink) => sink.recovered,
      ),
      perSink(
        'pgfan_notices_spool_bytes',
        'Bytes that a sink has waiting on disk.',
        (sink) => sink.spoolBytes,
      ),
      perSink('pgfan_notices_sink_up', '1 unless the sink is failing.', (sink) => Number(sink.healthy)),
      {
        name: 'pgfan_notices_buffered_bytes',
        help: 'The part of notices.bufferBytes in use.',
        read: (stats) => stats.bufferedBytes,
      },
      {
        name: 'pgfan_notices_overflow_bytes',
        help: "Notices that wait for the spool's thread, beyond notices.bufferBytes.",
        read: (stats) => stats.overflowBytes,
      },
      {
        name: 'pgfan_notices_tail_bytes',
        help: 'What the live tail holds for all its readers.',
        read: (stats) => stats.tailBytes,
      },
      {
        name: 'pgfan_notices_worker_restarts_total',
        help: 'Notice workers replaced after a crash.',
        read: (stats) => stats.workerRestarts,
      },
    ],
  );
}
