// Takes one target through its pending files.
import { SqlError, SqlState, type ErrorFields } from '../../errors.js';
import { interruptible } from '../../pool/acquire-context.js';
import { lineAt, StatementKind } from '../../sql/migration-scan.js';
import { labelOf } from '../../sql/migration-versions.js';
import { quoteLiteral } from '../../sql/quote.js';
import { roundMs } from '../outcome.js';
import { scanOptionsOf } from '../plan/text-settings.js';
import type { ProcedureContext } from '../run/procedure.js';
import type { MigrationFile } from './files.js';
import {
  commentSql,
  deleteSql,
  HISTORY_TABLE,
  historyName,
  insertSql,
  type RowState,
} from './history-table.js';
import type { Home } from './home.js';
import { findInvalidIndex, invalidIndexError } from './indexes.js';
import type { Migrator } from './migrator.js';
import type { Script } from './scripts.js';
import { halfApplied } from './standing.js';

const LOCK_NOT_AVAILABLE = '55P03';
const DEADLOCK_DETECTED = '40P01';
const UNIQUE_VIOLATION = '23505';
const UNSAFE_NEW_ENUM_VALUE = '55P04';
const DUPLICATE_TABLE = '42P07';
const NO_SUCH_TABLE = new Set(['42P01', '3F000']);

const DEFAULT_LOCK_RETRIES = 5;
const FIRST_BACKOFF_MS = 250;
const MAX_BACKOFF_MS = 10_000;

/** A file's own transaction is repeated after a lock timeout only if it has at most this many statements. */
const MAX_REPEATED_STATEMENTS = 10_000;

/** Deferred triggers must fire under the file's own settings, and so before the reset. */
const FIRE_DEFERRED = 'SET CONSTRAINTS ALL IMMEDIATE';

/** A sequence that the dry run itself creates goes with its rollback. */
const ANY_SEQUENCE = "SELECT FROM pg_class WHERE relkind = 'S' LIMIT 1";

/** The deferrable constraints in the schemas that this transaction has touched. */
const TOUCHED_CONSTRAINTS = `SELECT pg_catalog.format('%s.%I', connamespace::pg_catalog.regnamespace, conname),
    pg_catalog.bool_and(condeferred)
  FROM pg_catalog.pg_constraint WHERE condeferrable AND pg_catalog.has_schema_privilege(connamespace, 'USAGE')
  AND connamespace IN (SELECT relnamespace FROM pg_catalog.pg_class JOIN pg_catalog.pg_locks ON relation = oid
    WHERE pid = pg_catalog.pg_backend_pid() AND relpersistence <> 't')
  GROUP BY 1`;

/** One statement of a file that runs outside a transaction. */
interface SentStatement {
  place: number;
  send: () => Promise<void>;
}

export class FileRunner {
  private readonly context: ProcedureContext;
  /** The file that is running, and its script once that is known. */
  private file: MigrationFile | undefined;
  private script: Script | undefined;
  /** The place of the file's statement that is running, if one is. */
  private statement: number | undefined;
  private startedAt = 0;
  /** The file runs outside a transaction, and some of its work may have committed. */
  private isPartlyApplied = false;

  constructor(private readonly migrator: Migrator) {
    this.context = migrator.context;
    this.context.discardResults(() => this.statement !== undefined && this.statement++);
  }

  /** Stops at the first failure, which it reports and throws. */
  async run(files: readonly MigrationFile[]): Promise<void> {
    const { migrator } = this;
    try {
      if (migrator.work.request.dryRun) return await this.retryingLocks(() => this.tryOut(files));
      for (const file of files) await this.apply(file);
    } catch (error) {
      throw this.located(error);
    }
  }

  private async apply(file: MigrationFile): Promise<void> {
    const { migrator } = this;
    // A file that freed the lock has let another runner in.
    const row = migrator.history.get(file.key);
    if (row?.state === 'started') throw new SqlError(SqlState.notStarted, halfApplied(row));
    if (row?.checksum === file.checksum) return;

    const script = await this.prepare(file);
    if (this.whyOutsideTransaction() || !(await this.applyInTransaction())) await this.applyOneByOne();
    if (script.freesLocks) await migrator.lock();
  }

