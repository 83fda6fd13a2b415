import type { Notification } from '../../connection/backend.js';
import { LinkedList } from '../../pool/linked-list.js';

export type TargetNotification = { target: string } & Notification;

const MAX_COUNT = 10_000;
const MAX_BYTES = 8 * 1024 * 1024;

const sizeOf = ({ channel, payload }: Notification): number => channel.length + payload.length;

/** A session's unread notifications, in order. When it is full the oldest go, and are counted. */
export class Inbox {
  private queue = new LinkedList<TargetNotification>();
  private bytes = 0;
  private dropped = 0;

  get empty(): boolean {
    return this.queue.size === 0;
  }

  /** Returns how many it dropped to make room. */
  add(notification: TargetNotification): number {
    const before = this.dropped;
    this.queue.push(notification);
    this.bytes += sizeOf(notification);
    for (; this.queue.size > MAX_COUNT || this.bytes > MAX_BYTES; this.dropped++) this.shift();
    return this.dropped - before;
  }

  /** Everything unread, and how many were dropped since the last call. */
  take(): { notifications: TargetNotification[]; dropped: number } {
    const taken = {
      notifications: Array.from({ length: this.queue.size }, () => this.shift()),
      dropped: this.dropped,
    };
    this.dropped = 0;
    return taken;
  }

  private shift(): TargetNotification {
    const oldest = this.queue.shift()!;
    this.bytes -= sizeOf(oldest);
    return oldest;
  }
}
