// One sink's folder in the spool: files of records, named by their first line, and the place that the sink has reached.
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
import type { Place, Slab } from '../../src/notices/slab.js';
import { errnoOf } from '../../src/telemetry/line-writer.js';
import { log } from '../report.js';
import { buildRecord, findRecord, RECORD_HEADER_BYTES, slabsIn } from './record.js';

const SEGMENT_NAME = /^(\d{16})\.spool$/;
export const CHECKPOINT_NAME = 'checkpoint';
const LARGEST_SEGMENT_BYTES = 8 * 1024 * 1024;
const CHECKPOINT_BYTES = RECORD_HEADER_BYTES + 16;

interface Segment {
  path: string;
  firstLine: number;
  bytes: number;
}

export class Segments {
  /** The place after the last slab on disk. */
  end: Place = { line: 0, notice: 0 };
  bytes = 0;

  private list: Segment[] = [];
  /** The last segment's descriptor. A segment found at the start is never added to, since its tail may be torn. */
  private appendFd: number | undefined;
  private checkpointFd: number | undefined;
  private checkpointLine = -1;
  /** Where replay has got to. */
  private reading: Segment | undefined;
  private readAt = 0;

  constructor(
    private readonly folder: string,
    readonly maxBytes: number,
    private readonly sink: string,
  ) {}

  get isEmpty(): boolean {
    return this.list.length === 0;
  }

  /** Finds what is on disk, and returns the place to replay it from. */
  recover(): Place {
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

  /** Adds slabs as one record. False means that the spool is full. */
  append(slabs: Slab[]): boolean {
    const recordBytes = slabs.reduce((sum, { size }) => sum + size, RECORD_HEADER_BYTES);
    if (this.bytes + recordBytes + CHECKPOINT_BYTES > this.maxBytes) return false;
    const segmentBytes = Math.min(LARGEST_SEGMENT_BYTES, this.maxBytes / 8);
    if (this.appendFd === undefined || this.list.at(-1)!.bytes >= segmentBytes)
      this.startSegment(slabs[0]!.firstLine);

    const segment = this.list.at(-1)!;
    writeAll(this.appendFd!, buildRecord(slabs.map((slab) => slab.bytes)), segment.bytes);
    segment.bytes += recordBytes;
    this.bytes += recordBytes;
    this.end = slabs.at(-1)!.endPlace;
    return true;
  }

  /** Offers `take` the slabs that it has not taken, until it refuses one. True means that none is left. */
  replay(fromLine: number, take: (slab: Slab) => boolean): boolean {
    for (const [index, segment] of this.list.entries()) {
      if (this.endLineOf(index) <= fromLine || segment.firstLine < (this.reading?.firstLine ?? 0)) continue;
      if (segment !== this.reading) [this.reading, this.readAt] = [segment, 0];
      if (this.readAt < segment.bytes && !this.replaySegment(segment, take)) return false;
    }
    return true;
  }

  /** Records that the sink is done with all before `place`, and deletes what that frees. */
  settle(place: Place): void {
    if (this.isEmpty) return;
    if (place.line >= this.end.line) return this.clear();
    // Deleting first makes room for the checkpoint on a full disk. `readCheckpoint` allows for a crash in between.
    while (this.endLineOf(0) <= place.line) this.remove(0);
    if (place.line !== this.checkpointLine) this.writeCheckpoint(place);
  }

  private endLineOf(index: number): number {
    return this.list[index + 1]?.firstLine ?? this.end.line;
  }

  private replaySegment(segment: Segment, take: (slab: Slab) => boolean): boolean {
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
        for (const slab of slabsIn(record.payload)) if (!take(slab)) return false;
        this.readAt = record.end;
      }
      return true;
    } finally {
      closeSync(fd);
    }
  }

  private skipDamage(segment: Segment, to: number): void {
    if (to === this.readAt) return;
    this.reportDamage(segment, this.readAt, to);
    this.readAt = to;
    if (segment === this.list.at(-1)) this.stopAppending();
  }

  private reportDamage({ path }: Segment, from: number, to: number): void {
    const fields = { sink: this.sink, file: path, offset: from, bytes: to - from };
    log('warn', fields, 'a torn or damaged part of the notice spool is skipped');
  }

  /** Cuts off a torn tail. False means that the segment has no sound record. */
  private findEnd(segment: Segment): boolean {
    const fd = openSync(segment.path, 'r+');
    try {
      let soundBytes = 0;
      for (let record; (record = findRecord(fd, soundBytes, segment.bytes)); soundBytes = record.end) {
        for (const slab of slabsIn(record.payload)) this.end = slab.endPlace;
      }
      if (soundBytes < segment.bytes) {
        this.reportDamage(segment, soundBytes, segment.bytes);
        ftruncateSync(fd, soundBytes);
      }
      this.bytes -= segment.bytes - soundBytes;
      segment.bytes = soundBytes;
      return soundBytes > 0;
    } finally {
      closeSync(fd);
    }
  }

  private findStart(): Place {
    for (const { path, bytes } of this.list) {
      const payload = readFirstRecord(path, bytes);
      const [slab] = payload ? slabsIn(payload) : [];
      if (slab) return { line: slab.firstLine, notice: slab.firstNotice };
    }
    return this.end;
  }

  /** Segments are deleted only when the sink is done with them, so a place before the first one is stale. */
  private readCheckpoint(): Place | undefined {
    const path = join(this.folder, CHECKPOINT_NAME);
    if (this.isEmpty || !statSync(path, { throwIfNoEntry: false })) return undefined;
    const payload = readFirstRecord(path, CHECKPOINT_BYTES);
    const place = payload && { line: payload.readDoubleLE(0), notice: payload.readDoubleLE(8) };
    return place && place.line >= this.list[0]!.firstLine ? place : undefined;
  }

  private writeCheckpoint({ line, notice }: Place): void {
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

/** A record that fails half-way is overwritten by the next try, which holds the same slabs or more. */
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
