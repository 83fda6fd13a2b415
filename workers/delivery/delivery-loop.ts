// Writes a sink's lines to its destination, records the progress, and retries for as long as the destination fails.
import { messageOf } from '../../src/errors.js';
import { DropCounts } from '../../src/notices/drop-counts.js';
import { ANY_TARGET, GapCause, gapLine } from '../../src/notices/lines.js';
import type { LogPosition } from '../../src/notices/notice-block.js';
import { RingBuffer } from '../../src/notices/ring-buffer.js';
import { Latch, SinkState, type SinkProgress } from '../../src/notices/shared-state.js';
import { backoffMs, LogThrottle } from '../../src/notices/timing.js';
import type { SinkTask } from '../../src/notices/worker-protocol.js';
import { countLines, NEWLINE, pauseForReader } from '../../src/telemetry/line-writer.js';
import { LinesRefused, type SinkDestination } from '../destinations/destination.js';
import { log } from '../supervisor-port.js';
import { LineBatchReader, type LineBatch } from './line-batches.js';

const IDLE_CHECK_MS = 1000;

export class DeliveryLoop {
  private readonly state: SinkState;
  private readonly latch: Latch;
  private readonly batches: LineBatchReader;
  private readonly tracker: ProgressTracker;
  private readonly failures: FailureTracker;
  /**
   * Counts the notices lost after they were admitted. Their gap lines are not in the queue, so this thread writes
   * them.
   */
  private readonly unreportedDrops = new DropCounts();

  private isOpen = false;
  private reopensSeen: number;
  private triesWhileFull = 0;
  /** After a refusal, lines are offered one at a time and then in doubling numbers, which isolates the bad line. */
  private linesAtOnce = Infinity;
  private refusals = 0;
  private readonly refusalLogThrottle = new LogThrottle();
  /** The file offset at which a crashed worker may have written lines without recording them, or -1. */
  private unrecordedAt: number;

  constructor(
    task: SinkTask,
    private readonly destination: SinkDestination,
  ) {
    const ring = new RingBuffer(task.ring);
    this.state = new SinkState(task.state);
    this.latch = new Latch(task.latch);
    this.batches = new LineBatchReader(ring, task);
    this.tracker = new ProgressTracker(ring, this.state, task);
    this.failures = new FailureTracker(this.state);
    this.reopensSeen = this.state.get('reopens');
    this.unrecordedAt = task.isRestart ? this.tracker.progress.fileBytes : -1;
  }

  /** Tries once to open the destination, and leaves a failure to the caller. */
  open(): Promise<void> {
    this.markBusy();
    return this.destination.open();
  }

  async run(): Promise<void> {
    const { latch, state } = this;
    await this.batches.start();
    for (let { setCount } = latch; !state.get('stopping'); { setCount } = latch) {
      if (!(await this.ensureOpen())) continue;
      const batch = await this.batches.next();
      if (batch) {
        await this.deliver(batch);
      } else {
        await this.writeGaps();
        state.setGauge('busySince', 0);
        await latch.wait(setCount, IDLE_CHECK_MS);
      }
    }
    await this.destination.close();
  }

  private async deliver(batch: LineBatch): Promise<void> {
    const { tracker } = this;
    this.markBusy();
    if (batch.first.line > tracker.progress.line) this.addGap(ANY_TARGET, tracker.skipTo(batch.first));
    await this.writeGaps();

    // A worker that takes over may find a block that is partly written.
    let lines = batch.lines.subarray(lengthOfLines(batch.lines, tracker.progress.line - batch.first.line));
    if (lines.length === 0) tracker.advance(0, batch.to, tracker.progress.fileBytes, 'written');
    while (lines.length > 0 && !this.state.get('stopping')) {
      if (await this.ensureOpen()) lines = lines.subarray(await this.writeSome(lines, batch));
    }
  }

