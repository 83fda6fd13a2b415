// Fits converted rows to one table, by leaving columns out and writing numbers plainly. It runs on the load thread.
import type { CsvOptions } from '../../../api/load.js';
import { plainNumber } from './notation.js';
import { LF, TAB } from './scanner.js';

/** What becomes of a field: it is left out, kept, or is a number that gets this decimal mark. */
export type FieldAction = 'drop' | 'keep' | '.' | ',';

export interface Rewrite {
  actions: FieldAction[];
  decimal: CsvOptions['decimal'];
}

/** Where a piece begins: in which field of its row, and whether some of that field came before. */
export interface RowPosition {
  field: number;
  isInside: boolean;
}

export interface Rewritten {
  bytes: Uint8Array;
  /** The next piece begins after this many bytes of the last one, at `position`. */
  taken: number;
  position: RowPosition;
}

/** Stops before a field that the piece cuts, unless that field fills the piece, and so is too long for a number. */
export function rewritePiece(piece: Buffer, position: RowPosition, { actions, decimal }: Rewrite): Rewritten {
  const out = Buffer.allocUnsafeSlow(piece.length + 1);
  const firstKept = actions.findIndex((action) => action !== 'drop');
  let { field, isInside } = position;
  let length = 0;
  let start = 0;
  while (start < piece.length) {
    let end = start;
    while (end < piece.length && piece[end] !== TAB && piece[end] !== LF) end++;
    const isCut = end === piece.length;
    if (isCut && start > 0) break;

    const action = actions[field]!;
    if (action !== 'drop') {
      if (field > firstKept && !isInside) out[length++] = TAB;
      const isNumber = action !== 'keep' && !isCut && !isInside;
      const number = isNumber ? plainNumber(piece.toString('utf8', start, end), decimal!, action) : undefined;
      if (number !== undefined) length += out.write(number, length, 'latin1');
      else for (let at = start; at < end; at++) out[length++] = piece[at]!;
    }
    isInside = isCut;
    start = isCut ? end : end + 1;
    if (isCut) break;
    field = piece[end] === LF ? 0 : field + 1;
    if (field === 0) out[length++] = LF;
  }
  return { bytes: out.subarray(0, length), taken: start, position: { field, isInside } };
}
