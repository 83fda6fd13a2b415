// One sink's folder in the spool. Segments are files of records, named by their first line. The checkpoint is the log
// position that the sink has reached.
import {
  closeSync,
  constants,
  ftruncateSync,
  mkdirSync,
  openSync,
  readdirSync,
  rmSync,
  statSync,
  writeSync,
} from 'node:fs';
import { join } from 'node:path';
import type { LogPosition, NoticeBlock } from '../../src/notices/notice-block.js';
import { errnoOf } from '../../src/telemetry/line-writer.js';
import { log } from '../supervisor-port.js';
import { blocksIn, buildRecord, findRecord, RECORD_HEADER_BYTES } from './record.js';

const SEGMENT_NAME = /^(\d{16})\.spool$/;
export const CHECKPOINT_NAME = 'checkpoint';
const LARGEST_SEGMENT_BYTES = 8 * 1024 * 1024;
const CHECKPOINT_BYTES = RECORD_HEADER_BYTES + 16;

interface SpoolSegment {
  path: string;
  firstLine: number;
  bytes: number;
}

export class SegmentStore {
  /** The log position after the last block on disk. */
  end: LogPosition = { line: 0, notice: 0 };
  bytes = 0;

  private list: SpoolSegment[] = [];
  /** The last segment's descriptor. A segment found at the start is never appended to, because its tail may be torn. */
  private appendFd: number | undefined;
  private checkpointFd: number | undefined;
  private checkpointLine = -1;
  /** The segment and the offset that replay has reached. */
  private reading: SpoolSegment | undefined;
  private readAt = 0;

  constructor(
    private readonly folder: string,
    readonly maxBytes: number,
    private readonly sink: string,
  ) {}

  get isEmpty(): boolean {
    return this.list.length === 0;
  }

  /** Finds what is on disk, and returns the log position to replay it from. */
  recover(): LogPosition {
    mkdirSync(this.folder, { recursive: true, mode: 0o700 });
    const names = readdirSync(this.folder).filter((name) => SEGMENT_NAME.test(name));
    this.list = names.sort().map((name) => {
      const path = join(this.folder, name);
      return { path, firstLine: parseInt(name, 10), bytes: statSync(path).size };
    });
    this.bytes = this.list.reduce((sum, { bytes }) => sum + bytes, 0);
    while (!this.isEmpty && !this.findEnd(this.list.at(-1)!)) this.remove(this.list.length - 1);

    const from = this.readCheckpoint() ?? this.findStart();
    if (!this.isEmpty && from.line < this.end.line) return from;
    this.clear();
    this.end = { line: 0, notice: 0 };
    return this.end;
  }

  /** Appends blocks as one record. Returns false if the spool is full. */
  append(blocks: NoticeBlock[]): boolean {
    const recordBytes = blocks.reduce((sum, { size }) => sum + size, RECORD_HEADER_BYTES);
    if (this.bytes + recordBytes + CHECKPOINT_BYTES > this.maxBytes) return false;
    const segmentBytes = Math.min(LARGEST_SEGMENT_BYTES, this.maxBytes / 8);
    if (this.appendFd === undefined || this.list.at(-1)!.bytes >= segmentBytes)
      this.startSegment(blocks[0]!.firstLine);

    const segment = this.list.at(-1)!;
    writeAll(this.appendFd!, buildRecord(blocks.map((block) => block.bytes)), segment.bytes);
    segment.bytes += recordBytes;
    this.bytes += recordBytes;
    this.end = blocks.at(-1)!.endPosition;
    return true;
  }

  /** Offers `take` the blocks that it has not taken, until it refuses one. Returns true if none is left. */
  replay(fromLine: number, take: (block: NoticeBlock) => boolean): boolean {
    for (const [index, segment] of this.list.entries()) {
      if (this.endLineOf(index) <= fromLine || segment.firstLine < (this.reading?.firstLine ?? 0)) continue;
      if (segment !== this.reading) [this.reading, this.readAt] = [segment, 0];
      if (this.readAt < segment.bytes && !this.replaySegment(segment, take)) return false;
    }
    return true;
  }

  /** Records that the sink is done with every line before `logPosition`, and deletes the segments that this frees. */
  checkpoint(logPosition: LogPosition): void {
    if (this.isEmpty) return;
    if (logPosition.line >= this.end.line) return this.clear();
    // Deleting first makes room for the checkpoint on a full disk. `readCheckpoint` allows for a crash in between.
    while (this.endLineOf(0) <= logPosition.line) this.remove(0);
    if (logPosition.line !== this.checkpointLine) this.writeCheckpoint(logPosition);
  }

  private endLineOf(index: number): number {
    return this.list[index + 1]?.firstLine ?? this.end.line;
  }

