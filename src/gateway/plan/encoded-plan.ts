// A plan as bytes, with the few facts of its statements that reading the answers takes.
import { serialize } from 'pg-protocol';
import { SqlError } from '../../errors.js';
import { backendEffectsOfAll, type BackendEffects } from '../../sql/backend-effects.js';
import type { ScanOptions } from '../../sql/tokenizer.js';
import { encodeParam, needsType, type BindValue } from '../../values/params.js';
import type { PgType } from '../../values/types.js';
import { message } from '../../wire/backend-messages.js';
import type { HeldParams } from '../request.js';
import type { SchemaAction } from '../targets/search-path.js';
import type { Plan, PlanFacts } from './plan.js';
import type { Round, Step } from './round.js';
import { hasLaterEscapes, needsUtf8 } from './text-settings.js';

export type StepFacts = Pick<Step, 'own' | 'control' | 'index' | 'offset'>;

/** The place of a schema's statement in a round's bytes, not counting the Parse and the Bind of an unbound statement. */
export interface SchemaMark {
  offset: number;
  action: SchemaAction;
}

export interface RoundFacts extends Pick<
  Round,
  'opensOnce' | 'closesOnce' | 'opensTracked' | 'closesTracked' | 'mayRoundFloats'
> {
  /** The length of the text, if the round is one simple query. */
  scriptLength?: number;
  /** The simple query has strings after its first statement that depend on standard_conforming_strings. */
  hasLaterEscapes?: boolean;
  needsUtf8?: boolean;
  /** How many statements have COPY data. In the messages, a Flush comes before the data of each. */
  copies?: number;
  /** The place of the first step that may commit part of its work even when it fails. */
  firstToCommitInside?: number;
  /** What the SQL does beyond its own session and transaction, in each way that the server may read it. */
  effects?: BackendEffects[];
  schemaMarks?: SchemaMark[];
}

/** A statement whose Bind is not in the plan, because it depends on the target's types or other plans share it. */
export interface UnboundStatement {
  index: number | undefined;
  needsTypes: boolean;
  /** Undefined stands for the planner's own `params`. */
  params: HeldParams | undefined;
  parse: Uint8Array;
  /** The rest of the round, which follows the Bind. */
  rest: Uint8Array[];
}

export interface EncodedRound extends RoundFacts {
  steps: { readonly length: number; at(index: number): StepFacts | undefined };
  /** The whole round, or what comes before its unbound statement. */
  messages: Uint8Array[];
  unbound?: UnboundStatement;
}

export interface EncodedPlan extends PlanFacts {
  rounds: Iterable<EncodedRound>;
  /** The memory that the plan holds. */
  bytes: number;
}

const ROUND_BYTES = 400;
const STEP_BYTES = 150;

/** Messages are joined this many at a time, since each is an object several times its own size. */
const JOINED_AT_ONCE = 4096;

/** A server takes no cancel while it reads a message, and a failed round can stop only between two. */
const COPY_MESSAGE_BYTES = 32 * 1024;

/** Throws a SqlError for a parameter that cannot be sent, so that this is found before any statement has committed. */
export function encodePlan({ rounds: planned, dialect, ...facts }: Plan): EncodedPlan {
  const rounds = planned.map((round, index) => encodeRound(round, dialect, index));
  let bytes = 0;
  for (const { steps, messages, unbound } of rounds) {
    bytes += ROUND_BYTES + steps.length * STEP_BYTES + lengthOf(messages);
    if (unbound) bytes += unbound.parse.length + lengthOf(unbound.rest);
  }
  return { ...facts, rounds, bytes };
}

export const bytesOfPlan = ({ bytes }: EncodedPlan): number => bytes;

export function lengthOf(parts: readonly Uint8Array[]): number {
  return parts.reduce((bytes, { length }) => bytes + length, 0);
}

