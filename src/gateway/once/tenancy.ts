// Which pgfan_applied a target's `once` key goes to, and which recorded keys count for it.
import { SqlError, SqlState } from '../../errors.js';
import {
  commentSql,
  tableName,
  type AppliedRow,
  type AppliedTable,
  type RowNote,
  type Tenant,
} from './applied-table.js';

/** What a target's database shows to the connection's own role. */
export interface TableSurvey {
  role: string;
  /** The first schema of the search_path that the request or the DSN gives. It need not exist. */
  schema: string | undefined;
  /** The schemas that exist on the DSN's search_path, or else on the default one. */
  loginPath: string[];
  /** `role` also stands for a default that leads to the role's "$user" schema. */
  pathFrom: 'dsn' | 'role' | 'database';
  /** For `schema`, `public` and the first of `loginPath`: those that exist, and whether tables may be created there. */
  mayCreateIn: Map<string, boolean>;
  /** The schemas that other roles have first on a default search_path of their own. */
  otherRolesSchemas: Set<string>;
  tables: AppliedTable[];
}

/** Where keys are recorded. `tenant` is for the table's comment, if the table is yet to be created. */
export interface HomeTable {
  schema: string;
  table: AppliedTable | undefined;
  tenant: Tenant;
}

type KeyFinding = 'applied' | 'unrelated' | 'unclear';

const SCHEMA: Tenant = { kind: 'schema' };
const DATABASE: Tenant = { kind: 'database' };

/** The form that a key takes in a table where the plain key is, or could be, another tenant's. */
function qualifiedKey(schema: string | undefined, key: string): string {
  return `${schema ?? ''}\x1f${key}`;
}

/**
 * The saved rows of a schema that is gone, for the table that it now shares. They count while the schema is missing. A
 * schema that is made again under that name may or may not have had the keys, so then they are unclear.
 */
export function asKeysOfMissingSchema(savedRows: string, schema: string): string {
  const note = JSON.stringify({ kind: 'schema', ranIn: null } satisfies RowNote);
  const rows = (JSON.parse(savedRows) as { key: string; query_id: string | null }[]).map((row) =>
    row.key.includes('\x1f')
      ? row
      : {
          ...row,
          key: qualifiedKey(schema, row.key),
          query_id: `${row.query_id?.split(' ')[0] ?? ''} ${note}`,
        },
  );
  return JSON.stringify(rows);
}

export class Tenancy {
  /** The table that pgfan 0.1.0 would use. Its keys count whoever recorded them. */
  readonly legacyTable: AppliedTable | undefined;
  readonly home: HomeTable;

  private readonly onPath: AppliedTable[];
  /** The current schema, where the role has it to itself. */
  private readonly roleSchema: string | undefined;
  /** The role's own table, which keeps it apart from the database's other roles. */
  private readonly roleTable: AppliedTable | undefined;
  /** The table of a target that is given no search_path. */
  private readonly defaultTable: AppliedTable | undefined;

  constructor(readonly survey: TableSurvey) {
    const { role, loginPath, pathFrom, tables } = survey;
    const [current] = loginPath;
    this.onPath = loginPath.flatMap((schema) => this.tableIn(schema) ?? []);
    this.legacyTable = this.onPath.find(({ legacy }) => legacy);
    if (pathFrom === 'role' && current !== 'public') this.roleSchema = current;
    this.roleTable =
      tables.find(({ tenant }) => tenant?.kind === 'role' && tenant.role === role) ??
      tables.find(({ tenant, schema }) => !tenant && schema === this.roleSchema);
    this.defaultTable =
      this.roleTable ??
      this.onPath.find(({ tenant }) => tenant?.kind !== 'schema') ??
      this.tableOfEarlierDefault();
    this.home = survey.schema === undefined ? this.defaultHome() : this.schemaHome(survey.schema);
  }

