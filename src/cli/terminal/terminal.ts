import { once } from 'node:events';
import { Socket } from 'node:net';
import { progressLine, type Counts } from './progress.js';
import { styleOf } from './style.js';

const CHUNK_CHARACTERS = 64 * 1024;
const REDRAW_MS = 100;
const ERASE_LINE = '\r\x1b[K';

/** Results on stdout, remarks on stderr, and a progress line that stays below both. */
export class Terminal {
  readonly outStyle = styleOf(process.stdout);
  readonly errStyle = styleOf(process.stderr);
  readonly outIsScreen = process.stdout.isTTY === true;
  /** Why stdout takes no more, once it does not. */
  outFailure: NodeJS.ErrnoException | undefined;
  onOutFailure: (() => void) | undefined;

  private readonly impatience = new AbortController();
  private errFailed = false;
  private unwritten = '';
  private progressTimer: NodeJS.Timeout | undefined;
  private progressShown = false;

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

  /** What to tell of any other failure of stdout, such as a full disk. */
  get lostOutput(): string | undefined {
    return this.outFailure && !this.pipeClosed
      ? `The output is INCOMPLETE: ${this.outFailure.message}`
      : undefined;
  }

  /** Gathers what one turn of the event loop prints into few writes. */
  write(text: string): void {
    if (this.unwritten === '') setImmediate(() => this.flush());
    this.unwritten += text;
    if (this.unwritten.length >= CHUNK_CHARACTERS) this.flush();
  }

  async print(lines: Iterable<string>): Promise<void> {
    for (const line of lines) {
      this.write(`${line}\n`);
      if (this.isBehind) await this.caughtUp();
    }
  }

  remark(lines: string[]): void {
    this.flush();
    if (this.errFailed || lines.length === 0) return;
    this.eraseProgress();
    process.stderr.write(`${lines.join('\n')}\n`);
  }

  /** A reader is slow, and whoever writes should wait for `caughtUp`. */
  get isBehind(): boolean {
    return this.slowStream !== undefined;
  }

  async caughtUp(): Promise<void> {
    const stream = this.slowStream;
    if (stream) await once(stream, 'drain', { signal: this.impatience.signal }).catch(() => undefined);
  }

  /** After a cancel, the outcomes must be read even if a pager is reading nothing. */
  stopWaitingForReaders(): void {
    this.impatience.abort();
  }

  /** Resolves once stdout has taken everything, or has failed. */
  async delivered(): Promise<void> {
    this.flush();
    if (!this.outFailure)
      await new Promise((resolve) => process.stdout.write('', () => setImmediate(resolve)));
  }

  showProgress(counts: () => Counts): void {
    if (!process.stderr.isTTY || process.env.TERM === 'dumb') return;
    const startedAt = performance.now();
    this.progressTimer = setInterval(() => {
      process.stderr.write(ERASE_LINE + progressLine(counts(), performance.now() - startedAt, this.errStyle));
      this.progressShown = true;
    }, REDRAW_MS).unref();
  }

  hideProgress(): void {
    clearInterval(this.progressTimer);
    this.eraseProgress();
  }

  private get slowStream(): NodeJS.WriteStream | undefined {
    if (this.impatience.signal.aborted) return undefined;
    if (!this.outFailure && process.stdout.writableNeedDrain) return process.stdout;
    return !this.errFailed && process.stderr.writableNeedDrain ? process.stderr : undefined;
  }

  private flush(): void {
    const text = this.unwritten;
    this.unwritten = '';
    if (text === '' || this.outFailure) return;
    // A pipe may lead to a pager or a filter on this same screen, and nobody knows when that will draw.
    if (!this.outIsScreen && process.stdout instanceof Socket) this.hideProgress();
    else this.eraseProgress();
    process.stdout.write(text);
  }

  private eraseProgress(): void {
    if (this.progressShown) process.stderr.write(ERASE_LINE);
    this.progressShown = false;
  }
}
