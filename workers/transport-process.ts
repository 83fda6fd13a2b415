// The child process that runs one pino transport. Each request gets one reply.
import type { EventEmitter } from 'node:events';
import { join } from 'node:path';
import pino from 'pino';
import type { SinkConfig } from '../src/config/types.js';
import { messageOf } from '../src/errors.js';

export type TransportSinkConfig = Extract<SinkConfig, { type: 'transport' }>;

export type PinoTransportRequest =
  { kind: 'start'; config: TransportSinkConfig } | { kind: 'write'; lines: Buffer } | { kind: 'end' };

export type PinoTransportReply = { kind: 'done' } | { kind: 'failed'; reason: string; isPermanent: boolean };

interface ThreadStream extends EventEmitter {
  write(lines: string | Buffer): boolean;
  flush(done: (error?: Error) => void): void;
  end(): void;
}

/** The errors of loading a module that is missing or exports no function. */
const NOT_A_TRANSPORT =
  /^(unable to determine transport target|Cannot find (module|package)|worker is not a)/;

let stream: ThreadStream;
let isReady = false;

function reply(message: PinoTransportReply): void {
  process.send!(message, undefined, undefined, () => {});
}

function fail(error: unknown): void {
  // The rest of a module error lists the files that required it.
  const reason = messageOf(error).split('\n', 1)[0]!;
  const isPermanent = !isReady && (error instanceof SyntaxError || NOT_A_TRANSPORT.test(reason));
  reply({ kind: 'failed', reason, isPermanent });
}

function start({ target, options, resolveFrom }: TransportSinkConfig): void {
  // pino resolves a target as the first of these files would: beside the configuration, then beside pgfan.
  const caller = [join(resolveFrom, 'pgfan.yaml'), import.meta.url];
  const settings = { target, options, caller, worker: { autoEnd: false } };
  stream = pino.transport(settings) as ThreadStream;
  stream.on('error', fail);
  // thread-stream defers its 'error', which has the cause, so 'close' can come first.
  stream.on('close', () => setImmediate(fail, new Error('the transport ended')));
  stream.on('ready', () => {
    isReady = true;
    reply({ kind: 'done' });
  });
  // Making a logger is what sends a transport pino's levels and keys.
  pino({}, stream);
}

process.on('message', (request: PinoTransportRequest) => {
  if (request.kind === 'start') return start(request.config);
  if (request.kind === 'end') return stream.end();
  stream.write(request.lines);
  // A failed flush is also an 'error' event, which has the cause.
  stream.flush((error) => error ?? reply({ kind: 'done' }));
});
process.on('uncaughtException', fail);

// A signal to the whole process group is for the service, which then flushes and ends this process.
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => {});
// An ordinary exit would wait for the transport's thread.
process.on('disconnect', () => process.kill(process.pid, 'SIGKILL'));
