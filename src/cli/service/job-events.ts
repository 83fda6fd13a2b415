import type { Column, Job, JobResultPage, ObjectRow, StreamEvent, Value } from '../../client/types.js';

/** A finished job's results as the events that a stream would have had, so that both print alike. */
export function* eventsOf(job: Job, { results, reduced, groups }: JobResultPage): Generator<StreamEvent> {
  yield { type: 'start', id: job.id, targets: job.targets.map(({ target }) => target) };
  for (const result of results) {
    const { target } = result;
    for (const { columns, rows = [], command, rowCount } of [...(result.earlier ?? []), result]) {
      if (columns.length > 0) yield { type: 'columns', target, columns };
      if (columns.length > 0)
        for (const row of rows) yield { type: 'row', target, row: asList(row, columns) };
      yield { type: 'complete', target, command, rowCount };
    }
    // The notices were read from the job's own log, which has no limit for each target.
    yield { ...result, type: 'result', noticesOmitted: 0 };
  }
  if (reduced)
    yield { ...reduced, type: 'reduced', rows: reduced.rows.map((row) => asList(row, reduced.columns)) };
  if (groups) yield { type: 'groups', groups };
  yield { type: 'end', status: job.status === 'ok' ? 'ok' : 'error', durationMs: job.durationMs ?? 0 };
}

/** Another program may have asked for objects, whose repeated names are renamed and whose numeric ones move. */
function asList(row: Value[] | ObjectRow, columns: Column[]): Value[] {
  if (Array.isArray(row)) return row;
  const names = new Set(columns.map(({ name }) => name));
  return names.size < columns.length ? Object.values(row) : columns.map(({ name }) => row[name] ?? null);
}
