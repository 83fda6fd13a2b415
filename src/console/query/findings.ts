// What the user must be told about a finished run, above its results.
import type { QueryRequest } from '../../client/types.js';
import type { Status, Tone } from '../ui/badge.js';
import { countOf, formatCount, listOf } from '../ui/format.js';
import { commits } from './request.js';
import type { RunState, TargetState } from './run.js';

const READ_ONLY_TRANSACTION = '25006';

export interface Finding {
  tone: Tone;
  title: string;
  text: string;
  /** What the user would want to do next. */
  offer?: 'write' | 'selectSafe';
}

const namesOf = (targets: readonly TargetState[]): string => listOf(targets.map(({ name }) => name));

const hasFailed = ({ status, isCut }: TargetState): boolean => status !== 'ok' && !isCut;

const isTruncated = ({ outcome }: TargetState): boolean => outcome?.truncated === true;

/** The targets that failed with nothing committed. */
export function safeToRetry({ targets }: RunState): string[] {
  return targets.filter(({ outcome }) => outcome?.safeToRetry).map(({ name }) => name);
}

/** Whether the tables hold every row of every target. */
export function isWhole({ end, isCut, targets, reduced }: RunState): boolean {
  return (
    end?.status === 'ok' && !isCut && !reduced?.partial && !reduced?.truncated && !targets.some(isTruncated)
  );
}

export function statusOf(request: QueryRequest, state: RunState): Status {
  const { phase, end, targets, isCut } = state;
  if (phase !== 'done') return 'running';
  if (targets.some(({ status }) => status === 'unknown')) return 'unknown';
  if (isWhole(state) || (end?.status === 'ok' && (request.compare || !request.readOnly))) return 'ok';
  if (isCut || targets.some(({ status }) => status === 'ok')) return 'partial';
  return targets.length > 0 && targets.every(({ status }) => status === 'canceled') ? 'canceled' : 'error';
}

export function findingsOf(request: QueryRequest, state: RunState): Finding[] {
  const { phase, failure } = state;
  if (phase !== 'done') return [];
  if (failure?.isRefusal) return [{ tone: 'danger', title: 'Nothing ran.', text: failure.message }];
  const outcome = request.readOnly ? ofRead(state) : commits(request) ? ofWrite(state) : ofDryRun(state);
  return [ofStream(state), outcome, ofReduce(request, state), ofMissingRows(request, state)].filter(
    (each) => each !== undefined,
  );
}

function ofStream({ failure, end }: RunState): Finding | undefined {
  const cause = failure?.message ?? end?.error?.message;
  return cause === undefined
    ? undefined
    : { tone: 'danger', title: 'The answer is incomplete:', text: cause };
}

function ofRead({ targets, reduced }: RunState): Finding | undefined {
  const failed = targets.filter(hasFailed);
  if (failed.some(({ outcome }) => outcome?.error?.code === READ_ONLY_TRANSACTION))
    return {
      tone: 'warn',
      title: 'This SQL writes.',
      text: 'It ran read-only, so nothing was changed.',
      offer: 'write',
    };
  if (failed.length === 0 || failed.length === targets.length || reduced) return undefined;
  const text = `The rows of ${formatCount(failed.length)} of ${countOf(targets.length, 'target')} are missing: ${namesOf(failed)}.`;
  return { tone: 'warn', title: 'Partial result.', text };
}

function ofDryRun({ targets }: RunState): Finding | undefined {
  if (targets.length === 0) return undefined;
  const failed = targets.filter(hasFailed);
  if (failed.length === 0) {
    const text = `It passed on ${countOf(targets.length, 'target')}${affectedRows(targets)}, and was rolled back.`;
    return { tone: 'info', title: 'Dry run.', text, offer: 'write' };
  }
  const text = `It did not pass on ${formatCount(failed.length)} of ${countOf(targets.length, 'target')}: ${namesOf(failed)}. Everything was rolled back.`;
  return { tone: 'warn', title: 'Dry run.', text };
}

