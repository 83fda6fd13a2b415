// Groups a run's errors, and finds their places in the SQL.
import type { TargetError, TargetOutcome } from '../../client/types.js';
import { Tokenizer } from '../../sql/tokenizer.js';
import { countOf } from '../ui/format.js';
import type { RunState } from './run.js';

/** Statuses that follow from another target's error come after the errors themselves. */
const CONSEQUENCES = new Set(['40000', '55000']);

export interface ErrorGroup {
  status: TargetOutcome['status'];
  /** That of the first target. Others may differ in `detail` and `context`. */
  error: TargetError;
  targets: string[];
  /** Some of them may have committed something. */
  mayHaveCommitted: boolean;
  /** It is the reduce's, whose SQL is not the targets'. */
  isOfReduce: boolean;
}

export interface ErrorMark {
  from: number;
  to: number;
  message: string;
}

export function groupErrors({ targets, reduced }: Pick<RunState, 'targets' | 'reduced'>): ErrorGroup[] {
  const groups = new Map<string, ErrorGroup>();
  const add = (outcome: TargetOutcome | undefined, isOfReduce: boolean): void => {
    if (!outcome || outcome.status === 'ok') return;
    const { status, error, target, safeToRetry } = outcome;
    const key = JSON.stringify([isOfReduce, status, error.code, error.position, error.message]);
    const group = groups.get(key) ?? { status, error, targets: [], mayHaveCommitted: false, isOfReduce };
    groups.set(key, group);
    group.targets.push(target);
    group.mayHaveCommitted ||= !safeToRetry;
  };
  for (const { outcome, isCut } of targets) if (!isCut) add(outcome, false);
  add(reduced, true);
  const rank = ({ error }: ErrorGroup): number => Number(CONSEQUENCES.has(error.code));
  return [...groups.values()].sort((a, b) => rank(a) - rank(b) || b.targets.length - a.targets.length);
}

/** The range of the token at an error's position, which Postgres counts from 1 and in code points. */
export function rangeOf(sql: string, { position }: TargetError): { from: number; to: number } | undefined {
  if (position === undefined) return undefined;
  let from = 0;
  for (let count = 1; count < position && from < sql.length; count++)
    from += sql.codePointAt(from)! > 0xffff ? 2 : 1;
  const tokenizer = new Tokenizer(sql, { standardStrings: true });
  tokenizer.skipTo(from);
  const token = tokenizer.next();
  if (token) return { from: token.start, to: token.end };
  // An error at the end of the input is marked on the last character.
  const end = sql.trimEnd().length;
  return { from: Math.max(0, end - 1), to: end };
}

/** `offset` is where `sql` starts in the editor. */
export function marksOf(groups: readonly ErrorGroup[], sql: string, offset: number): ErrorMark[] {
  return groups.slice(0, 100).flatMap(({ error, targets }) => {
    const range = rangeOf(sql, error);
    const where = targets.length === 1 ? targets[0]! : countOf(targets.length, 'target');
    return range
      ? [{ from: offset + range.from, to: offset + range.to, message: `${error.message} (${where})` }]
      : [];
  });
}

/** The line around a range, in three parts, and its number. */
export function excerptOf(
  sql: string,
  { from, to }: { from: number; to: number },
): { line: number; parts: [string, string, string] } {
  const before = sql.slice(0, from).split('\n');
  const [marked = '', ...moreLines] = sql.slice(from, to).split('\n');
  const after = moreLines.length > 0 ? '' : sql.slice(to).split('\n', 1)[0]!;
  const head = (text: string, most: number): string =>
    text.length > most ? `${text.slice(0, most)}…` : text;
  const start = before.at(-1)!;
  return {
    line: before.length,
    parts: [start.length > 60 ? `…${start.slice(-60)}` : start, head(marked, 80), head(after, 60)],
  };
}
