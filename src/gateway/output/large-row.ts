// The work on a row that is too large for one turn of the event loop.
import { setImmediate as nextTurn } from 'node:timers/promises';
import { viewOf } from '../../values/json-string.js';
import { checkRow } from '../../values/row-encoder.js';
import type { EncodedRow, RowEncoding } from '../../values/row-encoding.js';
import type { PreparedRow, TargetOutput } from './output.js';
import { encodeOnThread } from './row-thread.js';

/** How many bytes of rows one turn scans, copies or encodes. */
export const TURN_BYTES = 512 * 1024;

/** Does the slow part of giving `row` to `output`, which takes the row's memory over. */
export async function prepareLargeRow(
  output: TargetOutput,
  row: Buffer,
  signal: AbortSignal,
): Promise<PreparedRow> {
  if (output.prepareLargeRow) return output.prepareLargeRow(row, signal);
  const encoded = output.encoding && (await tryEncodeOnThread(output.encoding, row, signal));
  return encoded ? () => output.encodedRow!(encoded.chunks) : () => output.row(row, 0, row.length);
}

/** Resolves to undefined, with the row intact, if the thread cannot start, as for want of file descriptors. */
export function tryEncodeOnThread(
  encoding: RowEncoding,
  row: Buffer,
  signal: AbortSignal,
): Promise<EncodedRow | undefined> {
  checkRow(viewOf(row), 0, row.length, encoding.columns.length);
  return encodeOnThread(encoding, row, signal).catch((error: unknown) => {
    if (row.length === 0) throw error;
    return undefined;
  });
}

export async function inSlices(
  { length }: Buffer,
  signal: AbortSignal,
  work: (from: number, to: number) => void,
): Promise<void> {
  for (let from = 0; from < length; from += TURN_BYTES) {
    await nextTurn();
    signal.throwIfAborted();
    work(from, Math.min(length, from + TURN_BYTES));
  }
}