  /** Resolves to false, with nothing kept, if the server shows that the file cannot run in a transaction. */
  private async applyInTransaction(): Promise<boolean> {
    const { migrator, context } = this;
    try {
      await this.retryingLocks(async (isRepeat) => {
        if (isRepeat) await context.applySettings();
        await migrator.send(`${this.script!.begin ?? 'BEGIN'}; ${this.lockTimeoutSql('LOCAL')}`);
        await this.sendWhole();
        await this.record('COMMIT', FIRE_DEFERRED);
      });
      return true;
    } catch (error) {
      if (!this.refusedInTransaction(error)) throw error;
      if (this.file!.transaction || this.script!.needsTransaction) {
        const hint = 'This statement cannot share a transaction with the rest. Give it a file of its own.';
        throw error.with({ hint: error.fields.hint ?? hint });
      }
      this.statement = undefined;
      await migrator.rollBack();
      return false;
    }
  }

  /** The file's row says `started` until all of it has run. */
  private async applyOneByOne(): Promise<void> {
    const { migrator, context } = this;
    const { backend, facts } = context;
    const [file, script] = [this.file!, this.script!];
    const earlier = migrator.history.get(file.key);
    const hadCommitted = facts.mayHaveCommitted;
    await migrator.afterReset('');
    context.markSent();
    await migrator.write([this.rowSql(migrator.home, 'started')]);
    this.remember('started');
    this.isPartlyApplied = false;
    try {
      if (!migrator.home.oid) migrator.home = await migrator.withCreatedTable(migrator.home);
      await context.applySettings();
      await migrator.send(this.lockTimeoutSql('SESSION'));
      let transaction: SentStatement[] | undefined;
      await context.send(script.oneByOne, async ({ steps }, send) => {
        // One of pgfan's own steps may come first.
        const statement = { place: steps.at(0)!.index ?? steps.at(1)!.index!, send };
        if (backend.transaction === 'I') transaction = [];
        if (transaction && transaction.push(statement) > MAX_REPEATED_STATEMENTS) transaction = undefined;
        await this.sendRetrying(statement, transaction);
      });
      this.statement = undefined;
      this.isPartlyApplied = true;
      await this.refuseInvalidIndexes();
      if (backend.transaction !== 'I') return await this.record('COMMIT', FIRE_DEFERRED);
      // The file may have made new transactions read-only.
      await migrator.afterReset('');
      await this.record('COMMIT', 'BEGIN');
    } catch (error) {
      if (this.isPartlyApplied || backend.closedBy) throw error;
      // Nothing of the file was kept, so it needs no repair. If this fails too, the mark stays.
      const { schema } = migrator.home;
      const restored = earlier && [{ ...file, ...earlier }];
      const unmark = async (): Promise<void> => {
        await migrator.rollBack();
        const putBack = restored ? insertSql(schema, restored, { ...earlier, queryId: context.queryId }) : '';
        await migrator.write([deleteSql(schema, [file]), putBack]);
        if (earlier) migrator.history.set(file.key, earlier);
        else migrator.history.delete(file.key);
        facts.mayHaveCommitted = hadCommitted;
      };
      await unmark().catch(() => undefined);
      throw error;
    }
  }

  /** After a lock timeout, repeats `transaction`: the statement alone, or all since the file's own BEGIN. */
  private async sendRetrying(
    statement: SentStatement,
    transaction: SentStatement[] | undefined,
  ): Promise<void> {
    const { backend } = this.context;
    const kind = this.script!.kinds[statement.place];
    const isOutside = backend.transaction === 'I';
    if (isOutside && (kind === StatementKind.concurrent || kind === StatementKind.mayCommit)) {
      this.statement = statement.place;
      if (kind === StatementKind.concurrent) return this.sendConcurrent(statement);
      this.isPartlyApplied = true;
      return statement.send();
    }
    const sendOne = async ({ place, send }: SentStatement): Promise<void> => {
      this.statement = place;
      await send();
    };
    if (!transaction) await sendOne(statement);
    else {
      await this.retryingLocks(
        async (isRepeat) => {
          for (const each of isRepeat ? transaction : [statement]) await sendOne(each);
        },
        async () => backend.transaction !== 'I' && this.migrator.send('ROLLBACK'),
      );
    }
    // COMMIT AND CHAIN commits and leaves a transaction open, whose statements so far must not be repeated.
    const chained = kind === StatementKind.chain;
    if (chained) transaction?.splice(0, Infinity, { place: statement.place, send: this.begin });
    this.isPartlyApplied ||= chained || (backend.transaction === 'I' && kind !== StatementKind.setting);
  }

