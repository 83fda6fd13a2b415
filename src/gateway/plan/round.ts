// What pgfan sends to a backend: statements, grouped into rounds, and their bytes.
import { serialize } from 'pg-protocol';
import type { Backend } from '../../connection/backend.js';
import { describeStatement } from '../../connection/describe.js';
import { SqlError } from '../../errors.js';
import { backendEffectsOfAll, type BackendEffects } from '../../sql/backend-effects.js';
import { splitScript, type Statement } from '../../sql/statements.js';
import type { ScanOptions } from '../../sql/tokenizer.js';
import { encodeParam, needsType, type BindValue } from '../../values/params.js';
import type { PgType } from '../../values/types.js';
import { message } from '../../wire/backend-messages.js';
import type { BoundValues, Sql } from '../request.js';

/** One statement, as it will be sent. */
export interface Step extends Statement {
  params: BindValue[];
  /** Parameters that are already encoded, in place of `params`. */
  bound?: BoundValues;
  /** pgfan's own statement, whose result the caller never sees. */
  own: boolean;
  /** The statement's place among the caller's statements, where those are sent one by one. */
  index?: number;
}

/** Steps that are written at once and answered by one ReadyForQuery. After a round fails, no more are sent. */
export interface Round {
  steps: Step[];
  /** The text of all steps, to be sent as one simple query. Otherwise each takes the extended protocol. */
  script?: string;
  /** The round opens the transaction in which the `once` key is recorded, before the next round. */
  opensOnce?: boolean;
  /** The round commits that transaction. */
  closesOnce?: boolean;
  /** Floats in its result may be rounded. */
  mayRoundFloats?: boolean;
  /** The bytes, kept when they are the same for every target. */
  encoded?: Buffer;
  /** What its SQL leaves on a backend, kept so that it is scanned once. Null if it leaves nothing. */
  effects?: BackendEffects | null;
}

export function scriptSteps(sql: string, dialect: ScanOptions): { script: string; steps: Step[] } {
  const { text, statements } = splitScript(sql, dialect);
  return { script: text, steps: statements.map((statement) => ({ ...statement, params: [], own: false })) };
}

/** Each item goes to the server whole. One that holds several statements is the server's to refuse. */
export function listSteps(items: Exclude<Sql, string>, dialect: ScanOptions): Step[] {
  return items.map((item) => {
    const { sql, params = [] } = typeof item === 'string' ? { sql: item } : item;
    const { text, statements } = splitScript(sql, dialect);
    return { ...(statements[0] ?? ownStep(sql)), text, offset: 0, params, own: false };
  });
}

export function ownStep(text: string, params: BindValue[] = []): Step {
  const plain = { control: undefined, commitsInside: false, copiesFromClient: false, writes: false };
  return { text, offset: 0, hasEscapes: false, ...plain, params, own: true };
}

/** Whether the step begins or ends a transaction. */
export function isBoundary({ control }: Step): boolean {
  return control === 'begin' || control === 'commit' || control === 'rollback';
}

/** The step whose parameters need their types. A round has at most one, and only pgfan's own steps come before it. */
export function stepToDescribe(round: Round): Step | undefined {
  const first = round.steps.find(({ own }) => !own);
  return first?.params.some(needsType) ? first : undefined;
}

/** Throws a SqlError for a parameter that cannot be sent. */
export function encodeRound(round: Round, paramTypes?: PgType[]): Buffer {
  if (paramTypes) return encodeSteps(round.steps, paramTypes);
  return (round.encoded ??=
    round.script === undefined ? encodeSteps(round.steps, []) : serialize.query(round.script));
}

function encodeSteps(steps: Step[], paramTypes: PgType[]): Buffer {
  const described = stepToDescribe({ steps });
  const messages = steps.flatMap((step) => [
    serialize.parse({ text: step.text, types: step.bound?.paramTypes }),
    step.bound
      ? message('B', '\0\0', step.bound.bindTail)
      : serialize.bind({ values: valuesOf(step, step === described ? paramTypes : []) }),
    ...(step.own ? [] : [serialize.describe({ type: 'P' })]),
    serialize.execute(),
  ]);
  messages.push(serialize.sync());
  return Buffer.concat(messages);
}

function valuesOf(step: Step, types: PgType[]): (string | null)[] {
  try {
    return step.params.map((param, index) => encodeParam(param, types[index], index + 1));
  } catch (error) {
    throw error instanceof SqlError ? error.with({ statement: step.index }) : error;
  }
}

/** The OIDs of a statement's parameters. Rejects if the server refuses the statement or is lost. */
export async function describeParams(backend: Backend, step: Step): Promise<number[]> {
  try {
    return (await describeStatement(backend, step.text)).paramTypes;
  } catch (error) {
    throw error instanceof SqlError && error !== backend.closedBy
      ? error.with({ statement: step.index })
      : error;
  }
}

/** What the round's SQL does beyond its own session and transaction, if anything. */
export function effectsOf(round: Round, dialect: ScanOptions): BackendEffects | undefined {
  if (round.effects === undefined) round.effects = backendEffectsOfAll(round.steps, dialect) ?? null;
  return round.effects ?? undefined;
}
