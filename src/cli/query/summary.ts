// What a user must know afterwards: what went wrong, what committed, and what can be sent again.
import type { QueryRequest, TargetOutcome } from '../../client/types.js';
import { Exit } from '../exit-status.js';
import type { Paint, Style } from '../terminal/style.js';
import { count, duration, nameList, paragraph } from '../terminal/words.js';
import { errorLines } from './error-lines.js';
import { looksLikeRead, type SqlSource } from './sql-source.js';
import type { Tally } from './tally.js';

export interface Ending {
  tally: Tally;
  /** Unknown for a job, which does not tell what it was asked. */
  request?: QueryRequest;
  source?: SqlSource;
  rowsPrinted(target: string): number;
  /** What the output lacks, though the targets gave it. */
  shortfall?: string | undefined;
  quiet?: boolean | undefined;
  failOnDrift?: boolean | undefined;
}

/** Only lists that call for no action are shortened. */
const MOST_NAMES = 20;

export function exitStatusOf(ending: Ending): number {
  const { tally, shortfall } = ending;
  const { end, reduced, groups = [] } = tally;
  if (end?.status !== 'ok' || shortfall || (reduced && reduced.status !== 'ok')) return Exit.failed;
  if (lostRows(ending)) return Exit.failed;
  if (groups.length > 1 && ending.failOnDrift) return Exit.drift;
  // Truncated targets are in no group, so nothing shows that they agree.
  const compared = groups.flatMap(({ targets }) => targets);
  return tally.groups && compared.length !== tally.targets.length ? Exit.failed : Exit.ok;
}

/** A write stays `ok` when a limit takes its rows. A job does not tell its maxRows, but such a limit leaves it none. */
function lostRows({ tally, request }: Ending): boolean {
  return [...tally.outcomes.values()].some(
    ({ target, truncated }) =>
      truncated && (request ? request.maxRows === undefined : tally.rowsOf(target) === 0),
  );
}

export function summaryLines(ending: Ending, style: Style): string[] {
  const { tally, source, quiet } = ending;
  const outcomes = tally.targets.flatMap((target) => tally.outcomes.get(target) ?? []);
  const failed = outcomes.filter(({ status }) => status !== 'ok');
  const isClean = exitStatusOf({ ...ending, failOnDrift: true }) === Exit.ok;
  const say = (texts: string[], paint: Paint = (text) => text): string[] =>
    texts.flatMap((text) => paragraph(text, style.width)).map(paint);

  const lines = [
    ...errorLines(failed, source, style, (target) => tally.completedOn(target)),
    ...reduceErrorLines(ending, style),
    ...say(warnings(ending, outcomes), style.yellow),
  ];
  if (quiet && isClean) return lines;
  if (lines.length > 0) lines.push('');
  return [
    ...lines,
    ...say([headline(ending, outcomes)], isClean ? style.green : style.bold),
    ...say(failed.length > 0 || !tally.end ? fates(ending, outcomes) : []),
    ...say(drift(tally)),
  ];
}

function headline({ tally, request }: Ending, outcomes: TargetOutcome[]): string {
  const { targets, end, rows } = tally;
  const statuses = new Map<string, number>([['ok', 0]]);
  for (const { status, alreadyApplied } of outcomes) {
    const name = alreadyApplied ? 'already applied' : status === 'error' ? 'failed' : status;
    statuses.set(name, (statuses.get(name) ?? 0) + 1);
  }
  statuses.set('unknown', (statuses.get('unknown') ?? 0) + targets.length - outcomes.length);
  const parts = [...statuses].filter(([, amount]) => amount > 0).map(([name, amount]) => `${amount} ${name}`);
  const figures = [rows > 0 && count(rows, 'row'), end && duration(end.durationMs)]
    .filter(Boolean)
    .join(', ');
  const line = `${count(targets.length, 'target')}: ${parts.join(', ')}${figures && ` (${figures})`}.`;
  if (request?.dryRun) return `${line} Dry run: rolled back.`;
  const committed = request && tally.keepsWrites && end && tally.counts.failed === 0;
  return committed ? `${line} Committed.` : line;
}

