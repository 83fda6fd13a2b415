// The summary and exit status of a fan-out: what went wrong, what committed, and what is safe to retry.
import { groupBy } from '../../analysis/group-by.js';
import type { QueryRequest, TargetOutcome } from '../../client/types.js';
import { Exit } from '../exit-status.js';
import type { Colorize, TerminalStyle } from '../terminal/style.js';
import { count, duration, nameList, paragraph, targetList } from '../terminal/text.js';
import type { ResultView } from '../views/view.js';
import {
  atomicLines,
  isBystander,
  isCommittedEverywhere,
  ownFailures,
  type AtomicInput,
} from './atomic-summary.js';
import { errorLines } from './error-lines.js';
import type { FanOutTracker } from './fan-out-tracker.js';
import { eachSqlOf } from './request.js';
import { sourceOfError } from './request-file.js';
import { looksLikeRead, type SqlSource } from './sql-source.js';

export interface SummaryInput extends AtomicInput {
  /** The request is unknown for a job, since the API does not return it. */
  request?: QueryRequest;
  source?: SqlSource;
  rowsPrinted(target: string): number;
  /** A warning about results that the targets returned but the output lacks. */
  missingOutput?: string | undefined;
  quiet?: boolean | undefined;
  failOnDrift?: boolean | undefined;
}

/** How a command prints a fan-out, and what it exits with. */
export interface Presenter {
  view: ResultView;
  summaryLines(summaryInput: SummaryInput, style: TerminalStyle): string[];
  exitStatusOf(summaryInput: SummaryInput): number;
}

/** Lists of targets are cut to this length, except those on which the user must act. */
const MAX_NAMES = 20;

const OVER_JOURNAL = ", since the job's rows were over journal.resultBytes";

/** Whether the targets share one outcome. A request that keeps nothing has none to share. */
export function isAtomic({ tracker, request }: SummaryInput): boolean {
  if (tracker.end?.atomic) return true;
  return request?.atomic === true && !request.dryRun && !request.readOnly && !tracker.readOnly;
}

export function exitStatusOf(summaryInput: SummaryInput): number {
  const { tracker, missingOutput } = summaryInput;
  const { end, reduced, groups = [] } = tracker;
  if (end?.status !== 'ok' || missingOutput || (reduced && reduced.status !== 'ok')) return Exit.failed;
  if (isAtomic(summaryInput) && end.atomic?.outcome !== 'committed') return Exit.failed;
  if (lostRows(summaryInput)) return Exit.failed;
  if (groups.length > 1 && summaryInput.failOnDrift) return Exit.drift;
  // Truncated targets are in no group, so nothing shows that they agree.
  const compared = groups.flatMap(({ targets }) => targets);
  return tracker.groups && compared.length !== tracker.targets.length ? Exit.failed : Exit.ok;
}

/**
 * Whether rows went missing from a result that is `ok`, other than by maxRows. A job's maxRows is unknown, but any
 * other cause takes all rows.
 */
function lostRows({ tracker, request }: SummaryInput): boolean {
  const limitsAnswer = request?.maxRows !== undefined && eachSqlOf(request) !== undefined;
  if (tracker.reduced?.truncated && !limitsAnswer) return true;
  return [...tracker.outcomes.values()].some(
    ({ target, truncated }) =>
      truncated && (request ? request.maxRows === undefined : tracker.rowsOf(target) === 0),
  );
}

export function summaryLines(summaryInput: SummaryInput, style: TerminalStyle): string[] {
  const { tracker, quiet } = summaryInput;
  const outcomes = tracker.targets.flatMap((target) => tracker.outcomes.get(target) ?? []);
  const failed = outcomes.filter(({ status }) => status !== 'ok');
  const atomic = isAtomic(summaryInput);
  const isClean =
    exitStatusOf({ ...summaryInput, failOnDrift: true }) === Exit.ok &&
    (!atomic || isCommittedEverywhere(tracker));
  const say = (texts: string[], colorize: Colorize = (text) => text): string[] =>
    texts.flatMap((text) => paragraph(text, style.width)).map(colorize);

  const lines = [
    ...targetErrorLines(summaryInput, atomic ? ownFailures(tracker, failed) : failed, style),
    ...reduceErrorLines(summaryInput, style),
    ...say(warnings(summaryInput, outcomes, style), style.yellow),
  ];
  if (quiet && isClean) return lines;
  if (lines.length > 0) lines.push('');
  return [
    ...lines,
    ...say([headline(summaryInput, outcomes)], isClean ? style.green : style.bold),
    ...say(atomic ? atomicLines(summaryInput, outcomes) : commitStatusLines(summaryInput, outcomes, style)),
    ...say(reduceWriteLines(summaryInput)),
    ...say(drift(tracker)),
  ];
}

