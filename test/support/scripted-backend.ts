// A mock server as a list of steps, for what a real Postgres will not do:
//
//   const server = await startScriptedBackend([waitFor('Q'), send(frames.commandComplete('SELECT 0')), hangUp]);
//
// Each connection is logged in, runs the steps, and then stays open and silent until its client leaves.
import { once } from 'node:events';
import { createServer, type AddressInfo, type Socket } from 'node:net';
import { TLSSocket, type TLSSocketOptions } from 'node:tls';

const CANCEL_REQUEST = 80877102;
const SSL_REQUEST = 80877103;

type Part = Buffer | string;

export function int16(value: number): Buffer {
  return int32(value).subarray(2);
}

export function int32(value: number): Buffer {
  const bytes = Buffer.alloc(4);
  bytes.writeInt32BE(value | 0);
  return bytes;
}

const join = (parts: Part[]) => Buffer.concat(parts.map((part) => Buffer.from(part)));

/** Any frame, well formed or not. Strings get no NUL of their own. */
export function frame(type: string, ...parts: Part[]): Buffer {
  const body = join(parts);
  return join([type, int32(body.length + 4), body]);
}

function report(type: string, severity: string, fields: Record<string, string>): Buffer {
  const all = Object.entries({ S: severity, V: severity, ...fields });
  return frame(type, ...all.map(([letter, text]) => `${letter}${text}\0`), '\0');
}

export const frames = {
  authentication: (method: number, ...parts: Part[]) => frame('R', int32(method), ...parts),
  authenticationOk: () => frame('R', int32(0)),
  parameterStatus: (name: string, value: string) => frame('S', `${name}\0${value}\0`),
  backendKeyData: (pid: number, secretKey: number) => frame('K', int32(pid), int32(secretKey)),
  readyForQuery: (status = 'I') => frame('Z', status),
  parseComplete: () => frame('1'),
  bindComplete: () => frame('2'),
  noData: () => frame('n'),
  commandComplete: (tag: string) => frame('C', `${tag}\0`),
  /** A bare name is a text column. */
  rowDescription: (...columns: (string | { name: string; oid: number })[]) =>
    frame(
      'T',
      int16(columns.length),
      ...columns.flatMap((column) => {
        const { name, oid } = typeof column === 'string' ? { name: column, oid: 25 } : column;
        return [`${name}\0`, int32(0), int16(0), int32(oid), int16(-1), int32(-1), int16(0)];
      }),
    ),
  dataRow: (...values: (Part | null)[]) =>
    frame(
      'D',
      int16(values.length),
      ...values.flatMap((value) => (value === null ? [int32(-1)] : [int32(Buffer.byteLength(value)), value])),
    ),
  /** `fields` are by their letter on the wire, such as `{ D: 'a detail' }`. */
  error: (code: string, message: string, severity = 'ERROR', fields: Record<string, string> = {}) =>
    report('E', severity, { C: code, M: message, ...fields }),
  notice: (message: string, severity = 'NOTICE', fields: Record<string, string> = {}) =>
    report('N', severity, { C: '00000', M: message, ...fields }),
  notification: (pid: number, channel: string, payload: string) =>
    frame('A', int32(pid), `${channel}\0${payload}\0`),
};

export interface ClientMessage {
  type: string;
  body: Buffer;
}

export interface CancelRequest {
  pid: number;
  secretKey: number;
  encrypted: boolean;
}

class ClientLeft extends Error {}

/** One client's connection, as a step sees it. */
export class Peer {
  pid = 0;
  secretKey = 0;
  startup: Record<string, string> = {};
  /** Every message after the startup packet that has been read so far. */
  readonly received: ClientMessage[] = [];
  /** Resolves when a CancelRequest names this connection. */
  readonly canceled: Promise<void>;
  markCanceled!: () => void;

  constructor(public socket: Socket) {
    this.canceled = new Promise((resolve) => (this.markCanceled = resolve));
  }

  send(...parts: Part[]): void {
    this.socket.write(join(parts));
  }

  async next(): Promise<ClientMessage> {
    const type = (await this.read(1)).toString('latin1');
    const message = { type, body: await this.readSized() };
    // A pool asks this of its first backend on a server, which is no part of any script.
    if (message.body.toString() === 'SHOW max_connections\0') {
      const answer = [frames.rowDescription('n'), frames.dataRow('100'), frames.commandComplete('SHOW')];
      this.send(...answer, frames.readyForQuery());
      return this.next();
    }
    // So is the check of what a login got.
    if (type === 'Q' && message.body.includes('pgfan.options_digest')) {
      const digest = /pgfan\.options_digest=(\w+)/.exec(this.startup.options ?? '')?.[1] ?? null;
      const row = frames.dataRow(String(this.pid), digest, '1');
      this.send(
        frames.rowDescription('a', 'b', 'c'),
        row,
        frames.commandComplete('SELECT 1'),
        frames.readyForQuery(),
      );
      return this.next();
    }
    this.received.push(message);
    // Postgres closes its end on Terminate.
    if (type === 'X') throw new ClientLeft();
    return message;
  }

  async readSized(): Promise<Buffer> {
    const length = (await this.read(4)).readInt32BE() - 4;
    return length > 0 ? this.read(length) : Buffer.alloc(0);
  }

