// Reads the history that another migration tool kept. pgfan never writes to its table.
import { quoteIdentifier, quoteLiteral } from '../../sql/quote.js';
import type { Ask } from './history-table.js';
import type { Home } from './home.js';

export interface ForeignHistory {
  table: string;
  /** The versions that it shows as applied. */
  versions: Set<string>;
  /** Every version up to this one counts as applied. */
  baseline?: string;
  /** The checksums of Flyway's repeatable files, by version. */
  repeatables?: Map<string, string | null>;
  /** Why it cannot be adopted as it is. Each completes "the table ...". */
  faults: string[];
}

type Rows = (string | null)[][];

interface Tool {
  table: string;
  /** The columns by which the table is known. They are read in this order. */
  columns: string[];
  orderBy?: string;
  read(rows: Rows, history: ForeignHistory): void;
}

/** The first that fits a table holds. */
const TOOLS: Tool[] = [
  {
    table: 'flyway_schema_history',
    columns: ['version', 'type', 'script', 'checksum', 'success'],
    orderBy: 'installed_rank',
    read: readFlyway,
  },
  {
    table: 'schema_migrations',
    columns: ['version', 'dirty'],
    orderBy: 'version',
    read(rows, history) {
      for (const [version, dirty] of rows) {
        if (dirty === 't') history.faults.push(`says that version ${version} is dirty`);
        else if (version !== '-1') history.versions.add((history.baseline = version!));
      }
    },
  },
  {
    table: 'schema_migrations',
    columns: ['version'],
    read: (rows, { versions }) => rows.forEach(([version]) => versions.add(version ?? '')),
  },
  {
    table: 'goose_db_version',
    columns: ['version_id', 'is_applied'],
    orderBy: 'id',
    read(rows, { versions }) {
      // Version 0 is the row with which goose creates its table.
      for (const [version, isApplied] of rows) {
        if (isApplied === 't' && version !== '0') versions.add(version!);
        else versions.delete(version!);
      }
    },
  },
  {
    table: '_prisma_migrations',
    columns: ['migration_name', 'finished_at', 'rolled_back_at'],
    read(rows, { versions, faults }) {
      for (const [name, finishedAt, rolledBackAt] of rows) {
        if (rolledBackAt !== null) continue;
        if (finishedAt === null) faults.push(`says that ${name} is unfinished`);
        else versions.add(/^\d+/.exec(name!)?.[0] ?? name!);
      }
    },
  },
  // Drizzle, SQLx, Diesel, sql-migrate and node-pg-migrate.
  ...Object.entries({
    __drizzle_migrations: 'hash',
    _sqlx_migrations: 'version',
    __diesel_schema_migrations: 'version',
    gorp_migrations: 'id',
    pgmigrations: 'name',
  }).map(([table, column]): Tool => ({
    table,
    columns: [column],
    read: (rows, { faults }) => rows.length > 0 && faults.push('holds no versions that pgfan can read'),
  })),
];

/** These may be a database's history in any schema. Hosted services keep a schema_migrations of their own in several. */
const IN_ANY_SCHEMA = ['flyway_schema_history', 'goose_db_version', '_prisma_migrations'];

export const FOREIGN_TABLES = TOOLS.map(({ table }) => table);

/** The histories in the first of the home's schemas that has any. A table that records nothing is none. */
export async function readForeignHistories(
  ask: Ask,
  { foreignSchemas, tenant }: Home,
): Promise<ForeignHistory[]> {
  const list = (names: string[]): string => names.map(quoteLiteral).join(', ');
  const found = await ask(
    `SELECT nspname, relname, attname
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace JOIN pg_attribute ON attrelid = c.oid AND attnum > 0
    WHERE relname IN (${list(FOREIGN_TABLES)}) AND relkind IN ('r', 'p')
    AND nspname IN (${list(foreignSchemas)})`,
  );
  for (const schema of foreignSchemas) {
    const histories = new Map<string, ForeignHistory>();
    for (const tool of TOOLS) {
      const has = (column: string): boolean =>
        found.some((row) => row[0] === schema && row[1] === tool.table && row[2] === column);
      if (histories.has(tool.table) || !tool.columns.every(has)) continue;
      const table = `${quoteIdentifier(schema)}.${tool.table}`;
      const order = tool.orderBy && has(tool.orderBy) ? `ORDER BY ${tool.orderBy}` : '';
      const history: ForeignHistory = { table, versions: new Set(), faults: [] };
      tool.read(await ask(`SELECT ${tool.columns.join(', ')} FROM ${table} ${order}`), history);
      histories.set(tool.table, history);
    }
    const used = [...histories.values()].filter(
      ({ versions, baseline, repeatables, faults }) =>
        versions.size > 0 || baseline !== undefined || repeatables?.size || faults.length > 0,
    );
    if (used.length > 0) return used;
  }
  if (tenant.kind !== 'database') return [];
  const elsewhere = await ask(
    `SELECT oid::regclass FROM pg_class WHERE relname IN (${list(IN_ANY_SCHEMA)}) AND relkind = 'r'
    AND relnamespace NOT IN (SELECT oid FROM pg_namespace WHERE nspname IN (${list(foreignSchemas)})) LIMIT 1`,
  );
  const fault = "is not on the search_path, so it may be another's (a search_path in the DSN says whose)";
  return elsewhere.map(([table]) => ({ table: table!, versions: new Set(), faults: [fault] }));
}

/** The last row of each file holds. */
function readFlyway(rows: Rows, history: ForeignHistory): void {
  const repeatables = (history.repeatables = new Map<string, string | null>());
  const failed = new Set<string>();
  for (const [version = null, type, script, checksum = null, success] of rows) {
    if (type === 'SCHEMA') continue;
    const file = version ?? script!.replace(/^.*[/\\]/s, '').replace(/\.sql$/i, '');
    if (success !== 't' && type !== 'DELETE') {
      failed.add(file);
      continue;
    }
    failed.delete(file);
    if (type === 'DELETE' || type!.startsWith('UNDO')) {
      history.versions.delete(file);
      repeatables.delete(file);
    } else if (type!.endsWith('BASELINE')) history.baseline = file;
    else if (version === null) repeatables.set(file, checksum);
    else history.versions.add(file);
  }
  for (const file of failed) history.faults.push(`says that ${file} failed`);
}
