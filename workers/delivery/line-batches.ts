// Reads a ring as batches of formatted lines. Several workers can format ahead, and the batches still come out in
// order.
import { resourceLimits } from 'node:worker_threads';
import type { Piscina } from 'piscina';
import type { LogPosition } from '../../src/notices/notice-block.js';
import type { RingBuffer } from '../../src/notices/ring-buffer.js';
import type { SinkTask } from '../../src/notices/worker-protocol.js';
import { workerFile } from '../../src/telemetry/threads.js';
import type { FormatterData } from '../formatter.js';
import { BlockFormatter, type BlockRange } from './block-formatter.js';

/** A batch is kept small enough to stay in the processor's cache between formatting and writing. */
const BATCH_BYTES = 256 * 1024;

interface NumberedBlockRange extends BlockRange {
  first: LogPosition;
  endLine: number;
}

/** Lines numbered from `first.line` up to `endLine`, with none missing. */
export interface LineBatch extends NumberedBlockRange {
  lines: Buffer;
}

export class LineBatchReader {
  private readonly buffers: SharedArrayBuffer[];
  private readonly ahead: Promise<LineBatch>[] = [];
  private readonly ownFormatter: BlockFormatter;
  private pool: Piscina | undefined;
  private position = 0;
  private started = 0;

  constructor(
    private readonly ring: RingBuffer,
    private readonly task: SinkTask,
  ) {
    this.buffers = Array.from({ length: task.workers }, () => new SharedArrayBuffer(task.linesBytes));
    this.ownFormatter = new BlockFormatter(ring, this.buffers[0]!);
  }

  /** With one worker, the sink's own thread formats. With more, this starts a pool of formatter threads. */
  async start(): Promise<void> {
    const { workers, ring } = this.task;
    if (workers === 1) return;
    const { Piscina } = await import('piscina');
    this.pool = new Piscina({
      filename: workerFile('formatter'),
      workerData: { ring, buffers: this.buffers } satisfies FormatterData,
      minThreads: workers,
      maxThreads: workers,
      recordTiming: false,
      resourceLimits,
    });
  }

  /**
   * Returns the next batch, if there is one. The caller must have finished with the previous batch, whose buffer
   * is reused.
   */
  next(): Promise<LineBatch> | undefined {
    while (this.ahead.length < this.buffers.length) {
      const range = this.nextRange();
      if (!range) break;
      this.ahead.push(this.format(range, this.started++ % this.buffers.length));
    }
    return this.ahead.shift();
  }

  private async format(range: NumberedBlockRange, buffer: number): Promise<LineBatch> {
    const { pool } = this;
    const length = pool ? ((await pool.run({ range, buffer })) as number) : this.ownFormatter.format(range);
    return { ...range, lines: Buffer.from(this.buffers[buffer]!, 0, length) };
  }

  private nextRange(): NumberedBlockRange | undefined {
    const { ring } = this;
    const { head } = ring;
    const from = Math.max(this.position, ring.tail);
    let range: NumberedBlockRange | undefined;
    let room = this.task.linesBytes;
    for (const { block, next } of ring.blocks(head, from)) {
      room -= block.worstLineBytes;
      if (range && (room < 0 || range.to - from >= BATCH_BYTES || block.firstLine !== range.endLine)) break;
      range ??= { from, to: next, first: { line: block.firstLine, notice: block.firstNotice }, endLine: 0 };
      range.to = this.position = next;
      range.endLine = block.endLine;
    }
    return range;
  }
}
