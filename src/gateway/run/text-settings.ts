// Settings that decide how the server reads SQL text, and that the caller's own statements can change.
import type { Backend } from '../../connection/backend.js';
import { command } from '../../connection/command.js';
import { SqlError, SqlState } from '../../errors.js';
import { needsType } from '../../values/params.js';
import type { Round } from './plan.js';
import { ownStep, type Step } from './steps.js';

const NOT_ASCII = /[\u0080-\uffff]/;
const SET_UTF8 = 'SET client_encoding = UTF8';
const MAY_SET_STRINGS = /standard_conforming_strings|backslash_quote|set_config|\breset\b|\bdiscard\b/i;
const MAY_NEED_OWN_TRANSACTION = /\b(?:vacuum|reindex|cluster|database|tablespace|subscription|system)\b/i;
const MAY_SET_ENCODING = /client_encoding|\bnames\b/i;

/**
 * Whether a script must be sent statement by statement. The server reads every string of a simple query before it
 * runs any of it, so a setting that the script changes would not reach them.
 */
export function needsSeparateParsing(steps: Step[], inTransaction: boolean): boolean {
  if (!hasLaterEscapes(steps)) return false;
  // Sent apart, a script's early transactions would commit before a late syntax error is seen, so it takes a sign.
  return (
    inTransaction ||
    !steps.some(({ control }) => control) ||
    steps.some(({ text }) => MAY_SET_STRINGS.test(text))
  );
}

function hasLaterEscapes(steps: Step[]): boolean {
  return steps.some((step, index) => index > 0 && step.hasEscapes);
}

/** For a round that was sent as one simple query, and ended with another standard_conforming_strings. */
export function refuseMisreadStrings({ script, steps }: Round): void {
  if (script === undefined || !hasLaterEscapes(steps)) return;
  throw new SqlError(
    SqlState.notSupported,
    'the script has run, but a function changed standard_conforming_strings in it, so backslashes in later strings were read by the old value',
    { hint: "Check what it stored. Change the setting with SET in the script itself, or write E'' strings." },
  );
}

function hasNonAscii({ text, params }: Step): boolean {
  return (
    NOT_ASCII.test(text) ||
    params.some((param) => (typeof param === 'string' ? NOT_ASCII.test(param) : needsType(param)))
  );
}

function endsTransaction(step: Step | undefined): boolean {
  return step?.control === 'commit' || step?.control === 'rollback';
}

/** pgfan sends UTF-8, so within a round the encoding is set back ahead of each statement that depends on it. */
export function withEncodingKept(round: Round): Round {
  const { script, steps } = round;
  if (script !== undefined || steps.length < 2) return round;
  const reset = ownStep(SET_UTF8);
  const kept: Step[] = [];
  let named = false;
  let mayHaveChanged = false;
  for (const step of steps) {
    // After a COMMIT may come a statement that must be the first of its transaction, such as VACUUM.
    const mustLead =
      !named &&
      endsTransaction(kept.at(-1)) &&
      (step.commitsInside || MAY_NEED_OWN_TRANSACTION.test(step.text));
    if (mayHaveChanged && !mustLead && hasNonAscii(step)) {
      kept.push(reset);
      mayHaveChanged = false;
    }
    kept.push(step);
    const names =
      MAY_SET_ENCODING.test(step.text) ||
      (step.own && step.params.some((name) => typeof name === 'string' && MAY_SET_ENCODING.test(name)));
    named ||= names;
    mayHaveChanged ||= names || !step.own;
  }
  return kept.length === steps.length ? round : { ...round, steps: kept };
}

/** The same ahead of a round, for a change that the server has reported. A promise only if there is one to undo. */
export function restoreEncoding(backend: Backend, { script, steps }: Round): Promise<unknown> | undefined {
  if ((backend.parameters.get('client_encoding') ?? 'UTF8') === 'UTF8') return undefined;
  if (!NOT_ASCII.test(script ?? '') && !steps.some(hasNonAscii)) return undefined;
  // A failed transaction refuses this too, so its ROLLBACK must come in a request of its own.
  return command(backend, SET_UTF8);
}
