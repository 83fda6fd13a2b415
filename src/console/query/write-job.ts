// A write runs as a job, and is read here as if it were a stream. A browser sends a request again by itself when a
// kept-alive connection breaks, and only a job's idempotency key makes that harmless. A job also outlasts the tab.
import { hasEnded } from '../../client/jobs.js';
import { sleep, throughOutages } from '../../client/outages.js';
import type { JobNoticeEvent, Jobs, QueryRequest, StreamEvent, TargetResult } from '../../client/types.js';

const POLL_MS = 200;

export async function* jobEvents(
  jobs: Jobs,
  request: QueryRequest,
  signal: AbortSignal,
): AsyncGenerator<StreamEvent | JobNoticeEvent> {
  // randomUUID is missing on plain HTTP.
  const idempotencyKey = crypto.getRandomValues(new Uint32Array(4)).join('-');
  const { id } = await jobs.submit(request, { idempotencyKey, signal });
  const targets = [request.targets ?? []].flat();
  yield { type: 'start', id, targets };

  // Even a job in memory goes on while the network is down, so every read is worth repeating.
  const patiently = <Result>(read: () => Promise<Result>): Promise<Result> =>
    throughOutages({ hasJournal: true }, read, { signal });
  const unfinished = new Set(targets);
  for (let resultsAfter = 0, noticesAfter = 0; ;) {
    const page = await patiently(() => jobs.results(id, { after: resultsAfter, waitMs: POLL_MS, signal }));
    resultsAfter = page.next;
    for (const result of page.results) {
      unfinished.delete(result.target);
      yield* eventsOf(result);
    }

    for (let isBehind = true; isBehind;) {
      const { notices, omitted, next, status } = await patiently(() =>
        jobs.notices(id, { after: noticesAfter, signal }),
      );
      noticesAfter = next;
      if (omitted > 0) yield { type: 'gap', omitted };
      for (const notice of notices) yield { type: 'notice', ...notice };
      isBehind = hasEnded(page.status) && !hasEnded(status);
    }

    const job = await patiently(() => jobs.get(id, { signal }));
    if (hasEnded(page.status)) {
      const { status, reduced, groups, atomic } = page;
      if (reduced) yield { type: 'reduced', ...reduced, notices: [] };
      if (groups) yield { type: 'groups', groups };
      yield {
        type: 'end',
        status: status === 'ok' || status === 'error' ? status : 'partial',
        durationMs: job.durationMs ?? 0,
        atomic,
      };
      return;
    }
    for (const { target, status } of job.targets)
      if (status === 'running' && unfinished.has(target)) yield { type: 'running', target };
    if (!hasEnded(job.status)) await sleep(POLL_MS, signal);
  }
}

function* eventsOf(result: TargetResult): Generator<StreamEvent> {
  const { target, earlier } = result;
  for (const { columns, rows, command, rowCount } of [...(earlier ?? []), result]) {
    if (columns.length > 0) yield { type: 'columns', target, columns };
    // The event of the result outlives this, and must not hold its rows.
    for (const row of rows.splice(0)) yield { type: 'row', target, row };
    yield { type: 'complete', target, command, rowCount };
  }
  // The job's own list has all these notices, and those that the result leaves out.
  result.notices.length = 0;
  yield { type: 'result', ...result, noticesOmitted: 0 };
}
