// Cuts a ring into batches of lines. Several workers format ahead, and batches still come out in order.
import { resourceLimits } from 'node:worker_threads';
import type { Piscina } from 'piscina';
import type { Ring } from '../../src/notices/ring.js';
import type { Place } from '../../src/notices/slab.js';
import type { SinkTask } from '../../src/notices/tasks.js';
import { workerFile } from '../../src/telemetry/threads.js';
import type { FormatterData } from '../formatter.js';
import { SpanFormatter, type Span } from './format.js';

/** Small enough to stay in the processor's cache between formatting and writing. */
const BATCH_BYTES = 256 * 1024;

interface NumberedSpan extends Span {
  first: Place;
  endLine: number;
}

/** Lines numbered from `first.line` up to `endLine`, with none missing. */
export interface Batch extends NumberedSpan {
  lines: Buffer;
}

export class Batches {
  private readonly buffers: SharedArrayBuffer[];
  private readonly ahead: Promise<Batch>[] = [];
  private readonly ownFormatter: SpanFormatter;
  private pool: Piscina | undefined;
  private position = 0;
  private started = 0;

  constructor(
    private readonly ring: Ring,
    private readonly task: SinkTask,
  ) {
    this.buffers = Array.from({ length: task.workers }, () => new SharedArrayBuffer(task.linesBytes));
    this.ownFormatter = new SpanFormatter(ring, this.buffers[0]!);
  }

  /** One worker is the sink's own thread. More are a pool beside it. */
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

  /** The batch before this one must be done with, since its buffer is used again. */
  next(): Promise<Batch> | undefined {
    while (this.ahead.length < this.buffers.length) {
      const span = this.nextSpan();
      if (!span) break;
      this.ahead.push(this.format(span, this.started++ % this.buffers.length));
    }
    return this.ahead.shift();
  }

  private async format(span: NumberedSpan, buffer: number): Promise<Batch> {
    const { pool } = this;
    const length = pool ? ((await pool.run({ span, buffer })) as number) : this.ownFormatter.format(span);
    return { ...span, lines: Buffer.from(this.buffers[buffer]!, 0, length) };
  }

  private nextSpan(): NumberedSpan | undefined {
    const { ring } = this;
    const { head } = ring;
    const from = Math.max(this.position, ring.tail);
    let span: NumberedSpan | undefined;
    let room = this.task.linesBytes;
    for (const { slab, next } of ring.slabs(head, from)) {
      room -= slab.worstLineBytes;
      if (span && (room < 0 || span.to - from >= BATCH_BYTES || slab.firstLine !== span.endLine)) break;
      span ??= { from, to: next, first: { line: slab.firstLine, notice: slab.firstNotice }, endLine: 0 };
      span.to = this.position = next;
      span.endLine = slab.endLine;
    }
    return span;
  }
}
