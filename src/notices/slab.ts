// A slab holds raw notices that came from one source in one read, or else stands for one gap line.
// It needs nothing outside itself, so it moves between rings and the spool as plain bytes.
// Changing this layout, the order of VERBOSITIES or the numbers of Severity changes the spool's format.
import { VERBOSITIES, type Verbosity } from '../config/types.js';
import { MAX_ESCAPE_GROWTH, viewOf } from '../values/json-string.js';
import type { Severity } from '../wire/notice-fields.js';
import { LINE_OVERHEAD_BYTES } from './lines.js';
import { copyDoubles, DOUBLE_BYTES } from './words.js';

const Offset = {
  size: 0,
  count: 4,
  firstLine: 8,
  firstNotice: 16,
  time: 24,
  dropped: 32,
  membersBytes: 40,
  verbosity: 42,
} as const;
const HEADER_BYTES = 44;

/** V8 copies shared memory a byte at a time unless both ends are aligned alike, to this. */
export const ALIGNMENT = 8;
const NATIVE_COPY_BYTES = 512;

/** Each body follows a word that holds its length, the padding before it and its severity. */
const WORD_BYTES = 4;
export const NOTICE_OVERHEAD_BYTES = WORD_BYTES + ALIGNMENT - 1;

/** A place in a sink's stream: how many lines come before it, and how many of those are notices. */
export interface Place {
  line: number;
  notice: number;
}

export function slabOverhead(members: Buffer): number {
  return HEADER_BYTES + members.length + ALIGNMENT;
}

/** The most that a notice can grow to as a line. */
export function worstLineBytes(bodyBytes: number, membersBytes: number): number {
  return (
    (bodyBytes + NOTICE_OVERHEAD_BYTES + ALIGNMENT) * MAX_ESCAPE_GROWTH + membersBytes + LINE_OVERHEAD_BYTES
  );
}

export type NoticeVisitor = (bytes: Buffer, start: number, end: number, severity: Severity) => void;

/** Reads the slab at `start`. */
export class Slab {
  constructor(
    private readonly memory: Buffer,
    private readonly view: DataView,
    private readonly start: number,
  ) {}

  get size(): number {
    return this.view.getUint32(this.start + Offset.size, true);
  }

  get count(): number {
    return this.view.getUint32(this.start + Offset.count, true);
  }

  get firstLine(): number {
    return this.view.getFloat64(this.start + Offset.firstLine, true);
  }

  get firstNotice(): number {
    return this.view.getFloat64(this.start + Offset.firstNotice, true);
  }

  get time(): number {
    return this.view.getFloat64(this.start + Offset.time, true);
  }

  /** More than 0 for a gap. */
  get dropped(): number {
    return this.view.getFloat64(this.start + Offset.dropped, true);
  }

  get verbosity(): Verbosity {
    return VERBOSITIES[this.view.getUint8(this.start + Offset.verbosity)]!;
  }

  get members(): Buffer {
    return this.memory.subarray(this.start + HEADER_BYTES, this.start + HEADER_BYTES + this.membersBytes);
  }

  get bytes(): Buffer {
    return this.memory.subarray(this.start, this.start + this.size);
  }

  get lines(): number {
    return this.dropped > 0 ? 1 : this.count;
  }

  get endLine(): number {
    return this.firstLine + this.lines;
  }

  get endPlace(): Place {
    return { line: this.endLine, notice: this.firstNotice + this.count };
  }

  /** Never more than the sum of its notices' `worstLineBytes`. */
  get worstLineBytes(): number {
    const { membersBytes } = this;
    const bodiesBytes = this.size - HEADER_BYTES - membersBytes;
    return bodiesBytes * MAX_ESCAPE_GROWTH + this.lines * (membersBytes + LINE_OVERHEAD_BYTES);
  }

  forEachNotice(visit: NoticeVisitor): void {
    const { memory, view } = this;
    let at = this.start + HEADER_BYTES + this.membersBytes;
    for (let left = this.count; left > 0; left--) {
      const word = view.getInt32(at, true);
      const start = at + WORD_BYTES + ((word >> 3) & 7);
      at = start + (word >> 6);
      visit(memory, start, at, (word & 7) as Severity);
    }
  }

  private get membersBytes(): number {
    return this.view.getUint16(this.start + Offset.membersBytes, true);
  }
}

/** Builds one slab after another in `memory`. The caller makes sure that there is room. */
export class SlabWriter {
  /** Where the next notice goes. */
  at = 0;
  private start = 0;
  private count = 0;
  private readonly view: DataView;

  constructor(private readonly memory: Buffer) {
    this.view = new DataView(memory.buffer, memory.byteOffset, memory.length);
  }

  begin(start: number, place: Place, time: number, members: Buffer, verbosity: Verbosity): void {
    const { view } = this;
    view.setFloat64(start + Offset.firstLine, place.line, true);
    view.setFloat64(start + Offset.firstNotice, place.notice, true);
    view.setFloat64(start + Offset.time, time, true);
    view.setUint16(start + Offset.membersBytes, members.length, true);
    view.setUint16(start + Offset.verbosity, VERBOSITIES.indexOf(verbosity), true);
    this.memory.set(members, start + HEADER_BYTES);
    this.start = start;
    this.at = start + HEADER_BYTES + members.length;
    this.count = 0;
  }

  add(bytes: Buffer, start: number, end: number, severity: Severity): void {
    const length = end - start;
    let to = this.at + WORD_BYTES;
    let padding = 0;
    const isShort = length >= DOUBLE_BYTES && length < NATIVE_COPY_BYTES;
    if (!isShort || !copyDoubles(viewOf(bytes), start, this.view, to, length)) {
      padding = (bytes.byteOffset + start - to) & (ALIGNMENT - 1);
      to += padding;
      bytes.copy(this.memory, to, start, end);
    }
    this.view.setInt32(this.at, (length << 6) | (padding << 3) | severity, true);
    this.at = to + length;
    this.count++;
  }

  /** Returns the slab's size. With `dropped`, a slab without notices is a gap. */
  finish(dropped: number = 0): number {
    const { view, start } = this;
    const size = (this.at - start + ALIGNMENT - 1) & -ALIGNMENT;
    view.setUint32(start + Offset.size, size, true);
    view.setUint32(start + Offset.count, this.count, true);
    view.setFloat64(start + Offset.dropped, dropped, true);
    return size;
  }
}
