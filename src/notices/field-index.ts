// Finds the fields of a notice in one pass, and writes them as JSON members.
import type { Verbosity } from '../config/types.js';
import type { ByteWriter } from '../values/byte-writer.js';
import { viewOf, writeEscaped } from '../values/json-string.js';
import { copyUnescaped } from './byte-copy.js';

export const CODE = 0x43; // C
export const MESSAGE = 0x4d; // M
const LINE = 0x4c; // L
const QUOTE = 0x22;

/** Constant text, stored as 32-bit words because a short native copy costs more than storing each word. */
export class ByteLiteral {
  readonly length: number;
  private readonly words: Int32Array;

  constructor(text: string) {
    this.length = Buffer.byteLength(text);
    const padded = Buffer.alloc(Math.ceil(this.length / 4) * 4);
    padded.write(text);
    this.words = Int32Array.from({ length: padded.length / 4 }, (_, index) => padded.readInt32LE(index * 4));
  }

  writeTo(out: ByteWriter): void {
    const { words } = this;
    out.reserve(words.length * 4);
    const { view, at } = out;
    for (let index = 0; index < words.length; index++) view.setInt32(at + index * 4, words[index]!, true);
    out.at = at + this.length;
  }
}

interface OptionalField {
  type: number;
  key: ByteLiteral;
}

function field(letter: string, name: string): OptionalField {
  const type = letter.charCodeAt(0);
  return { type, key: new ByteLiteral(type === LINE ? `,"${name}":` : `,"${name}":"`) };
}

const DETAIL_AND_HINT = [field('D', 'detail'), field('H', 'hint')];

/** The fields that each verbosity adds. The internal query is in no list, because it is SQL text. */
export const OPTIONAL_FIELDS: Record<Verbosity, OptionalField[]> = {
  terse: [],
  default: DETAIL_AND_HINT,
  verbose: [
    ...DETAIL_AND_HINT,
    field('W', 'context'),
    field('s', 'schema'),
    field('t', 'table'),
    field('c', 'column'),
    field('d', 'dataType'),
    field('n', 'constraint'),
    field('F', 'file'),
    field('L', 'line'),
    field('R', 'routine'),
  ],
};

/** For a field longer than this, the native call to `indexOf` is faster than the loop. */
const LONG_FIELD_BYTES = 96;

/** Text beyond this length goes to `writeEscaped`, which reserves room piece by piece. */
const LONGEST_PLAIN_COPY_BYTES = 16 * 1024;

function findNul(bytes: Buffer, view: DataView, from: number, end: number): number {
  const lastWord = Math.min(end - 4, from + LONG_FIELD_BYTES);
  let at = from;
  for (; at <= lastWord; at += 4) {
    const word = view.getInt32(at, true);
    const zeros = (word - 0x01010101) & ~word & 0x80808080;
    if (zeros !== 0) return at + ((31 - Math.clz32(zeros & -zeros)) >> 3);
  }
  if (at + 4 <= end) return bytes.indexOf(0, at);
  while (at < end && bytes[at] !== 0) at++;
  return at;
}

/**
 * The offsets of the fields in the last NoticeResponse body read. One index is reused, so that a notice costs no
 * object.
 */
export class NoticeFieldIndex {
  private bytes: Buffer = Buffer.alloc(0);
  private view = viewOf(this.bytes);
  readonly starts = new Int32Array(256);
  readonly ends = new Int32Array(256);
  /** For each field type, the number of the last body that had it. Numbering the bodies saves clearing the tables. */
  private readonly seenIn = new Float64Array(256);
  private bodyNumber = 0;

  /** The body must be terminated, as every one from a backend is. */
  read(bytes: Buffer, start: number, end: number): void {
    if (bytes !== this.bytes) [this.bytes, this.view] = [bytes, viewOf(bytes)];
    const { view, starts, ends, seenIn } = this;
    const bodyNumber = ++this.bodyNumber;
    let at = start;
    while (at < end && bytes[at] !== 0) {
      const type = bytes[at++]!;
      seenIn[type] = bodyNumber;
      starts[type] = at;
      at = findNul(bytes, view, at, end);
      ends[type] = at++;
    }
  }

  has(type: number): boolean {
    return this.seenIn[type] === this.bodyNumber;
  }

  text(type: number): Buffer {
    return this.bytes.subarray(this.starts[type], this.ends[type]);
  }

  /** Writes the field escaped, or nothing if it is missing, and then the closing quote. */
  writeText(out: ByteWriter, type: number): void {
    if (this.has(type)) {
      const start = this.starts[type]!;
      const end = this.ends[type]!;
      const length = Math.min(end - start, LONGEST_PLAIN_COPY_BYTES);
      out.reserve(length);
      const copied = copyUnescaped(this.view, start, out.view, out.at, length);
      out.at += copied;
      if (start + copied < end) writeEscaped(out, this.bytes, start + copied, end);
    }
    out.byte(QUOTE);
  }

  /** Writes those of `fields` that the body has, each after a comma. */
  writeOptional(out: ByteWriter, fields: OptionalField[]): void {
    for (const { type, key } of fields) {
      if (!this.has(type) || (type === LINE && !this.isNumber(type))) continue;
      key.writeTo(out);
      if (type === LINE) out.copy(this.bytes, this.starts[type], this.ends[type]);
      else this.writeText(out, type);
    }
  }

  /** Whether the field is a JSON number as it stands, and small enough for an int4. */
  private isNumber(type: number): boolean {
    const { bytes } = this;
    const start = this.starts[type]!;
    const length = this.ends[type]! - start;
    if (length === 0 || length > 9 || (length > 1 && bytes[start] === 0x30)) return false;
    for (let at = start; at < start + length; at++) if (bytes[at]! < 0x30 || bytes[at]! > 0x39) return false;
    return true;
  }
}
