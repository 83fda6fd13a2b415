// The transaction of `reduce.write`. Its id is known before its SQL is sent, so its server can say what became of it.
import type { Backend } from '../../connection/backend.js';
import { SqlError, SqlState } from '../../errors.js';
import type { AcquireContext } from '../../pool/acquire-context.js';
import type { Verdict } from '../outcome.js';
import type { Coverage } from '../output/output.js';
import { endAttempt, identifyTransaction, learnSystem, type AttemptIdentity } from '../run/attempt.js';
import type { Target } from '../targets/target.js';

/** How long a server that was lost during the write is tried. */
const PATIENCE_MS = 5000;

const COMMITTED = { status: 'ok', sent: true, rowsDropped: false, alreadyApplied: false } as const;

/** The journal stores this as it is, in place of the reduce's outcome, while the job runs. */
export interface WriteAttempt {
  attempt: AttemptIdentity;
  coverage: Coverage;
}

/** The end of a reduce that is not to run after a takeover. */
export interface ReduceEnd {
  verdict: Verdict;
  coverage: Coverage;
}

/** What the journal does for a job's write. */
export interface WriteJournal {
  readonly earlier: ReduceEnd | undefined;
  /** Resolves once the journal has the attempt. If this rejects, no SQL may be sent. */
  record(attempt: WriteAttempt, context: AcquireContext): Promise<void>;
}

export class ReduceWrite {
  private attempt: AttemptIdentity | undefined;

  constructor(
    private readonly on: Target,
    private readonly coverage: Coverage,
    private readonly journal: WriteJournal | undefined,
  ) {}

  /** `load` opens the transaction. */
  async open(backend: Backend, context: AcquireContext, load: () => Promise<void>): Promise<void> {
    const { on, coverage, journal } = this;
    learnSystem(backend, on);
    await load();
    const attempt = (this.attempt = await identifyTransaction(backend, on));
    await journal?.record({ attempt, coverage }, context);
  }

  /** Asks the server about a failure that may have come after the commit. */
  async settle(verdict: Verdict): Promise<Verdict> {
    if (verdict.status === 'ok' || verdict.safeToRetry || !this.attempt) return verdict;
    const fate = await endAttempt(this.on, this.attempt, PATIENCE_MS, () => true);
    if (fate.kind === 'committed') return COMMITTED;
    if (fate.kind === 'aborted') return { ...verdict, status: 'error', safeToRetry: true };
    const error = verdict.error.with({ detail: `The outcome is not known, since ${fate.cause}.` });
    return { ...verdict, status: 'unknown', error };
  }
}

/** Ends the write of a replica that was lost. Resolves to undefined if nothing of it was kept, so that it may run again. */
export async function settleEarlierWrite(
  on: Target,
  { attempt, coverage }: WriteAttempt,
  patienceMs: number,
): Promise<ReduceEnd | undefined> {
  const fate = await endAttempt(on, attempt, patienceMs, () => !on.unavailable);
  if (fate.kind === 'aborted') return undefined;
  if (fate.kind === 'committed') return { coverage, verdict: { ...COMMITTED, rowsDropped: true } };
  const error = new SqlError(
    SqlState.outcomeUnknown,
    `the outcome is not known: its replica was lost while it ran, and ${fate.cause}`,
    { hint: `Look at ${on.name} before you send the request again.` },
  );
  return { coverage, verdict: { status: 'unknown', sent: true, safeToRetry: false, error } };
}
