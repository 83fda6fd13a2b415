// Settings that decide how the server reads SQL and writes values. pgfan needs UTF8 and ISO dates, and reads strings as
// psql does, but a database's defaults or a caller's own SQL can say otherwise.
import type { Backend } from '../../connection/backend.js';
import { command } from '../../connection/command.js';
import { SqlError, SqlState } from '../../errors.js';
import { EXACT_FLOATS } from '../../pool/startup.js';
import { Tokenizer, type ScanOptions } from '../../sql/tokenizer.js';
import { needsType } from '../../values/params.js';
import { ownStep, type Round, type Step } from './round.js';

const NOT_ASCII = /[\u0080-\uffff]/;
const SET_UTF8 = 'SET client_encoding = UTF8';
const MAY_SET_STRINGS = /standard_conforming_strings|backslash_quote|set_config|\breset\b|\bdiscard\b/i;
const MAY_NEED_OWN_TRANSACTION = /\b(?:vacuum|reindex|cluster|database|tablespace|subscription|system)\b/i;
const MAY_SET_ENCODING = /client_encoding|\bnames\b/i;

/**
 * Whether a script must be sent statement by statement. The server reads every string of a simple query before it
 * runs any of it, so a setting that the script changes would not reach them. COPY data is read later, by the
 * client_encoding of that moment, which pgfan can keep only between statements.
 */
export function needsSeparateParsing(steps: Step[], inTransaction: boolean): boolean {
  if (steps.some((step) => step.copyData)) return true;
  if (!hasLaterEscapes(steps)) return false;
  // Sent apart, a script's early transactions would commit before a late syntax error is seen, so such a script
  // is sent apart only if its text shows that it may change the setting.
  return (
    inTransaction ||
    !steps.some(({ control }) => control) ||
    steps.some(({ text }) => MAY_SET_STRINGS.test(text))
  );
}

export function hasLaterEscapes(steps: Step[]): boolean {
  return steps.some((step, index) => index > 0 && step.hasEscapes);
}

/** Throws if a round that ended with another standard_conforming_strings had later strings read by the old value. */
export function refuseMisreadStrings({ hasLaterEscapes }: { hasLaterEscapes?: boolean }): void {
  if (!hasLaterEscapes) return;
  throw new SqlError(
    SqlState.notSupported,
    'the script has run, but a function changed standard_conforming_strings in it, so backslashes in later strings were read by the old value',
    { hint: "Check what it stored. Change the setting with SET in the script itself, or write E'' strings." },
  );
}

/** Whether the round's meaning may depend on client_encoding. */
export function needsUtf8({ script, steps }: Round): boolean {
  return script === undefined ? steps.some(hasNonAscii) : NOT_ASCII.test(script);
}

function hasNonAscii({ text, copyData, params, sharesParams }: Step): boolean {
  return (
    sharesParams === true ||
    NOT_ASCII.test(text) ||
    (copyData?.text !== undefined && NOT_ASCII.test(copyData.text)) ||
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

/** Sets the encoding back ahead of a round, if the server has reported a change. Undefined if there is nothing to send. */
export function restoreEncoding(
  backend: Backend,
  { needsUtf8 }: { needsUtf8?: boolean },
): Promise<unknown> | undefined {
  if (!needsUtf8 || (backend.parameters.get('client_encoding') ?? 'UTF8') === 'UTF8') return undefined;
  // A failed transaction refuses this too, so its ROLLBACK must come in a request of its own.
  return command(backend, SET_UTF8);
}

export const FLOAT_DIGITS = EXACT_FLOATS[0];

const RETURNS_ROWS = /^(?:select|values|table|with|fetch|execute|copy|call|\()/i;

/**
 * Asks for exact floats in the transaction of each statement that may return some. A CALL that is sent alone is left as it
 * is, since it could not commit after another statement; the caller is warned if it returns a float.
 */
export function withExactFloats(round: Round): Round {
  const verbOf = ({ text }: Step): string =>
    text.slice(new Tokenizer(text, { standardStrings: true }).next()?.start);
  const returnsRows = (step: Step): boolean =>
    !step.own && (RETURNS_ROWS.test(verbOf(step)) || /\breturning\b/i.test(step.text));
  const { steps } = round;
  if (!steps.some(returnsRows)) return round;
  if (steps.length === 1 && /^call\b/i.test(verbOf(steps[0]!))) return { ...round, mayRoundFloats: true };
  const exact = ownStep('SELECT pg_catalog.set_config($1, $2, true)', [...EXACT_FLOATS]);
  return {
    ...round,
    script: undefined,
    steps: steps.flatMap((step) => (returnsRows(step) ? [exact, step] : [step])),
  };
}

const FLOAT_OIDS = new Set([700, 701, 1021, 1022]);

export function floatWarning(oids: number[]): string | undefined {
  if (!oids.some((oid) => FLOAT_OIDS.has(oid))) return undefined;
  return `pgfan: the server's ${FLOAT_DIGITS} may have rounded this result; give it as 1 in "settings"`;
}

const isIso = (dateStyle: string): boolean => dateStyle.startsWith('ISO');
const isUtf8 = (encoding: string): boolean => encoding === 'UTF8' || encoding === 'UNICODE';

export function scanOptionsOf({ hasUsualFormats, parameters }: Backend): ScanOptions {
  return { standardStrings: hasUsualFormats || parameters.get('standard_conforming_strings') !== 'off' };
}

export function hasIsoDates(backend: Backend): boolean {
  return backend.hasUsualFormats || isIso(backend.parameters.get('DateStyle') ?? 'ISO');
}

/** DateStyle is set here and not at login, where it would also override the database's order of day and month. */
export function formatCorrections(backend: Backend): string[] {
  if (backend.hasUsualFormats) return [];
  const corrections = hasIsoDates(backend) ? [] : ['SET DateStyle = ISO'];
  if (!isUtf8(backend.parameters.get('client_encoding') ?? 'UTF8'))
    corrections.push('SET client_encoding = UTF8');
  return corrections;
}

export function formatWarning(parameter: string, value: string): string | undefined {
  if (parameter === 'DateStyle' && !isIso(value)) {
    return `pgfan: DateStyle was changed to "${value}", so dates and times are returned as text in that style`;
  }
  if (parameter === 'client_encoding' && !isUtf8(value)) {
    return `pgfan: client_encoding was changed to "${value}", so bytes that are not UTF-8 are returned as U+FFFD`;
  }
  return undefined;
}
