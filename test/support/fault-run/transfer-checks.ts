// What must be true of an atomic transfer, given the ledger rows that it left.
import assert from 'node:assert/strict';

export interface Transfer {
  /** Its ledger rows hold this. A repeat under the same `once` key has a number of its own. */
  number: number;
  form: string;
  targets: string[];
  once?: string;
  overdraws: boolean;
  answer: TransferAnswer;
  /** Each outcome that GET /v1/transactions/{id} has given, or `missing` for a 404. */
  lookups: string[];
}

/** As much as the caller heard, which is nothing or the start of a stream if its replica was killed. */
export interface TransferAnswer {
  id?: string;
  status?: string;
  atomic?: { outcome: string; pending: string[] };
  results: any[];
  /** The request was refused as a whole. */
  isRefused?: boolean;
}

export interface LedgerRow {
  target: string;
  id: number;
  transfer: number;
}

/** Throws for the first thing that is untrue. `isKeyApplied` says whether a transfer with its `once` key left rows. */
export function checkTransfer(transfer: Transfer, rows: LedgerRow[], isKeyApplied: boolean) {
  const { targets, answer, lookups } = transfer;
  const isApplied = rows.length > 0;
  const appliedOn = rows.map(({ target }) => target).sort();
  if (isApplied)
    assert.deepEqual(appliedOn, targets.toSorted(), `it is on ${appliedOn}, and its targets are ${targets}`);
  if (answer.isRefused || transfer.overdraws) assert(!isApplied, 'it is applied, and must not be');

  const claims = (claim: string, commits: boolean) =>
    assert(
      commits ? isApplied || isKeyApplied : !isApplied,
      `${claim}, but it is ${isApplied ? '' : 'not '}applied`,
    );
  for (const outcome of lookups) {
    assert.notEqual(outcome, 'undecided', 'it is still undecided');
    claims(`its lookup gave ${outcome}`, outcome === 'committed');
  }

  const outcome = answer.atomic?.outcome;
  if (outcome === 'committed' || outcome === 'rolledBack')
    claims(`its outcome is ${outcome}`, outcome === 'committed');
  if (outcome === 'committed' || outcome === 'inDoubt')
    assert(!lookups.includes('missing'), `its outcome is ${outcome}, but the journal lacks it`);
  if (answer.status !== undefined) {
    assert(outcome, 'the answer has no outcome');
    assert.equal(answer.status === 'ok', outcome === 'committed', `it is ${answer.status} and ${outcome}`);
    assert.deepEqual(answer.results.map(({ target }) => target).sort(), targets.toSorted());
  }

  for (const { target, status, safeToRetry, alreadyApplied, rowsLost, rows: returned } of answer.results) {
    const implied = status === 'ok' ? 'committed' : status === 'unknown' ? 'inDoubt' : 'rolledBack';
    if (outcome) assert.equal(implied, outcome, `${target} is ${status}, but the outcome is ${outcome}`);
    if (status !== 'unknown') claims(`${target} is ${status}`, status === 'ok');
    if (status !== 'ok') {
      assert.equal(safeToRetry, status !== 'unknown', `${target} has the wrong safeToRetry`);
      continue;
    }
    assert.equal(alreadyApplied ?? false, !isApplied, `${target} has the wrong alreadyApplied`);
    // An attempt that was rolled back has used up its id, so this shows which attempt the result is from.
    if (returned?.length > 0 && !rowsLost)
      assert.deepEqual(returned, [[rows.find((row) => row.target === target)?.id]]);
  }
}