  private async read(count: number): Promise<Buffer> {
    const { socket } = this;
    const chunks: Buffer[] = [];
    for (let missing = count; missing > 0;) {
      const chunk: Buffer | null = socket.read(Math.min(missing, socket.readableLength) || undefined);
      if (chunk) {
        chunks.push(chunk);
        missing -= chunk.length;
      } else if (socket.destroyed) throw new ClientLeft();
      else {
        await new Promise<void>((resolve) => {
          const wake = () => (socket.off('readable', wake).off('close', wake), resolve());
          socket.on('readable', wake).on('close', wake);
        });
      }
    }
    return Buffer.concat(chunks);
  }
}

export type Step = (peer: Peer) => unknown;

export function send(...parts: Part[]): Step {
  return (peer) => peer.send(...parts);
}

/** Reads up to a message of one of these types: `waitFor('QS')` takes a request in either protocol. */
export function waitFor(types: string): Step {
  return async (peer) => {
    while (!types.includes((await peer.next()).type));
  };
}

/** Answers every further request with these frames and a ReadyForQuery. */
export function answerAll(...parts: Part[]): Step {
  return async (peer) => {
    for (;;) {
      await waitFor('QS')(peer);
      peer.send(...parts, frames.readyForQuery());
    }
  };
}

export const waitForCancel: Step = (peer) => peer.canceled;
export const hangUp: Step = (peer) => peer.socket.end();
export const reset: Step = (peer) => peer.socket.resetAndDestroy();

const PARAMETERS = {
  server_version: '17.0',
  server_encoding: 'UTF8',
  client_encoding: 'UTF8',
  DateStyle: 'ISO, MDY',
  TimeZone: 'UTC',
  integer_datetimes: 'on',
  standard_conforming_strings: 'on',
};

export const acceptLogin: Step = (peer) =>
  peer.send(
    frames.authenticationOk(),
    ...Object.entries(PARAMETERS).map(([name, value]) => frames.parameterStatus(name, value)),
    frames.backendKeyData(peer.pid, peer.secretKey),
    frames.readyForQuery(),
  );

export interface ScriptOptions {
  /** What follows the startup packet (`[acceptLogin]`). With `[]`, the steps play the login themselves. */
  login?: Step[];
  /** Accepts an SSLRequest with this key and certificate. Otherwise it is declined. */
  tls?: TLSSocketOptions;
  /** Answers an SSLRequest in place of either. */
  onSslRequest?: Step;
}

export interface ScriptedBackend {
  host: string;
  port: number;
  dsn: string;
  /** The connections that sent a startup packet, in order. */
  peers: Peer[];
  cancelRequests: CancelRequest[];
  readonly openConnections: number;
  /** Drops every connection. Rejects if a step threw, so that assertions may be made inside steps. */
  close(): Promise<void>;
}

/** `script` may be a function of the connection's number, from 0. CancelRequests are not counted. */
export async function startScriptedBackend(
  script: Step[] | ((index: number) => Step[]) = [],
  options: ScriptOptions = {},
): Promise<ScriptedBackend> {
  const peers: Peer[] = [];
  const cancelRequests: CancelRequest[] = [];
  const sockets = new Set<Socket>();
  const failures: unknown[] = [];

  async function answerSslRequest(peer: Peer) {
    if (options.onSslRequest) return options.onSslRequest(peer);
    if (!options.tls) return peer.send('N');
    peer.send('S');
    peer.socket = new TLSSocket(peer.socket, { ...options.tls, isServer: true }).on('error', () => {});
  }

  async function serve(peer: Peer) {
    let packet = await peer.readSized();
    if (packet.readInt32BE() === SSL_REQUEST) {
      await answerSslRequest(peer);
      packet = await peer.readSized();
    }
    if (packet.readInt32BE() === CANCEL_REQUEST) {
      const [pid, secretKey] = [packet.readInt32BE(4), packet.readInt32BE(8)];
      cancelRequests.push({ pid, secretKey, encrypted: peer.socket instanceof TLSSocket });
      peers.find((other) => other.pid === pid && other.secretKey === secretKey)?.markCanceled();
      return;
    }
    const index = peers.push(peer) - 1;
    peer.pid = 1000 + index;
    peer.secretKey = 7000 + index;
    const pairs = packet.toString('utf8', 4).matchAll(/([^\0]+)\0([^\0]*)\0/g);
    peer.startup = Object.fromEntries([...pairs].map(([, name, value]) => [name, value]));
    const steps = typeof script === 'function' ? script(index) : script;
    for (const step of [...(options.login ?? [acceptLogin]), ...steps]) await step(peer);
    for (;;) await peer.next();
  }

  const server = createServer({ noDelay: true }, (socket) => {
    sockets.add(socket);
    socket.on('error', () => {}).on('close', () => sockets.delete(socket));
    const peer = new Peer(socket);
    serve(peer)
      .catch((error) => error instanceof ClientLeft || failures.push(error))
      .finally(() => peer.socket.end().resume());
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const { address: host, port } = server.address() as AddressInfo;

  return {
    host,
    port,
    dsn: `postgres://postgres@${host}:${port}/postgres`,
    peers,
    cancelRequests,
    get openConnections() {
      return sockets.size;
    },
    async close() {
      for (const socket of sockets) socket.destroy();
      await new Promise((resolve) => server.close(resolve));
      if (failures.length > 0) throw failures[0];
    },
  };
}