  private replaySegment(segment: SpoolSegment, take: (block: NoticeBlock) => boolean): boolean {
    let fd: number;
    try {
      fd = openSync(segment.path, 'r');
    } catch (error) {
      if (errnoOf(error) !== 'ENOENT') throw error;
      this.skipDamage(segment, segment.bytes);
      return true;
    }
    try {
      while (this.readAt < segment.bytes) {
        const record = findRecord(fd, this.readAt, segment.bytes);
        this.skipDamage(segment, record?.start ?? segment.bytes);
        if (!record) break;
        for (const block of blocksIn(record.payload)) if (!take(block)) return false;
        this.readAt = record.end;
      }
      return true;
    } finally {
      closeSync(fd);
    }
  }

  private skipDamage(segment: SpoolSegment, to: number): void {
    if (to === this.readAt) return;
    this.reportDamage(segment, this.readAt, to);
    this.readAt = to;
    if (segment === this.list.at(-1)) this.stopAppending();
  }

  private reportDamage({ path }: SpoolSegment, from: number, to: number): void {
    const fields = { sink: this.sink, file: path, offset: from, bytes: to - from };
    log('warn', fields, 'a torn or damaged part of the notice spool is skipped');
  }

  /** Sets `end` from the segment's last intact record, and cuts off a torn tail. Returns false if no record is intact. */
  private findEnd(segment: SpoolSegment): boolean {
    const fd = openSync(segment.path, 'r+');
    try {
      let intactBytes = 0;
      for (let record; (record = findRecord(fd, intactBytes, segment.bytes)); intactBytes = record.end) {
        for (const block of blocksIn(record.payload)) this.end = block.endPosition;
      }
      if (intactBytes < segment.bytes) {
        this.reportDamage(segment, intactBytes, segment.bytes);
        ftruncateSync(fd, intactBytes);
      }
      this.bytes -= segment.bytes - intactBytes;
      segment.bytes = intactBytes;
      return intactBytes > 0;
    } finally {
      closeSync(fd);
    }
  }

  private findStart(): LogPosition {
    for (const { path, bytes } of this.list) {
      const payload = readFirstRecord(path, bytes);
      const [block] = payload ? blocksIn(payload) : [];
      if (block) return { line: block.firstLine, notice: block.firstNotice };
    }
    return this.end;
  }

  /** Segments are deleted only when the sink is done with them, so a checkpoint before the first segment is stale. */
  private readCheckpoint(): LogPosition | undefined {
    const path = join(this.folder, CHECKPOINT_NAME);
    if (this.isEmpty || !statSync(path, { throwIfNoEntry: false })) return undefined;
    const payload = readFirstRecord(path, CHECKPOINT_BYTES);
    const logPosition = payload && { line: payload.readDoubleLE(0), notice: payload.readDoubleLE(8) };
    return logPosition && logPosition.line >= this.list[0]!.firstLine ? logPosition : undefined;
  }

  private writeCheckpoint({ line, notice }: LogPosition): void {
    const payload = Buffer.alloc(CHECKPOINT_BYTES - RECORD_HEADER_BYTES);
    payload.writeDoubleLE(line, 0);
    payload.writeDoubleLE(notice, 8);
    this.checkpointFd ??= openSync(
      join(this.folder, CHECKPOINT_NAME),
      constants.O_WRONLY | constants.O_CREAT,
      0o600,
    );
    writeSync(this.checkpointFd, buildRecord([payload]), 0, CHECKPOINT_BYTES, 0);
    this.checkpointLine = line;
  }

  private startSegment(firstLine: number): void {
    this.stopAppending();
    const path = join(this.folder, `${String(firstLine).padStart(16, '0')}.spool`);
    mkdirSync(this.folder, { recursive: true, mode: 0o700 });
    this.appendFd = openSync(path, 'w', 0o600);
    this.list.push({ path, firstLine, bytes: 0 });
  }

  private stopAppending(): void {
    const fd = this.appendFd;
    this.appendFd = undefined;
    if (fd !== undefined) closeSync(fd);
  }

  private remove(index: number): void {
    const segment = this.list[index]!;
    if (index === this.list.length - 1) this.stopAppending();
    rmSync(segment.path, { force: true });
    this.list.splice(index, 1);
    this.bytes -= segment.bytes;
  }

  private clear(): void {
    while (!this.isEmpty) this.remove(0);
    if (this.checkpointFd !== undefined) closeSync(this.checkpointFd);
    this.checkpointFd = this.reading = undefined;
    this.checkpointLine = -1;
    rmSync(join(this.folder, CHECKPOINT_NAME), { force: true });
  }
}

/** A record that fails half-way is overwritten by the next try, which holds the same blocks or more. */
function writeAll(fd: number, bytes: Buffer, position: number): void {
  for (let done = 0; done < bytes.length;)
    done += writeSync(fd, bytes, done, bytes.length - done, position + done);
}

function readFirstRecord(path: string, size: number): Buffer | undefined {
  const fd = openSync(path, 'r');
  try {
    return findRecord(fd, 0, size)?.payload;
  } finally {
    closeSync(fd);
  }
}