  private readonly begin = async (): Promise<void> => void (await this.migrator.send('BEGIN'));

  /**
   * A concurrent build blocks no reads or writes while it waits, and a lock timeout would leave its index invalid. So
   * it waits without one, unless the file has set its own.
   */
  private async sendConcurrent({ place, send }: SentStatement): Promise<void> {
    const { migrator, context } = this;
    const [[current] = [], [ours] = []] = await migrator.send(
      `SHOW lock_timeout; SELECT pg_catalog.set_config('lock_timeout', ${quoteLiteral(migrator.lockTimeout)}, true)`,
    );
    if (current === ours) await migrator.send('SET lock_timeout = 0');
    const build = this.script!.indexes.get(place);
    const invalid = build && (await findInvalidIndex(migrator.send, [[place, build]]));
    if (invalid && build.name === undefined) throw invalidIndexError(invalid);
    context.markSent();
    this.isPartlyApplied = true;
    if (invalid) {
      this.migrator.warn(`pgfan: the index ${invalid.name} is invalid, so it is dropped and built again`);
      await migrator.send(`DROP INDEX CONCURRENTLY ${invalid.name}`);
    }
    await send();
    if (current === ours) await migrator.send(this.lockTimeoutSql('SESSION'));
  }

  /** Runs the files in one transaction and rolls it back. A lock timeout repeats all, so that no lock is held meanwhile. */
  private async tryOut(files: readonly MigrationFile[]): Promise<void> {
    const { migrator, context } = this;
    const { report, home, history } = migrator;
    migrator.history = new Map(history);
    report.applied = [];
    try {
      const hasSequences = (await migrator.ask(ANY_SEQUENCE)).length > 0;
      await context.applySettings();
      await migrator.send('BEGIN');
      for (const file of files) {
        const reason = await this.tryFile(file, hasSequences);
        if (reason === undefined) continue;
        report.stoppedBefore = { version: file.version, name: file.name, reason };
        break;
      }
      this.file = undefined;
      await migrator.rollBack();
    } finally {
      Object.assign(migrator, { home, history });
    }
  }

  /** Resolves to the reason, if the file cannot be part of a dry run. */
  private async tryFile(file: MigrationFile, hasSequences: boolean): Promise<string | undefined> {
    const { migrator } = this;
    const script = await this.prepare(file);
    const why = this.whyOutsideTransaction();
    if (why) return `it ${why}, so it runs outside a transaction and cannot be rolled back`;
    if (script.setsSequences && hasSequences) return 'it calls setval, which no rollback undoes';
    await migrator.send(this.lockTimeoutSql('LOCAL'));
    try {
      await this.sendWhole();
    } catch (error) {
      if (!(error instanceof SqlError)) throw error;
      const mayRunOutside = !file.transaction && !script.needsTransaction;
      if (error.code === UNSAFE_NEW_ENUM_VALUE && (mayRunOutside || migrator.report.applied.length > 0))
        return `it uses an enum value that must be committed first, and a dry run commits nothing (${error.message})`;
      if (error.code === SqlState.transactionLeftOpen && script.kinds[this.statement!] === StatementKind.mode)
        return 'it sets the mode of its transaction, and a dry run is one transaction for all files';
      if (!mayRunOutside || !this.refusedInTransaction(error)) throw error;
      return `it runs outside a transaction and cannot be rolled back (${error.message})`;
    }
    // Constraints are checked by name, since SET CONSTRAINTS ALL would hold for the later files too.
    const constraints = await migrator.send(TOUCHED_CONSTRAINTS);
    const set = (rows: typeof constraints, mode: string): string =>
      rows.length > 0 ? `SET CONSTRAINTS ${rows.map(([name]) => name).join(', ')} ${mode}` : '';
    const deferred = constraints.filter(([, isDeferred]) => isDeferred === 't');
    await this.record('', `${set(constraints, 'IMMEDIATE')}; ${set(deferred, 'DEFERRED')}`);
    return undefined;
  }

