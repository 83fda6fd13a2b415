// Copies and compares several bytes at a time, for runs too short to pay for a call into native code.
import { isPlainWord } from '../values/json-string.js';

/** A double moves eight bytes at once. Only a NaN can change on the way, and valid UTF-8 never encodes one. */
export const DOUBLE_BYTES = 8;

/** Copies `length` bytes, which must be eight or more. Returns false, with the copy unfinished, at a NaN. */
export function copyDoubles(
  source: DataView,
  from: number,
  target: DataView,
  to: number,
  length: number,
): boolean {
  const last = length - DOUBLE_BYTES;
  for (let done = 0; done < length; done += DOUBLE_BYTES) {
    const at = done < last ? done : last;
    const double = source.getFloat64(from + at, true);
    if (Number.isNaN(double)) return false;
    target.setFloat64(to + at, double, true);
  }
  return true;
}

/** Whether two runs of notice fields are equal. Bytes that encode a NaN give a false negative, which only costs time. */
export function bytesEqual(view: DataView, one: number, other: number, length: number): boolean {
  let done = 0;
  for (; done + DOUBLE_BYTES <= length; done += DOUBLE_BYTES) {
    if (view.getFloat64(one + done, true) !== view.getFloat64(other + done, true)) return false;
  }
  for (; done < length; done++) if (view.getUint8(one + done) !== view.getUint8(other + done)) return false;
  return true;
}

/** Copies text until a word needs JSON escaping, and returns the number of bytes copied. */
export function copyUnescaped(
  source: DataView,
  from: number,
  target: DataView,
  to: number,
  length: number,
): number {
  let done = 0;
  for (; done + 16 <= length; done += 16) {
    const first = source.getInt32(from + done, true);
    const second = source.getInt32(from + done + 4, true);
    const third = source.getInt32(from + done + 8, true);
    const fourth = source.getInt32(from + done + 12, true);
    if (!(isPlainWord(first) && isPlainWord(second) && isPlainWord(third) && isPlainWord(fourth))) break;
    target.setInt32(to + done, first, true);
    target.setInt32(to + done + 4, second, true);
    target.setInt32(to + done + 8, third, true);
    target.setInt32(to + done + 12, fourth, true);
  }
  for (; done < length && length >= 4; done += 4) {
    // The last word overlaps the one before it.
    const at = Math.min(done, length - 4);
    const word = source.getInt32(from + at, true);
    if (!isPlainWord(word)) return done;
    target.setInt32(to + at, word, true);
  }
  return Math.min(done, length);
}
