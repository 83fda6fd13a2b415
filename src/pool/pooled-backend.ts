import type { Backend } from '../connection/backend.js';
import { command } from '../connection/command.js';
import { messageOf, SqlError, SqlState } from '../errors.js';
import type { Login } from './dial.js';
import type { Link } from './linked-list.js';

export const DISCARD_ALL = 'DISCARD ALL';

/** A backend, with what its pool remembers of it between callers. */
export class PooledBackend {
  /** Its client_min_messages, unless SQL may have changed that. */
  messageLevel: string | undefined;
  /** What a caller left on it on purpose, for others of its kind. It is wiped before anyone else gets it. */
  residue: object | undefined;
  idleSince = 0;
  /** Its place among its server's idle backends. */
  idleLink: Link<PooledBackend> | undefined;

  readonly backend: Backend;

  constructor(
    readonly login: Login,
    private readonly loginMessageLevel: string,
  ) {
    this.backend = login.backend;
    this.messageLevel = loginMessageLevel;
  }

  /** Bounds a query of pgfan's own: past `timeoutMs` the backend is destroyed, which rejects `answer`. */
  async within<Answer>(timeoutMs: number, answer: Promise<Answer>): Promise<Answer> {
    const timer = setTimeout(
      () => this.giveUp(`the server did not answer within ${timeoutMs} ms`),
      timeoutMs,
    );
    try {
      return await answer;
    } finally {
      clearTimeout(timer);
    }
  }

  /** Runs `statements` in one round trip. If any fails, or they take too long, the backend is destroyed. */
  async reset(statements: string[], timeoutMs: number): Promise<void> {
    const { backend } = this;
    // One query each: DISCARD ALL cannot share one.
    let answers: Promise<unknown>[] = [];
    const restore = statements.some((sql) => /^(DISCARD|RESET) /.test(sql)) ? this.login.restore : undefined;
    backend.together(() => {
      answers = statements.map((sql) => command(backend, sql));
      if (restore) answers.push(restore());
    });
    try {
      await this.within(timeoutMs, Promise.all(answers));
      if (restore) this.messageLevel = this.loginMessageLevel;
      if (!statements.includes(DISCARD_ALL)) return;
      this.messageLevel = this.loginMessageLevel;
      this.residue = undefined;
    } catch (error) {
      this.giveUp(`pgfan could not reset the backend: ${messageOf(error)}`);
    }
  }

  private giveUp(why: string): void {
    this.backend.destroy(new SqlError(SqlState.connectionLost, why));
  }
}
