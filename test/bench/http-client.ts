import { once } from 'node:events';
import { connect, type Socket } from 'node:net';

const MAX_RESPONSE_BYTES = 256 * 1024 * 1024;

export interface Reply {
  status: number;
  /** Decodes the body, which is only there until the next request. */
  text(): string;
}

/**
 * One keep-alive HTTP/1.1 connection that reads straight into one buffer. The client shares its cores with
 * what it measures, and node:http would spend them on allocating and copying.
 */
export class HttpClient {
  private readonly buffer = Buffer.allocUnsafeSlow(MAX_RESPONSE_BYTES);
  private readonly socket: Socket;
  private filled = 0;
  private waiting?: { parser: ReplyParser; resolve(reply: Reply): void; reject(error: Error): void };

  static async open(url: string): Promise<HttpClient> {
    const client = new HttpClient(new URL(url));
    await once(client.socket, 'connect');
    return client;
  }

  private constructor(private readonly url: URL) {
    this.socket = connect({
      host: url.hostname,
      port: Number(url.port),
      noDelay: true,
      onread: { buffer: () => this.buffer.subarray(this.filled), callback: (bytes) => this.received(bytes) },
    });
    this.socket.on('error', (error) => this.waiting?.reject(error));
    this.socket.on('close', () => this.waiting?.reject(new Error('the server closed the connection')));
  }

  request(method: string, path: string, body = ''): Promise<Reply> {
    return new Promise((resolve, reject) => {
      this.waiting = { parser: new ReplyParser(), resolve, reject };
      const head = `${method} ${path} HTTP/1.1\r\nHost: ${this.url.host}\r\n`;
      const framing =
        body && `Content-Type: application/json\r\nContent-Length: ${Buffer.byteLength(body)}\r\n`;
      this.socket.write(`${head}${framing}\r\n${body}`, (error) => error && reject(error));
    });
  }

  close() {
    this.socket.destroy();
  }

  private received(bytes: number) {
    this.filled += bytes;
    const reply = this.waiting?.parser.parse(this.buffer.subarray(0, this.filled));
    if (reply) {
      this.filled = 0;
      this.waiting?.resolve(reply);
    }
    return true;
  }
}

/** Finds where a reply ends, without touching its body. */
class ReplyParser {
  private head?: { status: number; contentLength: number | undefined };
  private position = 0;
  private readonly parts: Buffer[] = [];

  /** `bytes` is all that has arrived so far. */
  parse(bytes: Buffer): Reply | undefined {
    this.head ??= this.readHead(bytes);
    if (!this.head) return undefined;
    const { status, contentLength } = this.head;
    const complete = contentLength === undefined ? this.takeChunks(bytes) : this.take(bytes, contentLength);
    return complete ? { status, text: () => Buffer.concat(this.parts).toString() } : undefined;
  }

  private readHead(bytes: Buffer) {
    const end = bytes.indexOf('\r\n\r\n');
    if (end < 0) return undefined;
    this.position = end + 4;
    const head = bytes.toString('latin1', 0, end);
    const length = /^content-length: *(\d+)/im.exec(head)?.[1];
    return { status: Number(head.split(' ')[1]), contentLength: length ? Number(length) : undefined };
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
