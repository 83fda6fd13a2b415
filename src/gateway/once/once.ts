// Records a request's `once` key with its SQL, and keeps a concurrent request with the same key from running it too.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Backend } from '../../connection/backend.js';
import { command } from '../../connection/command.js';
import { dsnSettings } from '../../connection/startup-options.js';
import { SqlError, SqlState, toSqlError } from '../../errors.js';
import type { Interrupt } from '../../pool/acquire-context.js';
import { parseSearchPath, quoteIdentifier, quoteLiteral } from '../../sql/quote.js';
import { settingOf } from '../plan/settings.js';
import { alwaysRollsBack, type QueryRequest } from '../request.js';
import type { Target } from '../targets/target.js';
import {
  advisoryLockOf,
  commentSql,
  createTable,
  findRows,
  insertRow,
  isBlank,
  listTables,
  refuseNewerFormat,
  restoreRows,
  saveRows,
  tableName,
  type AppliedRow,
  type AppliedTable,
} from './applied-table.js';
import type { TableEffects } from './table-effects.js';
import { asKeysOfMissingSchema, Tenancy, type TableSurvey } from './tenancy.js';

const LOCK_RETRY_MS = 100;
const SERIALIZATION_FAILURE = '40001';
const DUPLICATE_TABLE = '42P07';

/** Each table that is read stays locked until its transaction ends, and the server's room for locks is small. */
const TABLES_PER_TRANSACTION = 100;

/** Entries of a search_path that can be no tenant's. */
const NO_TENANT = new Set(['', 'pg_catalog', 'pg_temp', 'information_schema']);

/** The settings that pgfan's own queries change and put back, in the order that Postgres needs. */
const OVERRIDDEN_SETTINGS = ['session_authorization', 'role', 'search_path', 'client_min_messages'];

/** One request's key on one backend. */
export class Once {
  /** Set while a lock is held that the end of a transaction does not free. */
  unlock: string | undefined;

  private readonly key: string;
  private readonly dsn: Map<string, string>;
  private effects!: TableEffects;
  private tenancy!: Tenancy;
  /** The rows that hold the key, for whichever tenant. */
  private rows: AppliedRow[] = [];
  private applied = false;
  /** The search_path starts with a "$user" that has no schema. */
  private skippedUser = false;
  /** The table that got the key ahead of the SQL. */
  private recordedIn: AppliedTable | undefined;
  /** The home table's rows, where the SQL may drop it. */
  private saved: string | undefined;

  constructor(
    private readonly backend: Backend,
    private readonly target: Target,
    private readonly request: QueryRequest,
    private readonly queryId: string,
  ) {
    this.key = request.once!;
    this.dsn = dsnSettings(target.conninfo);
    // The rest of a schema target's path is left out, since keys in a table there would count for all its tenants.
    if (target.schema !== undefined) this.dsn.set('search_path', quoteIdentifier(target.schema));
  }

  /** Looks for the key, and creates the table unless this is a dry run or the SQL may do so itself. */
  async prepare(effects: TableEffects): Promise<void> {
    this.effects = effects;
    await this.findKeyInAllTables();
    if (!alwaysRollsBack(this.request)) await this.nameTenant();
    if (this.applied) return;
    const { home, lacksSchema, survey } = this.tenancy;
    if (home.table && !home.table.writable) {
      throw new SqlError(
        SqlState.insufficientPrivilege,
        `"once" needs SELECT and INSERT on ${tableName(home.schema)}`,
      );
    }
    if (home.table || lacksSchema || alwaysRollsBack(this.request)) return;
    // Where the role may not create it, the attempt gives the error before any SQL has run.
    if (effects.mayReplace && survey.mayCreateIn.get(home.schema) !== false) return;
    await this.asLogin(() => this.createHome());
  }

  /**
   * Takes the key in the request's own transaction, and rolls that back unless the key is new.
   * A concurrent request with the same key makes this wait for its outcome.
   */
  async claimOrRollBack(): Promise<boolean> {
    let conflict: SqlError | undefined;
    try {
      if (!this.applied && (await this.asLogin(() => this.claim()))) return true;
    } catch (error) {
      // Above READ COMMITTED, this is how a concurrent request that committed the key shows.
      if (!(error instanceof SqlError) || error.code !== SERIALIZATION_FAILURE) throw error;
      conflict = error;
    }
    await command(this.backend, 'ROLLBACK');
    if (!this.applied) await this.findKeyInAllTables();
    if (this.applied) return false;
    throw (
      conflict ??
      new SqlError(
        SERIALIZATION_FAILURE,
        'another request changed the once key meanwhile; send this one again',
      )
    );
  }

