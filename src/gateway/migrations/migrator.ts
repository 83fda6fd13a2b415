// One target's backend, history and report, which all the actions share.
import { setTimeout as sleep } from 'node:timers/promises';
import type { MigrateOptions, MigrationReport } from '../../api/migrations.js';
import { command, commitCommand } from '../../connection/command.js';
import { SqlError, SqlState } from '../../errors.js';
import { withDsnSettings } from '../../pool/login-check.js';
import { quoteLiteral } from '../../sql/quote.js';
import { warningBody } from '../../wire/notice-fields.js';
import { settingOf } from '../plan/settings.js';
import { restoreEncoding } from '../plan/text-settings.js';
import type { QueryRequest } from '../request.js';
import type { ProcedureContext } from '../run/procedure.js';
import type { MigrationFile } from './files.js';
import { readForeignHistories } from './foreign-history.js';
import {
  createTableSql,
  historyName,
  lockKeysOf,
  readHistory,
  type Ask,
  type History,
} from './history-table.js';
import { findHome, findUsualHome, missingSchema, type Home } from './home.js';
import type { Scripts } from './scripts.js';
import { standingOf, type Standing } from './standing.js';

/** What all targets of a request share. */
export interface MigrationWork {
  request: QueryRequest;
  options: MigrateOptions;
  /** By key, in the order in which they run. */
  files: ReadonlyMap<string, MigrationFile>;
  scripts: Scripts;
}

const LOCK_POLL_MS = 100;
const DEFAULT_LOCK_TIMEOUT_MS = 2000;

/** Without row_security, a policy that would hide part of a history gives an error. */
const FOR_READING = 'SET LOCAL search_path = pg_catalog, pg_temp; SET LOCAL row_security = off';

/** All of DISCARD ALL that a later file could notice, but for the advisory locks. It may run in a transaction. */
const RESET_SESSION = `SET SESSION AUTHORIZATION DEFAULT; RESET ROLE; RESET ALL;
  CLOSE ALL; DEALLOCATE ALL; UNLISTEN *; DISCARD TEMP; DISCARD SEQUENCES`;

export class Migrator {
  home!: Home;
  history: History = new Map();
  readonly report: MigrationReport = { version: null, applied: [], pending: [], problems: [] };
  /** The value of lock_timeout for the files. */
  readonly lockTimeout: string;

  private lockedSchema: string | undefined;
  /** Puts back the session's client_min_messages after a reset, so that the pool's note of it stays true. */
  private keepMessageLevel = '';

  constructor(
    readonly context: ProcedureContext,
    readonly work: MigrationWork,
  ) {
    const { options, request } = work;
    this.lockTimeout = String(
      options.lockTimeoutMs ?? settingOf(request, 'lock_timeout') ?? DEFAULT_LOCK_TIMEOUT_MS,
    );
    context.details.migration = this.report;
  }

  /** Runs SQL in whatever state a file has left the session. */
  readonly send: Ask = async (sql) => {
    await restoreEncoding(this.context.backend, { needsUtf8: true });
    return commitCommand(this.context.backend, sql);
  };

  /** Runs a query of pgfan's own, whose unqualified names are all in pg_catalog. */
  readonly ask: Ask = (sql) => this.askAsLogin(`${FOR_READING}; ${sql}`);

  private readonly askAsLogin: Ask = (sql) =>
    this.send(withDsnSettings(this.context.lease.pooled.login, sql));

  /** Clears what an earlier caller may have left on the backend, and reads the history. */
  async open(): Promise<void> {
    const { target } = this.context;
    if (!target.behindPooler && target.config.pool.reset === 'none') await this.afterReset('');
    const usual = await findUsualHome(this.ask, target, this.work.request);
    if (usual) this.history = await readHistory(this.ask, (this.home = usual).schema);
    if (this.history.size === 0) await this.read();
  }

  async findHome(): Promise<Home> {
    return findHome(this.ask, this.askAsLogin, this.context.target, this.work.request);
  }

  async read(): Promise<void> {
    this.home = await this.findHome();
    this.history = this.home.oid ? await readHistory(this.ask, this.home.schema) : (new Map() as History);
  }

  /** Reports the files that this job applied before it was interrupted. */
  async reportEarlierAttempt(): Promise<void> {
    if (!this.home.oid) return;
    const rows = await this.ask(
      `SELECT version, name, duration_ms FROM ${historyName(this.home.schema)}
      WHERE query_id = ${quoteLiteral(this.context.queryId)} AND state <> 'started' ORDER BY applied_at`,
    );
    for (const [version, name, durationMs] of rows)
      this.report.applied.push({ version: version!, name: name!, durationMs: Number(durationMs) });
  }

  /** Compares the history with the files, and reports that. */
  assess(isRunning = false): Standing {
    const { files, options } = this.work;
    const standing = standingOf(files, this.history, { ...options, isRunning });
    const pending = standing.pending.map(({ version }) => version);
    Object.assign(this.report, { ...standing, pending });
    return standing;
  }

