import type { Writable } from 'node:stream';
import type { SqlError } from '../../errors.js';
import { LinkedList } from '../../pool/linked-list.js';
import { ByteWriter } from '../../values/byte-writer.js';
import type { Severity } from '../../wire/notice-fields.js';
import { SHARE_BY_SEVERITY, type AnswerBudget } from './answer-budget.js';
import { SMALL_ANSWER_BYTES, type AnswerReader } from './answer-memory.js';
import { ChunkJoiner, piecesOf, SLICE_BYTES, type JsonPart } from './json.js';
import type { FanOutControl, RowProducer } from './output.js';

const BATCH_BYTES = 64 * 1024;

/** Unread rows past which the stream is jammed: their targets are paused, and no more start. */
const ROW_BUFFER_BYTES = 1024 * 1024;

/** Unread notices past which more are left out. */
const NOTICE_BUFFER_BYTES = 16 * 1024 * 1024;

/** A target with fewer unread rows than this is not what holds the reader up, and its notices must keep flowing. */
const FEW_ROWS_BYTES = 16 * 1024;

/** What one target has in a batch, and loses if that is dropped. */
export interface BatchContents {
  producer: RowProducer;
  hasRows: boolean;
  notices: number;
}

/** Whole records that wait for the reader. */
interface Batch {
  /** Called when the batch's turn has come. */
  parts: () => Iterable<JsonPart>;
  bytes: number;
  noticeBytes: number;
  /** Undefined for a batch that outlasts a cut. */
  contents: BatchContents[] | undefined;
}

/**
 * Writes a stream to its reader, a slice at a time, and keeps the rest where a cut can drop it. Rows and notices are
 * counted apart, because unread rows make their server wait and unread notices never do.
 */
export class StreamWriter implements AnswerReader {
  /** Write whole records here, then call one of the `wrote` methods. */
  out = new ByteWriter(4096);
  /** The fan-out that a jam holds back and a cut cancels. */
  fanOut: FanOutControl | undefined;
  unreadSince: number | undefined;
  jammed = false;
  cut: ((reason: SqlError) => void) | undefined;

  private readonly queue = new LinkedList<Batch>();
  private sending: { batch: Batch; pieces: Iterator<string | Buffer> } | undefined;
  private readonly slice = new ChunkJoiner();
  /** The bytes that the destination has been given and has not yet sent. */
  private writtenBytes = 0;
  private unreadRowBytes = 0;
  private outNoticeBytes = 0;
  private outContents: BatchContents[] = [];
  private latestContents: BatchContents | undefined;
  private jamEndedAt = -Infinity;
  private sendScheduled = false;
  private afterLastBatch: (() => void) | undefined;
  /** The row bytes that each target has added since the stream jammed. */
  private readonly addedWhileJammed = new Map<RowProducer, number>();

  /** `onCut` is told what was dropped. From then on, the stream's owner writes only what outlasts a cut. */
  constructor(
    private readonly destination: Writable,
    private readonly budget: AnswerBudget,
    onCut?: (reason: SqlError, dropped: BatchContents[]) => void,
  ) {
    budget.reader = this;
    if (!onCut) return;
    this.cut = (reason) => {
      this.cut = undefined;
      onCut(reason, this.dropBatches());
      this.fanOut?.cancel(reason.message);
    };
  }

  wasJammedWithin(ms: number): boolean {
    return this.jammed || performance.now() - this.jamEndedAt < ms;
  }

  /** Writes a record that is no target's result, and that a cut may drop. */
  text(text: string): void {
    this.out.text(text);
    this.sendSoon();
  }

  /** Writes a record that outlasts a cut. It is made when its turn comes, and counts as `bytes` until then. */
  keep(parts: () => Iterable<JsonPart>, bytes: number): void {
    this.sealBatch();
    this.enqueue({ parts, bytes, noticeBytes: 0, contents: undefined });
    this.sendSoon();
  }

  /** Call it for a row, and for any other record of which a target can make any number. */
  wroteRow(producer: RowProducer, bytes: number): void {
    this.contentsOf(producer).hasRows = true;
    this.sendSoon();
    if (!this.jammed) return;
    const added = (this.addedWhileJammed.get(producer) ?? 0) + bytes;
    this.addedWhileJammed.set(producer, added);
    if (added > FEW_ROWS_BYTES) producer.pause();
  }

  hasRoomForNotice(severity: Severity): boolean {
    const { unreadNoticeBytes, shared } = this.budget;
    const share = SHARE_BY_SEVERITY[severity];
    if (unreadNoticeBytes >= NOTICE_BUFFER_BYTES * share) return false;
    return unreadNoticeBytes < 2 * SMALL_ANSWER_BYTES * share || shared.hasRoomForNotices;
  }

  wroteNotice(bytes: number, producer?: RowProducer): void {
    this.outNoticeBytes += bytes;
    if (producer) this.contentsOf(producer).notices++;
    this.sendSoon();
  }

  /** Calls `then` once the destination has been given all that was written, or is gone. A later call replaces it. */
  whenWritten(then: () => void): void {
    this.afterLastBatch = then;
    this.send(SLICE_BYTES);
  }

