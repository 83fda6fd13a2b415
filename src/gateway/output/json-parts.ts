import { ByteWriter } from '../../values/byte-writer.js';

/** A JSON text in pieces, so that rows are not copied into a string. */
export type JsonParts = (string | Buffer)[];

/** A piece this large is cheaper to hand to the socket than to copy. */
const WORTH_ITS_OWN_WRITE = 4096;

/** Joins the small pieces and leaves the large ones as they are. */
export function toChunks(parts: JsonParts): Buffer[] {
  const chunks: Buffer[] = [];
  const joined = new ByteWriter(16 * 1024);
  // Each write of a string is a call into native code, so neighbours are written as one.
  let text = '';
  for (const part of parts) {
    if (typeof part === 'string' && text.length < WORTH_ITS_OWN_WRITE) {
      text += part;
      continue;
    }
    joined.text(text);
    text = typeof part === 'string' ? part : '';
    if (typeof part === 'string') continue;
    if (part.length < WORTH_ITS_OWN_WRITE) joined.copy(part);
    else chunks.push(...joined.take(), part);
  }
  joined.text(text);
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
