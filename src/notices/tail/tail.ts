// The live tail. It has a thread of its own while it has followers, so it depends on no sink.
import type { Writable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import { ANY_TARGET, type NoticeSource } from '../lines.js';
import { TailBacklog } from './backlog.js';
import { TailFollower, type Audience, type TailFilter } from './follower.js';
import { TailFormatter } from './formatter.js';

/** The thread outlives the last follower by this long, so that a reader who reconnects does not start another. */
const IDLE_MS = 500;

/** A follower that stops gets this long for its last lines, or `STALLED_MS` if its stream takes nothing. */
const LAST_LINES_MS = 4000;
const STALLED_MS = 250;
const LAST_LINES_CHECK_MS = 2;

const MAX_AUDIENCES = 1000;
const FOLLOWERS_PER_CHARACTER = 16;

/** Stops following. Resolves to whether the stream took a line or a gap for every earlier notice. */
export type Unfollow = () => Promise<boolean>;

export class LiveTail {
  /** Takes the notices, and exists only while they may be needed. */
  formatter: TailFormatter | undefined;

  private readonly backlog = new TailBacklog(() => this.formatter);
  /** The followers that take new notices. The backlog also has those that wait for their last lines. */
  private followers: TailFollower[] = [];
  /** Equal audiences are one object. The key has a bit for each of `followers`. */
  private readonly audiences = new Map<string, Audience>();
  private idleTimer: NodeJS.Timeout | undefined;
  private threadsEnded: Promise<unknown> = Promise.resolve();
  private earlierRestarts = 0;
  private closed = false;

  constructor(
    private readonly noticeBytes: number,
    private readonly log: Logger,
  ) {}

  get bytes(): number {
    return this.backlog.bytes + (this.formatter?.bytes ?? 0);
  }

  get restarts(): number {
    return this.earlierRestarts + (this.formatter?.supervisor.restarts ?? 0);
  }

  follow(filter: TailFilter, stream: Writable): Unfollow {
    if (this.closed) return () => Promise.resolve(true);
    const { backlog } = this;
    clearTimeout(this.idleTimer);
    this.formatter ??= new TailFormatter(this.noticeBytes, this.audienceOf, backlog, this.log);
    const follower = new TailFollower(filter, stream, backlog.writeSoon);
    backlog.followers.add(follower);
    this.setFollowers([...this.followers, follower]);
    let stopped: Promise<boolean> | undefined;
    return () => (stopped ??= this.unfollow(follower, LAST_LINES_MS));
  }

  /** Gives a gap for notices that never reached this process. Those of an unknown target are a gap for everyone. */
  addDropped(target: string, owner: string | undefined, count: number): void {
    for (const { filter, unreportedDrops } of this.followers)
      if (target === ANY_TARGET || filter.accepts(target, owner)) unreportedDrops.add(target, count);
    this.backlog.writeSoon();
  }

  async close(timeoutMs: number): Promise<void> {
    this.closed = true;
    await Promise.all([...this.backlog.followers].map((follower) => this.unfollow(follower, timeoutMs)));
    this.stopThread();
    await this.threadsEnded;
  }

  private async unfollow(follower: TailFollower, timeoutMs: number): Promise<boolean> {
    const { backlog, formatter } = this;
    if (!formatter || !backlog.followers.has(follower)) return follower.isComplete;
    this.setFollowers(this.followers.filter((other) => other !== follower));
    const stoppedAt = performance.now();
    let lastBlock = Infinity;
    let endOffset = Infinity;
    while (backlog.followers.has(follower) && !follower.isClosed) {
      if (lastBlock === Infinity && !formatter.hasUnreportedDrops) lastBlock = formatter.published;
      if (endOffset === Infinity && formatter.formatted >= lastBlock) endOffset = backlog.endOffset;
      follower.isComplete = endOffset < Infinity && follower.hasWrittenTo(endOffset);
      const now = performance.now();
      const isStalled = follower.isWriting && now - Math.max(follower.activeAt, stoppedAt) > STALLED_MS;
      if (follower.isComplete || isStalled || now - stoppedAt >= timeoutMs) break;
      await sleep(LAST_LINES_CHECK_MS);
    }
    backlog.remove(follower);
    if (backlog.followers.size === 0) {
      clearTimeout(this.idleTimer);
      this.idleTimer = setTimeout(() => this.stopThread(), IDLE_MS).unref();
    }
    return follower.isComplete;
  }

  private setFollowers(followers: TailFollower[]): void {
    this.formatter?.endSource();
    this.formatter?.setFollowerCount(followers.length);
    this.followers = followers;
    this.audiences.clear();
  }

  private stopThread(): void {
    const { formatter } = this;
    clearTimeout(this.idleTimer);
    if (!formatter) return;
    this.formatter = undefined;
    this.earlierRestarts += formatter.supervisor.restarts;
    this.threadsEnded = Promise.all([this.threadsEnded, formatter.stop()]).then(() => {});
  }

  /** The filters are asked as a notice arrives, so a later change of a token or a target does not apply to it. */
  private readonly audienceOf = ({ target, owner }: NoticeSource): Audience => {
    const { followers, audiences } = this;
    let key = '';
    for (let first = 0; first < followers.length; first += FOLLOWERS_PER_CHARACTER) {
      let bits = 0;
      for (let bit = 0; bit < FOLLOWERS_PER_CHARACTER; bit++)
        if (followers[first + bit]?.filter.accepts(target, owner)) bits |= 1 << bit;
      key += String.fromCharCode(bits);
    }
    let audience = audiences.get(key);
    if (audience) return audience;

    const accepting = followers.filter(
      (_, index) =>
        (key.charCodeAt(index / FOLLOWERS_PER_CHARACTER) >> (index % FOLLOWERS_PER_CHARACTER)) & 1,
    );
    const threshold = accepting.reduce((lowest, follower) => Math.min(lowest, follower.threshold), Infinity);
    audience = { followers: new Set(accepting), threshold };
    if (audiences.size >= MAX_AUDIENCES) audiences.clear();
    audiences.set(key, audience);
    return audience;
  };
}
