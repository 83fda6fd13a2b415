import type { Verbosity } from '../../config/types.js';
import { writeNoticeFields } from '../../notices/notice-json.js';
import { ByteWriter } from '../../values/byte-writer.js';
import type { Severity } from '../../wire/notice-fields.js';

const RING_BYTES = 1024 * 1024;

/** The oldest notices leave a segment at a time. */
const SEGMENT_BYTES = 32 * 1024;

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

/** The newest notices of one job, numbered from 0, already as JSON bytes. */
export class JobNotices {
  /** How many notices there have been. */
  next = 0;
  bytes = 0;
  private oldest = 0;
  private readonly segments: NoticeSegment[] = [];
  private open: ByteWriter | undefined;
  private openCount = 0;
  private lead: { target: string; bytes: Buffer } | undefined;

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
    open.copy(this.lead.bytes);
    writeNoticeFields(open, bytes, start, end, severity, verbosity);
    open.copy(LINE_END);
    this.openCount++;
    this.next++;
    if (open.length >= SEGMENT_BYTES) this.seal();
  }

  /** Lets go of the room for further notices. */
  finish(): void {
    this.seal();
    this.open = undefined;
    this.lead = undefined;
  }

  read(after: number): NoticePage {
    this.seal();
    const pieces: Buffer[] = [];
    let skip = after - this.oldest;
    for (const { lines, count } of this.segments) {
      if (skip < count) pieces.push(lines.subarray(startOfLine(lines, skip)));
      skip -= count;
    }
    const json = Buffer.concat(pieces);
    for (let at = json.indexOf(NEWLINE); at >= 0; at = json.indexOf(NEWLINE, at)) json[at] = COMMA;
    return {
      json: json.subarray(0, -1),
      next: Math.max(after, this.next),
      omitted: Math.max(0, this.oldest - after),
    };
  }

  private seal(): void {
    if (!this.open || this.openCount === 0) return;
    // Polling seals often, so a small last segment grows instead of being followed by another.
    const last =
      (this.segments.at(-1)?.lines.length ?? Infinity) < SEGMENT_BYTES / 2 ? this.segments.pop() : undefined;
    this.bytes += this.open.length;
    const chunks = [...(last ? [last.lines] : []), ...this.open.take()];
    this.segments.push({ lines: ownCopy(chunks), count: this.openCount + (last?.count ?? 0) });
    this.openCount = 0;
    while (this.bytes > RING_BYTES) {
      const { lines, count } = this.segments.shift()!;
      this.bytes -= lines.length;
      this.oldest += count;
    }
  }
}

function startOfLine(lines: Buffer, line: number): number {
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