  /** Makes one write, and returns how many bytes of `lines` were written or dropped. */
  private async writeSome(lines: Buffer, batch: LineBatch): Promise<number> {
    const { tracker, destination } = this;
    const offered = lines.subarray(0, lengthOfLines(lines, this.linesAtOnce));
    try {
      const taken = this.findUnrecorded(lines) || (await destination.write(offered));
      if (taken === 0) {
        await pauseForReader(this.triesWhileFull++);
        return 0;
      }
      const isAll = taken === lines.length;
      const count = isAll ? batch.endLine - tracker.progress.line : countLines(lines.subarray(0, taken));
      tracker.advance(count, batch.to, this.fileBytes(), 'written');
      this.writeSucceeded();
      return taken;
    } catch (error) {
      await this.writeFailed(error);
      return error instanceof LinesRefused ? this.handleRefusal(offered, batch, error) : 0;
    }
  }

  /** Returns how many bytes of `lines` a crashed worker has already written. Only the first write checks. */
  private findUnrecorded(lines: Buffer): number {
    const offset = this.unrecordedAt;
    this.unrecordedAt = -1;
    return offset < 0 ? 0 : (this.destination.alreadyWritten?.(lines, offset) ?? 0);
  }

  /** Drops a single line that has been refused often enough, and returns how many bytes were dropped. */
  private async handleRefusal(offered: Buffer, batch: LineBatch, error: LinesRefused): Promise<number> {
    this.linesAtOnce = 1;
    if (countLines(offered) > 1 || ++this.refusals < error.tries) return 0;

    this.refusals = 0;
    const { target } = JSON.parse(offered.toString()) as { target: string };
    this.addGap(target, this.tracker.advance(1, batch.to, -1, 'dropped'));
    if (this.refusalLogThrottle.allows()) {
      log('warn', { target, cause: error.message }, 'the notice sink refused a line, which is dropped');
    }
    await this.writeGaps();
    return offered.length;
  }

  private addGap(target: string, dropped: number): void {
    if (dropped > 0) this.unreportedDrops.add(target, dropped);
  }

  /**
   * Writes the gap lines that are due, and may be called only between lines. The first failure ends the attempt,
   * so that a gap line never holds back notices.
   */
  private async writeGaps(): Promise<void> {
    for (const target of this.unreportedDrops.targets()) {
      if (!(await this.ensureOpen())) return;
      const cause = target === ANY_TARGET ? GapCause.damagedSpool : GapCause.refused;
      const line = Buffer.from(gapLine(target, this.unreportedDrops.get(target), cause));
      try {
        while ((await this.destination.write(line)) === 0) {
          if (this.state.get('stopping')) return;
          await pauseForReader(this.triesWhileFull++);
        }
        this.tracker.recordFileSize(this.fileBytes());
      } catch (error) {
        await this.writeFailed(error);
        if (!isCertainRefusal(error)) return;
      }
      this.unreportedDrops.delete(target);
    }
  }

  private async ensureOpen(): Promise<boolean> {
    const reopens = this.state.get('reopens');
    if (this.isOpen && reopens === this.reopensSeen) return true;
    this.isOpen = false;
    this.reopensSeen = reopens;
    try {
      await this.open();
      if (this.unrecordedAt < 0) this.tracker.recordFileSize(this.fileBytes());
    } catch (error) {
      await this.backOff(this.failures.failed('open', error));
      return false;
    }
    this.isOpen = true;
    this.failures.succeeded('open');
    return true;
  }

  private fileBytes(): number {
    return this.destination.fileBytes?.() ?? -1;
  }

  private markBusy(): void {
    if (this.state.gauge('busySince') === 0) this.state.setGauge('busySince', Date.now());
  }

  private writeSucceeded(): void {
    this.state.setGauge('busySince', Date.now());
    this.triesWhileFull = this.refusals = 0;
    this.linesAtOnce *= 2;
    this.failures.succeeded('write');
  }

  private async writeFailed(error: unknown): Promise<void> {
    this.isOpen = false;
    if (!isCertainRefusal(error)) await this.backOff(this.failures.failed('write', error));
  }

  /** Waits before a retry. A reopen or a close ends the wait. */
  private async backOff(delayMs: number): Promise<void> {
    const { latch, state } = this;
    const retryAt = performance.now() + delayMs;
    for (let { setCount } = latch; performance.now() < retryAt; { setCount } = latch) {
      if (state.get('stopping') || state.get('reopens') !== this.reopensSeen) return;
      await latch.wait(setCount, retryAt - performance.now());
    }
  }
}

