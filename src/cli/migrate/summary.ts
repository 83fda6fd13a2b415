// The summary and exit status of a migration run: each distinct error and problem once, and what to do next.
import { groupBy } from '../../analysis/group-by.js';
import { isRefused, standingOf, stateOf } from '../../analysis/migrations/standings.js';
import type { TargetOutcome } from '../../client/types.js';
import { Exit } from '../exit-status.js';
import { errorLines } from '../query/error-lines.js';
import { LINE_END } from '../query/sql-source.js';
import type { SummaryInput } from '../query/summary.js';
import { FEW_TARGETS } from '../terminal/collapse.js';
import { safeLine } from '../terminal/safe-text.js';
import type { TerminalStyle } from '../terminal/style.js';
import { count, duration, excerpt, nameList, paragraph, targetList } from '../terminal/text.js';
import { fileOf, nameOf, problemText, type MigrationRun } from './outcomes.js';

/** A message that names the tenant differs on every target, so only this many of one kind are given in full. */
const MAX_WORDINGS = 5;
const MAX_PROBLEMS = 20;
const WIDEST_EXCERPT = 100;

export function migrationExitStatus(
  { action }: MigrationRun,
  { tracker, missingOutput }: SummaryInput,
): number {
  if (tracker.end?.status !== 'ok' || missingOutput) return Exit.failed;
  const isBehind = ({ migration }: TargetOutcome): boolean =>
    !!migration && migration.pending.length + migration.problems.length > 0;
  return action === 'status' && [...tracker.outcomes.values()].some(isBehind) ? Exit.drift : Exit.ok;
}

export function migrationSummary(run: MigrationRun, input: SummaryInput, style: TerminalStyle): string[] {
  const { tracker, missingOutput, quiet } = input;
  const outcomes = tracker.targets.flatMap((target) => tracker.outcomes.get(target) ?? []);
  const isClean = migrationExitStatus(run, input) === Exit.ok;
  const say = (text: string): string[] => paragraph(text, style.width);
  const lines = [
    ...failureLines(run, outcomes, style),
    ...problemLines(run, outcomes, style),
    ...[...dryRunStops(run, outcomes), ...(missingOutput ? [missingOutput] : [])]
      .flatMap(say)
      .map(style.yellow),
  ];
  if (quiet && isClean) return lines;
  return [
    ...lines,
    ...(lines.length > 0 ? [''] : []),
    ...say(headline(run, input, outcomes)).map(isClean ? style.green : style.bold),
    ...nextSteps(run, input, outcomes, style).flatMap(say),
  ];
}

/** The errors under the file and line that they came from, and then those that came from no file. */
function failureLines(run: MigrationRun, outcomes: TargetOutcome[], style: TerminalStyle): string[] {
  const failed = outcomes.filter((outcome) => outcome.error && !isRefused(outcome));
  const byPlace = [...groupBy(failed, ({ migration }) => JSON.stringify(migration?.failed ?? null)).values()];
  const isPlaced = ([first]: TargetOutcome[]): number => Number(first!.migration?.failed !== undefined);
  return byPlace
    .sort((one, other) => isPlaced(other) - isPlaced(one))
    .flatMap((group) => {
      const place = group[0]!.migration?.failed;
      if (!place) return distinctErrors(group, undefined, style);
      const { line } = place;
      const sql = fileOf(run, place.version)?.sql;
      const where = sql === undefined ? `, line ${line}` : `:${line}`;
      const heading = style.bold(safeLine(nameOf(run, place) + (line === undefined ? '' : where)));
      // The position of an error in COPY data is its statement's, while `line` is the row's.
      const hasCaret = group.every(({ error }) => error!.position && !/^COPY /m.test(error!.context ?? ''));
      const text = hasCaret || line === undefined ? undefined : sql?.split(LINE_END, line)[line - 1];
      const width = Math.min(style.width - 1, WIDEST_EXCERPT);
      return [
        heading,
        ...(text ? [excerpt(`  LINE ${line}: ${text.trim().replaceAll('\t', ' ')}`, width)] : []),
        ...distinctErrors(group, hasCaret ? sql : undefined, style),
      ];
    });
}