function ofWrite({ id, targets, end }: RunState): Finding {
  const all = countOf(targets.length, 'target');
  const { outcome: decision, pending = [] } = end?.atomic ?? {};
  const unfinished = pending.length > 0 ? ` pgfan is still carrying that out on ${listOf(pending)}.` : '';
  if (decision === 'inDoubt')
    return {
      tone: 'unknown',
      title: 'In doubt.',
      text: `The journal was lost at the moment of decision. All targets or none will commit, and "pgfan transactions show ${id}" tells which.`,
    };
  if (decision === 'rolledBack')
    return { tone: 'danger', title: 'Rolled back.', text: `No target has committed.${unfinished}` };

  const good = targets.filter(({ status }) => status === 'ok');
  if (good.length === targets.length) {
    const title = decision ? 'Committed atomically' : 'Committed';
    return { tone: unfinished ? 'warn' : 'ok', title, text: `on ${all}${affectedRows(good)}.${unfinished}` };
  }
  const unchanged = targets.filter(({ outcome }) => outcome?.safeToRetry);
  const unsure = targets.filter(({ status, outcome }) => status !== 'ok' && !outcome?.safeToRetry);
  if (unchanged.length === targets.length)
    return { tone: 'danger', title: 'Nothing was committed', text: 'on any target.' };
  const sentences = [
    unchanged.length > 0 && `Nothing was committed on ${namesOf(unchanged)}.`,
    unsure.length > 0 &&
      `Some or all of it may have committed on ${namesOf(unsure)}: check before you run it again.`,
  ];
  return {
    tone: unsure.length > 0 ? 'unknown' : 'warn',
    title:
      good.length > 0 ? `Committed on ${formatCount(good.length)} of ${all}.` : 'The outcome is unknown.',
    text: sentences.filter(Boolean).join(' '),
    offer: unchanged.length > 0 ? 'selectSafe' : undefined,
  };
}

/** Only a single statement's count says what the whole script did. */
function affectedRows(targets: readonly TargetState[]): string {
  let rows = 0;
  for (const { outcome } of targets) {
    if (!outcome || 'earlier' in outcome || !/^(INSERT|UPDATE|DELETE|MERGE)$/.test(outcome.command ?? ''))
      return '';
    rows += outcome.rowCount ?? 0;
  }
  return `, with ${countOf(rows, 'row')} affected`;
}

function ofReduce({ readOnly }: QueryRequest, { reduced, targets }: RunState): Finding | undefined {
  if (!reduced || (readOnly && targets.every(hasFailed))) return undefined;
  if (reduced.status !== 'ok')
    return { tone: 'danger', title: 'There are no totals:', text: reduced.error.message };
  if (!reduced.partial) return undefined;
  const missing = [...(reduced.missingTargets ?? []), ...(reduced.truncatedTargets ?? [])];
  const text = `They lack rows of ${formatCount(missing.length)} of ${countOf(targets.length, 'target')}: ${listOf(missing)}.`;
  return { tone: 'warn', title: 'Partial totals.', text };
}

function ofMissingRows(
  { compare, readOnly }: QueryRequest,
  { targets, tables, isCut, reduced, rowsReceived }: RunState,
): Finding | undefined {
  if (isCut) {
    const kept = countOf(
      tables.reduce((sum, { rows }) => sum + rows.length, 0),
      'row',
    );
    const isStopped = readOnly && !compare && !reduced;
    const all = reduced ? reduced.rowCount : compare ? rowsReceived : null;
    const total = all === null ? '' : ` of ${formatCount(all)}`;
    const rest = compare
      ? ' The comparison covers them all.'
      : isStopped
        ? ' The query was stopped there.'
        : '';
    return {
      tone: 'warn',
      title: 'The result is cut.',
      text: `The console had room for ${kept}${total}.${rest}`,
    };
  }
  const truncated = targets.filter(isTruncated);
  if (truncated.length === 0 && !reduced?.truncated) return undefined;
  const isOfJournal = truncated.some(({ outcome }) => outcome?.rowsOmitted);
  const cause = isOfJournal ? ", since a write's rows are kept only up to journal.resultBytes" : '';
  return {
    tone: 'warn',
    title: 'The result is cut.',
    text: `pgfan left out rows of ${namesOf(truncated) || 'the totals'}${cause}.`,
  };
}
