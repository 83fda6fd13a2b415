import { serialize } from 'pg-protocol';
import { protocolViolation, type SqlError } from '../errors.js';
import type { FieldDescription } from '../wire/backend-messages.js';
import type { Backend } from './backend.js';

export interface StatementDescription {
  paramTypes: number[];
  /** `fields` is undefined for a statement that returns no rows. */
  fields: FieldDescription[] | undefined;
}

/**
 * Returns a statement's parameter types and columns without running it. Rejects if the server refuses it or is
 * lost.
 */
export function describeStatement(
  backend: Backend,
  text: string,
  types?: number[],
): Promise<StatementDescription> {
  return describeParse(backend, serialize.parse({ text, types }));
}

/** Like `describeStatement`, for a Parse message of the unnamed statement. */
export function describeParse(backend: Backend, parse: Uint8Array): Promise<StatementDescription> {
  const request = [parse, serialize.describe({ type: 'S' }), serialize.sync()];
  const unexpectedRow = (): never => {
    throw protocolViolation('a row in answer to Describe');
  };
  return new Promise((resolve, reject) => {
    const description: StatementDescription = { paramTypes: [], fields: undefined };
    let failure: SqlError | undefined;
    backend.send(request, {
      row: unexpectedRow,
      oversizedRow: unexpectedRow,
      // Notices are dropped, since Parse is sent again to run the statement and would repeat them.
      notice: () => undefined,
      message(message) {
        if (message.name === 'error') failure = message.error;
        if (message.name === 'parameterDescription') description.paramTypes = message.dataTypeIDs;
        if (message.name === 'rowDescription')
          description.fields = message.fields.map((field) => ({
            name: field.name,
            oid: field.dataTypeID,
            binary: false,
            typmod: field.dataTypeModifier,
            size: field.dataTypeSize,
          }));
      },
      ready: () => (failure ? reject(failure) : resolve(description)),
      lost: (reason) => reject(failure ?? reason),
    });
  });
}