  /** The tenant's schema is yet to be created, so its table's place is not settled. */
  get lacksSchema(): boolean {
    const { schema, mayCreateIn } = this.survey;
    return schema !== undefined && !mayCreateIn.has(schema);
  }

  /** The tables that must be read, whatever the role's rights. */
  get requiredTables(): AppliedTable[] {
    const { table } = this.home;
    const legacy = this.legacyTable === table ? undefined : this.legacyTable;
    return [table, legacy].filter((found) => found !== undefined);
  }

  /** The other tables in which the key may have been recorded, under an earlier search_path or other rights. */
  get otherTables(): AppliedTable[] {
    const { schema, tables } = this.survey;
    const required = this.requiredTables;
    const others = tables.filter((table) => table.readable && !required.includes(table));
    if (schema === undefined) return others;
    const alwaysHadTable = this.tableIn(schema)?.legacy ?? false;
    return others.filter(
      (table) =>
        this.onPath.includes(table) ||
        table.schema === 'public' ||
        (table.tenant ? table.tenant.kind !== 'schema' : !alwaysHadTable),
    );
  }

  tableIn(schema: string | undefined): AppliedTable | undefined {
    return this.survey.tables.find((table) => table.schema === schema);
  }

  formsOf(key: string): string[] {
    return [...new Set([key, qualifiedKey(undefined, key), qualifiedKey(this.survey.schema, key)])];
  }

  /** Throws a SqlError if `rows`, which hold the key, leave it unclear. */
  isApplied(key: string, rows: AppliedRow[]): boolean {
    const findings = rows.map((row) => this.judge(key, row));
    if (findings.includes('applied')) return true;
    const unclear = rows.filter((_, index) => findings[index] === 'unclear');
    if (unclear.length > 0) throw this.unclearError(unclear);
    return false;
  }

  /** How the key is written in the home table. `rows` hold it for other tenants. */
  rowFor(key: string, rows: AppliedRow[]): { key: string; note: RowNote | undefined } {
    const { schema, loginPath } = this.survey;
    const { home } = this;
    const taken = rows.some((row) => row.table.schema === home.schema && row.key === key);
    const stored = taken || (schema ?? home.schema) !== home.schema ? qualifiedKey(schema, key) : key;
    const ranIn = this.lacksSchema ? null : (schema ?? loginPath[0] ?? null);
    const tenant = schema === undefined ? this.defaultTenant(home.schema) : SCHEMA;
    const note = ranIn === home.schema ? tenant : { ...tenant, ranIn };
    const implied =
      home.table?.legacy === false && JSON.stringify(note) === JSON.stringify(home.table.tenant);
    return { key: stored, note: implied ? undefined : note };
  }

  private defaultTenant(schema: string): Tenant {
    const isRoles =
      schema === this.roleTable?.schema ||
      (schema === this.roleSchema && this.tableIn(schema)?.tenant?.kind !== 'database');
    return isRoles ? { kind: 'role', role: this.survey.role } : DATABASE;
  }

  private tableOfEarlierDefault(): AppliedTable | undefined {
    // A role with a schema of its own never used a table that it cannot read.
    const tables = this.survey.tables.filter((table) => table.readable || this.roleSchema === undefined);
    const unnamed = tables.filter((table) => !table.tenant && !this.isOtherRoles(table));
    const onlyPublic = unnamed.length === 1 && unnamed[0]!.schema === 'public';
    return tables.find(({ tenant }) => tenant?.kind === 'database') ?? (onlyPublic ? unnamed[0] : undefined);
  }

  private isOtherRoles(table: AppliedTable): boolean {
    if (table.granted || table.schema === 'public') return false;
    return table.namedAfterRole || this.survey.otherRolesSchemas.has(table.schema);
  }

  private defaultHome(): HomeTable {
    const { loginPath, pathFrom, mayCreateIn } = this.survey;
    const current = (pathFrom === 'dsn' ? undefined : loginPath[0]) ?? 'public';
    const table =
      this.defaultTable ?? this.tableIn(current) ?? (mayCreateIn.get(current) ? undefined : this.onPath[0]);
    const schema = table?.schema ?? current;
    return { schema, table, tenant: this.defaultTenant(schema) };
  }

