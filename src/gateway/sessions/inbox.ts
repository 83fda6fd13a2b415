import type { Notification } from '../../connection/backend.js';
import { LinkedList } from '../../pool/linked-list.js';

export type TargetNotification = { target: string } & Notification;

const MAX_COUNT = 10_000;
const MAX_BYTES = 8 * 1024 * 1024;

const sizeOf = ({ channel, payload }: Notification): number => channel.length + payload.length;

/** A session's unread notifications, in order. When it is full the oldest go, and are counted. */
export class Inbox {
  private queue = new LinkedList<TargetNotification>();
  private count = 0;
  private bytes = 0;
  private dropped = 0;

  get empty(): boolean {
    return this.count === 0;
  }

  /** Returns how many it dropped to make room. */
  add(notification: TargetNotification): number {
    const before = this.dropped;
    this.queue.push(notification);
    this.count++;
    this.bytes += sizeOf(notification);
    for (; this.count > MAX_COUNT || this.bytes > MAX_BYTES; this.dropped++) this.shift();
    return this.dropped - before;
  }

  /** Everything unread, and how many were dropped since the last call. */
  take(): { notifications: TargetNotification[]; dropped: number } {
    const taken = {
      notifications: Array.from({ length: this.count }, () => this.shift()),
      dropped: this.dropped,
    };
    this.dropped = 0;
    return taken;
  }

  private shift(): TargetNotification {
    const oldest = this.queue.shift()!;
    this.count--;
    this.bytes -= sizeOf(oldest);
    return oldest;
  }
}
