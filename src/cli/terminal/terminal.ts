import { once } from 'node:events';
import { Socket } from 'node:net';
import { styleOf, type TerminalStyle } from './style.js';
import { duration } from './text.js';

const CHUNK_CHARACTERS = 64 * 1024;
const REDRAW_MS = 100;
const ERASE_LINE = '\r\x1b[K';
const ERASE_BELOW = '\x1b[J';

/** Writes results to stdout and messages to stderr, and keeps a progress bar below both. */
export class Terminal {
  readonly outStyle = styleOf(process.stdout);
  readonly errStyle = styleOf(process.stderr);
  readonly outIsScreen = this.outStyle.isScreen;
  /** The first error of stdout, after which nothing more is written to it. */
  outFailure: NodeJS.ErrnoException | undefined;
  onOutFailure: (() => void) | undefined;

  private readonly stopWaiting = new AbortController();
  private errFailed = false;
  private unwritten = '';
  private progressTimer: NodeJS.Timeout | undefined;
  private progressLines = 0;

  constructor() {
    process.stdout.on('error', (error: NodeJS.ErrnoException) => {
      this.outFailure ??= error;
      this.onOutFailure?.();
    });
    process.stderr.on('error', () => (this.errFailed = true));
  }

  get pipeClosed(): boolean {
    return this.outFailure?.code === 'EPIPE' || this.outFailure?.code === 'ECONNRESET';
  }

  /** The warning for a failure of stdout other than a closed pipe, such as a full disk. */
  get lostOutput(): string | undefined {
    return this.outFailure && !this.pipeClosed
      ? `The output is INCOMPLETE: ${this.outFailure.message}`
      : undefined;
  }

  /** Buffers text for stdout, so that one turn of the event loop makes few writes. */
  write(text: string): void {
    if (this.unwritten === '') setImmediate(() => this.flush());
    this.unwritten += text;
    if (this.unwritten.length >= CHUNK_CHARACTERS) this.flush();
  }

  async print(lines: Iterable<string>): Promise<void> {
    for (const line of lines) {
      this.write(`${line}\n`);
      if (this.needsDrain) await this.drained();
    }
  }

  printErr(lines: string[]): void {
    this.flush();
    if (this.errFailed || lines.length === 0) return;
    this.eraseProgress();
    process.stderr.write(`${lines.join('\n')}\n`);
  }

  /** Whether stdout or stderr is full. A writer should then await `drained`. */
  get needsDrain(): boolean {
    return this.slowStream !== undefined;
  }

  async drained(): Promise<void> {
    const stream = this.slowStream;
    if (stream) await once(stream, 'drain', { signal: this.stopWaiting.signal }).catch(() => undefined);
  }

  /** Ends all waiting for drains. After a cancel, the outcomes must be read even if a pager is reading nothing. */
  stopWaitingForReaders(): void {
    this.stopWaiting.abort();
  }

  /** Resolves once stdout has taken everything, or has failed. */
  async flushed(): Promise<void> {
    this.flush();
    if (!this.outFailure)
      await new Promise((resolve) => process.stdout.write('', () => setImmediate(resolve)));
  }

  /** `details` gives lines to show under the bar, each narrower than the terminal. */
  showProgress(counts: () => ProgressCounts, details?: (style: TerminalStyle) => string[]): void {
    if (!process.stderr.isTTY || process.env.TERM === 'dumb') return;
    const startedAt = performance.now();
    this.progressTimer = setInterval(() => {
      const bar = progressLine(counts(), performance.now() - startedAt, this.errStyle);
      const lines = [bar, ...(details?.(this.errStyle) ?? [])].slice(0, process.stderr.rows || undefined);
      // The cursor rests on the bar, so that erasing needs no count of lines, which a resize would change.
      const backToBar = lines.length > 1 ? `\x1b[${lines.length - 1}A\r` : '';
      process.stderr.write(this.eraser + lines.join('\n') + backToBar);
      this.progressLines = lines.length;
    }, REDRAW_MS).unref();
  }

  hideProgress(): void {
    clearInterval(this.progressTimer);
    this.eraseProgress();
  }

  private get slowStream(): NodeJS.WriteStream | undefined {
    if (this.stopWaiting.signal.aborted) return undefined;
    if (!this.outFailure && process.stdout.writableNeedDrain) return process.stdout;
    return !this.errFailed && process.stderr.writableNeedDrain ? process.stderr : undefined;
  }

  private get eraser(): string {
    return this.progressLines > 1 ? ERASE_LINE + ERASE_BELOW : ERASE_LINE;
  }

  private flush(): void {
    const text = this.unwritten;
    this.unwritten = '';
    if (text === '' || this.outFailure) return;
    // A pipe may lead to a pager or a filter that draws on this same screen at any time, so the progress line is
    // removed for good.
    if (!this.outIsScreen && process.stdout instanceof Socket) this.hideProgress();
    else this.eraseProgress();
    process.stdout.write(text);
  }

  private eraseProgress(): void {
    if (this.progressLines > 0) process.stderr.write(this.eraser);
    this.progressLines = 0;
  }
}

/** `done` includes `failed`. */
export interface ProgressCounts {
  total: number;
  done: number;
  running: number;
  failed: number;
  /** Such as "wave 2/3". */
  stage?: string | undefined;
}

const WIDEST_BAR = 24;
const NARROWEST_BAR = 6;

/** The progress line is always narrower than the terminal, since a line that wrapped could not be erased. */
export function progressLine(
  { total, done, running, failed, stage }: ProgressCounts,
  elapsedMs: number,
  style: TerminalStyle,
): string {
  const figures = `${stage ? `${stage}, ` : ''}${done}/${total} done, ${running} running, ${failed} failed, ${duration(elapsedMs)}`;
  const cells = Math.min(WIDEST_BAR, style.width - figures.length - 4);
  if (cells < NARROWEST_BAR) return figures.slice(0, style.width - 1);

  const share = (targets: number): number => Math.floor((cells * targets) / Math.max(total, 1));
  const bad = failed > 0 ? Math.max(1, share(failed)) : 0;
  const good = Math.max(0, share(done) - bad);
  const busy = Math.max(0, share(done + running) - good - bad);
  const bar =
    style.green('#'.repeat(good)) +
    style.red('x'.repeat(bad)) +
    style.yellow('-'.repeat(busy)) +
    ' '.repeat(cells - good - bad - busy);
  return `[${bar}] ${figures}`;
}
