import { ByteWriter } from '../../values/byte-writer.js';

/** A JSON text in pieces, so that rows are not copied into a string. */
export type JsonParts = (string | Buffer)[];

/** A piece this large is cheaper to hand to the socket than to copy. */
const WORTH_ITS_OWN_WRITE = 4096;

/** Joins the small pieces and leaves the large ones as they are. */
export function toChunks(parts: JsonParts): Buffer[] {
  const chunks: Buffer[] = [];
  const joined = new ByteWriter(16 * 1024);
  for (const part of parts) {
    if (typeof part === 'string') joined.text(part);
    else if (part.length < WORTH_ITS_OWN_WRITE) joined.copy(part);
    else chunks.push(...joined.take(), part);
  }
  return chunks.concat(joined.take());
}

/** Appends a JSON array of `items`. */
export function pushArray(parts: JsonParts, items: readonly JsonParts[]): void {
  parts.push('[');
  items.forEach((item, index) => {
    if (index > 0) parts.push(',');
    for (const part of item) parts.push(part);
  });
  parts.push(']');
}

export function byteLengthOf(parts: JsonParts): number {
  return parts.reduce((sum, part) => sum + Buffer.byteLength(part), 0);
}
