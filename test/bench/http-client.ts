import { once } from 'node:events';
import { connect, type Socket } from 'node:net';

const DEFAULT_CAPACITY = 256 * 1024 * 1024;

/** A reply's body lies in the client's buffer, and is valid only until a later reply overwrites it. */
export interface HttpReply {
  status: number;
  body(): Buffer;
}

/**
 * One keep-alive HTTP/1.1 connection that reads straight into one buffer. The client shares its cores with
 * what it measures, and node:http would spend them on allocating and copying.
 */
export class HttpClient {
  private readonly socket: Socket;
  private filled = 0;
  private waiting?: {
    parser: ReplyParser;
    keep: boolean;
    resolve(reply: HttpReply): void;
    reject(error: Error): void;
  };

  /** `capacity` must hold the largest reply, and those kept before it. */
  static async open(port: number, capacity = DEFAULT_CAPACITY): Promise<HttpClient> {
    const client = new HttpClient(port, Buffer.allocUnsafeSlow(capacity));
    await once(client.socket, 'connect');
    return client;
  }

  private constructor(
    private readonly port: number,
    private readonly buffer: Buffer,
  ) {
    this.socket = connect({
      host: '127.0.0.1',
      port,
      noDelay: true,
      onread: { buffer: () => this.buffer.subarray(this.filled), callback: (bytes) => this.received(bytes) },
    });
    this.socket.on('error', (error) => this.waiting?.reject(error));
    this.socket.on('close', () => this.waiting?.reject(new Error('the server closed the connection')));
  }

  /** A request's bytes, to be built before the clock starts. */
  prepare(method: string, path: string, json?: unknown): Buffer {
    const body = json === undefined ? '' : JSON.stringify(json);
    const head = `${method} ${path} HTTP/1.1\r\nHost: 127.0.0.1:${this.port}\r\n`;
    const framing =
      body && `Content-Type: application/json\r\nContent-Length: ${Buffer.byteLength(body)}\r\n`;
    return Buffer.from(`${head}${framing}\r\n${body}`);
  }

  /** Unless this reply is to be kept, the next one overwrites it, and all that were kept before it. */
  send(request: Buffer, keep = false): Promise<HttpReply> {
    return new Promise((resolve, reject) => {
      this.waiting = { parser: new ReplyParser(this.filled), keep, resolve, reject };
      this.socket.write(request, (error) => error && reject(error));
    });
  }

  /** For use outside the timed parts: gives the body of a reply that must be a success. */
  async text(method: string, path: string, json?: unknown): Promise<string> {
    return successOf(await this.send(this.prepare(method, path, json))).toString();
  }

  async json(method: string, path: string, json?: unknown): Promise<any> {
    return JSON.parse(await this.text(method, path, json));
  }

  close() {
    this.socket.destroy();
  }

  private received(bytes: number) {
    this.filled += bytes;
    const reply = this.waiting?.parser.parse(this.buffer.subarray(0, this.filled));
    if (reply) {
      if (!this.waiting?.keep) this.filled = 0;
      this.waiting?.resolve(reply);
    }
    return true;
  }
}

export function successOf(reply: HttpReply): Buffer {
  const body = reply.body();
  if (reply.status >= 300) throw new Error(`the answer was ${reply.status}: ${body.subarray(0, 500)}`);
  return body;
}

/** Finds where a reply ends, without touching its body. */
class ReplyParser {
  private head?: { status: number; contentLength: number | undefined };
  private readonly parts: Buffer[] = [];

  constructor(private position: number) {}

  /** `bytes` is all that has arrived so far. */
  parse(bytes: Buffer): HttpReply | undefined {
    this.head ??= this.readHead(bytes);
    if (!this.head) return undefined;
    const { status, contentLength } = this.head;
    const complete = contentLength === undefined ? this.takeChunks(bytes) : this.take(bytes, contentLength);
    return complete ? { status, body: () => Buffer.concat(this.parts) } : undefined;
  }

  private readHead(bytes: Buffer) {
    const end = bytes.indexOf('\r\n\r\n', this.position);
    if (end < 0) return undefined;
    const head = bytes.toString('latin1', this.position, end);
    this.position = end + 4;
    const length = /^content-length: *(\d+)/im.exec(head)?.[1];
    const chunked = /^transfer-encoding: *chunked/im.test(head);
    return { status: Number(head.slice(9, 12)), contentLength: chunked ? undefined : Number(length ?? 0) };
  }

  private take(bytes: Buffer, length: number) {
    if (bytes.length < this.position + length) return false;
    this.parts.push(bytes.subarray(this.position, this.position + length));
    return true;
  }

  private takeChunks(bytes: Buffer) {
    for (;;) {
      const sizeEnd = bytes.indexOf('\r\n', this.position);
      if (sizeEnd < 0) return false;
      const start = sizeEnd + 2;
      const end = start + parseInt(bytes.toString('latin1', this.position, sizeEnd), 16);
      if (bytes.length < end + 2) return false;
      if (end === start) return true;
      this.parts.push(bytes.subarray(start, end));
      this.position = end + 2;
    }
  }
}