  /** A schema that is missing, or in which the role may not create a table, shares another's. */
  private schemaHome(schema: string): HomeTable {
    const { mayCreateIn } = this.survey;
    const own: HomeTable = { schema, table: this.tableIn(schema), tenant: SCHEMA };
    if (own.table || mayCreateIn.get(schema)) return own;
    const shared = this.defaultHome();
    return (shared.table ? shared.table.writable : mayCreateIn.get(shared.schema)) ? shared : own;
  }

  private judge(key: string, row: AppliedRow): KeyFinding {
    const { schema, pathFrom } = this.survey;
    const { table, note } = row;
    const isLegacy = !note && table.legacy && row.key === key;
    if (isLegacy && table === this.legacyTable) return 'applied';
    if (schema === undefined) return this.judgeForDefault(row);

    if (row.key === qualifiedKey(schema, key))
      return note?.ranIn === null && !this.lacksSchema ? 'unclear' : 'applied';
    if (ranIn(row) === schema) return 'applied';
    // pgfan 0.1.0 kept the keys of a request's search_path with the database's, under whatever default held then.
    const mayBeOwn =
      isLegacy && pathFrom !== 'dsn' && (table.schema === 'public' || table === this.defaultTable);
    return mayBeOwn && table.tenant?.kind !== 'schema' ? this.judgeForDefault(row) : 'unrelated';
  }

  private judgeForDefault(row: AppliedRow): KeyFinding {
    const { role, loginPath } = this.survey;
    const { table } = row;
    const tenant = row.note ?? table.tenant;
    if (tenant?.kind === 'schema') return ranIn(row) === loginPath[0] ? 'applied' : 'unrelated';
    if (table === this.defaultTable) return 'applied';
    if (tenant?.kind === 'role' && tenant.role === role) return 'applied';
    if (this.roleTable) return table.owned && tenant?.kind !== 'role' ? 'unclear' : 'unrelated';
    if (tenant?.kind === 'role') return table.granted ? 'unclear' : 'unrelated';
    if (tenant) return 'applied';
    return this.isOtherRoles(table) ? 'unrelated' : 'unclear';
  }

  private unclearError(rows: AppliedRow[]): SqlError {
    const { home, survey } = this;
    const names = rows.slice(0, 10).map(({ table }) => tableName(table.schema));
    const { table, note } = rows[0]!;
    const more = rows.length > names.length ? ` and ${rows.length - names.length} more` : '';
    const message = `cannot tell whether the once key was applied to this target: it is in ${names.join(', ')}${more}, but not in ${tableName(survey.schema ?? home.schema)}`;
    const copy = `If it was applied here, insert the key into ${tableName(survey.schema ?? home.schema)}, creating that table if need be.`;
    if (note?.kind === 'schema') {
      return new SqlError(SqlState.notStarted, message, {
        detail: 'The key was recorded while the schema did not exist, or before it was dropped.',
        hint: `${copy} If not, delete its row from ${names[0]}.`,
      });
    }
    const detail =
      'That table may be from an earlier default search_path, or belong to another schema or role.';
    if (note ?? table.tenant) {
      const hint = `${copy} If not, give this connection a search_path in its DSN.`;
      return new SqlError(SqlState.notStarted, message, { detail, hint });
    }
    const comment = (tenant: Tenant): string => commentSql(table.schema, 'kept', tenant);
    const hint = `If its keys were applied to this target, run: ${comment(this.defaultTenant(home.schema))}. If they were not, run: ${comment(SCHEMA)}.`;
    return new SqlError(SqlState.notStarted, message, { detail, hint });
  }
}

function ranIn({ note, table }: AppliedRow): string | null {
  return note?.ranIn === undefined ? table.schema : note.ranIn;
}