  end(): void {
    this.whenWritten(() => this.destination.end());
  }

  /** Writes `lastBytes` after all else, and calls `close` once they have been sent or never will be. */
  breakOff(lastBytes: string, close: () => void): void {
    this.whenWritten(() => (this.destination.destroyed ? close() : this.destination.write(lastBytes, close)));
  }

  /** Gives the destination all that waits, so that another writer can follow. */
  flush(): void {
    this.send(Infinity);
  }

  disconnect(): void {
    this.destination.destroy();
    this.sendSoon();
  }

  private contentsOf(producer: RowProducer): BatchContents {
    if (this.latestContents?.producer !== producer)
      this.outContents.push((this.latestContents = { producer, hasRows: false, notices: 0 }));
    return this.latestContents;
  }

  private sealBatch(): void {
    const bytes = this.out.length;
    if (bytes === 0) return;
    const chunks = this.out.take();
    const batch = {
      parts: () => chunks,
      bytes,
      noticeBytes: this.outNoticeBytes,
      contents: this.outContents,
    };
    // The writer would keep a large row's chunk alive after the row has been read.
    if (bytes > ROW_BUFFER_BYTES) this.out = new ByteWriter(4096);
    this.outNoticeBytes = 0;
    this.outContents = [];
    this.latestContents = undefined;
    this.enqueue(batch);
  }

  private enqueue(batch: Batch): void {
    this.queue.push(batch);
    this.trackUnread(batch.bytes, batch.noticeBytes);
  }

  private dropBatches(): BatchContents[] {
    this.sealBatch();
    const dropped = this.takeQueue().flatMap((batch) => {
      if (batch.contents) this.trackUnread(-batch.bytes, -batch.noticeBytes);
      else this.queue.push(batch);
      return batch.contents ?? [];
    });
    this.sendSoon();
    return dropped;
  }

  private takeQueue(): Batch[] {
    const batches: Batch[] = [];
    for (let batch = this.queue.shift(); batch; batch = this.queue.shift()) batches.push(batch);
    return batches;
  }

  private sendSoon(): void {
    if (this.out.length >= BATCH_BYTES) this.send(SLICE_BYTES);
    if (this.sendScheduled) return;
    this.sendScheduled = true;
    setImmediate(() => {
      this.sendScheduled = false;
      try {
        this.send(SLICE_BYTES);
      } catch {
        // Nothing catches an error here, so the stream is destroyed, which tells its reader that it is incomplete.
        this.disconnect();
      }
    });
  }

  /** Writes until the destination has `limit` bytes to send. */
  private send(limit: number): void {
    this.sealBatch();
    if (this.destination.destroyed) this.discardAll();
    else this.writeSlice(limit);
    const { afterLastBatch } = this;
    if (!afterLastBatch || this.sending || this.queue.first) return;
    this.afterLastBatch = this.cut = undefined;
    afterLastBatch();
  }

  private writeSlice(limit: number): void {
    const { slice, destination } = this;
    let bytes = 0;
    let noticeBytes = 0;
    while (this.writtenBytes + slice.length < limit) {
      if (!this.sending) {
        const batch = this.queue.shift();
        if (!batch) break;
        this.sending = { batch, pieces: piecesOf(batch.parts()) };
      }
      const piece = this.sending.pieces.next();
      if (!piece.done) {
        slice.add(piece.value);
        continue;
      }
      bytes += this.sending.batch.bytes;
      noticeBytes += this.sending.batch.noticeBytes;
      this.sending = undefined;
    }

    const { length } = slice;
    const chunks = slice.take();
    const last = chunks.pop();
    if (!last) return this.trackUnread(-bytes, -noticeBytes);
    this.writtenBytes += length;
    this.unreadSince ??= performance.now();
    for (const chunk of chunks) destination.write(chunk);
    destination.write(last, () => {
      this.writtenBytes -= length;
      this.unreadSince = this.writtenBytes > 0 ? performance.now() : undefined;
      this.trackUnread(-bytes, -noticeBytes);
      if (this.sending || this.queue.first) this.sendSoon();
    });
  }

  private discardAll(): void {
    const batches = this.takeQueue().concat(this.sending?.batch ?? []);
    this.sending = undefined;
    for (const { bytes, noticeBytes } of batches) this.trackUnread(-bytes, -noticeBytes);
  }

  private trackUnread(bytes: number, noticeBytes: number): void {
    this.unreadRowBytes += bytes - noticeBytes;
    this.budget.trackUnread(bytes, noticeBytes);
    const jammed = this.unreadRowBytes >= (this.jammed ? ROW_BUFFER_BYTES / 2 : ROW_BUFFER_BYTES);
    if (jammed === this.jammed) return;
    this.jammed = jammed;
    if (jammed) return this.fanOut?.pause();
    this.jamEndedAt = performance.now();
    const producers = [...this.addedWhileJammed.keys()];
    this.addedWhileJammed.clear();
    for (const producer of producers) producer.resume();
    this.fanOut?.resume();
    this.budget.shared.largeRows.serveSoon();
  }
}
