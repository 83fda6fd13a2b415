import type { Backend } from '../connection/backend.js';
import { command } from '../connection/command.js';
import { messageOf, SqlError, SqlState } from '../errors.js';
import { asSetStatements, backendEffectsOfAll, type BackendEffects } from '../sql/backend-effects.js';
import type { CommandWatcher } from './command-watcher.js';
import type { DatabaseFacts } from './database-facts.js';
import type { Login } from './dial.js';
import { LastingState } from './lasting-state.js';
import type { Link } from './linked-list.js';
import type { LoginSettings } from './startup.js';

export const DISCARD_ALL = 'DISCARD ALL';

/** By major version, the first minor one whose DISCARD ALL returns to the role that the login had. */
const KEEPS_DEFAULT_ROLE_FROM: Record<string, number> = { 12: 22, 13: 18, 14: 15, 15: 10, 16: 6, 17: 2 };

/** A backend, with what its pool remembers of it between callers. */
export class PooledBackend {
  readonly backend: Backend;
  /** Its client_min_messages, unless SQL may have changed that. */
  messageLevel: string | undefined;
  /** What a caller left on it on purpose, for others of its kind. It is wiped before anyone else gets it. */
  residue: object | undefined;
  idleSince = 0;
  /** Its place among its server's idle backends. */
  idleLink: Link<PooledBackend> | undefined;
  /** How often it has been handed out. */
  leases = 0;
  /** Its holder keeps it for as long as it likes, so no login may wait for it. The end of the lease clears this. */
  pinned = false;
  /** It must not be handed out again. */
  mustClose = false;
  /** What earlier callers left that DISCARD ALL did not clear. */
  inherited: LastingState | undefined;
  /** Set while its holder's SQL has commands that concern other backends. */
  watcher: CommandWatcher | undefined;
  /** Its pool's. */
  facts: DatabaseFacts | undefined;

  /** What SQL has left since the last DISCARD ALL, and will outlast the next. */
  private made: LastingState | undefined;
  private changedExtensions = false;
  private resetAuthorization = false;
  /** Whether DISCARD ALL must be followed by RESET ROLE. The first reset shows whether it has a default role. */
  private losesRole: boolean;

  constructor(
    readonly login: Login,
    private readonly loginMessageLevel: string,
  ) {
    this.backend = login.backend;
    this.messageLevel = loginMessageLevel;
    const version = this.backend.parameters.get('server_version') ?? '';
    const [, major = '', minor = 0] = /^(\d+)(?:\.(\d+))?/.exec(version) ?? [];
    this.losesRole = Number(minor) < (KEEPS_DEFAULT_ROLE_FROM[major] ?? 0);
  }

  /** A caller's own SQL may have taken away the role that the login had. */
  get mayHaveLostRole(): boolean {
    return this.resetAuthorization && this.losesRole;
  }

  /** Whether its defaults are the ones asked for, or a proxy allows no others. */
  loggedInWith(settings: LoginSettings | undefined): boolean {
    return !this.login.gotOptions || this.login.settingsSignature === settings?.signature;
  }

  /** Notes what SQL that is about to run leaves behind. */
  record(effects: BackendEffects): void {
    (this.made ??= new LastingState()).add(effects);
    this.changedExtensions ||= effects.createsExtension;
    this.resetAuthorization ||= effects.resetsAuthorization;
  }

  /** The same for settings that pgfan gives it on a caller's behalf. */
  recordSettings(names: Iterable<string>): void {
    const effects = backendEffectsOfAll(asSetStatements(names), { standardStrings: true });
    if (effects) this.record(effects);
  }

  recordTempTable(): void {
    (this.made ??= new LastingState()).usedTempTables = true;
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
      if (statements.includes(DISCARD_ALL)) answers.push(...this.completeDiscard());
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

  /** Sees to what DISCARD ALL leaves. As a rule it sends nothing. */
  private completeDiscard(): Promise<unknown>[] {
    const { backend, made } = this;
    const answers: Promise<unknown>[] = [];
    if (made) (this.inherited ??= new LastingState()).merge(made);
    if (made?.concernsAll) this.mustClose = true;
    if (this.losesRole) {
      const restored = command(backend, '/* pgfan reset */ RESET ROLE; SHOW role');
      answers.push(restored.then(([row]) => (this.losesRole = row !== undefined && row[0] !== 'none')));
    }
    const disconnected = this.facts?.disconnectRemotes(backend, this.changedExtensions);
    if (disconnected) answers.push(disconnected.then((all) => (this.mustClose ||= !all)));
    this.made = undefined;
    this.changedExtensions = this.resetAuthorization = false;
    return answers;
  }

  private giveUp(why: string): void {
    this.backend.destroy(new SqlError(SqlState.connectionLost, why));
  }
}