function distinctErrors(failed: TargetOutcome[], sql: string | undefined, style: TerminalStyle): string[] {
  return [...groupBy(failed, ({ error }) => error!.code)].flatMap(([code, group]) => {
    const wordings = [...groupBy(group, ({ error }) => error!.message).values()];
    const others = wordings.slice(MAX_WORDINGS).flat();
    const more = `${namesOf(others)}: ${code} too, in other words; --format json has each message`;
    return [
      ...errorLines(wordings.slice(0, MAX_WORDINGS).flat(), sql === undefined ? sql : { text: sql }, style),
      ...(others.length > 0 ? paragraph(more, style.width).map(style.red) : []),
    ];
  });
}

function problemLines(run: MigrationRun, outcomes: TargetOutcome[], style: TerminalStyle): string[] {
  const found = outcomes.flatMap(
    (outcome) => standingOf(outcome)?.problems.map((problem) => ({ problem, outcome })) ?? [],
  );
  const problems = [...groupBy(found, ({ problem }) => problem)];
  const texts = problems
    .slice(0, MAX_PROBLEMS)
    .map(
      ([problem, group]) => `${namesOf(group.map(({ outcome }) => outcome))}: ${problemText(run, problem)}`,
    );
  if (problems.length > MAX_PROBLEMS)
    texts.push(`${count(problems.length - MAX_PROBLEMS, 'more problem')}; --format json has them all.`);
  return texts.flatMap((text) => paragraph(text, style.width)).map(style.red);
}

function dryRunStops(run: MigrationRun, outcomes: TargetOutcome[]): string[] {
  const stopped = outcomes.filter(({ migration }) => migration?.stoppedBefore);
  return [...groupBy(stopped, ({ migration }) => JSON.stringify(migration!.stoppedBefore)).values()].map(
    (group) => {
      const file = group[0]!.migration!.stoppedBefore!;
      return `${namesOf(group)}: the dry run stopped before ${nameOf(run, file)}: ${file.reason}`;
    },
  );
}

function headline(run: MigrationRun, { tracker }: SummaryInput, outcomes: TargetOutcome[]): string {
  const { targets, end } = tracker;
  const okFirst = outcomes.toSorted(
    (one, other) => Number(other.status === 'ok') - Number(one.status === 'ok'),
  );
  const states = [
    ...okFirst.map((outcome) => stateOf(run, outcome)),
    ...targets.slice(outcomes.length).fill('unknown'),
  ];
  const parts = [...groupBy(states, (state) => state)].map(([state, { length }]) => `${length} ${state}`);
  const line = `${count(targets.length, 'target')}: ${parts.join(', ')}${end ? ` (${duration(end.durationMs)})` : ''}.`;
  return run.dryRun ? `${line} Dry run: rolled back.` : line;
}

function nextSteps(
  { action, dryRun }: MigrationRun,
  { tracker }: SummaryInput,
  outcomes: TargetOutcome[],
  style: TerminalStyle,
): string[] {
  if (action === 'status' || dryRun) return [];
  const unknown = tracker.targets.filter(
    (target) => (tracker.outcomes.get(target)?.status ?? 'unknown') === 'unknown',
  );
  const isResumable =
    action === 'up' && outcomes.some((each) => each.status !== 'ok' && !standingOf(each)?.problems.length);
  return [
    unknown.length > 0 && `Unknown, see pgfan migrate status: ${targetList(unknown, tracker.targets, style)}`,
    isResumable && 'What was applied stays applied. Run pgfan migrate up again to go on from there.',
  ].filter((step) => typeof step === 'string');
}

function namesOf(outcomes: TargetOutcome[]): string {
  return nameList(
    outcomes.map(({ target }) => target),
    FEW_TARGETS,
  );
}
