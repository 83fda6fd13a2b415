// How a statement's rows are encoded, as plain data that can be sent to another thread.
import { ByteWriter } from './byte-writer.js';
import { copyEncoder } from './copy-text.js';
import { csvEncoder } from './csv.js';
import { RowEncoder, type PgColumn, type ValueFormat } from './row-encoder.js';

export type RowEncoding =
  | { kind: 'json'; columns: PgColumn[]; format: ValueFormat; isoDates: boolean }
  | { kind: 'csv'; columns: PgColumn[]; escapeFormulas: boolean; lead: string | undefined }
  | { kind: 'copy'; columns: PgColumn[]; lead: string };

export interface EncodedRow {
  chunks: Buffer[];
  /** For COPY, the first column with a date that is not in ISO style. */
  nonIsoColumn?: PgColumn;
}

/** Each chunk costs the thread that receives it some time, so they are few. */
const CHUNK_BYTES = 1024 * 1024;

/** Encodes one DataRow body. Each chunk has its memory to itself, so that it can be transferred. */
export function encodeLargeRow(encoding: RowEncoding, row: Buffer): EncodedRow {
  let nonIsoColumn: PgColumn | undefined;
  const encoder =
    encoding.kind === 'json'
      ? new RowEncoder(encoding.columns, encoding.format, encoding)
      : encoding.kind === 'csv'
        ? csvEncoder(encoding.columns, encoding.escapeFormulas, encoding.lead)
        : copyEncoder(encoding.columns, encoding.lead, (column) => (nonIsoColumn ??= column));
  const out = new ByteWriter(CHUNK_BYTES, CHUNK_BYTES);
  encoder.write(out, row, 0, row.length);
  return { chunks: out.take(), nonIsoColumn };
}
