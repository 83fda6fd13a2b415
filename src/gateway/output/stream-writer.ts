import type { Writable } from 'node:stream';
import { ByteWriter } from '../../values/byte-writer.js';
import type { Severity } from '../../wire/notice-fields.js';
import { SHARE_BY_SEVERITY, type AnswerBudget } from './answer-budget.js';
import type { JsonParts } from './json.js';
import type { RowProducer } from './output.js';

const FLUSH_BYTES = 64 * 1024;

/** Unread rows past which their targets are paused. */
const ROW_BUFFER_BYTES = 1024 * 1024;

/** Unread notices past which more are left out. */
const NOTICE_BUFFER_BYTES = 16 * 1024 * 1024;

/** A target with fewer unread rows than this is not what holds the reader up, and its notices must keep flowing. */
const FEW_ROWS_BYTES = 16 * 1024;

/**
 * Writes a stream to its reader, with backpressure. Rows and notices are counted apart,
 * because unread rows make their server wait and unread notices never do.
 */
export class StreamWriter {
  /** Write whole records here, then call one of the `wrote` methods. */
  readonly out = new ByteWriter(4096);

  private unreadBytes = 0;
  private unreadNoticeBytes = 0;
  private unflushedNoticeBytes = 0;
  private flushScheduled = false;
  /** The row bytes that each target has added since the reader fell behind. */
  private readonly addedWhileBehind = new Map<RowProducer, number>();

  constructor(
    private readonly destination: Writable,
    private readonly budget: AnswerBudget,
  ) {}

  text(text: string): void {
    this.out.text(text);
    this.flushSoon();
  }

  parts(parts: JsonParts): void {
    for (const part of parts) {
      if (typeof part === 'string') this.out.text(part);
      else this.out.copy(part);
    }
    this.flushSoon();
  }

  wroteRow(producer: RowProducer, bytes: number): void {
    this.flushSoon();
    if (this.unreadBytes - this.unreadNoticeBytes < ROW_BUFFER_BYTES) return;
    const added = (this.addedWhileBehind.get(producer) ?? 0) + bytes;
    this.addedWhileBehind.set(producer, added);
    if (added > FEW_ROWS_BYTES) producer.pause();
  }

  hasRoomForNotice(severity: Severity): boolean {
    return this.unreadNoticeBytes < NOTICE_BUFFER_BYTES * SHARE_BY_SEVERITY[severity];
  }

  wroteNotice(bytes: number): void {
    this.unflushedNoticeBytes += bytes;
    this.flushSoon();
  }

  end(): void {
    this.flush();
    this.destination.end();
  }

  /** Writes `lastBytes` after all else, and calls `cut` once they have been sent or never will be. */
  breakOff(lastBytes: string, cut: () => void): void {
    this.flush();
    if (this.destination.destroyed) cut();
    else this.destination.write(lastBytes, cut);
  }

  private flushSoon(): void {
    if (this.out.length >= FLUSH_BYTES) return this.flush();
    if (this.flushScheduled) return;
    this.flushScheduled = true;
    setImmediate(() => {
      this.flushScheduled = false;
      try {
        this.flush();
      } catch {
        // No caller is here to hear of it, and the reader must not take the rest for the whole.
        this.destination.destroy();
      }
    });
  }

  flush(): void {
    const bytes = this.out.length;
    const noticeBytes = this.unflushedNoticeBytes;
    const chunks = this.out.take();
    const last = chunks.pop();
    this.unflushedNoticeBytes = 0;
    if (!last || this.destination.destroyed) return;
    this.budget.track(bytes);
    this.unreadBytes += bytes;
    this.unreadNoticeBytes += noticeBytes;
    for (const chunk of chunks) this.destination.write(chunk);
    this.destination.write(last, () => this.delivered(bytes, noticeBytes));
  }

  private delivered(bytes: number, noticeBytes: number): void {
    this.budget.track(-bytes);
    this.unreadBytes -= bytes;
    this.unreadNoticeBytes -= noticeBytes;
    if (this.addedWhileBehind.size === 0 || this.unreadBytes - this.unreadNoticeBytes > ROW_BUFFER_BYTES / 2)
      return;
    const producers = [...this.addedWhileBehind.keys()];
    this.addedWhileBehind.clear();
    for (const producer of producers) producer.resume();
  }
}
