import type { Backend } from '../connection/backend.js';
import { command } from '../connection/command.js';
import { SqlError, SqlState } from '../errors.js';

/** A backend, with what its pool remembers of it between callers. */
export class PooledBackend {
  /** Its client_min_messages, unless SQL may have changed that. */
  messageLevel: string | undefined;
  idleSince = 0;

  constructor(
    readonly backend: Backend,
    private readonly loginMessageLevel: string,
  ) {
    this.messageLevel = loginMessageLevel;
  }

  /** Runs `statements` in one round trip. If any fails, or they take too long, the backend is destroyed. */
  async reset(statements: string[], timeoutMs: number): Promise<void> {
    const { backend } = this;
    const giveUp = (): void => backend.destroy(new SqlError(SqlState.connectionLost, 'the reset failed'));
    const timer = setTimeout(giveUp, timeoutMs);
    try {
      // One query each: DISCARD ALL cannot share one.
      let answers: Promise<unknown>[] = [];
      backend.together(() => (answers = statements.map((sql) => command(backend, sql))));
      await Promise.all(answers);
      if (statements.includes(DISCARD_ALL)) this.messageLevel = this.loginMessageLevel;
    } catch {
      giveUp();
    } finally {
      clearTimeout(timer);
    }
  }
}

export const DISCARD_ALL = 'DISCARD ALL';
