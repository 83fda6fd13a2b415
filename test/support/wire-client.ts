// A client of the Postgres protocol that sends exactly the bytes it is given, and shares no code with pgfan.
import { once } from 'node:events';
import { connect, type Socket } from 'node:net';
import { onTestFinished } from 'vitest';

export interface Reply {
  type: string;
  body: Buffer;
}

export function int32(value: number): Buffer {
  const bytes = Buffer.alloc(4);
  bytes.writeInt32BE(value);
  return bytes;
}

const int16 = (value: number) => int32(value).subarray(2);

/** A string part gets a NUL after it. With an empty `type` it is a startup packet. */
export function frame(type: string, ...parts: (Buffer | string)[]): Buffer {
  const body = Buffer.concat(
    parts.map((part) => (typeof part === 'string' ? Buffer.from(`${part}\0`) : part)),
  );
  return Buffer.concat([Buffer.from(type), int32(body.length + 4), body]);
}

export const send = {
  startup: (parameters: Record<string, string>, version = 3 << 16) =>
    frame('', int32(version), ...Object.entries(parameters).flat(), ''),
  cancel: (key: Buffer) => frame('', int32(80877102), key),
  query: (sql: string) => frame('Q', sql),
  parse: (name: string, sql: string, oids: number[] = []) =>
    frame('P', name, sql, int16(oids.length), ...oids.map(int32)),
  /** A value that is a Buffer goes in binary. */
  bind: (statement = '', values: (string | Buffer)[] = [], portal = '', { binaryResults = false } = {}) =>
    frame(
      'B',
      portal,
      statement,
      int16(values.length),
      ...values.map((value) => int16(+Buffer.isBuffer(value))),
      int16(values.length),
      ...values.flatMap((value) => [int32(Buffer.byteLength(value)), Buffer.from(value)]),
      int16(1),
      int16(+binaryResults),
    ),
  describe: (what: 'S' | 'P', name = '') => frame('D', what + name),
  close: (what: 'S' | 'P', name = '') => frame('C', what + name),
  execute: (portal = '', maxRows = 0) => frame('E', portal, int32(maxRows)),
  copyData: (text: string) => frame('d', Buffer.from(text)),
  copyDone: frame('c'),
  copyFail: frame('f', 'the client gave up'),
  flush: frame('H'),
  sync: frame('S'),
  terminate: frame('X'),
};

/** The fields of an error or a notice, by letter. */
export function fieldsOf({ body }: Reply): Record<string, string> {
  const fields = body.toString().split('\0').filter(Boolean);
  return Object.fromEntries(fields.map((field) => [field[0], field.slice(1)]));
}

export function rowsOf(replies: Reply[]): (string | null)[][] {
  return replies
    .filter(({ type }) => type === 'D')
    .map(({ body }) => {
      let at = 2;
      return Array.from({ length: body.readUInt16BE() }, () => {
        const length = body.readInt32BE(at);
        at += 4;
        return length < 0 ? null : body.toString('utf8', at, (at += length));
      });
    });
}

export const typesOf = (replies: Reply[]) => replies.map(({ type }) => type).join('');

export function errorOf(replies: Reply[]): Record<string, string> | undefined {
  const error = replies.find(({ type }) => type === 'E');
  return error && fieldsOf(error);
}

export class WireClient {
  /** The latest ParameterStatus values among the replies taken. */
  readonly parameters: Record<string, string> = {};
  /** The body of BackendKeyData. */
  key: Buffer = Buffer.alloc(0);
  closed = false;
  private readonly replies: Reply[] = [];
  private chunks: Buffer[] = [];
  private buffered = 0;
  private needed = 5;
  private wake = () => {};

  private constructor(
    readonly socket: Socket,
    private readonly port: number,
  ) {
    socket.on('data', (chunk) => this.receive(chunk)).on('error', () => {});
    socket.on('close', () => {
      this.closed = true;
      this.wake();
    });
  }

  /** Connects on loopback and sends nothing. It is closed at the end of the test. */
  static async open(port: number): Promise<WireClient> {
    const socket = connect({ host: '127.0.0.1', port, noDelay: true });
    onTestFinished(() => void socket.destroy());
    await once(socket, 'connect');
    return new WireClient(socket, port);
  }

  /** Logs in where no password is asked. A refusal is thrown, with its `code`. */
  static async login(port: number, database: string, parameters: Record<string, string> = {}) {
    const client = await WireClient.open(port);
    throwIfFailed(await client.ask(send.startup({ user: 'postgres', database, ...parameters })));
    return client;
  }

  write(...messages: Buffer[]): boolean {
    return this.socket.write(Buffer.concat(messages));
  }

  /** The replies up to and with the next one of any of `types`, or up to the close. */
  async until(types = 'Z'): Promise<Reply[]> {
    const taken: Reply[] = [];
    for (;;) {
      const end = this.replies.findIndex(({ type }) => types.includes(type)) + 1;
      for (const reply of this.replies.splice(0, end || Infinity)) taken.push(this.record(reply));
      if (end > 0 || this.closed) return taken;
      await new Promise<void>((resolve) => (this.wake = resolve));
    }
  }

  untilClosed(): Promise<Reply[]> {
    return this.until('');
  }

  /** Sends `messages`, and waits for one ReadyForQuery. */
  ask(...messages: Buffer[]): Promise<Reply[]> {
    this.write(...messages);
    return this.until();
  }

  /** The rows of a simple query. An error is thrown, with its `code`. */
  async rows(sql: string) {
    return rowsOf(throwIfFailed(await this.ask(send.query(sql))));
  }

  async value(sql: string) {
    return (await this.rows(sql))[0]?.[0];
  }

  /** Resolves once the CancelRequest has been taken. */
  async cancel(): Promise<void> {
    const canceller = await WireClient.open(this.port);
    canceller.write(send.cancel(this.key));
    await canceller.untilClosed();
  }

  private record(reply: Reply): Reply {
    if (reply.type === 'K') this.key = reply.body;
    if (reply.type === 'S') {
      const [name, value] = reply.body.toString().split('\0');
      this.parameters[name!] = value!;
    }
    return reply;
  }

  private receive(chunk: Buffer): void {
    this.chunks.push(chunk);
    this.buffered += chunk.length;
    if (this.buffered < this.needed) return;
    let bytes = Buffer.concat(this.chunks);
    const nextSize = () => (bytes.length < 5 ? 5 : 1 + bytes.readInt32BE(1));
    while (bytes.length >= (this.needed = nextSize())) {
      this.replies.push({ type: String.fromCharCode(bytes[0]!), body: bytes.subarray(5, this.needed) });
      bytes = bytes.subarray(this.needed);
    }
    this.chunks = [bytes];
    this.buffered = bytes.length;
    this.wake();
  }
}

function throwIfFailed(replies: Reply[]): Reply[] {
  const error = errorOf(replies);
  if (error) throw Object.assign(new Error(error.M), { code: error.C });
  if (replies.at(-1)?.type !== 'Z') throw new Error('the connection closed');
  return replies;
}
