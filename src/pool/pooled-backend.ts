import { performance } from 'node:perf_hooks';
import type { Backend } from '../connection/backend.js';
import { command } from '../connection/command.js';
import { messageOf, SqlError, SqlState } from '../errors.js';
import {
  asSetStatements,
  backendEffectsOfAll,
  UNKNOWN_PLACEHOLDER,
  type BackendEffects,
} from '../sql/backend-effects.js';
import type { ListNode } from './linked-list.js';
import type { Login } from './login-check.js';
import { END_PROCESS } from './pooling-mode.js';
import type { LoginSettings } from './startup.js';

export const DISCARD_ALL = 'DISCARD ALL';

/** By major version, the first minor one whose DISCARD ALL returns to the role that the login had. */
const KEEPS_DEFAULT_ROLE_FROM: Record<string, number> = { 12: 22, 13: 18, 14: 15, 15: 10, 16: 6, 17: 2 };

/** From this version on, a DISCARD ALL commits without waiting for a Sync. */
const DISCARDS_AHEAD_FROM = 15;

/** A backend, and all that pgfan knows of its session from one caller to the next. */
export class PooledBackend {
  readonly backend: Backend;
  readonly openedAt = performance.now();
  /** Stands for the session between two DISCARD ALLs. Callers key what they know of the session by it. */
  session: object = {};
  /** What earlier callers left that DISCARD ALL did not clear. */
  inherited: LastingState | undefined;
  /** The pool's count of how often it has handed this backend out. */
  leases = 0;
  /** The pool's note of the schema target that has had the session since the pool last discarded it. */
  schema: string | undefined;
  /** The pool's note that its last caller has released it, and that its reset has not ended. */
  isResetting = false;
  /** When the pool last made it idle, by `performance.now`. */
  idleSince = 0;
  /** The server's note of its place among the idle backends. */
  idleNode: ListNode<PooledBackend> | undefined;

  /** The session's client_min_messages, unless SQL may have changed that. */
  private messageLevel: string | undefined;
  private skippedReset = false;
  private mustClose = false;
  /** What SQL has left since the last DISCARD ALL, and will outlast the next. */
  private made: LastingState | undefined;
  private changedExtensions = false;
  private resetAuthorization = false;
  /** Whether DISCARD ALL must be followed by RESET ROLE. The first reset shows whether it has a default role. */
  private losesRole: boolean;
  /** The reported settings as a login or a DISCARD ALL leaves them. Undefined where no discard may go ahead of a request. */
  private cleanSignature: string | undefined;

  constructor(
    readonly login: Login,
    private readonly loginMessageLevel: string,
    private readonly facts: DatabaseFacts,
  ) {
    this.backend = login.backend;
    this.messageLevel = loginMessageLevel;
    const version = this.backend.parameters.get('server_version') ?? '';
    const [, major = '', minor = 0] = /^(\d+)(?:\.(\d+))?/.exec(version) ?? [];
    this.losesRole = Number(minor) < (KEEPS_DEFAULT_ROLE_FROM[major] ?? 0);
    const isDirect = login.pid === this.backend.pid && !login.restore;
    if (isDirect && Number(major) >= DISCARDS_AHEAD_FROM)
      this.cleanSignature = this.backend.parametersSignature;
  }

  /** The backend must not be handed out again. */
  get retired(): boolean {
    return this.mustClose;
  }

  /** A caller released the backend without a reset, so only callers who share sessions may have it as it is. */
  get needsReset(): boolean {
    return this.skippedReset;
  }

  /** A caller's own SQL may have taken away the role that the login had. */
  get mayHaveLostRole(): boolean {
    return this.resetAuthorization && this.losesRole;
  }

  /** Whether DISCARD ALL is the whole of its reset, and would change nothing by which a caller's SQL is planned. */
  get mayDiscardAhead(): boolean {
    const { backend } = this;
    return (
      backend.parametersSignature === this.cleanSignature &&
      !this.made &&
      !this.losesRole &&
      !this.mustClose &&
      this.schema === undefined &&
      this.facts.hasNoRemotes
    );
  }

  /** Resets the backend in the same write as its next request, which saves both sides a round trip. */
  discardAhead(): void {
    this.backend.discardAhead = 'due';
    this.discarded();
  }

  retire(): void {
    this.mustClose = true;
    this.endProcessAtClose();
  }

  skipReset(): void {
    this.skippedReset = true;
  }

  hasMessageLevel(level: string): boolean {
    return this.messageLevel === level;
  }

  /** Call it after SQL that may have changed client_min_messages. */
  forgetMessageLevel(): void {
    this.messageLevel = undefined;
  }

  /** Sends one query that sets client_min_messages, if a level is given, and then runs `statements`. */
  async configure(messageLevel: string | undefined, statements: string[]): Promise<void> {
    const { backend } = this;
    const setLevel = messageLevel === undefined ? [] : [`SET client_min_messages = ${messageLevel}`];
    // Inside a transaction, a rollback would undo the SET.
    if (messageLevel !== undefined)
      this.messageLevel = backend.transaction === 'I' ? messageLevel : undefined;
    try {
      await command(backend, [...setLevel, ...statements].join('; '));
    } catch (error) {
      this.forgetMessageLevel();
      throw error;
    }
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

  /** Notes what settings leave behind that pgfan is about to make on a caller's behalf. */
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
    // Each statement gets a query of its own, because DISCARD ALL cannot share one.
    let answers: Promise<unknown>[] = [];
    const restore =
      this.login.restore && statements.some((sql) => /^(DISCARD|RESET) /.test(sql))
        ? this.login.restore
        : undefined;
    backend.corked(() => {
      answers = statements.map((sql) => command(backend, sql));
      if (statements.includes(DISCARD_ALL)) answers.push(...this.completeDiscard());
      if (restore) answers.push(restore());
    });
    try {
      await this.within(timeoutMs, answers.length === 1 ? answers[0]! : Promise.all(answers));
      if (restore) this.messageLevel = this.loginMessageLevel;
      if (!statements.includes(DISCARD_ALL)) return;
      this.discarded();
      this.cleanSignature &&= backend.parametersSignature;
    } catch (error) {
      this.giveUp(`pgfan could not reset the backend: ${messageOf(error)}`);
    }
  }