  /** Locks the key until the backend is reset, for statements that commit one by one. Says whether the key is new. */
  async lock(interrupt: Interrupt): Promise<boolean> {
    if (this.applied) return false;
    const lock = this.advisoryLock();
    // A statement that waited for the lock would hold a snapshot, and deadlock with the holder's CREATE INDEX CONCURRENTLY.
    while ((await command(this.backend, `SELECT pg_catalog.pg_try_advisory_lock(${lock})`))[0]?.[0] !== 't') {
      await sleep(LOCK_RETRY_MS);
      interrupt.throwIfTriggered();
    }
    this.unlock = `SELECT pg_catalog.pg_advisory_unlock(${lock})`;
    return this.asLogin(async () => {
      await this.findKeyInHomeTable();
      if (!this.applied) await this.saveKeysFromSql(false);
      return !this.applied;
    });
  }

  /** Makes sure that the key is recorded after the SQL, which may have created, dropped or moved the table or its schema. */
  async record(): Promise<void> {
    const before = this.tenancy.home;
    await this.asLogin(async () => {
      await this.survey(false);
      const { recordedIn } = this;
      if (recordedIn && recordedIn.oid === this.tenancy.home.table?.oid && !this.effects.mayReplace) return;

      if (!this.tenancy.home.table) await this.createHome();
      const { schema, table, tenant } = this.tenancy.home;
      if (!before.table && tenant.kind === 'schema' && (await isBlank(this.backend, schema)))
        await command(this.backend, commentSql(schema, 'created', tenant));
      if (before.table?.schema === schema && before.table.oid !== table!.oid)
        await this.restore(before.table, table!);
      else if (this.saved && this.tenancy.lacksSchema && before.schema === this.tenancy.survey.schema)
        await restoreRows(this.backend, schema, asKeysOfMissingSchema(this.saved, before.schema));
      this.rows = await findRows(this.backend, [this.tenancy.home.table!], this.tenancy.formsOf(this.key));
      if (!this.tenancy.isApplied(this.key, this.rows)) await this.insert();
    }, 'READ WRITE');
  }

  /** Puts earlier keys back after statements that commit one by one have dropped the table and failed. Never rejects. */
  async keepEarlierKeys(): Promise<void> {
    const { schema, table: old } = this.tenancy.home;
    if (!this.saved || this.backend.closedBy) return;
    const restoring = async (): Promise<void> => {
      await this.survey(false);
      if (this.tenancy.home.schema !== schema || this.tenancy.home.table?.oid === old!.oid) return;
      if (!this.tenancy.home.table) await this.createHome();
      await this.restore(old!, this.tenancy.home.table!);
    };
    // The SQL's own error is the one to report.
    try {
      if (this.backend.transaction !== 'I') await command(this.backend, 'ROLLBACK');
      await this.asLogin(restoring, 'READ WRITE');
    } catch {
      return;
    }
  }

  /** Says in an old table's comment whose it is, so that it is still known once a default has changed. */
  private async nameTenant(): Promise<void> {
    const { home, survey } = this.tenancy;
    const { table } = home;
    if (survey.schema !== undefined || !table?.owned || table.tenant || table.hasOtherComment) return;
    const sql = `SET LOCAL lock_timeout = 100; ${commentSql(table.schema, 'kept', home.tenant)}`;
    // Each new row names its tenant, so a table that is locked or read-only can wait for a later request.
    await this.asLogin(() => command(this.backend, sql)).catch(() => undefined);
  }

  private async claim(): Promise<boolean> {
    const lock = `SELECT current_setting('transaction_isolation'), pg_advisory_xact_lock(${this.advisoryLock()})`;
    const isolation = (await command(this.backend, lock))[0]?.[0];
    // Under SERIALIZABLE, reading the table would make requests with different keys fail each other.
    if (isolation !== 'serializable') await this.findKeyInHomeTable();
    if (this.applied) return false;
    const { home, lacksSchema } = this.tenancy;
    if (home.table && !lacksSchema && !this.skippedUser) {
      if (!(await this.insert())) return false;
      this.recordedIn = home.table;
    }
    await this.saveKeysFromSql(true);
    return true;
  }

