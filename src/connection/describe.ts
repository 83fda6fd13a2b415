import { serialize } from 'pg-protocol';
import { protocolViolation, type SqlError } from '../errors.js';
import type { FieldDescription } from '../wire/replies.js';
import type { Backend } from './backend.js';

export interface Description {
  paramTypes: number[];
  /** Undefined for a statement that gives no rows. */
  fields: FieldDescription[] | undefined;
}

/** What a statement takes and gives, without running it. Rejects if the server refuses it or is lost. */
export function describeStatement(backend: Backend, text: string, types?: number[]): Promise<Description> {
  const request = [serialize.parse({ text, types }), serialize.describe({ type: 'S' }), serialize.sync()];
  const unexpectedRow = (): never => {
    throw protocolViolation('a row in answer to Describe');
  };
  return new Promise((resolve, reject) => {
    const description: Description = { paramTypes: [], fields: undefined };
    let failure: SqlError | undefined;
    backend.send(Buffer.concat(request), {
      row: unexpectedRow,
      oversizedRow: unexpectedRow,
      // Parse is sent again to run the statement, and would repeat these.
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
