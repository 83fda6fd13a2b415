// The piscina task that formats the live tail's lines, once for all followers. It runs until its thread is ended.
import { setTimeout as sleep } from 'node:timers/promises';
import { SOURCE_ROOM_BYTES } from '../src/notices/budget.js';
import { worstLineBytes, type NoticeBlock } from '../src/notices/notice-block.js';
import { RingBuffer } from '../src/notices/ring-buffer.js';
import { Latch } from '../src/notices/shared-state.js';
import { LONGEST_DELAY_MS, PACE_CHECK_MS, QUIET_MS, RateLimiter } from '../src/notices/tail/pacing.js';
import { ThreadMonitor } from '../src/notices/thread-monitor.js';
import { TAIL_BATCH_BYTES, TailRun, type TailLines, type TailTask } from '../src/notices/worker-protocol.js';
import { BlockFormatter } from './delivery/block-formatter.js';
import { postToSupervisor } from './supervisor-port.js';

/** Formatting pauses while the main thread has yet to receive this many bytes of lines. */
const UNRECEIVED_BYTES = 4 * 1024 * 1024;
const RECEIVED_CHECK_MS = 1;
const PACED_BYTES_PER_MS = 2 * 1024;

export default async function runTail(task: TailTask): Promise<never> {
  const ring = new RingBuffer(task.ring);
  const latch = new Latch(task.latch);
  const monitor = new ThreadMonitor(task.monitor);
  const formatter = new TailBatchFormatter(ring, task.noticeBytes);
  monitor.register();

  const pace = new RateLimiter(PACED_BYTES_PER_MS);
  let unreceived: { to: number; bytes: number }[] = [];
  let [lastHead, headMovedAt] = [0, 0];
  for (;;) {
    const { setCount } = latch;
    const { head, tail } = ring;
    unreceived = unreceived.filter(({ to }) => to > tail);
    const from = unreceived.at(-1)?.to ?? tail;
    if (from >= head) {
      await latch.wait(setCount, Infinity);
      continue;
    }
    if (head !== lastHead) [lastHead, headMovedAt] = [head, performance.now()];
    const isPaced =
      performance.now() - headMovedAt < QUIET_MS &&
      head - from < Atomics.load(task.deferredBytes, 0) &&
      Date.now() - ring.read(from).block.time < LONGEST_DELAY_MS;
    if (isPaced && !pace.allows) {
      await sleep(PACE_CHECK_MS);
    } else if (unreceived.reduce((sum, { bytes }) => sum + bytes, 0) > UNRECEIVED_BYTES) {
      await sleep(RECEIVED_CHECK_MS);
    } else {
      const batch = formatter.format(from, head);
      if (isPaced) pace.charge(batch.lines.byteLength);
      unreceived.push({ to: batch.to, bytes: batch.lines.byteLength });
      postToSupervisor(batch, [batch.lines, batch.runs.buffer]);
      monitor.recordStep();
    }
  }
}

class TailBatchFormatter {
  private readonly lines: SharedArrayBuffer;
  private readonly formatter: BlockFormatter;

  constructor(
    private readonly ring: RingBuffer,
    noticeBytes: number,
  ) {
    // A batch that is not yet full takes one more block, which may be one notice of the largest size.
    this.lines = new SharedArrayBuffer(2 * TAIL_BATCH_BYTES + worstLineBytes(noticeBytes, SOURCE_ROOM_BYTES));
    this.formatter = new BlockFormatter(ring, this.lines);
  }

  /** Formats the first blocks between two positions of the ring. */
  format(from: number, head: number): TailLines {
    const { formatter } = this;
    const runs: number[] = [];
    let [to, blockCount] = [from, 0];
    formatter.clear();
    for (const { block, next } of this.ring.blocks(head, from)) {
      this.formatBlock(block, blockCount++, runs);
      to = next;
      if (formatter.length >= TAIL_BATCH_BYTES) break;
    }
    const lines = new Uint8Array(this.lines, 0, formatter.length).slice().buffer;
    const { time } = this.ring.read(from).block;
    return { kind: 'lines', to, blockCount, time, lines, runs: Int32Array.from(runs) };
  }

  private formatBlock(block: NoticeBlock, index: number, runs: number[]): void {
    const { formatter } = this;
    let run = runs.length;
    runs.push(index, 0, 0, formatter.length);
    formatter.beginBlock(block);
    block.forEachNotice((bytes, start, end, severity) => {
      if (runs[run + TailRun.count]! > 0 && runs[run + TailRun.severity] !== severity) {
        run = runs.length;
        runs.push(index, 0, 0, 0);
      }
      formatter.writeLine(bytes, start, end, severity);
      runs[run + TailRun.severity] = severity;
      runs[run + TailRun.count]!++;
      runs[run + TailRun.end] = formatter.length;
    });
  }
}