/** A request from a file may give each target SQL of its own, or a list of statements. */
function targetErrorLines(
  { tracker, request, source }: SummaryInput,
  failed: TargetOutcome[],
  style: TerminalStyle,
): string[] {
  const completedOn = (target: string): number => tracker.completedOn(target);
  if (!request || (source && !request.perTarget)) return errorLines(failed, source, style, completedOn);
  const located = failed.map((outcome) => {
    const { source: own, statement } = sourceOfError(request, outcome, source);
    return { own, outcome: { ...outcome, error: { ...outcome.error!, statement } } };
  });
  return [...groupBy(located, ({ own }) => own?.text ?? '').values()].flatMap((group) =>
    errorLines(
      group.map(({ outcome }) => outcome),
      group[0]!.own,
      style,
      completedOn,
    ),
  );
}

function headline(summaryInput: SummaryInput, outcomes: TargetOutcome[]): string {
  const { tracker, request } = summaryInput;
  const { targets, end, rows } = tracker;
  const statuses = new Map<string, number>([['ok', 0]]);
  for (const outcome of outcomes) {
    const name = statusName(outcome);
    statuses.set(name, (statuses.get(name) ?? 0) + 1);
  }
  statuses.set('unknown', (statuses.get('unknown') ?? 0) + targets.length - outcomes.length);
  const parts = [...statuses].filter(([, amount]) => amount > 0).map(([name, amount]) => `${amount} ${name}`);
  const figures = [rows > 0 && count(rows, 'row'), end && duration(end.durationMs)]
    .filter(Boolean)
    .join(', ');
  const line = `${count(targets.length, 'target')}: ${parts.join(', ')}${figures && ` (${figures})`}.`;
  if (request?.dryRun) return `${line} Dry run: rolled back.`;
  if (isAtomic(summaryInput)) return line;
  const committed = keepsWrites({ tracker, request }) && end && tracker.counts.failed === 0;
  return committed ? `${line} Committed.` : line;
}

function statusName(outcome: TargetOutcome): string {
  if (isBystander(outcome)) return 'rolled back';
  if (outcome.alreadyApplied) return 'already applied';
  return outcome.status === 'error' ? 'failed' : outcome.status;
}

/** A target that runs with `once` commits its key, even if its tags look like reads, as that of CREATE TABLE AS does. */
function keepsWrites({ tracker, request }: Pick<SummaryInput, 'tracker' | 'request'>): boolean {
  if (!request) return false;
  const ran = [...tracker.outcomes.values()].some(
    ({ status, alreadyApplied }) => status === 'ok' && !alreadyApplied,
  );
  return tracker.keepsWrites || (request.once !== undefined && ran);
}

function commitStatusLines(
  { tracker, request, source }: SummaryInput,
  outcomes: TargetOutcome[],
  style: TerminalStyle,
): string[] {
  if (tracker.end && tracker.counts.failed === 0) return [];
  const line = (label: string, names: string[], most?: number): string[] =>
    names.length > 0 ? [`${label}: ${targetList(names, tracker.targets, style, most)}`] : [];
  const whose = (holds: (outcome: TargetOutcome) => unknown): string[] =>
    outcomes.filter(holds).map(({ target }) => target);
  const unreported = tracker.targets.filter((target) => !tracker.outcomes.has(target));
  const ok = whose(({ status, alreadyApplied }) => status === 'ok' && !alreadyApplied);
  const applied = whose(({ alreadyApplied }) => alreadyApplied);
  const safe = whose(({ safeToRetry }) => safeToRetry);

  if (request?.dryRun || request?.readOnly || tracker.readOnly)
    return line('Safe to retry', [...safe, ...unreported]);
  return [
    ...line(keepsWrites({ tracker, request }) ? 'Committed' : 'Succeeded', ok, MAX_NAMES),
    ...line('Already applied', applied, MAX_NAMES),
    ...line(source && looksLikeRead(source) ? 'Safe to retry' : 'Nothing committed, safe to retry', safe),
    ...line(
      'Part may have committed, check before a retry',
      whose(({ status, safeToRetry }) => safeToRetry === false && status !== 'unknown'),
    ),
    ...line('Unknown, may have committed, check before a retry', [
      ...whose(({ status }) => status === 'unknown'),
      ...unreported,
    ]),
  ];
}