/** `place` is the round's index in its plan. */
export function encodeRound(round: Round, dialect: ScanOptions, place: number): EncodedRound {
  const { steps, script, opensOnce, closesOnce, opensTracked, closesTracked, mayRoundFloats } = round;
  const commitsInside = steps.findIndex((step) => step.commitsInside);
  const encoded: EncodedRound = {
    opensOnce,
    closesOnce,
    opensTracked,
    closesTracked,
    mayRoundFloats,
    scriptLength: script?.length,
    hasLaterEscapes: (script !== undefined && hasLaterEscapes(steps)) || undefined,
    needsUtf8: needsUtf8(round) || undefined,
    copies: undefined,
    firstToCommitInside: commitsInside < 0 ? undefined : commitsInside,
    effects: effectsOf(steps, dialect, place),
    steps,
    messages: script === undefined ? [] : [serialize.query(script)],
    unbound: undefined,
  };
  if (script === undefined) encodeSteps(steps, encoded);
  return encoded;
}

/** A Bind of the unnamed statement to the unnamed portal. Throws a SqlError for a parameter that cannot be sent. */
export function encodeBind(params: BindValue[], types: readonly PgType[]): Buffer {
  return serialize.bind({
    values: params.map((param, index) => encodeParam(param, types[index], index + 1)),
  });
}

/** Rethrows an error as that of the statement at `index`. */
export function failStatement(error: unknown, index: number | undefined): never {
  throw error instanceof SqlError ? error.with({ statement: index }) : error;
}

/** A round has at most one unbound statement, and only pgfan's own steps come before it. */
function encodeSteps(steps: Step[], round: EncodedRound): void {
  let joined = round.messages;
  const messages: Uint8Array[] = [];
  const join = (): void => {
    if (messages.length > 0) joined.push(Buffer.concat(messages.splice(0)));
  };
  for (const step of steps) {
    if (step.schemaAction) {
      join();
      const offset = lengthOf(round.messages) + lengthOf(round.unbound?.rest ?? []);
      (round.schemaMarks ??= []).push({ offset, action: step.schemaAction });
      continue;
    }
    const { params, sharesParams, index } = step;
    const parse = serialize.parse({ text: step.text, types: step.bound?.paramTypes });
    const needsTypes = params.some(needsType);
    if (needsTypes || sharesParams) {
      join();
      joined = [];
      round.unbound = { index, needsTypes, params: sharesParams ? undefined : params, parse, rest: joined };
    } else {
      messages.push(parse, bindOf(step));
    }
    if (!step.own) messages.push(serialize.describe({ type: 'P' }));
    messages.push(serialize.execute());
    if (step.copyData) {
      round.copies = (round.copies ?? 0) + 1;
      addCopyData(messages, Buffer.from(step.copyData.text!));
    }
    if (messages.length >= JOINED_AT_ONCE) join();
  }
  messages.push(serialize.sync());
  join();
}

function addCopyData(messages: Uint8Array[], data: Buffer): void {
  messages.push(serialize.flush());
  for (let at = 0; at < data.length; at += COPY_MESSAGE_BYTES)
    messages.push(serialize.copyData(data.subarray(at, at + COPY_MESSAGE_BYTES)));
  messages.push(serialize.copyDone());
}

const BIND_NOTHING = encodeBind([], []);

function bindOf({ bound, params, index }: Step): Buffer {
  if (bound) return message('B', '\0\0', bound.bindTail);
  try {
    return params.length === 0 ? BIND_NOTHING : encodeBind(params, []);
  } catch (error) {
    return failStatement(error, index);
  }
}

/** An earlier round may have changed standard_conforming_strings, so later text with a backslash is read both ways. */
function effectsOf(steps: Step[], dialect: ScanOptions, place: number): BackendEffects[] | undefined {
  const effects = backendEffectsOfAll(steps, dialect);
  if (!effects) return undefined;
  if (place === 0 || !steps.some(({ text }) => text.includes('\\'))) return [effects];
  return [effects, backendEffectsOfAll(steps, { standardStrings: !dialect.standardStrings })!];
}