  /** Puts the request's settings in force, since they decide how the file is read. */
  private async prepare(file: MigrationFile): Promise<Script> {
    const { context, migrator } = this;
    context.interrupt.throwIfTriggered();
    this.file = this.script = this.statement = undefined;
    await context.applySettings();
    this.file = file;
    const scanning = Promise.resolve(migrator.work.scripts.of(file, scanOptionsOf(context.backend)));
    const script = (this.script = await interruptible(context, scanning));
    if (script.unclosedBegin !== undefined) {
      this.statement = script.unclosedBegin;
      throw new SqlError(SqlState.transactionLeftOpen, 'the file has a BEGIN with no COMMIT after it');
    }
    if (file.transaction && script.controlsTransactions) {
      const message = 'the file has several transactions of its own, so it cannot go with transaction: true';
      throw new SqlError(SqlState.transactionControlRefused, message);
    }
    this.startedAt = performance.now();
    return script;
  }

  private whyOutsideTransaction(): string | undefined {
    const { transaction } = this.file!;
    const { begin, outsideTransaction } = this.script!;
    if (transaction || begin) return undefined;
    return outsideTransaction ?? (transaction === false ? 'is marked as needing no transaction' : undefined);
  }

  /** Whether the running statement failed only for being in a transaction. */
  private refusedInTransaction(error: unknown): error is SqlError {
    if (!(error instanceof SqlError) || this.statement === undefined) return false;
    const { code, fields } = error;
    if (code === SqlState.transactionControlRefused)
      return this.script!.kinds[this.statement] === StatementKind.mayCommit;
    // A statement inside a function, as the context shows, would fail outside a transaction too.
    if (code === SqlState.transactionLeftOpen)
      return fields.routine === 'PreventInTransactionBlock' && !fields.context?.includes('SQL');
    return code === UNSAFE_NEW_ENUM_VALUE;
  }

  private async sendWhole(): Promise<void> {
    const { kinds, whole } = this.script!;
    this.startedAt = performance.now();
    this.statement = 0;
    if (kinds.length > 0) await this.context.send(whole);
    this.statement = undefined;
    await this.refuseInvalidIndexes();
  }

  private async refuseInvalidIndexes(): Promise<void> {
    const invalid = await findInvalidIndex(this.migrator.send, this.script!.indexes);
    if (!invalid) return;
    this.statement = invalid.statement;
    throw invalidIndexError(invalid);
  }

  /**
   * Resets the session and writes the file's row, in the file's transaction. The table is created only here, so a first
   * file may create the schema, or be a dump that holds the table.
   */
  private async record(end: 'COMMIT' | '', before: string): Promise<void> {
    const { migrator, context } = this;
    const { version, name } = this.file!;
    const durationMs = roundMs(performance.now() - this.startedAt);
    let { home } = migrator;
    let sql: string;
    if (this.script!.namesHistory || !home.schemaExists) {
      await migrator.afterReset('', before);
      before = '';
      const now = await migrator.findHome();
      if (home.oid && now.oid !== home.oid) throw lostHistory(home);
      // The rows that a dump brings are another database's.
      const isDumped = !home.oid && now.oid;
      home = now;
      sql = isDumped
        ? `DELETE FROM ${historyName(home.schema)}; ${commentSql(home.schema, home.tenant)}`
        : migrator.creationSql(home);
    } else sql = migrator.creationSql(home);

    context.facts.sent = true;
    await migrator
      .afterReset(`${sql}; ${this.rowSql(home, 'applied', durationMs)}; ${end}`, before)
      .catch((error: unknown) => {
        const isGone = error instanceof SqlError && NO_SUCH_TABLE.has(error.code) && !error.fields.context;
        throw isGone ? lostHistory(home) : error;
      });
    if (end) context.facts.mayHaveCommitted = true;
    this.remember('applied');
    migrator.report.applied.push({ version, name, durationMs });
    this.file = undefined;
    migrator.home = home.oid ? home : await migrator.withCreatedTable(home);
  }

