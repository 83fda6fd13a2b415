// Keeps a sink's `failing` flag and its backoff, and tells the service's log without flooding it.
import { messageOf } from '../../src/errors.js';
import type { SinkState } from '../../src/notices/shared-state.js';
import { backoffMs, Throttle } from '../../src/notices/waiting.js';
import { log } from '../report.js';

export class Faults {
  private failures = 0;
  private lastFailed: 'open' | 'write' = 'open';
  private reportedCause: string | undefined;
  private owesAllClear = false;
  private readonly repeats = new Throttle();

  constructor(private readonly state: SinkState) {}

  /** Returns how long to wait before the next try. */
  failed(step: 'open' | 'write', error: unknown): number {
    if (this.failures === 0) this.report(messageOf(error));
    if (this.failures === 0 || step === 'write') this.lastFailed = step;
    this.state.set('failing', true);
    return backoffMs(++this.failures);
  }

  /** A file on a full disk opens well, so only a write shows that a failure to write is over. */
  succeeded(step: 'open' | 'write'): void {
    if (step === 'open' && this.failures > 0 && this.lastFailed === 'write') return;
    if (this.owesAllClear) log('info', { failures: this.failures }, 'the notice sink works again');
    this.state.set('failing', false);
    this.owesAllClear = false;
    this.failures = 0;
  }

  /** A fault that comes and goes is reported once a minute. */
  private report(cause: string): void {
    if (!this.repeats.allows() && cause === this.reportedCause) return;
    this.reportedCause = cause;
    this.owesAllClear = true;
    log('error', { cause }, 'the notice sink fails, and is retried');
  }
}
