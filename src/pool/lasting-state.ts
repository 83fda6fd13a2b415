import { UNKNOWN_PLACEHOLDER, type BackendEffects } from '../sql/backend-effects.js';

const MAX_PLACEHOLDERS = 64;

/** State on a backend that DISCARD ALL does not clear. */
export class LastingState {
  /** Any later caller could meet it, so the backend must be closed. */
  concernsAll = false;
  /** temp_buffers can no longer be changed. */
  usedTempTables = false;
  /** Custom settings that read as empty, where a new backend has none. */
  readonly placeholders = new Set<string>();

  add({ outlastsDiscard, usesTempTables, placeholders }: BackendEffects): void {
    this.merge({ concernsAll: outlastsDiscard, usedTempTables: usesTempTables, placeholders });
  }

  merge(other: Pick<LastingState, 'concernsAll' | 'usedTempTables' | 'placeholders'>): void {
    this.concernsAll ||= other.concernsAll;
    this.usedTempTables ||= other.usedTempTables;
    for (const name of other.placeholders)
      this.placeholders.add(this.placeholders.size < MAX_PLACEHOLDERS ? name : UNKNOWN_PLACEHOLDER);
  }
}