  /** Reports a history of another tool where there is none of pgfan's. */
  async checkForeignHistory(): Promise<void> {
    if (this.history.size > 0) return;
    for (const { table } of await readForeignHistories(this.ask, this.home)) {
      this.report.problems.push(
        `${table} holds another tool's history, and pgfan has none here: take it over with pgfan migrate adopt`,
      );
    }
  }

  async isLockedByAnother(): Promise<boolean> {
    const rows = await this.ask(
      `SELECT FROM pg_locks WHERE locktype = 'advisory' AND granted AND objsubid = 2
      AND (classid, objid) = (${lockKeysOf(this.home.schema)})
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`,
    );
    return rows.length > 0;
  }

  async isStandby(): Promise<boolean> {
    return (await this.ask('SELECT WHERE pg_is_in_recovery()')).length > 0;
  }

  /** Waits until no other runner works on this history, and reads it again. */
  async lock(): Promise<void> {
    const { target, leftovers } = this.context;
    if (target.behindPooler) {
      throw new SqlError(
        SqlState.notSupported,
        'migrations hold a lock and settings across transactions, which a transaction pooler cannot keep',
        { hint: 'Migrate through a connection that goes past the pooler. Only status works through it.' },
      );
    }
    do {
      await this.unlock();
      const { schema } = this.home;
      this.lockedSchema = schema;
      leftovers.unlock = 'SELECT pg_catalog.pg_advisory_unlock_all()';
      // A statement that waited for the lock would hold a snapshot, and deadlock with the holder's CREATE INDEX CONCURRENTLY.
      for (;;) {
        const [[locked, level] = []] = await this.send(
          `SELECT pg_catalog.pg_try_advisory_lock(${lockKeysOf(schema)}), pg_catalog.current_setting('client_min_messages')`,
        );
        this.keepMessageLevel = `SET client_min_messages = ${quoteLiteral(level!)}`;
        if (locked === 't') break;
        await this.pause(LOCK_POLL_MS);
      }
      await this.read();
    } while (this.home.schema !== this.lockedSchema);
  }

  /** Never rejects. The pool's reset would free the lock too, but only after the answer, when a status must not find it held. */
  async close(): Promise<void> {
    const { backend } = this.context;
    try {
      if (backend.transaction !== 'I' || this.context.facts.sent) await this.rollBack();
      await this.unlock();
    } catch {
      this.context.lease.pooled.retire();
    }
  }

  private async unlock(): Promise<void> {
    const { leftovers } = this.context;
    if (!leftovers.unlock) return;
    await this.send(leftovers.unlock);
    leftovers.unlock = undefined;
  }

  warn(message: string): void {
    const body = warningBody(message);
    this.context.notices.route(body, 0, body.length);
  }

  /** Throws if the run is stopped meanwhile. */
  async pause(ms: number): Promise<void> {
    const { interrupt } = this.context;
    interrupt.throwIfTriggered();
    const stopped = new AbortController();
    const stopListening = interrupt.listen(() => stopped.abort());
    await sleep(ms, undefined, { signal: stopped.signal }).catch(() => undefined);
    stopListening();
    interrupt.throwIfTriggered();
  }

  /** Runs `before`, takes away all that a file has left in the session, and runs `sql` as the login's own role. */
  async afterReset(sql: string, before = ''): Promise<void> {
    const { pooled } = this.context.lease;
    const { restore } = pooled.login;
    const reset = `${before}; ${RESET_SESSION}; ${this.keepMessageLevel}`;
    if (!this.keepMessageLevel) pooled.forgetMessageLevel();
    if (!restore) return void (await this.send(`${reset}; ${sql}`));
    await this.send(reset);
    pooled.forgetMessageLevel();
    await restore();
    if (sql) await this.send(sql);
  }

  /** Leaves a failed file's transaction and its session. */
  async rollBack(): Promise<void> {
    const { backend } = this.context;
    if (backend.transaction !== 'I') await command(backend, 'ROLLBACK');
    await this.afterReset('');
  }

  /** SQL that creates the history table, if `home` has none. */
  creationSql({ schema, schemaExists, oid, tenant }: Home = this.home): string {
    if (!schemaExists) throw missingSchema(schema);
    return oid ? '' : createTableSql(schema, tenant);
  }

  async withCreatedTable(home: Home): Promise<Home> {
    const [[oid] = []] = await this.send(
      `SELECT ${quoteLiteral(historyName(home.schema))}::pg_catalog.regclass::pg_catalog.oid`,
    );
    return { ...home, oid: oid! };
  }

  /** Changes the history in a transaction of its own, which a dry run rolls back. */
  async write(statements: string[]): Promise<void> {
    const { dryRun } = this.work.request;
    const sql = [this.creationSql(), ...statements].join('; ');
    this.context.facts.sent = true;
    await this.send(`BEGIN; ${sql}; ${dryRun ? 'ROLLBACK' : 'COMMIT'}`);
    this.context.facts.mayHaveCommitted ||= !dryRun;
  }
}
