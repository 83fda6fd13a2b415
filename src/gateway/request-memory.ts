import { setTimeout as sleep } from 'node:timers/promises';
import { SqlError, SqlState } from '../errors.js';
import { interruptible, type AcquireContext } from '../pool/acquire-context.js';
import { Semaphore } from '../pool/semaphore.js';
import { HUGE_BYTES } from './request-thread.js';

/** Requests leave this much of the limit to plans, so that a full queue can still run. */
const PLAN_SHARE = 1 / 8;

/** Huge requests and plans leave this much of the limit to smaller ones. */
const SMALL_SHARE = 1 / 32;

const ROOM_CHECK_MS = 20;

/** A plan stops waiting for room when for this long no other plan has been in use. */
const GIVE_UP_MS = 2000;

/** A request that has large plans. */
export interface PlanHolder {
  /** Whether it can end without the help of a request that waits for room. */
  readonly isAdvancing: boolean;
}

/** Keeps what unfinished requests and their plans hold within limits.totalRequestBytes. Only a lone request may pass it. */
export class RequestMemory {
  requestBytes = 0;
  planBytes = 0;
  readonly holders = new Set<PlanHolder>();
  private requests = 0;
  private readonly turn = new Semaphore(1);

  constructor(private readonly limits: { totalRequestBytes: number } = { totalRequestBytes: Infinity }) {}

  get used(): number {
    return this.requestBytes + this.planBytes;
  }

  /** A plan is seldom smaller than its request, so there must be room for that too, once other plans are gone. */
  admits(bytes: number): boolean {
    if (this.requests === 0) return true;
    const limit = this.limits.totalRequestBytes;
    return this.fits(bytes) && this.requestBytes + bytes + Math.max(bytes, limit * PLAN_SHARE) <= limit;
  }

  addRequest(bytes: number): void {
    this.requests++;
    this.requestBytes += bytes;
  }

  removeRequest(bytes: number): void {
    this.requests--;
    this.requestBytes -= bytes;
  }

  hasRoomForPlan(bytes: number): boolean {
    return this.requests <= 1 || this.fits(bytes);
  }

  /** Calls `take` once a plan of this size has room. Rejects if no request that could make some is advancing. */
  async whenRoom(bytes: number, context: AcquireContext, take: () => void): Promise<void> {
    const release = await this.turn.acquire(context);
    let advancedAt = performance.now();
    try {
      while (!this.hasRoomForPlan(bytes)) {
        if ([...this.holders].some(({ isAdvancing }) => isAdvancing)) advancedAt = performance.now();
        else if (performance.now() - advancedAt > GIVE_UP_MS) throw this.noRoom(bytes);
        await interruptible(context, sleep(ROOM_CHECK_MS));
      }
      take();
    } finally {
      release();
    }
  }

  noRoom(bytes: number): SqlError {
    const limit = `limits.totalRequestBytes (${this.limits.totalRequestBytes} bytes)`;
    return new SqlError(
      SqlState.overLimit,
      `the encoded SQL takes ${bytes} bytes, which with the other unfinished requests would be over ${limit}`,
      { hint: 'Try again when they have finished, split the request, or raise the limit.' },
    );
  }

  private fits(bytes: number): boolean {
    return this.used + bytes <= this.limits.totalRequestBytes * (bytes > HUGE_BYTES ? 1 - SMALL_SHARE : 1);
  }
}
