// A transport is someone else's code. In a process of its own it can spin, block or run out of memory, and be killed.
import { spawn, type ChildProcess } from 'node:child_process';
import { SetupError } from '../../src/errors.js';
import { SinkState, type SinkStateMemory } from '../../src/notices/shared-state.js';
import { workerFile } from '../../src/telemetry/threads.js';
import type { HostAnswer, HostRequest, TransportConfig } from '../transport-host.js';
import { LinesRefused, type Output } from './output.js';

/** A transport that fails on one line this often is taken to fail because of that line. */
const TRIES_PER_LINE = 5;

export class TransportOutput implements Output {
  private readonly state: SinkState;
  private host: ChildProcess | undefined;
  private onAnswer: ((answer: HostAnswer) => void) | undefined;
  /** Why the host ended while nothing was asked of it. */
  private lateFailure: string | undefined;

  constructor(
    private readonly config: TransportConfig,
    state: SinkStateMemory,
  ) {
    this.state = new SinkState(state);
  }

  async open(): Promise<void> {
    this.throwLateFailure();
    if (this.host) return;
    this.host = this.startHost();
    const answer = await this.ask({ kind: 'start', config: this.config });
    if (answer.kind === 'failed') throw new (answer.isPermanent ? SetupError : Error)(answer.reason);
  }

  async write(lines: Buffer): Promise<number> {
    this.throwLateFailure();
    const answer = await this.ask({ kind: 'write', lines });
    if (answer.kind === 'failed') throw new LinesRefused(answer.reason, TRIES_PER_LINE);
    return lines.length;
  }

  async close(): Promise<void> {
    if (this.host) await this.ask({ kind: 'end' });
  }

  private throwLateFailure(): void {
    const reason = this.lateFailure;
    this.lateFailure = undefined;
    if (reason !== undefined) throw new Error(reason);
  }

  private ask(request: HostRequest): Promise<HostAnswer> {
    return new Promise((resolve) => {
      this.onAnswer = resolve;
      // If this fails, the host has gone, and 'close' says why.
      this.host!.send(request, () => {});
    });
  }

  private startHost(): ChildProcess {
    // Given as descriptors 1 and 2, stdout and stderr would be made blocking for this process too.
    const script = 'exec "$0" "$1" >&4 2>&5 4>&- 5>&-';
    const host = spawn('/bin/sh', ['-c', script, process.execPath, workerFile('transport-host')], {
      stdio: ['ignore', 'ignore', 'ignore', 'ipc', 1, 2],
      serialization: 'advanced',
    });
    this.state.set('childPid', host.pid ?? 0);

    let failure: HostAnswer | undefined;
    const ended = (reason: string): void => {
      if (this.host !== host) return;
      this.host = undefined;
      this.state.set('childPid', 0);
      this.answer(failure ?? { kind: 'failed', reason, isPermanent: false });
    };
    host.on('message', (answer: HostAnswer) => {
      if (answer.kind === 'done') return this.answer(answer);
      failure ??= answer;
      host.kill('SIGKILL');
    });
    host.on('error', (error) => ended(error.message));
    host.on('close', (code, signal) => ended(`its process ended with ${signal ?? `code ${code}`}`));
    return host;
  }

  private answer(answer: HostAnswer): void {
    const { onAnswer } = this;
    this.onAnswer = undefined;
    if (onAnswer) onAnswer(answer);
    else if (answer.kind === 'failed') this.lateFailure = answer.reason;
  }
}