function warnings(summaryInput: SummaryInput, outcomes: TargetOutcome[], style: TerminalStyle): string[] {
  const { tracker, missingOutput, quiet } = summaryInput;
  const { reduced } = tracker;
  const lacking = [...(reduced?.missingTargets ?? []), ...(reduced?.truncatedTargets ?? [])];
  const omitted = outcomes.reduce((sum, { noticesOmitted }) => sum + noticesOmitted, 0);
  return [
    ...rowsToDisregard(summaryInput, style),
    ...missingRowsWarnings(outcomes),
    reduced?.rowsLost &&
      'The reduce committed, but any rows that it returned were lost with the replica that ran it.',
    reduced?.truncated &&
      !reduced.rowsLost &&
      `Rows of the reduced answer were left out${reduced.rowsOmitted ? OVER_JOURNAL : ''}.`,
    reduced?.status === 'ok' &&
      lacking.length > 0 &&
      `The answer is PARTIAL: it lacks rows of ${nameList(lacking)}.`,
    omitted > 0 && !quiet && `${count(omitted, 'notice')} left out.`,
    missingOutput,
  ].filter((warning) => typeof warning === 'string');
}

function missingRowsWarnings(outcomes: TargetOutcome[]): string[] {
  const byCause = groupBy(
    outcomes.filter(({ truncated }) => truncated),
    ({ rowsLost, rowsOmitted }) => (rowsLost ? 'lost' : rowsOmitted ? 'omitted' : 'other'),
  );
  return [...byCause].map(([cause, group]) => {
    const names = nameList(
      group.map(({ target }) => target),
      MAX_NAMES,
    );
    return cause === 'lost'
      ? `The SQL committed on ${names}, but any rows that it returned were lost with the replica that ran it. Do not run it there again.`
      : `Rows were left out for ${names}${cause === 'omitted' ? OVER_JOURNAL : ''}.`;
  });
}

/** Warns of the rows that were printed before their target failed. */
function rowsToDisregard(summaryInput: SummaryInput, style: TerminalStyle): string[] {
  const { targets, outcomes } = summaryInput.tracker;
  const failed = targets.filter(
    (target) => outcomes.get(target)?.status !== 'ok' && summaryInput.rowsPrinted(target) > 0,
  );
  if (style.isScreen && failed.length > 1)
    return [`Disregard the rows printed for ${targetList(failed, targets, style)}: they did not succeed.`];
  return failed.map(
    (target) =>
      `Disregard the ${count(summaryInput.rowsPrinted(target), 'row')} printed for ${target}: it did not succeed.`,
  );
}

function reduceErrorLines(
  { tracker: { reduced }, request, source }: SummaryInput,
  style: TerminalStyle,
): string[] {
  if (!reduced || reduced.status === 'ok') return [];
  const text = request && (request.reduce?.sql ?? eachSqlOf(request));
  const own = text === source?.text ? source : text === undefined ? undefined : { text };
  return errorLines([{ ...reduced, target: `reduce on ${reduced.target}` }], own, style);
}

function reduceWriteLines({ tracker: { reduced }, request }: SummaryInput): string[] {
  if (!request?.reduce?.write || request.dryRun) return [];
  const subject = `The reduce on ${request.reduce.on}`;
  if (reduced?.status === 'ok') return [`${subject} committed.`];
  return [
    reduced?.safeToRetry
      ? `${subject} wrote nothing.`
      : `${subject} may have committed: check before a retry.`,
  ];
}

function drift({ groups, targets }: FanOutTracker): string[] {
  if (!groups) return [];
  const grouped = new Set(groups.flatMap((group) => group.targets));
  const left = targets.filter((target) => !grouped.has(target));
  const notCompared = left.length > 0 ? [`Not compared: ${nameList(left, MAX_NAMES)}`] : [];
  if (groups.length === 0) return notCompared;
  if (groups.length === 1) return [`No drift among ${count(grouped.size, 'target')}.`, ...notCompared];
  const others = groups.slice(1).flatMap((group) => group.targets);
  return [`Drift: ${groups.length} groups. Not like the largest: ${nameList(others)}`, ...notCompared];
}
