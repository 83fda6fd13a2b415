import { serialize } from 'pg-protocol';
import type { Backend } from '../../connection/backend.js';
import { protocolViolation, SqlError } from '../../errors.js';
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
export function describeParams(backend: Backend, step: Step): Promise<number[]> {
  const request = [serialize.parse({ text: step.text }), serialize.describe({ type: 'S' }), serialize.sync()];
  const unexpectedRow = (): never => {
    throw protocolViolation('a row in answer to Describe');
  };
  return new Promise((resolve, reject) => {
    let oids: number[] = [];
    let failure: SqlError | undefined;
    backend.send(Buffer.concat(request), {
      row: unexpectedRow,
      oversizedRow: unexpectedRow,
      // Parse is sent again to run the statement, and would repeat these.
      notice: () => undefined,
      message(message) {
        if (message.name === 'parameterDescription') oids = message.dataTypeIDs;
        if (message.name === 'error') failure = message.error.with({ statement: step.index });
      },
      ready: () => (failure ? reject(failure) : resolve(oids)),
      lost: (reason) => reject(failure ?? reason),
    });
  });
}
