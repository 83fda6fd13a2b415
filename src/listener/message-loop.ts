import { LinkedList } from '../pool/linked-list.js';
import type { FrameScanner } from '../wire/frames.js';
import type { ClientContext } from './client-context.js';
import { clientScanner } from './client-socket.js';

/** Past this size, the client is not read until its earlier messages have been answered. */
const MAX_UNANSWERED_BYTES = 256 * 1024;
const MESSAGE_BYTES = 64;

export interface ClientMessage {
  type: number;
  body: Buffer;
}

/** Where pgfan itself is the server: has a client's messages answered one at a time, at the pace at which it reads. */
export class MessageLoop {
  working = false;
  private readonly scanner: FrameScanner;
  private readonly unanswered = new LinkedList<ClientMessage>();
  private unansweredBytes = 0;
  private onDrained: (() => void) | undefined;

  /** `answer` must not reject. `onLeft` is called once the client is closed and its last message has been answered. */
  constructor(
    private readonly context: ClientContext,
    private readonly answer: (message: ClientMessage) => Promise<void>,
    private readonly onLeft?: () => void,
  ) {
    const frame = (type: number, bytes: Buffer, start: number, end: number): void => {
      this.unanswered.push({ type, body: bytes.subarray(start, end) });
      this.unansweredBytes += end - start + MESSAGE_BYTES;
    };
    this.scanner = clientScanner({ frame }, context.gateway.limits.requestBytes);
  }

  read(bytes: Buffer): void {
    this.scanner.push(bytes, bytes.length);
    if (this.unansweredBytes > MAX_UNANSWERED_BYTES) this.context.client.socket.pause();
    if (!this.working) void this.work();
  }

  drained(): void {
    this.onDrained?.();
  }

  closed(): void {
    this.drained();
    if (!this.working) this.onLeft?.();
  }

  untilDrained(): Promise<void> | undefined {
    const { client } = this.context;
    if (!client.socket.writableNeedDrain || client.closed) return undefined;
    return new Promise((resolve) => (this.onDrained = resolve));
  }

  private async work(): Promise<void> {
    const { client, meter } = this.context;
    this.working = true;
    meter.enter('running');
    for (let next = this.unanswered.shift(); next && !client.closed; next = this.unanswered.shift()) {
      this.unansweredBytes -= next.body.length + MESSAGE_BYTES;
      if (this.unansweredBytes <= MAX_UNANSWERED_BYTES) client.socket.resume();
      await this.answer(next);
      await this.untilDrained();
    }
    this.working = false;
    meter.enter('idle');
    if (client.closed) this.onLeft?.();
    else client.endIfShuttingDown();
  }
}