function fates({ tally, request, source }: Ending, outcomes: TargetOutcome[]): string[] {
  const line = (label: string, names: string[], most?: number): string[] =>
    names.length > 0 ? [`${label}: ${nameList(names, most)}`] : [];
  const whose = (holds: (outcome: TargetOutcome) => unknown): string[] =>
    outcomes.filter(holds).map(({ target }) => target);
  const unheard = tally.targets.filter((target) => !tally.outcomes.has(target));
  const ok = whose(({ status, alreadyApplied }) => status === 'ok' && !alreadyApplied);
  const safe = whose(({ safeToRetry }) => safeToRetry);

  if (request?.dryRun || request?.readOnly || tally.readOnly)
    return line('Safe to retry', [...safe, ...unheard]);
  return [
    ...line(request && tally.keepsWrites ? 'Committed' : 'Succeeded', ok, MOST_NAMES),
    ...line(source && looksLikeRead(source) ? 'Safe to retry' : 'Nothing committed, safe to retry', safe),
    ...line(
      'Part may have committed, check before a retry',
      whose(({ status, safeToRetry }) => safeToRetry === false && status !== 'unknown'),
    ),
    ...line('Unknown, may have committed, check before a retry', [
      ...whose(({ status }) => status === 'unknown'),
      ...unheard,
    ]),
  ];
}

function warnings(ending: Ending, outcomes: TargetOutcome[]): string[] {
  const { tally, shortfall, quiet } = ending;
  const { reduced } = tally;
  const disowned = tally.targets.filter(
    (target) => tally.outcomes.get(target)?.status !== 'ok' && ending.rowsPrinted(target) > 0,
  );
  const truncated = outcomes.filter((outcome) => outcome.truncated).map(({ target }) => target);
  const lacking = [...(reduced?.missingTargets ?? []), ...(reduced?.truncatedTargets ?? [])];
  const omitted = outcomes.reduce((sum, { noticesOmitted }) => sum + noticesOmitted, 0);
  return [
    ...disowned.map(
      (target) =>
        `Disregard the ${count(ending.rowsPrinted(target), 'row')} printed for ${target}: it did not succeed.`,
    ),
    truncated.length > 0 && `Rows were left out for ${nameList(truncated, MOST_NAMES)}.`,
    reduced?.truncated && 'Rows of the reduced answer were left out.',
    reduced?.status === 'ok' &&
      lacking.length > 0 &&
      `The answer is PARTIAL: it lacks rows of ${nameList(lacking)}.`,
    omitted > 0 && !quiet && `${count(omitted, 'notice')} left out.`,
    shortfall,
  ].filter((warning) => typeof warning === 'string');
}

function reduceErrorLines({ tally: { reduced }, request }: Ending, style: Style): string[] {
  if (!reduced || reduced.status === 'ok') return [];
  const source = request?.reduce && { text: request.reduce.sql };
  return errorLines([{ ...reduced, target: `reduce on ${reduced.target}` }], source, style);
}

function drift({ groups, targets }: Tally): string[] {
  if (!groups) return [];
  const grouped = new Set(groups.flatMap((group) => group.targets));
  const left = targets.filter((target) => !grouped.has(target));
  const notCompared = left.length > 0 ? [`Not compared: ${nameList(left, MOST_NAMES)}`] : [];
  if (groups.length === 0) return notCompared;
  if (groups.length === 1) return [`No drift among ${count(grouped.size, 'target')}.`, ...notCompared];
  const others = groups.slice(1).flatMap((group) => group.targets);
  return [`Drift: ${groups.length} groups. Not like the largest: ${nameList(others)}`, ...notCompared];
}
