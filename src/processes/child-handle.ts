// The primary's handle on one child: its process, its calls, its log and its notices.
import { fork, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import type { Duplex, Readable } from 'node:stream';
import type { NoticePipeline } from '../notices/pipeline.js';
import type { ServiceLog } from '../telemetry/log.js';
import { workerFile } from '../telemetry/threads.js';
import { Channel } from './channel.js';
import { NoticeReceiver } from './notice-receiver.js';
import {
  CALLS_FD,
  CHILD_STDIO,
  NOTICES_FD,
  type ChildMethods,
  type ChildMetrics,
  type PrimaryMethods,
} from './protocol.js';

/** A child is killed when one ping has gone unanswered for this many checks. So no call waits for longer. */
const CHECK_MS = 1000;
const MAX_SILENT_CHECKS = 30;

const MAX_LINE_CHARACTERS = 1024 * 1024;

/** Rejects if the system has no room for another process, or for its descriptors. */
export async function forkChild(): Promise<ChildProcess> {
  // A debugger's port can be had only once.
  const execArgv = process.execArgv.filter((flag) => !flag.startsWith('--inspect'));
  const child = fork(workerFile('child-process'), [], { stdio: [...CHILD_STDIO], execArgv });
  await once(child, 'spawn');
  return child;
}

export class ChildHandle {
  readonly process: ChildProcess;
  readonly channel: Channel<ChildMethods>;
  /** Resolves, to the reason, once the process has ended and all that it wrote has been read. */
  readonly ended: Promise<string>;
  /** Whether it has started, and so may have work. */
  isServing = false;
  latestMetrics: ChildMetrics | undefined;
  private readonly notices: NoticeReceiver;
  private killedFor: string | undefined;

  constructor(
    child: ChildProcess,
    readonly index: number,
    callsOf: (child: ChildHandle) => PrimaryMethods & { close(): void },
    pipeline: NoticePipeline,
    private readonly serviceLog: ServiceLog,
  ) {
    this.process = child;
    const stdio = child.stdio as unknown[];
    const calls = callsOf(this);
    this.channel = new Channel(stdio[CALLS_FD] as Duplex, calls, (err) =>
      serviceLog.log.error({ err }, "internal error in a child's call"),
    );
    this.notices = new NoticeReceiver(stdio[NOTICES_FD] as Readable, pipeline);
    this.passOnLog(child.stderr!);
    const watchdog = this.watch();
    child.on('error', (error) => (this.killedFor ??= error.message));
    void this.channel.closed.then(() => child.kill('SIGKILL'));
    this.ended = new Promise((resolve) =>
      child.once('close', (code, signal) => {
        clearInterval(watchdog);
        this.notices.close();
        calls.close();
        resolve(this.killedFor ?? signal ?? `exit status ${code}`);
      }),
    );
  }

  takeMetrics(metrics: ChildMetrics): void {
    this.latestMetrics = metrics;
    this.notices.report(metrics.notices);
  }

  /** Resolves when all the notices that the child has reported are here, or it has ended. */
  noticesArrived(): Promise<void> {
    return this.notices.allArrived();
  }

  kill(why: string): void {
    this.killedFor ??= why;
    this.process.kill('SIGKILL');
  }

  /** It counts checks and not time, so that a machine that wakes from sleep kills no one. */
  private watch(): NodeJS.Timeout {
    let silentChecks = 0;
    const answered = (): void => void (silentChecks = 0);
    return setInterval(() => {
      if (silentChecks++ === 0) this.channel.call('ping').then(answered, answered);
      else if (silentChecks > MAX_SILENT_CHECKS)
        this.kill(`it did not answer for ${(MAX_SILENT_CHECKS * CHECK_MS) / 1000} s`);
    }, CHECK_MS).unref();
  }

  /** Only whole lines go on. Anything else, such as Node's report of a crash, becomes the field of a line. */
  private passOnLog(stderr: Readable): void {
    const { serviceLog } = this;
    const logOutput = (output: string): void => {
      if (output.trim())
        serviceLog.log.error({ child: this.process.pid, output }, 'a child process wrote to stderr');
    };
    let partial = '';
    stderr.setEncoding('utf8').on('error', () => undefined);
    stderr.on('data', (text: string) => {
      const lines = (partial + text).split('\n');
      partial = lines.pop()!.slice(0, MAX_LINE_CHARACTERS);
      const isLogLine = (line: string): boolean => line.startsWith('{"level":') && line.endsWith('}');
      for (const line of lines) if (isLogLine(line)) serviceLog.write(`${line}\n`);
      logOutput(lines.filter((line) => !isLogLine(line)).join('\n'));
    });
    stderr.on('end', () => logOutput(partial));
  }
}
