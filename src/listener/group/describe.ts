// What a statement takes and gives, asked of one target without running it.
import { serialize } from 'pg-protocol';
import type { Backend } from '../../connection/backend.js';
import { command } from '../../connection/command.js';
import { protocolViolation, SqlError } from '../../errors.js';
import { formatCorrections } from '../../gateway/run/wire-formats.js';
import type { Target } from '../../gateway/targets/target.js';
import { interruptible, type Claim } from '../../pool/claim.js';
import { quoteLiteral } from '../../sql/quote.js';
import type { FieldDescription } from '../../wire/replies.js';

export interface Description {
  paramTypes: number[];
  /** Undefined for a statement that gives no rows. */
  fields: FieldDescription[] | undefined;
}

export interface Question {
  sql: string;
  paramTypes: number[];
  settings: Record<string, string>;
  /** The client's SET statements so far. */
  prelude: string[];
}

/** A server's refusal comes with the target's name. */
export async function describeOn(target: Target, question: Question, claim: Claim): Promise<Description> {
  try {
    if (target.unavailable) throw target.unavailable;
    const lease = await target.pool.acquire(claim);
    try {
      const description = await interruptible(claim, ask(lease.pooled.backend, question));
      lease.release();
      return description;
    } catch (error) {
      if (claim.interrupt.reason) lease.destroy();
      else lease.release();
      throw error;
    }
  } catch (error) {
    throw error instanceof SqlError
      ? new SqlError(error.code, `${target.name}: ${error.message}`, error.fields)
      : error;
  }
}

async function ask(backend: Backend, { sql, paramTypes, settings, prelude }: Question): Promise<Description> {
  const locals = Object.entries(settings).map(
    ([name, value]) => `SELECT pg_catalog.set_config(${quoteLiteral(name)}, ${quoteLiteral(value)}, true)`,
  );
  await command(backend, ['BEGIN READ ONLY', ...formatCorrections(backend), 'SELECT', ...locals].join('; '));
  // With parameters, so that each is taken as one statement or refused.
  for (const statement of prelude) await command(backend, statement, []);

  const request = [
    serialize.parse({ text: sql, types: paramTypes }),
    serialize.describe({ type: 'S' }),
    serialize.sync(),
  ];
  const unexpectedRow = (): never => {
    throw protocolViolation('a row in answer to Describe');
  };
  return new Promise((resolve, reject) => {
    const description: Description = { paramTypes: [], fields: undefined };
    let failure: SqlError | undefined;
    backend.send(Buffer.concat(request), {
      row: unexpectedRow,
      oversizedRow: unexpectedRow,
      message(message) {
        if (message.name === 'error') failure = message.error;
        if (message.name === 'parameterDescription') description.paramTypes = message.dataTypeIDs;
        if (message.name === 'rowDescription') {
          description.fields = message.fields.map(({ name, dataTypeID }) => ({
            name,
            oid: dataTypeID,
            binary: false,
          }));
        }
      },
      ready: () => (failure ? reject(failure) : resolve(description)),
      lost: (reason) => reject(failure ?? reason),
    });
  });
}
