// Takes a sink's lines to its output, and keeps trying for as long as that fails.
import { Gaps } from '../../src/notices/gaps.js';
import { ANY_TARGET, GapCause, gapLine } from '../../src/notices/lines.js';
import { Ring } from '../../src/notices/ring.js';
import { Bell, SinkState } from '../../src/notices/shared-state.js';
import type { SinkTask } from '../../src/notices/tasks.js';
import { Throttle } from '../../src/notices/waiting.js';
import { countLines, NEWLINE, pauseForReader } from '../../src/telemetry/line-writer.js';
import { LinesRefused, type Output } from '../outputs/output.js';
import { log } from '../report.js';
import { Batches, type Batch } from './batches.js';
import { Faults } from './faults.js';
import { Ledger } from './ledger.js';

const IDLE_CHECK_MS = 1000;

export class Delivery {
  private readonly state: SinkState;
  private readonly bell: Bell;
  private readonly batches: Batches;
  private readonly ledger: Ledger;
  private readonly faults: Faults;
  /** Notices lost after they were admitted, whose gap lines are therefore not in the queue. */
  private readonly gaps = new Gaps();

  private isOpen = false;
  private reopensSeen: number;
  private triesWhileFull = 0;
  /** After a refusal, lines go one at a time and then in doubling numbers, which finds the one to blame. */
  private linesAtOnce = Infinity;
  private refusals = 0;
  private readonly refusalReports = new Throttle();
  /** Where in the file a crashed worker may have written lines that it had no time to record. */
  private unrecordedAt: number;

  constructor(
    task: SinkTask,
    private readonly output: Output,
  ) {
    const ring = new Ring(task.ring);
    this.state = new SinkState(task.state);
    this.bell = new Bell(task.bell);
    this.batches = new Batches(ring, task);
    this.ledger = new Ledger(ring, this.state, task);
    this.faults = new Faults(this.state);
    this.reopensSeen = this.state.get('reopens');
    this.unrecordedAt = task.isRestart ? this.ledger.progress.fileBytes : -1;
  }

  /** Tries once, and leaves a failure to the caller. */
  open(): Promise<void> {
    this.markBusy();
    return this.output.open();
  }

  async run(): Promise<void> {
    const { bell, state } = this;
    await this.batches.start();
    for (let { rings } = bell; !state.get('stopping'); { rings } = bell) {
      if (!(await this.keepOpen())) continue;
      const batch = await this.batches.next();
      if (batch) {
        await this.deliver(batch);
      } else {
        await this.writeGaps();
        state.setGauge('busySince', 0);
        await bell.wait(rings, IDLE_CHECK_MS);
      }
    }
    await this.output.close();
  }

  private async deliver(batch: Batch): Promise<void> {
    const { ledger } = this;
    this.markBusy();
    if (batch.first.line > ledger.progress.line) this.addGap(ANY_TARGET, ledger.skipTo(batch.first));
    await this.writeGaps();

    // A worker that takes over may find a slab that is partly written.
    let lines = batch.lines.subarray(lengthOfLines(batch.lines, ledger.progress.line - batch.first.line));
    if (lines.length === 0) ledger.advance(0, batch.to, ledger.progress.fileBytes, 'written');
    while (lines.length > 0 && !this.state.get('stopping')) {
      if (await this.keepOpen()) lines = lines.subarray(await this.writeSome(lines, batch));
    }
  }

  /** Returns how much of `lines` is done with. */
  private async writeSome(lines: Buffer, batch: Batch): Promise<number> {
    const { ledger, output } = this;
    const offered = lines.subarray(0, lengthOfLines(lines, this.linesAtOnce));
    try {
      const taken = this.findUnrecorded(lines) || (await output.write(offered));
      if (taken === 0) {
        await pauseForReader(this.triesWhileFull++);
        return 0;
      }
      const isAll = taken === lines.length;
      const count = isAll ? batch.endLine - ledger.progress.line : countLines(lines.subarray(0, taken));
      ledger.advance(count, batch.to, this.fileBytes(), 'written');
      this.succeeded();
      return taken;
    } catch (error) {
      await this.writeFailed(error);
      return error instanceof LinesRefused ? this.refused(offered, batch, error) : 0;
    }
  }

  private findUnrecorded(lines: Buffer): number {
    const offset = this.unrecordedAt;
    this.unrecordedAt = -1;
    return offset < 0 ? 0 : (this.output.alreadyWritten?.(lines, offset) ?? 0);
  }

  private async refused(offered: Buffer, batch: Batch, error: LinesRefused): Promise<number> {
    this.linesAtOnce = 1;
    if (countLines(offered) > 1 || ++this.refusals < error.tries) return 0;

    this.refusals = 0;
    const { target } = JSON.parse(offered.toString()) as { target: string };
    this.addGap(target, this.ledger.advance(1, batch.to, -1, 'dropped'));
    if (this.refusalReports.allows()) {
      log('warn', { target, cause: error.message }, 'the notice sink refused a line, which is dropped');
    }
    await this.writeGaps();
    return offered.length;
  }

  private addGap(target: string, dropped: number): void {
    if (dropped > 0) this.gaps.add(target, dropped);
  }

  /** Gives up at the first failure, so that a gap line never holds back notices. Call it only between lines. */
  private async writeGaps(): Promise<void> {
    for (const target of this.gaps.targets()) {
      if (!(await this.keepOpen())) return;
      const cause = target === ANY_TARGET ? GapCause.damagedSpool : GapCause.refused;
      const line = Buffer.from(gapLine(target, this.gaps.of(target), cause));
      try {
        while ((await this.output.write(line)) === 0) {
          if (this.state.get('stopping')) return;
          await pauseForReader(this.triesWhileFull++);
        }
        this.ledger.markFile(this.fileBytes());
      } catch (error) {
        await this.writeFailed(error);
        if (!isCertainRefusal(error)) return;
      }
      this.gaps.settle(target);
    }
  }

  private async keepOpen(): Promise<boolean> {
    const reopens = this.state.get('reopens');
    if (this.isOpen && reopens === this.reopensSeen) return true;
    this.isOpen = false;
    this.reopensSeen = reopens;
    try {
      await this.open();
      if (this.unrecordedAt < 0) this.ledger.markFile(this.fileBytes());
    } catch (error) {
      await this.backOff(this.faults.failed('open', error));
      return false;
    }
    this.isOpen = true;
    this.faults.succeeded('open');
    return true;
  }

  private fileBytes(): number {
    return this.output.fileBytes?.() ?? -1;
  }

  private markBusy(): void {
    if (this.state.gauge('busySince') === 0) this.state.setGauge('busySince', Date.now());
  }

  private succeeded(): void {
    this.state.setGauge('busySince', Date.now());
    this.triesWhileFull = this.refusals = 0;
    this.linesAtOnce *= 2;
    this.faults.succeeded('write');
  }

  private async writeFailed(error: unknown): Promise<void> {
    this.isOpen = false;
    if (!isCertainRefusal(error)) await this.backOff(this.faults.failed('write', error));
  }

  /** A reopen or a close ends the wait. */
  private async backOff(delayMs: number): Promise<void> {
    const { bell, state } = this;
    const retryAt = performance.now() + delayMs;
    for (let { rings } = bell; performance.now() < retryAt; { rings } = bell) {
      if (state.get('stopping') || state.get('reopens') !== this.reopensSeen) return;
      await bell.wait(rings, retryAt - performance.now());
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
