// A pino transport is third-party code, so it runs in a child process, which can be killed if it spins, blocks or runs
// out of memory.
import { spawn, type ChildProcess } from 'node:child_process';
import { SetupError } from '../../src/errors.js';
import { SinkState, type SinkStateMemory } from '../../src/notices/shared-state.js';
import { workerFile } from '../../src/telemetry/threads.js';
import type { PinoTransportReply, PinoTransportRequest, TransportSinkConfig } from '../transport-process.js';
import { LinesRefused, type SinkDestination } from './destination.js';

/** A transport that fails on one line this often is taken to fail because of that line. */
const TRIES_PER_LINE = 5;

export class TransportDestination implements SinkDestination {
  private readonly state: SinkState;
  private child: ChildProcess | undefined;
  private onReply: ((reply: PinoTransportReply) => void) | undefined;
  /** Why the child process ended while no request was pending. */
  private lateFailure: string | undefined;

  constructor(
    private readonly config: TransportSinkConfig,
    state: SinkStateMemory,
  ) {
    this.state = new SinkState(state);
  }

  async open(): Promise<void> {
    this.throwLateFailure();
    if (this.child) return;
    this.child = this.spawnChild();
    const reply = await this.request({ kind: 'start', config: this.config });
    if (reply.kind === 'failed') throw new (reply.isPermanent ? SetupError : Error)(reply.reason);
  }

  async write(lines: Buffer): Promise<number> {
    this.throwLateFailure();
    const reply = await this.request({ kind: 'write', lines });
    if (reply.kind === 'failed') throw new LinesRefused(reply.reason, TRIES_PER_LINE);
    return lines.length;
  }

  async close(): Promise<void> {
    if (this.child) await this.request({ kind: 'end' });
  }

  private throwLateFailure(): void {
    const reason = this.lateFailure;
    this.lateFailure = undefined;
    if (reason !== undefined) throw new Error(reason);
  }

  private request(message: PinoTransportRequest): Promise<PinoTransportReply> {
    return new Promise((resolve) => {
      this.onReply = resolve;
      // If the send fails, the child has gone, and its 'close' event gives the reason.
      this.child!.send(message, () => {});
    });
  }

  private spawnChild(): ChildProcess {
    // Given as descriptors 1 and 2, stdout and stderr would be made blocking for this process too.
    const script = 'exec "$0" "$1" >&4 2>&5 4>&- 5>&-';
    const child = spawn('/bin/sh', ['-c', script, process.execPath, workerFile('transport-process')], {
      stdio: ['ignore', 'ignore', 'ignore', 'ipc', 1, 2],
      serialization: 'advanced',
    });
    this.state.set('childPid', child.pid ?? 0);

    let failure: PinoTransportReply | undefined;
    const ended = (reason: string): void => {
      if (this.child !== child) return;
      this.child = undefined;
      this.state.set('childPid', 0);
      this.receive(failure ?? { kind: 'failed', reason, isPermanent: false });
    };
    child.on('message', (reply: PinoTransportReply) => {
      if (reply.kind === 'done') return this.receive(reply);
      failure ??= reply;
      child.kill('SIGKILL');
    });
    child.on('error', (error) => ended(error.message));
    child.on('close', (code, signal) => ended(`its process ended with ${signal ?? `code ${code}`}`));
    return child;
  }

  private receive(reply: PinoTransportReply): void {
    const { onReply } = this;
    this.onReply = undefined;
    if (onReply) onReply(reply);
    else if (reply.kind === 'failed') this.lateFailure = reply.reason;
  }
}