function isCertainRefusal(error: unknown): boolean {
  return error instanceof LinesRefused && error.tries === 1;
}

/** The length of the first `count` lines. */
function lengthOfLines(lines: Buffer, count: number): number {
  if (count >= lines.length) return lines.length;
  let length = 0;
  for (let left = count; left > 0 && length < lines.length; left--)
    length = lines.indexOf(NEWLINE, length) + 1;
  return length;
}

/** Records in shared memory how far a sink has got, and frees the blocks behind that point. */
class ProgressTracker {
  readonly progress: SinkProgress;
  private readonly spoolLatch: Latch | undefined;

  constructor(
    private readonly ring: RingBuffer,
    private readonly state: SinkState,
    private readonly task: SinkTask,
  ) {
    this.progress = state.progress;
    this.spoolLatch = task.spoolLatch && new Latch(task.spoolLatch);
  }

  /** Moves past `count` lines of the batch that ends at `batchEnd`, and returns how many of them were notices. */
  advance(count: number, batchEnd: number, fileBytes: number, outcome: 'written' | 'dropped'): number {
    const { ring, progress } = this;
    const line = progress.line + count;
    let { notice } = progress;
    let freeTo: number | undefined;
    for (const { block, next } of ring.blocks(batchEnd)) {
      if (block.firstLine > line) break;
      notice = Math.max(notice, block.firstNotice + Math.min(block.count, line - block.firstLine));
      if (block.endLine <= line) freeTo = next;
    }
    const notices = notice - progress.notice;
    progress.fileBytes = fileBytes;
    this.moveTo({ line, notice }, outcome);
    // Blocks are freed after the commit, because a worker that takes over must find every block not recorded as done.
    if (freeTo !== undefined) ring.release(freeTo);
    if (freeTo === batchEnd) this.spoolLatch?.set();
    return notices;
  }

  /** Moves past lines that never arrived, and returns how many of them were notices. */
  skipTo(logPosition: LogPosition): number {
    const notices = logPosition.notice - this.progress.notice;
    this.moveTo(logPosition, 'dropped');
    return notices;
  }

  recordFileSize(fileBytes: number): void {
    this.progress.fileBytes = fileBytes;
    this.state.commit(this.progress);
  }

  private moveTo({ line, notice }: LogPosition, outcome: 'written' | 'dropped'): void {
    const { progress } = this;
    const firstCounted = Math.max(progress.notice, this.task.firstNewNotice);
    if (outcome === 'dropped') progress.dropped += Math.max(0, notice - firstCounted);
    progress.line = line;
    progress.notice = notice;
    this.state.commit(progress);
  }
}

/** Keeps a sink's `failing` flag and its backoff, and logs failures without flooding the service's log. */
class FailureTracker {
  private failures = 0;
  private lastFailed: 'open' | 'write' = 'open';
  private loggedCause: string | undefined;
  private mustLogRecovery = false;
  private readonly logThrottle = new LogThrottle();

  constructor(private readonly state: SinkState) {}

  /** Records a failure, and returns how long to wait before the next try. */
  failed(step: 'open' | 'write', error: unknown): number {
    if (this.failures === 0) this.logFailure(messageOf(error));
    if (this.failures === 0 || step === 'write') this.lastFailed = step;
    this.state.set('failing', true);
    return backoffMs(++this.failures);
  }

  /** A file on a full disk opens well, so only a write shows that a failure to write is over. */
  succeeded(step: 'open' | 'write'): void {
    if (step === 'open' && this.failures > 0 && this.lastFailed === 'write') return;
    if (this.mustLogRecovery) log('info', { failures: this.failures }, 'the notice sink works again');
    this.state.set('failing', false);
    this.mustLogRecovery = false;
    this.failures = 0;
  }

  /** A failure that recurs with the same cause is logged once a minute. */
  private logFailure(cause: string): void {
    if (!this.logThrottle.allows() && cause === this.loggedCause) return;
    this.loggedCause = cause;
    this.mustLogRecovery = true;
    log('error', { cause }, 'the notice sink fails, and is retried');
  }
}
