// What the journal keeps of a finished target beside its result, so that a takeover can go on from it.
import { SqlError } from '../../errors.js';
import type { FailedStatus, OutcomeDetails, Verdict } from '../outcome.js';
import type { Coverage } from '../output/output.js';

const MAX_MESSAGE_CHARACTERS = 1000;

export interface RecordedOutcome {
  verdict:
    | Extract<Verdict, { status: 'ok' }>
    | { status: FailedStatus; sent: boolean; safeToRetry: boolean; code: string; message: string };
  /** Why a result that is `ok` has no recording, unless that was for lack of memory. */
  unrecorded?: Pick<OutcomeDetails, 'rowsLost' | 'rowsOmitted'> | undefined;
}

export interface ReducedOutcome extends RecordedOutcome {
  coverage: Coverage;
}

export interface StoredOutcome extends RecordedOutcome {
  /** The digest by which `compare` groups the target. */
  fingerprint?: string | undefined;
  /** How much of `journal.resultBytes` the job had used with this result, as JSON and as recordings. */
  kept: [rows: number, recordings: number];
}

export function storeVerdict(verdict: Verdict): StoredOutcome['verdict'] {
  if (verdict.status === 'ok') return verdict;
  const { error, ...rest } = verdict;
  return { ...rest, code: error.code, message: error.message.slice(0, MAX_MESSAGE_CHARACTERS) };
}

export function restoreVerdict(stored: StoredOutcome['verdict']): Verdict {
  if (stored.status === 'ok') return stored;
  const { code, message, ...rest } = stored;
  return { ...rest, error: new SqlError(code, message) };
}