  private rowSql({ schema }: Home, state: RowState, durationMs?: number): string {
    const { history, context } = this.migrator;
    const earlier = history.get(this.file!.key);
    const insert = insertSql(schema, [this.file!], { state, queryId: context.queryId, durationMs });
    return earlier ? `${deleteSql(schema, [earlier])}; ${insert}` : insert;
  }

  private remember(state: RowState): void {
    const { key, version, name, checksum } = this.file!;
    this.migrator.history.set(key, { version, name, checksum, state });
  }

  private lockTimeoutSql(scope: 'LOCAL' | 'SESSION'): string {
    return `SET ${scope} lock_timeout = ${quoteLiteral(this.migrator.lockTimeout)}`;
  }

  /** The waits double, and are jittered so that the targets of one server do not all come back together. */
  private async retryingLocks(
    attempt: (isRepeat: boolean) => Promise<void>,
    undo: () => Promise<unknown> = () => this.migrator.rollBack(),
  ): Promise<void> {
    const { lockRetries = DEFAULT_LOCK_RETRIES } = this.migrator.work.options;
    for (let retries = 0; ; retries++) {
      try {
        return await attempt(retries > 0);
      } catch (error) {
        if (!isLockConflict(error)) throw error;
        if (retries === lockRetries) {
          const hint = `pgfan tried ${retries === 0 ? 'once' : `${retries + 1} times`}. End the transaction that holds the lock, or raise the lock timeout or its retries.`;
          throw error.with({ hint: error.fields.hint ?? hint });
        }
        const subject = this.file ? labelOf(this.file) : 'the dry run';
        this.migrator.warn(`pgfan: retry ${retries + 1} of ${lockRetries} for ${subject}: ${error.message}`);
      }
      await undo();
      await this.migrator.pause(
        Math.min(MAX_BACKOFF_MS, FIRST_BACKOFF_MS * 2 ** retries) * (0.5 + Math.random()),
      );
    }
  }

  /** Reports the file and line of a failure. */
  private located(error: unknown): unknown {
    const { file, script, statement, migrator } = this;
    if (!file) return error;
    const fields = error instanceof SqlError ? error.fields : {};
    const position = statement === undefined ? undefined : fields.position;
    const line = statement === undefined ? undefined : lineOf(script!, statement, fields);
    migrator.report.failed = { version: file.version, name: file.name, line };
    if (!(error instanceof SqlError)) return error;
    const createsHistory = error.code === DUPLICATE_TABLE && error.message.includes(HISTORY_TABLE);
    return error.with({
      position,
      statement: undefined,
      hint: createsHistory ? LEAVE_OUT_HISTORY : fields.hint,
    });
  }
}

const LEAVE_OUT_HISTORY = `Leave the history out of a dump, as pg_dump -T "*.${HISTORY_TABLE}" does.`;

/**
 * Whether a statement lost to another transaction, and kept nothing. Tenants that create or change one shared object at
 * once, such as an extension or a role, conflict in the catalog.
 */
function isLockConflict(error: unknown): error is SqlError {
  if (!(error instanceof SqlError)) return false;
  const { code, message, fields } = error;
  return (
    code === LOCK_NOT_AVAILABLE ||
    code === DEADLOCK_DETECTED ||
    (code === UNIQUE_VIOLATION && fields.schema === 'pg_catalog') ||
    (code === SqlState.internal && message.startsWith('tuple concurrently'))
  );
}

function lineOf(
  script: Script,
  statement: number,
  { position, context = '' }: ErrorFields,
): number | undefined {
  const dataLine = script.dataLines[statement];
  const lineInData = /^COPY .*?, line (\d+)/m.exec(context)?.[1];
  if (dataLine && lineInData) return dataLine + Number(lineInData) - 1;
  return position === undefined ? script.lines[statement] : lineAt(script.lineStarts, position - 1);
}

function lostHistory({ schema }: Home): SqlError {
  const message = `the file drops, moves or replaces ${historyName(schema)}, which holds this target's history`;
  return new SqlError(SqlState.notSupported, message, { hint: LEAVE_OUT_HISTORY });
}
