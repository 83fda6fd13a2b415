// Writes whole lines to a descriptor that may be full. A write can block, so the main thread must not use this.
import { constants, fstatSync, openSync, writeSync } from 'node:fs';
import { Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import type { WriteLock } from './write-lock.js';

export const NEWLINE = 0x0a;

/** PIPE_BUF: a pipe takes this much whole or not at all, even among other processes' writes. */
const ATOMIC_BYTES = process.platform === 'linux' ? 4096 : 512;

export function errnoOf(error: unknown): string | undefined {
  return (error as NodeJS.ErrnoException | undefined)?.code;
}

export function countLines(bytes: Buffer): number {
  let count = 0;
  for (let at = bytes.indexOf(NEWLINE); at >= 0; at = bytes.indexOf(NEWLINE, at + 1)) count++;
  return count;
}

export class LineWriter {
  /** The number of bytes of the first line that an earlier call wrote. */
  partialBytes = 0;
  readonly isFile: boolean;

  constructor(
    readonly fd: number,
    private readonly lock: WriteLock,
  ) {
    this.isFile = fstatSync(fd).isFile();
  }

  /**
   * Returns the length of the whole lines that the descriptor took, which is 0 if it is full.
   * After an error too, the next call must start with the first line not yet taken.
   */
  write(lines: Buffer): number {
    const { lock } = this;
    if (!lock.tryAcquire()) return 0;
    try {
      if (lock.midLine && this.partialBytes === 0) this.endTornLine();
      const sent = this.writePiece(lines);
      const wholeBytes = sent === 0 ? 0 : lines.lastIndexOf(NEWLINE, sent - 1) + 1;
      this.partialBytes = sent - wholeBytes;
      lock.midLine = this.partialBytes > 0;
      if (wholeBytes > 0 && !lock.midLine) lock.release();
      return wholeBytes;
    } catch (error) {
      if (errnoOf(error) === 'EAGAIN') return 0;
      if (this.partialBytes === 0) lock.release();
      throw error;
    }
  }

  /** Ends the line that the previous writer left unfinished, so that it does not swallow the next one. */
  private endTornLine(): void {
    writeSync(this.fd, '\n');
    this.lock.midLine = false;
  }

  private writePiece(lines: Buffer): number {
    const from = this.partialBytes;
    const end = this.pieceEnd(lines);
    // The flag is set before the write, because the thread may die as the call returns.
    if (!this.isFile && end > ATOMIC_BYTES) this.lock.midLine = true;
    try {
      return from + writeSync(this.fd, lines, from, end - from);
    } catch (error) {
      this.lock.midLine = from > 0;
      throw error;
    }
  }

  private pieceEnd(lines: Buffer): number {
    if (this.partialBytes > 0) return lines.indexOf(NEWLINE) + 1;
    if (this.isFile) return lines.length;
    return lines.lastIndexOf(NEWLINE, ATOMIC_BYTES - 1) + 1 || lines.indexOf(NEWLINE) + 1;
  }
}

const sockets: Socket[] = [];

/** Returns a descriptor for stdout or stderr that fails with EAGAIN where the original would wait. */
export function openWithoutBlocking(fd: 1 | 2): number {
  const stats = fstatSync(fd);
  if (stats.isFile()) return fd;
  try {
    // Reopening gives a private descriptor, whose mode no other process can change.
    return openSync(`/proc/self/fd/${fd}`, constants.O_WRONLY | constants.O_NONBLOCK | constants.O_NOCTTY);
  } catch {
    // Wrapping the descriptor in a Socket is the only way that Node has to set O_NONBLOCK.
    if (stats.isFIFO() || stats.isSocket()) sockets.push(new Socket({ fd, readable: false, writable: true }));
    return fd;
  }
}

const QUICK_TRIES = 20;
const QUICK_PAUSE_MS = 0.05;
const LONGEST_PAUSE_MS = 20;
const neverNotified = new Int32Array(new SharedArrayBuffer(4));

/**
 * Pauses while a descriptor is full. Node can poll a descriptor only through a stream, which hides how much it
 * wrote. The first pauses are shorter than a timer can be, or a fast reader would get one pipeful a millisecond.
 */
export async function pauseForReader(triesSoFar: number): Promise<void> {
  if (triesSoFar < QUICK_TRIES) Atomics.wait(neverNotified, 0, 0, QUICK_PAUSE_MS);
  else await sleep(Math.min(triesSoFar - QUICK_TRIES + 1, LONGEST_PAUSE_MS));
}
