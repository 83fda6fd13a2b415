import type { TargetOutcome } from '../../client/types.js';
import { count } from '../terminal/text.js';

/** Follows a fan-out from wave to wave. */
export class WaveProgress {
  private index = 0;
  private statuses = new Map<string, number>();
  private finished = 0;

  constructor(private readonly waves: readonly string[][]) {}

  /** Names the wave that is under way. */
  get label(): string {
    return `wave ${Math.min(this.index + 1, this.waves.length)}/${this.waves.length}`;
  }

  /** Returns a line about the wave if this was its last result. The results of a later wave never come sooner. */
  accept({ status }: TargetOutcome): string | undefined {
    const name = status === 'error' ? 'failed' : status;
    this.statuses.set(name, (this.statuses.get(name) ?? 0) + 1);
    const size = this.waves[this.index]!.length;
    if (++this.finished < size) return undefined;
    const parts = [...this.statuses].map(([each, amount]) => `${amount} ${each}`).join(', ');
    this.statuses = new Map();
    this.finished = 0;
    return `Wave ${++this.index} of ${this.waves.length}, ${count(size, 'target')}: ${parts}.`;
  }
}
