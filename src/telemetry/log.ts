// The service's own log. A thread writes it, because even a regular file can make a writer wait.
import { setTimeout as sleep } from 'node:timers/promises';
import { Worker } from 'node:worker_threads';
import { pino, type Logger } from 'pino';
import type { LogLevel } from '../config/types.js';
import { LogCell, type LogThreadData } from './log-cells.js';
import { killAtExitIf, workerFile } from './threads.js';
import { stdioLock, WriteLock } from './write-lock.js';

const BUFFER_BYTES = 1024 * 1024;
const CLOSE_FLUSH_MS = 500;
const EXIT_WAIT_MS = 1000;
const BATCH_MS = 20;
const BLOCKED_MS = 250;
const FLUSH_CHECK_MS = 2;

export interface ServiceLog {
  log: Logger;
  /** Adds a whole line that another process has formatted. */
  write(line: string): void;
  /** How many lines did not fit in the buffer. */
  dropped(): number;
  /** Waits until every line is written, or for `timeoutMs`. */
  flush(timeoutMs: number): Promise<void>;
  /** Flushes, then ends the thread and its exit hook. Later lines are discarded. */
  close(): Promise<void>;
}

export function createServiceLog(level: LogLevel): ServiceLog {
  const stderr = new ServiceLogStream();
  return {
    log: pino({ level }, stderr),
    write: (line) => stderr.write(line),
    dropped: () => stderr.dropped,
    flush: (timeoutMs) => stderr.flush(timeoutMs),
    close: () => stderr.close(),
  };
}

/** The stream that pino writes to. It passes lines to the log's thread, and counts those past the bound as dropped. */
class ServiceLogStream {
  dropped = 0;
  private reported = 0;
  private closed = false;
  private thread: Worker | undefined;
  /** Lines collect here for `BATCH_MS` after each post, because waking the thread costs more than a line. */
  private batch: string[] | undefined;
  private readonly cells = new Int32Array(new SharedArrayBuffer(3 * Int32Array.BYTES_PER_ELEMENT));
  /** The report of dropped lines has a logger of its own, so that neither the level nor the bound stops it. */
  private readonly reporter = pino({}, { write: (line) => this.send(line) });

  private get queuedBytes(): number {
    return Atomics.load(this.cells, LogCell.queuedBytes);
  }

  /** Whether lines wait, and stderr is not refusing them. */
  private get isWriting(): boolean {
    return this.queuedBytes > 0 && Atomics.load(this.cells, LogCell.refused) === 0;
  }

  write(line: string): void {
    this.reportDrops();
    const fits = this.queuedBytes + Buffer.byteLength(line) <= BUFFER_BYTES;
    if (fits && this.dropped === this.reported) this.send(line);
    else this.dropped++;
  }

  async flush(timeoutMs: number): Promise<void> {
    const deadline = performance.now() + timeoutMs;
    do {
      this.reportDrops();
      this.postBatch();
      if (this.queuedBytes === 0 && this.dropped === this.reported) return;
      await sleep(FLUSH_CHECK_MS);
    } while (performance.now() < deadline);
  }

  async close(): Promise<void> {
    await this.flush(CLOSE_FLUSH_MS);
    await waitWhile(() => this.isWriting, EXIT_WAIT_MS);
    this.closed = true;
    this.batch = undefined;
    void this.thread?.terminate();
    await waitWhile(() => this.thread !== undefined, EXIT_WAIT_MS);
    // Terminating refs a thread, and one that is still here is blocked in the kernel.
    this.thread?.unref();
  }

  private reportDrops(): void {
    const dropped = this.dropped - this.reported;
    if (dropped === 0 || this.queuedBytes > BUFFER_BYTES / 2) return;
    this.reported = this.dropped;
    this.reporter.warn({ dropped }, 'log lines dropped: stderr is too slow');
  }

  private send(line: string): void {
    if (this.closed) return;
    Atomics.add(this.cells, LogCell.queuedBytes, Buffer.byteLength(line));
    const isFirst = !this.batch;
    (this.batch ??= []).push(line);
    if (isFirst) this.postPeriodically();
    else if (this.queuedBytes > BUFFER_BYTES / 8) this.postBatch();
  }

  private postPeriodically(): void {
    if (this.postBatch()) setTimeout(() => this.postPeriodically(), BATCH_MS).unref();
    else this.batch = undefined;
  }

  /** Posts the collected lines to the thread, and returns whether there were any. */
  private postBatch(): boolean {
    if (!this.batch?.length) return false;
    (this.thread ??= this.startThread()).postMessage(this.batch.splice(0));
    return true;
  }

  private startThread(): Worker {
    const workerData: LogThreadData = { cells: this.cells, lock: stdioLock(2) };
    // The flags of a program that embeds pgfan, such as --input-type, can keep a thread from starting.
    const thread = new Worker(workerFile('service-log'), { workerData, execArgv: [] });
    thread.on('message', () => this.reportDrops());
    const removeCheck = killAtExitIf(() => this.staysBlocked());
    // The log's own failure cannot be logged. The next line starts another thread.
    thread.on('error', () => {});
    thread.on('exit', () => {
      removeCheck();
      this.thread = undefined;
      this.batch?.splice(0);
      new WriteLock(workerData.lock).abandon();
      Atomics.store(this.cells, LogCell.queuedBytes, 0);
    });
    thread.unref();
    return thread;
  }

  /**
   * Waits briefly for the last lines, unless stderr is refusing them. Then returns whether a write is blocked in
   * the kernel.
   */
  private staysBlocked(): boolean {
    this.postBatch();
    const deadline = performance.now() + EXIT_WAIT_MS;
    while (!this.closed && this.isWriting && performance.now() < deadline) {
      Atomics.wait(this.cells, LogCell.queuedBytes, this.queuedBytes, FLUSH_CHECK_MS);
    }
    const sequence = Atomics.load(this.cells, LogCell.writeSequence);
    if (sequence % 2 === 0) return false;
    Atomics.wait(this.cells, LogCell.writeSequence, sequence, BLOCKED_MS);
    return Atomics.load(this.cells, LogCell.writeSequence) === sequence;
  }
}

async function waitWhile(condition: () => boolean, timeoutMs: number): Promise<void> {
  const deadline = performance.now() + timeoutMs;
  while (condition() && performance.now() < deadline) await sleep(FLUSH_CHECK_MS);
}
