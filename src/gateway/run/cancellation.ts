import type { Backend } from '../../connection/backend.js';
import { SqlError, SqlState } from '../../errors.js';

const CONFIRM_WITHIN_MS = 2000;

/** A server ignores a cancel that arrives before its statement has begun, or between two. */
const REPEAT_AFTER_MS = 200;

/** Cancels what a backend runs until told that it has stopped, and destroys it if that takes too long. */
export class Cancellation {
  private readonly deadline: NodeJS.Timeout;
  private repeat: NodeJS.Timeout | undefined;
  private delivered: Promise<boolean> = Promise.resolve(true);
  private ended = false;

  constructor(
    private readonly backend: Backend,
    reason: SqlError,
  ) {
    const message = `${reason.message}, and the server did not confirm the cancel within ${CONFIRM_WITHIN_MS / 1000} s`;
    const giveUp = (): void => backend.destroy(new SqlError(SqlState.connectionLost, message));
    this.deadline = setTimeout(giveUp, CONFIRM_WITHIN_MS);
    this.send();
  }

  /** Resolves to whether every cancel is known to have landed, so that none can hit a later statement. */
  end(): Promise<boolean> {
    this.ended = true;
    clearTimeout(this.deadline);
    clearTimeout(this.repeat);
    return this.delivered;
  }

  private send(): void {
    const attempt = this.backend.cancel(CONFIRM_WITHIN_MS).then(
      () => true,
      () => false,
    );
    this.delivered = Promise.all([this.delivered, attempt]).then(([earlier, latest]) => earlier && latest);
    void attempt.then(() => {
      if (!this.ended) this.repeat = setTimeout(() => this.send(), REPEAT_AFTER_MS);
    });
  }
}
