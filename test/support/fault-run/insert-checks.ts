// What must be true of a finished job of inserts, given the rows that it left.
import assert from 'node:assert/strict';
import type { InsertRequest } from './insert-requests.js';

const DIVISION_BY_ZERO = '22012';
const SERVER_LOST = /^(08|57P)/;

export interface FinishedJob extends InsertRequest {
  job: number;
  form: string;
  targets: string[];
  /** The last page of results, with those of all pages. */
  answer: any;
  /** The answer to GET /v1/jobs/{id}. */
  view: any;
}

export interface Row {
  target: string;
  id: number;
  at: number;
}

/** Throws for the first thing that is untrue. `rows` are the job's own, in the order of their ids on each target. */
export function checkJob(job: FinishedJob, rows: Row[], targetsFail: boolean) {
  const { body, answer, view, targets } = job;
  const statuses = (list: any[]) => list.map(({ target, status }) => `${target} ${status}`).sort();
  assert.deepEqual(answer.results.map(({ target }: any) => target).sort(), targets.toSorted());
  assert.deepEqual([view.status, statuses(view.targets)], [answer.status, statuses(answer.results)]);

  for (const result of answer.results) {
    checkTarget(
      job,
      result,
      rows.filter(({ target }) => target === result.target),
    );
    if (!targetsFail) checkSuccess(job, result);
  }
  const isAllOk = answer.results.every(({ status }: any) => status === 'ok');
  const lacksGroup = body.compare && answer.results.some(({ rowsLost }: any) => rowsLost);
  if (!isAllOk || lacksGroup) assert.notEqual(answer.status, 'ok');
  else if (!body.reduce) assert.equal(answer.status, 'ok');

  const whole = answer.results.filter(({ status, rowsLost }: any) => status === 'ok' && !rowsLost);
  const wholeRows = rows.filter((row) => whole.some(({ target }: any) => target === row.target));
  if (body.waves) checkWaves(job, rows);
  if (body.reduce) checkReduce(job, wholeRows, targetsFail);
  if (body.compare) checkCompare(job, wholeRows);
}

function checkTarget({ body, inserts = 1 }: FinishedJob, result: any, rows: Row[]) {
  const { target, status, safeToRetry, rowsLost } = result;
  const allowed = status === 'ok' ? [inserts] : status === 'unknown' ? [0, inserts] : [0];
  assert(allowed.includes(rows.length), `${target} is ${status}, but has ${rows.length} rows`);
  if (status !== 'ok')
    return assert.equal(safeToRetry, status !== 'unknown', `${target} has the wrong safeToRetry`);
  if (rowsLost || body.reduce) return;

  // An attempt that was rolled back has used up its ids, so these show which attempt the result is from.
  const returned = [...(result.earlier ?? []), result].filter(({ command }: any) => command === 'INSERT');
  assert.deepEqual(
    returned.map((statement: any) => statement.rows),
    rows.map(({ id }) => [[body.compare ? id % 3 : id]]),
  );
}

/** While the targets' servers stay up, only the job's own SQL can keep a target from being applied. */
function checkSuccess({ body, failsOn }: FinishedJob, { target, status, error }: any) {
  const waveOf = (name: string) => body.waves.findIndex((wave: string[]) => wave.includes(name));
  const isSkipped = failsOn && waveOf(target) > waveOf(failsOn);
  const expected = target === failsOn ? 'error' : isSkipped ? 'skipped' : 'ok';
  assert.equal(status, expected, `${target} is ${status}, and should be ${expected}`);
  if (target === failsOn) assert.equal(error.code, DIVISION_BY_ZERO);
}

function checkWaves({ body, answer }: FinishedJob, rows: Row[]) {
  const earlier: string[] = [];
  for (const wave of body.waves as string[][]) {
    const hasFailure = answer.results.some(
      ({ target, status }: any) => earlier.includes(target) && status !== 'ok',
    );
    const endedAt = Math.max(...rows.filter(({ target }) => earlier.includes(target)).map(({ at }) => at));
    for (const { target, at } of rows.filter(({ target }) => wave.includes(target)))
      assert(!hasFailure && at > endedAt, `${target} ran before the waves ahead of it had succeeded`);
    earlier.push(...wave);
  }
}

function checkReduce({ body, answer, targets }: FinishedJob, rows: Row[], targetsFail: boolean) {
  const { reduced } = answer;
  const lacking = targets.filter((name) => !rows.some(({ target }) => target === name));
  const mayReduce = lacking.length === 0 || (body.reduce.allowPartial && rows.length > 0);
  assert.equal(answer.status === 'ok', reduced.status === 'ok' && lacking.length === 0);
  if (reduced.status !== 'ok')
    return assert(
      !mayReduce || (targetsFail && SERVER_LOST.test(reduced.error.code)),
      'the reduce failed with all its rows',
    );
  assert(mayReduce, 'the reduce ran without all its rows');
  assert.deepEqual(
    reduced.rows,
    rows.map(({ target, id }) => [target, id]),
  );
  const { missingTargets = [], truncatedTargets = [] } = reduced;
  assert.deepEqual([...missingTargets, ...truncatedTargets].sort(), lacking.sort());
}

function checkCompare({ answer }: FinishedJob, rows: Row[]) {
  const groups = [0, 1, 2].map((remainder) =>
    rows.filter(({ id }) => id % 3 === remainder).map(({ target }) => target),
  );
  assert.deepEqual(
    answer.groups.map(({ targets }: any) => targets.toSorted()).sort(),
    groups.filter(({ length }) => length > 0).sort(),
  );
}