  /** A dump of a database that has used `once` creates the table itself. The keys are put back after it. */
  private async saveKeysFromSql(inTransaction: boolean): Promise<void> {
    const { table } = this.tenancy.home;
    if (!table || !this.effects.mayReplace) return;
    this.saved = await saveRows(this.backend, table);
    if (!this.effects.createsIn.has(table.schema)) return;
    if (this.saved && !inTransaction) {
      throw new SqlError(
        DUPLICATE_TABLE,
        `the SQL creates ${tableName(table.schema)}, which holds this target's once keys`,
        {
          hint: 'Send it in one transaction, or leave the table out, as pg_dump -T "*.pgfan_applied" does.',
        },
      );
    }
    await command(this.backend, `DROP TABLE ${tableName(table.schema)}`);
  }

  /** Gives the table that has replaced `old` its keys, and a comment under which they mean the same. */
  private async restore(old: AppliedTable, table: AppliedTable): Promise<void> {
    if (this.saved) await restoreRows(this.backend, table.schema, this.saved);
    if (!table.owned || !(old.tenant ?? table.tenant)) return;
    const tenant = old.tenant ?? this.tenancy.home.tenant;
    await command(this.backend, commentSql(table.schema, old.legacy ? 'kept' : 'created', tenant));
    await this.survey(false);
  }

  private advisoryLock(): string {
    const { survey, home } = this.tenancy;
    return advisoryLockOf(JSON.stringify([survey.schema ?? home.schema, this.key]));
  }

  private insert(): Promise<boolean> {
    const { tenancy, queryId, request } = this;
    const row = { ...tenancy.rowFor(this.key, this.rows), queryId, label: request.label };
    return insertRow(this.backend, tenancy.home.schema, row);
  }

  private async createHome(): Promise<void> {
    const { home, legacyTable } = this.tenancy;
    await createTable(this.backend, home.schema, home.tenant, legacyTable);
    await this.survey(false);
    if (this.tenancy.home.table) return;
    throw new SqlError(
      SERIALIZATION_FAILURE,
      `${tableName(home.schema)} changed while it was being created; send the request again`,
    );
  }

  private async findKeyInAllTables(): Promise<void> {
    this.rows = await this.asLogin(async () => {
      await this.survey(this.target.schema === undefined);
      return this.find(this.tenancy.requiredTables);
    });
    const others = this.tenancy.otherTables;
    for (let at = 0; at < others.length; at += TABLES_PER_TRANSACTION)
      this.rows.push(...(await this.asLogin(() => this.find(others.slice(at, at + TABLES_PER_TRANSACTION)))));
    this.applied = this.tenancy.isApplied(this.key, this.rows);
  }

  /** Looks where a concurrent request would have recorded the key. */
  private async findKeyInHomeTable(): Promise<void> {
    await this.survey(false);
    this.rows = await this.find(this.tenancy.requiredTables);
    this.applied = this.tenancy.isApplied(this.key, this.rows);
  }

  private async find(tables: AppliedTable[]): Promise<AppliedRow[]> {
    const rows = await findRows(this.backend, tables, this.tenancy.formsOf(this.key)).catch((thrown) => {
      const error = toSqlError(thrown);
      if (error.code !== SqlState.insufficientPrivilege) throw error;
      const names = tables.map(({ schema }) => tableName(schema)).join(' and ');
      throw error.with({ hint: `The once key may be in ${names}. Grant this role SELECT and INSERT there.` });
    });
    for (const { table } of rows) refuseNewerFormat(table);
    return rows;
  }

