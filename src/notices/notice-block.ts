// A notice block holds the raw notices that came from one source in one socket read, or else stands for one gap line. A
// block refers to nothing outside itself, so it moves between rings and the spool as plain bytes. Changing this layout,
// the order of VERBOSITIES or the numbers of Severity changes the spool's format.
import { VERBOSITIES, type Verbosity } from '../config/types.js';
import { MAX_ESCAPE_GROWTH, viewOf } from '../values/json-string.js';
import type { Severity } from '../wire/notice-fields.js';
import { copyDoubles, DOUBLE_BYTES } from './byte-copy.js';
import { LINE_OVERHEAD_BYTES } from './lines.js';

const Offset = {
  size: 0,
  count: 4,
  firstLine: 8,
  firstNotice: 16,
  time: 24,
  dropped: 32,
  sourceJsonBytes: 40,
  verbosity: 42,
} as const;
const HEADER_BYTES = 44;

/** V8 copies shared memory a byte at a time unless source and target have the same offset modulo this number. */
export const ALIGNMENT = 8;
const NATIVE_COPY_BYTES = 512;

/** Each body follows a word that holds its length, the padding before it and its severity. */
const WORD_BYTES = 4;
export const NOTICE_OVERHEAD_BYTES = WORD_BYTES + ALIGNMENT - 1;

/** A position in a sink's log: how many lines come before it, and how many of those are notices. */
export interface LogPosition {
  line: number;
  notice: number;
}

export function blockOverhead(sourceJson: Buffer): number {
  return HEADER_BYTES + sourceJson.length + ALIGNMENT;
}

/** The most bytes that a notice can take as a line. */
export function worstLineBytes(bodyBytes: number, sourceJsonBytes: number): number {
  return (
    (bodyBytes + NOTICE_OVERHEAD_BYTES + ALIGNMENT) * MAX_ESCAPE_GROWTH +
    sourceJsonBytes +
    LINE_OVERHEAD_BYTES
  );
}

export type NoticeVisitor = (bytes: Buffer, start: number, end: number, severity: Severity) => void;

/** A read-only view of the block that begins at `start`. */
export class NoticeBlock {
  constructor(
    private readonly memory: Buffer,
    private readonly view: DataView,
    readonly start: number,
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

  /** The number of drops that a gap block reports, or 0 for a block of notices. */
  get dropped(): number {
    return this.view.getFloat64(this.start + Offset.dropped, true);
  }

  get verbosity(): Verbosity {
    return VERBOSITIES[this.view.getUint8(this.start + Offset.verbosity)]!;
  }

  get sourceJson(): Buffer {
    return this.memory.subarray(this.start + HEADER_BYTES, this.start + HEADER_BYTES + this.sourceJsonBytes);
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

  get endPosition(): LogPosition {
    return { line: this.endLine, notice: this.firstNotice + this.count };
  }

  /** The most bytes that the block's lines can take. The bound never exceeds the sum of its notices' `worstLineBytes`. */
  get worstLineBytes(): number {
    const { sourceJsonBytes } = this;
    const bodiesBytes = this.size - HEADER_BYTES - sourceJsonBytes;
    return bodiesBytes * MAX_ESCAPE_GROWTH + this.lines * (sourceJsonBytes + LINE_OVERHEAD_BYTES);
  }

  forEachNotice(visit: NoticeVisitor): void {
    const { memory, view } = this;
    let at = this.start + HEADER_BYTES + this.sourceJsonBytes;
    for (let left = this.count; left > 0; left--) {
      const word = view.getInt32(at, true);
      const start = at + WORD_BYTES + ((word >> 3) & 7);
      at = start + (word >> 6);
      visit(memory, start, at, (word & 7) as Severity);
    }
  }

  private get sourceJsonBytes(): number {
    return this.view.getUint16(this.start + Offset.sourceJsonBytes, true);
  }
}

/** Builds one block after another in `memory`. The caller makes sure that there is room. */
export class NoticeBlockWriter {
  /** The offset at which the next notice is written. */
  at = 0;
  private start = 0;
  private count = 0;
  private readonly view: DataView;

  constructor(private readonly memory: Buffer) {
    this.view = new DataView(memory.buffer, memory.byteOffset, memory.length);
  }

  begin(
    start: number,
    logPosition: LogPosition,
    time: number,
    sourceJson: Buffer,
    verbosity: Verbosity,
  ): void {
    const { view } = this;
    view.setFloat64(start + Offset.firstLine, logPosition.line, true);
    view.setFloat64(start + Offset.firstNotice, logPosition.notice, true);
    view.setFloat64(start + Offset.time, time, true);
    view.setUint16(start + Offset.sourceJsonBytes, sourceJson.length, true);
    view.setUint16(start + Offset.verbosity, VERBOSITIES.indexOf(verbosity), true);
    this.memory.set(sourceJson, start + HEADER_BYTES);
    this.start = start;
    this.at = start + HEADER_BYTES + sourceJson.length;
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

  /** Completes the block and returns its size. A block that has `dropped` and no notices is a gap. */
  finish(dropped: number = 0): number {
    const { view, start } = this;
    const size = (this.at - start + ALIGNMENT - 1) & -ALIGNMENT;
    view.setUint32(start + Offset.size, size, true);
    view.setUint32(start + Offset.count, this.count, true);
    view.setFloat64(start + Offset.dropped, dropped, true);
    return size;
  }
}
