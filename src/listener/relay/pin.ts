import type { StateKind } from '../../sql/session-state.js';
import type { WireMetrics } from '../wire-metrics.js';

/** Whether a client keeps its backend until it leaves. It is counted once, by its first reason. */
export class Pin {
  holds = false;
  /** DISCARD ALL may not undo what it did, as with a loaded library or a dblink connection. */
  outlastsReset = false;

  constructor(private readonly metrics: WireMetrics) {}

  add(reason: StateKind): void {
    this.outlastsReset ||= reason === 'unsure';
    if (this.holds) return;
    this.holds = true;
    this.metrics.pins[reason]++;
    this.metrics.pinnedClients++;
  }

  end(): void {
    if (this.holds) this.metrics.pinnedClients--;
  }
}
