// What the load thread can be asked to do.
import type { CsvOptions } from '../../api/load.js';
import { encodeRows } from './binary-encoder.js';
import { CsvReader, type Converted } from './csv/reader.js';
import { rewritePiece, type Rewrite, type Rewritten, type RowPosition } from './csv/rewrite.js';
import { unescaped } from './csv/scanner.js';

/** The files that are arriving, by their upload's number. */
const readers = new Map<number, CsvReader>();

function bufferOf({ buffer, byteOffset, length }: Uint8Array): Buffer {
  return Buffer.from(buffer, byteOffset, length);
}

export const LOAD_TASKS = {
  read(piece: Uint8Array, upload: number, options: CsvOptions, isLast: boolean): Converted {
    if (!readers.has(upload)) readers.set(upload, new CsvReader(options));
    return readers.get(upload)!.read(bufferOf(piece), isLast);
  },

  forget(upload: number): void {
    readers.delete(upload);
  },

  rewrite(piece: Uint8Array, position: RowPosition, rewrite: Rewrite): Rewritten {
    return rewritePiece(bufferOf(piece), position, rewrite);
  },

  encode(rows: Uint8Array, types: number[]): { bytes: Uint8Array | undefined } {
    return { bytes: encodeRows(bufferOf(rows), types) };
  },

  /** Among the piece's whole rows, finds the first whose `fields` are `key`, as an error's detail prints one. */
  findKey(piece: Uint8Array, fields: number[], key: string): { index: number; rows: number; taken: number } {
    const taken = piece.lastIndexOf(0x0a) + 1;
    const rows = bufferOf(piece).toString('utf8', 0, taken).split('\n').slice(0, -1);
    const index = rows.findIndex((row) => {
      const values = row.split('\t');
      return fields.map((field) => unescaped(values[field]!).trim()).join(', ') === key;
    });
    return { index, rows: rows.length, taken };
  },
};

export type LoadTasks = typeof LOAD_TASKS;
