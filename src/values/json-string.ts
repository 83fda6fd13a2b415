// Escapes bytes for a JSON string. The result equals JSON.stringify(bytes.toString()), but no string is made.
import type { ByteWriter } from './byte-writer.js';

const QUOTE = 0x22;
const BACKSLASH = 0x5c;

/** `\u001f` is the most that one byte can become. */
export const MAX_ESCAPE_GROWTH = 6;

/** Long text is escaped in pieces, so that room for the worst case stays small. */
const PIECE_BYTES = 1024;

const ESCAPES: Buffer[] = Array.from({ length: BACKSLASH + 1 }, (_, code) =>
  Buffer.from(JSON.stringify(String.fromCharCode(code)).slice(1, -1)),
);

/** A buffer larger than this must not be kept alive for the sake of its view. */
const LARGEST_KEPT_BYTES = 4 * 1024 * 1024;

let viewed: Buffer | undefined;
let lastView: DataView = new DataView(new ArrayBuffer(0));
const largeViews = new WeakMap<Buffer, DataView>();

/** A view of the same memory. Nearly every call is for the one read buffer, so the last view is kept. */
export function viewOf(bytes: Buffer): DataView {
  return bytes === viewed ? lastView : viewOfAnother(bytes);
}

function viewOfAnother(bytes: Buffer): DataView {
  if (bytes.length <= LARGEST_KEPT_BYTES) {
    viewed = bytes;
    lastView = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
    return lastView;
  }
  let view = largeViews.get(bytes);
  if (!view) largeViews.set(bytes, (view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length)));
  return view;
}

/** Whether none of four bytes is a control character, a quote, a backslash or outside ASCII. */
export function isPlainWord(word: number): boolean {
  const belowSpace = (word - 0x20202020) | 0;
  const quotes = ((word ^ 0x22222222) - 0x01010101) | 0;
  const backslashes = ((word ^ 0x5c5c5c5c) - 0x01010101) | 0;
  return ((word | belowSpace | quotes | backslashes) & 0x80808080) === 0;
}

/** The length of the UTF-8 sequence at `at`; or, negated, how many bytes one U+FFFD replaces. */
export function sequenceLength(source: Uint8Array, at: number, end: number): number {
  const lead = source[at]!;
  if (lead < 0xc2 || lead > 0xf4) return -1;
  const length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and code points past U+10FFFF.
  let lowest = lead === 0xe0 ? 0xa0 : lead === 0xf0 ? 0x90 : 0x80;
  let highest = lead === 0xed ? 0x9f : lead === 0xf4 ? 0x8f : 0xbf;
  for (let index = 1; index < length; index++) {
    if (at + index >= end || source[at + index]! < lowest || source[at + index]! > highest) return -index;
    lowest = 0x80;
    highest = 0xbf;
  }
  return length;
}

/** How many bytes the escaping of ASCII characters adds. */
export function escapeGrowth(source: Buffer, start: number, end: number): number {
  const view = viewOf(source);
  let growth = 0;
  for (let at = start; at < end; at++) {
    while (at + 5 <= end && isPlainWord(view.getInt32(at, true))) at += 4;
    growth += (ESCAPES[source[at]!]?.length ?? 1) - 1;
  }
  return growth;
}

/** Writes `source[start..end)` escaped, without quotes. Invalid UTF-8 becomes U+FFFD. */
export function writeEscaped(out: ByteWriter, source: Buffer, start: number, end: number): void {
  let from = start;
  while (from < end) {
    const stop = Math.min(end, from + PIECE_BYTES);
    out.reserve((stop - from) * MAX_ESCAPE_GROWTH);
    from = escapePiece(out, source, from, stop, end);
  }
}

export function writeJsonString(out: ByteWriter, source: Buffer, start: number, end: number): void {
  out.byte(QUOTE);
  writeEscaped(out, source, start, end);
  out.byte(QUOTE);
}

/** Escapes up to `stop`, or just past it to finish a character, and returns where it got to. */
function escapePiece(out: ByteWriter, source: Buffer, start: number, stop: number, end: number): number {
  const sourceView = viewOf(source);
  const { bytes, view } = out;
  let { at } = out;
  let from = start;
  while (from < stop) {
    while (from + 4 <= stop) {
      const word = sourceView.getInt32(from, true);
      if (!isPlainWord(word)) break;
      view.setInt32(at, word, true);
      from += 4;
      at += 4;
    }
    if (from === stop) break;

    const byte = source[from]!;
    if (byte >= 0x80) {
      const length = sequenceLength(source, from, end);
      if (length > 0) {
        for (let left = length; left > 0; left--) bytes[at++] = source[from++]!;
      } else {
        bytes[at++] = 0xef;
        bytes[at++] = 0xbf;
        bytes[at++] = 0xbd;
        from -= length;
      }
    } else if (byte >= 0x20 && byte !== QUOTE && byte !== BACKSLASH) {
      bytes[at++] = byte;
      from++;
    } else {
      const escape = ESCAPES[byte]!;
      for (let index = 0; index < escape.length; index++) bytes[at++] = escape[index]!;
      from++;
    }
  }
  out.at = at;
  return from;
}
