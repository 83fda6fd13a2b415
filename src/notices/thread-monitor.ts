// Lets the main thread give way to a thread that empties one of its rings and only lacks CPU.
import { readFileSync, readlinkSync } from 'node:fs';
import { basename } from 'node:path';

/** The most that one turn of the event loop waits, for all threads together. */
const TURN_WAIT_MS = 20;
/** A thread's state is read at most this often. */
const SAMPLE_MS = 1;

/** A thread without progress counts as stalled after sleeping this long, or else after `STALLED_RUNNABLE_MS`. */
const STALLED_ASLEEP_MS = 300;
const STALLED_RUNNABLE_MS = 2000;
/** Where the kernel does not tell, a thread counts as runnable for this long after its last progress. */
const ASSUMED_RUNNABLE_MS = 20;

const Cell = { steps: 0, threadId: 1 } as const;
const STARTING = 0;
const UNKNOWN = -1;

/** A runnable thread has a core or waits for one. A thread that waits for a disk is asleep, and then stalled. */
type ThreadState = 'runnable' | 'asleep' | 'stalled';

const NEVER_SET = new Int32Array(new SharedArrayBuffer(Int32Array.BYTES_PER_ELEMENT));
let waitedInTurnMs = 0;

export class ThreadMonitor {
  private sampled: ThreadState = 'asleep';
  private sampledAt = -Infinity;
  private stepsSeen = -1;
  private progressAt = 0;
  private runnableAt = 0;

  constructor(
    readonly memory: Int32Array = new Int32Array(new SharedArrayBuffer(2 * Int32Array.BYTES_PER_ELEMENT)),
  ) {}

  /** The monitored thread calls this when it starts. */
  register(): void {
    Atomics.store(this.memory, Cell.threadId, kernelThreadId());
  }

  /** The monitored thread calls this after each step of its work. */
  recordStep(): void {
    Atomics.add(this.memory, Cell.steps, 1);
    Atomics.notify(this.memory, Cell.steps);
  }

  get state(): ThreadState {
    const now = performance.now();
    const steps = Atomics.load(this.memory, Cell.steps);
    if (steps !== this.stepsSeen) {
      this.stepsSeen = steps;
      this.progressAt = this.runnableAt = now;
    } else if (now - this.sampledAt < SAMPLE_MS) {
      return this.sampled;
    }
    const threadId = Atomics.load(this.memory, Cell.threadId);
    const runnable =
      threadId === STARTING || (isRunnable(threadId) ?? now - this.progressAt < ASSUMED_RUNNABLE_MS);
    if (runnable) this.runnableAt = now;
    const stalled = now - this.runnableAt > STALLED_ASLEEP_MS || now - this.progressAt > STALLED_RUNNABLE_MS;
    this.sampledAt = now;
    return (this.sampled = stalled ? 'stalled' : runnable ? 'runnable' : 'asleep');
  }

  /** Blocks while `isBehind` returns true, the thread is runnable, and this turn may still wait. */
  giveWay(isBehind: () => boolean): void {
    while (waitedInTurnMs < TURN_WAIT_MS && isBehind() && this.state === 'runnable') {
      waitInTurn(this.memory, Cell.steps, this.stepsSeen, SAMPLE_MS);
    }
  }
}

/** Blocks for `ms`, or for what is left of this turn's wait if that is less. */
export function pauseGathering(ms: number): void {
  if (waitedInTurnMs < TURN_WAIT_MS) waitInTurn(NEVER_SET, 0, 0, Math.min(ms, TURN_WAIT_MS - waitedInTurnMs));
}

function waitInTurn(memory: Int32Array, index: number, value: number, ms: number): void {
  if (waitedInTurnMs === 0) setImmediate(() => (waitedInTurnMs = 0));
  const startedAt = performance.now();
  Atomics.wait(memory, index, value, ms);
  waitedInTurnMs += performance.now() - startedAt;
}

function kernelThreadId(): number {
  try {
    return Number(basename(readlinkSync('/proc/thread-self')));
  } catch {
    return UNKNOWN;
  }
}

function isRunnable(threadId: number): boolean | undefined {
  if (threadId === UNKNOWN) return undefined;
  try {
    // The state follows the thread's name, which is in parentheses.
    const stat = readFileSync(`/proc/self/task/${threadId}/stat`, 'utf8');
    return stat[stat.lastIndexOf(')') + 2] === 'R';
  } catch {
    return undefined;
  }
}