  private discarded(): void {
    this.messageLevel = this.loginMessageLevel;
    this.session = {};
    this.skippedReset = false;
  }

  /** Clears or notes the state that DISCARD ALL leaves. Usually there is none, and nothing is sent. */
  private completeDiscard(): Promise<unknown>[] {
    const { backend, made } = this;
    const answers: Promise<unknown>[] = [];
    if (made) (this.inherited ??= new LastingState()).merge(made);
    if (made?.concernsAll) this.retire();
    if (made?.usedTempTables || made?.placeholders.size) this.endProcessAtClose();
    if (this.losesRole) {
      const restored = command(backend, '/* pgfan reset */ RESET ROLE; SHOW role');
      answers.push(restored.then(([row]) => (this.losesRole = row !== undefined && row[0] !== 'none')));
    }
    const disconnected = this.facts.disconnectRemotes(backend, this.changedExtensions);
    if (disconnected) answers.push(disconnected.then((all) => all || this.retire()));
    this.made = undefined;
    this.changedExtensions = this.resetAuthorization = false;
    return answers;
  }

  /** A session proxy would keep the server process, and give its state and its old defaults to the next login. */
  private endProcessAtClose(): void {
    if (this.login.restore) this.backend.sqlAtClose = END_PROCESS;
  }

  private giveUp(why: string): void {
    this.backend.destroy(new SqlError(SqlState.connectionLost, why));
  }
}

const MAX_PLACEHOLDERS = 64;

/** State on a backend that DISCARD ALL does not clear. */
class LastingState {
  /** The state could affect any later caller, so the backend must be closed. */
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

const KEEP_FACTS_MS = 60_000;

const DBLINK_LIST = 'dblink_get_connections';
const FDW_DISCONNECT = 'postgres_fdw_disconnect_all';

/** Only a superuser can create a function in C (language 13), so no one else's can pass for these. */
const FACTS_SQL = `/* pgfan reset */ SELECT 'started', pg_catalog.encode(pg_catalog.timestamptz_send(pg_catalog.pg_postmaster_start_time()), 'hex');
SELECT proname, pronamespace::pg_catalog.regnamespace FROM pg_catalog.pg_proc
WHERE proname IN ('${DBLINK_LIST}', '${FDW_DISCONNECT}') AND pronargs = 0 AND prolang = 13
AND pg_catalog.has_function_privilege(oid, 'execute') AND pg_catalog.has_schema_privilege(pronamespace, 'usage')`;

/** What a pool knows of its database. It is asked in the same write as a reset, at most once a minute. */
export class DatabaseFacts {
  /** Tells one running server from another, however their addresses are spelled. */
  serverStartedAt: string | undefined;
  /** Set if the database has dblink or postgres_fdw. Its first column is null unless a connection stays open. */
  private disconnectSql: string | undefined;
  private askedAt = -Infinity;

  /** Whether the database is known to have neither dblink nor postgres_fdw. */
  get hasNoRemotes(): boolean {
    return this.disconnectSql === undefined && performance.now() - this.askedAt < KEEP_FACTS_MS;
  }

  forgetServer(): void {
    this.serverStartedAt = undefined;
  }

  /**
   * Ends a backend's connections to other servers, which a function may have opened unseen. Resolves to false if one
   * stays open. Undefined if there is nothing to send, as is usual.
   */
  disconnectRemotes(backend: Backend, mayHaveChanged: boolean): Promise<boolean> | undefined {
    const now = performance.now();
    if (!mayHaveChanged && now - this.askedAt < KEEP_FACTS_MS) return this.disconnect(backend);
    return this.lookUp(backend).then(() => this.disconnect(backend) ?? true);
  }

  private disconnect(backend: Backend): Promise<boolean> | undefined {
    if (this.disconnectSql === undefined) return undefined;
    return command(backend, this.disconnectSql).then(
      ([row]) => row?.[0] === null,
      () => {
        this.askedAt = -Infinity;
        return false;
      },
    );
  }

  private async lookUp(backend: Backend): Promise<void> {
    const rows = await command(backend, FACTS_SQL).catch(() => []);
    if (backend.closedBy) return;
    const found = new Map(rows.map(([name, value]) => [name, value ?? undefined]));
    const call = (name: string): string | undefined => found.get(name) && `${found.get(name)}.${name}()`;
    const [dblink, fdw] = [call(DBLINK_LIST), call(FDW_DISCONNECT)];
    this.askedAt = performance.now();
    this.serverStartedAt = found.get('started');
    this.disconnectSql = (dblink ?? fdw) && `/* pgfan reset */ SELECT ${dblink ?? 'NULL'}, ${fdw ?? 'NULL'}`;
  }
}
