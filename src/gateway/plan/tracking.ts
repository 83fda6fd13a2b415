// Decides whether a job's SQL can go in one transaction whose id the journal records, and where that id is taken.
import { Tokenizer } from '../../sql/tokenizer.js';
import { isBoundary, type Step } from './round.js';

/** In a transaction, these would hold the locks of all their tables until its end. */
const WORKS_TABLE_BY_TABLE = /^(?:vacuum|analy[sz]e)$/;

/** Alone, these fail or warn outside a transaction, and they commit nothing. */
const NEEDS_TRANSACTION = /^(?:lock|declare|set)$/;

/** Taking the id takes a snapshot, which must not come before a script's own SET TRANSACTION or LOCK. */
const TAKES_NO_SNAPSHOT = /^(?:set|reset|show|lock|savepoint|listen|unlisten|notify)$/;

const MAY_END_TRANSACTION = /commit|rollback|\bcall\b/i;

function verbOf({ text }: Step): string {
  const token = new Tokenizer(text, { standardStrings: true }).next();
  return token ? text.slice(token.start, Math.min(token.end, token.start + 16)).toLowerCase() : '';
}

/** Whether the SQL's own BEGIN and COMMIT surround the whole of it. */
export function isOneTransaction(steps: Step[]): boolean {
  const isEnclosed = steps[0]?.control === 'begin' && steps.at(-1)!.control === 'commit';
  return isEnclosed && steps.filter(isBoundary).length === 2;
}

/** Whether a script means the same in a transaction. Several statements always run in one, and a lone one may not. */
export function mayTrackScript(steps: Step[]): boolean {
  if (steps.some(isBoundary)) return isOneTransaction(steps);
  if (steps.length === 0 || steps.some(({ control }) => control === 'savepoint')) return false;
  const callers = steps.filter(({ own }) => !own);
  if (callers.length > 1) return true;
  const lone = callers[0]!;
  const verb = verbOf(lone);
  if (verb === 'do') return !MAY_END_TRANSACTION.test(lone.text);
  return !lone.commitsInside && !WORKS_TABLE_BY_TABLE.test(verb) && !NEEDS_TRANSACTION.test(verb);
}

/** How many of the first steps must run before the transaction's id is taken. */
export function countBeforeSnapshot(steps: Step[]): number {
  return steps.findIndex(
    (step) => step.own || step.params.length > 0 || !TAKES_NO_SNAPSHOT.test(verbOf(step)),
  );
}