  /** Without `everyTable`, a schema's tenant does not list the tables of other schemas, which may be thousands. */
  private async survey(everyTable: boolean): Promise<void> {
    const { backend, request } = this;
    const dsnPath = this.dsn.get('search_path');
    const given = parseSearchPath(settingOf(request, 'search_path') ?? dsnPath ?? '').filter(
      (name) => !NO_TENANT.has(name),
    );
    const user = [settingOf(request, 'role'), settingOf(request, 'session_authorization')].find(
      (name) => name && name !== 'none',
    );
    const names = given.map((name) =>
      name !== '$user' ? quoteLiteral(name) : user ? quoteLiteral(user) : 'current_user',
    );
    const path =
      dsnPath === undefined
        ? 'SET LOCAL search_path TO DEFAULT'
        : `SELECT ${setLocal('search_path', dsnPath)}`;
    const answer = await command(
      backend,
      `${path}; SELECT pg_catalog.to_json(pg_catalog.current_schemas(false)), source, setting
        FROM pg_catalog.pg_settings WHERE name OPERATOR(pg_catalog.=) 'search_path';
      SET LOCAL search_path = pg_catalog, pg_temp;
      SELECT current_user, to_json(ARRAY[${names.join(', ')}]::name[])`,
    );
    const [[pathJson, source, setting], [role, givenJson]] = answer.slice(-2) as [
      [string, string, string],
      [string, string],
    ];
    const loginPath = (JSON.parse(pathJson) as string[]).filter(
      (name) => !NO_TENANT.has(name) && !name.startsWith('pg_temp_'),
    );
    const resolved = JSON.parse(givenJson) as string[];
    const near = [...resolved, ...loginPath, 'public'];
    const schemas = await command(
      backend,
      `SELECT nspname, has_schema_privilege(oid, 'CREATE') AND has_schema_privilege(oid, 'USAGE')
      FROM pg_namespace WHERE nspname IN (${near.map(quoteLiteral).join(', ')})`,
    );
    const mayCreateIn = new Map(schemas.map(([name, may]) => [name!, may === 't']));
    // "$user" stands for a schema only if there is one, so `"$user", public` is not a tenant for each role.
    this.skippedUser = given[0] === '$user' && given.length > 1 && !mayCreateIn.has(resolved[0]!);
    const schema = resolved[this.skippedUser ? 1 : 0];
    const isRoleDefault =
      source === 'user' ||
      source === 'database user' ||
      (loginPath[0] === role && parseSearchPath(setting).includes('$user'));
    const survey: TableSurvey = {
      role,
      schema,
      loginPath,
      pathFrom: dsnPath !== undefined ? 'dsn' : isRoleDefault ? 'role' : 'database',
      mayCreateIn,
      otherRolesSchemas: dsnPath === undefined ? await this.otherRolesSchemas() : new Set(),
      tables: await listTables(backend, everyTable || schema === undefined ? undefined : near),
    };
    this.tenancy = new Tenancy(survey);
    this.tenancy.requiredTables.forEach(refuseNewerFormat);
  }

  private async otherRolesSchemas(): Promise<Set<string>> {
    const rows = await command(
      this.backend,
      `SELECT substr(setting, length('search_path=') + 1)
      FROM pg_db_role_setting JOIN pg_roles r ON r.oid = setrole, unnest(setconfig) setting
      WHERE rolname <> session_user AND starts_with(setting, 'search_path=')
      AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))`,
    );
    return new Set(rows.flatMap(([path]) => parseSearchPath(path!).slice(0, 1)));
  }

  /**
   * Runs `work` as the connection's own role, since one that the request has taken may have no rights to the table.
   * It is in the open transaction, or else in one of its own, so that a pooler keeps it on one backend.
   */
  private async asLogin<T>(work: () => Promise<T>, mode = ''): Promise<T> {
    const { backend } = this;
    const isOwn = backend.transaction === 'I';
    const begin = `BEGIN ISOLATION LEVEL READ COMMITTED ${mode};`;
    const shown = OVERRIDDEN_SETTINGS.map((name) => `pg_catalog.current_setting('${name}')`).join(', ');
    try {
      const [values = []] = await command(
        backend,
        `${isOwn ? begin : ''} SET LOCAL client_encoding = UTF8; SELECT ${shown}`,
      );
      const changedUser = values[0] !== this.target.conninfo.user;
      const role = this.dsn.get('role');
      await command(
        backend,
        `${changedUser ? 'SET LOCAL session_authorization TO DEFAULT;' : ''}
        SET LOCAL role TO ${role === undefined ? 'DEFAULT' : quoteLiteral(role)};
        SET LOCAL search_path = pg_catalog, pg_temp; SET LOCAL client_min_messages = error`,
      );
      const result = await work();
      const restoring = OVERRIDDEN_SETTINGS.map(
        (name, index) => `SELECT ${setLocal(name, values[index] ?? '')}`,
      );
      await command(backend, isOwn ? 'COMMIT' : restoring.slice(changedUser ? 0 : 1).join('; '));
      return result;
    } catch (error) {
      if (isOwn) await command(backend, 'ROLLBACK').catch(() => undefined);
      throw error;
    }
  }
}

function setLocal(name: string, value: string): string {
  return `pg_catalog.set_config('${name}', ${quoteLiteral(value)}, true)`;
}
