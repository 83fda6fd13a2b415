import { serialize } from 'pg-protocol';
import type { Backend } from '../../connection/backend.js';
import { describeStatement } from '../../connection/describe.js';
import { SqlError } from '../../errors.js';
import { encodeParam, needsType } from '../../values/params.js';
import type { PgType } from '../../values/types.js';
import { message } from '../../wire/replies.js';
import type { Round } from './plan.js';
import type { Step } from './steps.js';

/** Only a round's first step can need its parameters' types. */
export function stepToDescribe(round: Round): Step | undefined {
  const [first] = round.steps;
  return first?.params.some(needsType) ? first : undefined;
}

/** Throws a SqlError for a parameter that cannot be sent. */
export function encodeRound(round: Round, firstStepTypes?: PgType[]): Buffer {
  if (firstStepTypes) return encodeSteps(round.steps, firstStepTypes);
  return (round.encoded ??=
    round.script === undefined ? encodeSteps(round.steps, []) : serialize.query(round.script));
}

function encodeSteps(steps: Step[], firstStepTypes: PgType[]): Buffer {
  const messages = steps.flatMap((step, index) => [
    serialize.parse({ text: step.text, types: step.bound?.paramTypes }),
    step.bound
      ? message('B', '\0\0', step.bound.bindTail)
      : serialize.bind({ values: valuesOf(step, index === 0 ? firstStepTypes : []) }),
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
