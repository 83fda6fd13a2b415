// Calls between the primary and one child, over a socket of their own. Calls arrive in the order in which they were made.
import type { Duplex } from 'node:stream';
import { deserialize, serialize } from 'node:v8';
import { messageOf, Refusal, SetupError, type RefusalCode } from '../errors.js';
import { SizedFrames } from './sized-frames.js';

/** The channel closes if the other process leaves this much unread. */
const MAX_UNREAD_BYTES = 256 * 1024 * 1024;

/** A call with this id wants no answer. */
const NO_ANSWER = 0;

interface Failure {
  name: string;
  message: string;
  code: RefusalCode | undefined;
}

interface Call {
  id: number;
  method: string;
  args: unknown[];
}

type Message = Call | { id: number; result: unknown } | { id: number; failure: Failure };

type Method = (...args: never[]) => unknown;
export type ArgsOf<Each> = Each extends Method ? Parameters<Each> : never;
export type ResultOf<Each> = Each extends Method ? Awaited<ReturnType<Each>> : never;

/** The other process ended before it answered. */
export class ChannelClosed extends Error {
  override readonly name = 'ChannelClosed';
}

/** `Remote` has the methods of the other side. Arguments and results must be plain data. */
export class Channel<Remote> {
  readonly closed: Promise<void>;
  private outbox: Message[] = [];
  private lastId = NO_ANSWER;
  private readonly pending = new Map<number, { resolve(result: never): void; reject(error: Error): void }>();

  /** `onError` is told of a failure in `methods` that is no Refusal or SetupError. */
  constructor(
    private readonly socket: Duplex,
    private readonly methods: object,
    private readonly onError: (error: unknown) => void,
  ) {
    const frames = new SizedFrames((bytes, start, end) => {
      for (const message of deserialize(bytes.subarray(start + 4, end)) as Message[]) this.receive(message);
    });
    socket.on('data', frames.read).on('error', () => undefined);
    this.closed = new Promise((resolve) =>
      socket.once('close', () => {
        for (const call of this.pending.values()) call.reject(new ChannelClosed('the process has ended'));
        this.pending.clear();
        resolve();
      }),
    );
  }

  call<Name extends keyof Remote & string>(
    method: Name,
    ...args: ArgsOf<Remote[Name]>
  ): Promise<ResultOf<Remote[Name]>> {
    return new Promise((resolve, reject) => {
      if (this.socket.closed) throw new ChannelClosed('the process has ended');
      this.pending.set(++this.lastId, { resolve, reject });
      this.send({ id: this.lastId, method, args });
    });
  }

  /** A call whose result no one waits for. */
  tell<Name extends keyof Remote & string>(method: Name, ...args: ArgsOf<Remote[Name]>): void {
    this.send({ id: NO_ANSWER, method, args });
  }

  private send(message: Message): void {
    if (this.outbox.push(message) === 1) process.nextTick(this.flush);
  }

  private readonly flush = (): void => {
    const { socket, outbox } = this;
    this.outbox = [];
    if (socket.writableLength > MAX_UNREAD_BYTES) socket.destroy();
    if (!socket.writable) return;
    const body = serialize(outbox);
    const frame = Buffer.allocUnsafe(4 + body.length);
    body.copy(frame, frame.writeUInt32LE(frame.length));
    socket.write(frame);
  };

  private receive(message: Message): void {
    if ('method' in message) return void this.answer(message);
    const call = this.pending.get(message.id)!;
    this.pending.delete(message.id);
    if ('failure' in message) call.reject(errorOf(message.failure));
    else call.resolve(message.result as never);
  }

  private async answer({ id, method, args }: Call): Promise<void> {
    try {
      const result = await (this.methods as Record<string, (...args: unknown[]) => unknown>)[method]!(
        ...args,
      );
      if (id !== NO_ANSWER) this.send({ id, result });
    } catch (error) {
      if (!(error instanceof Refusal || error instanceof SetupError)) this.onError(error);
      if (id !== NO_ANSWER) this.send({ id, failure: failureOf(error) });
    }
  }
}

function failureOf(error: unknown): Failure {
  return {
    name: error instanceof Error ? error.name : 'Error',
    message: messageOf(error),
    code: error instanceof Refusal ? error.code : undefined,
  };
}

function errorOf({ name, message, code }: Failure): Error {
  if (code) return new Refusal(code, message);
  return name === 'SetupError' ? new SetupError(message) : new Error(message);
}
