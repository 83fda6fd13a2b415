import type { ValueWriter } from './byte-writer.js';

const HEX_PIECE_BYTES = 16 * 1024;

/** Writes binary data as `opening` and then hexadecimal digits, which is the form of a bytea. */
export function hexWriter(opening: string): ValueWriter {
  const openingBytes = Buffer.from(opening);
  return (out, source, start, end) => {
    out.copy(openingBytes);
    for (let from = start; from < end; from += HEX_PIECE_BYTES) {
      out.text(source.toString('hex', from, Math.min(end, from + HEX_PIECE_BYTES)));
    }
  };
}
