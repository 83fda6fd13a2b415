import type { Backend } from '../../connection/backend.js';

export type PauseReason = 'slowReader' | 'typeLookup';

/** Whether a backend's rows are being read. It is paused while any reason holds, except during a cancel. */
export class Flow {
  private reasons: Set<PauseReason> | undefined;
  private canceling = false;

  constructor(
    private readonly backend: Backend,
    private readonly dropRows: () => void,
  ) {}

  set(reason: PauseReason, holds: boolean): void {
    if (holds) (this.reasons ??= new Set()).add(reason);
    else if (!this.reasons?.delete(reason)) return;
    this.update();
  }

  /** The answer to a cancel comes after the rows already on their way, so those must be read, if only to be dropped. */
  beginCancel(): void {
    this.canceling = true;
    this.update();
  }

  end(): void {
    if (!this.reasons) return;
    this.reasons = undefined;
    this.update();
  }

  private update(): void {
    const wanted = Boolean(this.reasons?.size);
    if (wanted && this.canceling) this.dropRows();
    if (wanted && !this.canceling) this.backend.pause();
    else this.backend.resume();
  }
}
