// Presents the output of COPY TO STDOUT as a result with one column.
import { Ascii } from './ascii.js';
import type { PgColumn } from './row-encoder.js';
import { builtinType } from './types.js';

const BYTEA_OID = 17;
const TEXT_OID = 25;

/** The header of a one-column DataRow is the field count and one length. */
export const ROW_HEADER_BYTES = 6;

export function copyColumn(binary: boolean): PgColumn {
  return { name: 'copy', type: builtinType(binary ? BYTEA_OID : TEXT_OID)!, binary };
}

/** A DataRow body for one CopyData message. Postgres sends one such message per row. */
export function copyDataAsRow(chunk: Buffer, binary: boolean): Buffer {
  const row = allocateCopyRow(chunk, binary);
  chunk.copy(row, ROW_HEADER_BYTES);
  return row;
}

/** The same body with only its header written. It has no room for the newline that ends a line of text. */
export function allocateCopyRow(chunk: Buffer, binary: boolean): Buffer {
  const length = !binary && chunk.at(-1) === Ascii.newline ? chunk.length - 1 : chunk.length;
  const row = Buffer.allocUnsafe(ROW_HEADER_BYTES + length);
  row.writeUInt16BE(1, 0);
  row.writeInt32BE(length, 2);
  return row;
}
