// SQL that fails its target before any of it is sent.
import { SqlError, SqlState } from '../../errors.js';
import { alwaysRollsBack, type QueryRequest } from '../request.js';
import { isBoundary, type Step } from './steps.js';

interface Subject {
  /** The whole text, where it is sent as it is, comments included. */
  script: string | undefined;
  steps: Step[];
  request: QueryRequest;
  hasLocalSettings: boolean;
}

/** Throws a SqlError that says why. */
export function refuseUnsendable(subject: Subject): void {
  const { script = '', steps, request } = subject;
  const whole = faultIn(script) ?? (alwaysRollsBack(request) ? undefined : faultInTransactions(subject));
  if (whole) throw whole;
  for (const step of steps) {
    const fault = faultIn(step.text) ?? faultInStep(step, request);
    if (fault) throw fault.with({ statement: step.index });
  }
}

export function copyFromClientRefusal(): SqlError {
  return new SqlError(
    SqlState.notSupported,
    'COPY FROM STDIN is not supported: a request carries no data for it',
  );
}

/** A NUL would end the text early on the wire, and half a surrogate pair would be replaced in silence. */
function faultIn(sql: string): SqlError | undefined {
  if (sql.includes('\0')) return new SqlError(SqlState.nulCharacter, 'the SQL has a NUL character');
  if (!/\p{Surrogate}/u.test(sql)) return undefined;
  return new SqlError(SqlState.nulCharacter, 'the SQL has a lone surrogate, which is not valid Unicode');
}

function faultInStep(step: Step, request: QueryRequest): SqlError | undefined {
  if (step.copiesFromClient) return copyFromClientRefusal();
  if (!step.control || !alwaysRollsBack(request)) return undefined;
  const mode = request.readOnly ? 'readOnly' : 'dryRun';
  return new SqlError(
    SqlState.transactionControlRefused,
    `transaction control is not allowed under ${mode}`,
    {
      detail: `The statement ends: ${step.text.slice(-80).trim()}`,
    },
  );
}

function faultInTransactions({ steps, request, hasLocalSettings }: Subject): SqlError | undefined {
  const boundaries = steps.filter(isBoundary).length;
  if (hasLocalSettings && (request.transaction === false || boundaries > 0)) {
    return new SqlError(
      SqlState.notSupported,
      'behind a transaction pooler, settings last for one transaction, so they cannot go with transaction: false, BEGIN or COMMIT',
      {
        hint: "That holds for the DSN's options too, where the pooler drops them. Connect past the pooler, or use ALTER ROLE ... SET.",
      },
    );
  }
  if (request.once === undefined || request.transaction === false || boundaries === 0) return undefined;
  if (boundaries === 2 && steps[0]!.control === 'begin' && steps.at(-1)!.control === 'commit')
    return undefined;
  return new SqlError(SqlState.transactionControlRefused, 'with once, the SQL must be one transaction', {
    hint: 'Keep BEGIN and COMMIT only around the whole of it, or set transaction: false.',
  });
}
