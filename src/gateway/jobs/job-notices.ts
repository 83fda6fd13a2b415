import type { Verbosity } from '../../config/types.js';
import { writeNoticeFields } from '../../notices/notice-json.js';
import { ByteWriter } from '../../values/byte-writer.js';
import type { Severity } from '../../wire/notice-fields.js';
import type { AnswerMemory, NoticeRing } from '../output/answer-memory.js';

export const RING_BYTES = 1024 * 1024;

/** The oldest notices leave a segment at a time. */
const SEGMENT_BYTES = 16 * 1024;

const NEWLINE = 0x0a;
const COMMA = 0x2c;
const LINE_END = Buffer.from('}\n');

interface NoticeSegment {
  /** One JSON object a line. */
  lines: Buffer;
  count: number;
}

export interface NoticePage {
  /** The notices as JSON, with commas between them and no brackets. */
  json: Buffer;
  next: number;
  /** Notices after the position asked for that the ring no longer holds. */
  omitted: number;
}

/** The newest notices of one job, numbered from 0, already as JSON bytes. Fewer are kept while memory is short. */
export class JobNotices implements NoticeRing {
  /** How many notices there have been. */
  next = 0;
  bytes = 0;
  private oldest = 0;
  private readonly segments: NoticeSegment[] = [];
  private open: ByteWriter | undefined;
  private openCount = 0;
  private lead: { target: string; bytes: Buffer } | undefined;

  /** `memory` counts the notices until `finish`. */
  constructor(private readonly memory: AnswerMemory) {}

  add(
    target: string,
    bytes: Buffer,
    start: number,
    end: number,
    severity: Severity,
    verbosity: Verbosity,
  ): void {
    if (target !== this.lead?.target)
      this.lead = { target, bytes: Buffer.from(`{"target":${JSON.stringify(target)},`) };
    const open = (this.open ??= new ByteWriter());
    const before = open.length;
    open.copy(this.lead.bytes);
    writeNoticeFields(open, bytes, start, end, severity, verbosity);
    open.copy(LINE_END);
    this.openCount++;
    this.next++;
    this.track(open.length - before);
    if (open.length >= SEGMENT_BYTES) this.seal();
  }

  /** Gives up the oldest segment. */
  shrink(): void {
    if (this.segments.length === 0) this.sealSegment();
    const { lines, count } = this.segments.shift()!;
    this.oldest += count;
    this.track(-lines.length);
  }

  /** Lets go of the room for further notices. */
  finish(): void {
    this.seal();
    this.lead = undefined;
    this.memory.forgetRing(this);
  }

  read(after: number): NoticePage {
    const { lines, next } = this.linesAfter(after);
    return { json: joinLines(lines), next, omitted: Math.max(0, this.oldest - after) };
  }

  /** A copy of the notices from the number `after` on, one a line, and how many of them the ring still holds. */
  linesAfter(after: number): { lines: Buffer; count: number; next: number } {
    this.seal();
    const pieces: Buffer[] = [];
    let skip = after - this.oldest;
    for (const { lines, count } of this.segments) {
      if (skip < count) pieces.push(lines.subarray(startOfLine(lines, skip)));
      skip -= count;
    }
    const next = Math.max(after, this.next);
    return { lines: Buffer.concat(pieces), count: next - Math.max(after, this.oldest), next };
  }

  private track(bytes: number): void {
    this.bytes += bytes;
    this.memory.trackRing(this, bytes);
  }

  private seal(): void {
    this.sealSegment();
    while (this.bytes > RING_BYTES) this.shrink();
  }

  private sealSegment(): void {
    if (!this.open) return;
    // Polling seals often, so a small last segment grows instead of being followed by another.
    const last =
      (this.segments.at(-1)?.lines.length ?? Infinity) < SEGMENT_BYTES / 2 ? this.segments.pop() : undefined;
    const chunks = [...(last ? [last.lines] : []), ...this.open.take()];
    this.segments.push({ lines: ownCopy(chunks), count: this.openCount + (last?.count ?? 0) });
    this.openCount = 0;
    // A writer that was kept would grow to chunks far larger than a shrunken ring.
    this.open = undefined;
  }
}

/** Turns lines of JSON, in place, into the items of an array. */
export function joinLines(lines: Buffer): Buffer {
  for (let at = lines.indexOf(NEWLINE); at >= 0; at = lines.indexOf(NEWLINE, at)) lines[at] = COMMA;
  return lines.subarray(0, -1);
}

export function startOfLine(lines: Buffer, line: number): number {
  let at = 0;
  for (let skipped = 0; skipped < line; skipped++) at = lines.indexOf(NEWLINE, at) + 1;
  return at;
}

/** Memory of its own, exactly as large as needed: a slice of a shared pool would keep all of that alive. */
export function ownCopy(chunks: Buffer[]): Buffer {
  const copy = Buffer.allocUnsafeSlow(chunks.reduce((sum, chunk) => sum + chunk.length, 0));
  chunks.reduce((at, chunk) => at + chunk.copy(copy, at), 0);
  return copy;
}
