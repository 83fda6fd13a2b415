import type { Backend } from '../../connection/backend.js';
import { command } from '../../connection/command.js';
import { isStandby } from '../../connection/connect.js';
import { copyIn } from '../../connection/copy-in.js';
import { SqlError, SqlState } from '../../errors.js';
import { interruptible, type AcquireContext } from '../../pool/acquire-context.js';
import { withDsnSettings } from '../../pool/login-check.js';
import type { Lease } from '../../pool/pool.js';
import type { PooledBackend } from '../../pool/pooled-backend.js';
import { quoteIdentifier, quoteLiteral } from '../../sql/quote.js';
import { portableType } from '../../values/copy-text.js';
import type { PgColumn } from '../../values/row-encoder.js';
import { uniqueNames } from '../../values/unique-names.js';
import { TARGET_COLUMN } from '../output/output.js';
import { TEMP_IN_PATH, type TempPlace } from '../plan/settings.js';
import type { TargetPlan } from '../plan/target-plan.js';
import { formatCorrections } from '../plan/text-settings.js';
import { backendFilterFor, type BackendSource } from '../run/backend-source.js';
import type { Leftovers } from '../run/leftovers.js';
import { schemaSql, type SchemaPath } from '../targets/search-path.js';
import type { ReduceWrite } from './reduce-write.js';

const CANCEL_WITHIN_MS = 2000;

/** The errors of a standby, and of a role without the TEMPORARY privilege. */
const CANNOT_HOLD_TABLE = new Set<string>([SqlState.notSupported, SqlState.insufficientPrivilege]);

/** A gathered column of one of these names is renamed, as a repeated one is. */
const TAKEN_NAMES = [TARGET_COLUMN, 'tableoid', 'xmin', 'cmin', 'xmax', 'cmax', 'ctid'];

/** A search_path that lists pg_temp last would let a permanent `results` answer in its place. */
const PATH_WITH_TEMP: Record<TempPlace, string> = {
  first: `pg_catalog.concat_ws(',', 'pg_temp', NULLIF(pg_catalog.current_setting('search_path'), ''))`,
  unlisted: `pg_catalog.ltrim(
    pg_catalog.regexp_replace(pg_catalog.current_setting('search_path'), ${quoteLiteral(TEMP_IN_PATH)}, '', 'gi'), ',')`,
};

/** A temporary table whose first column is `pgfan_target`. */
export interface TableLayout {
  readonly name: string;
  /** The definitions of the other columns, for this backend's database. */
  define(backend: Backend): string[] | Promise<string[]>;
  /** Takes the place of the table where none can be made. Without `lines`, the rows can only be described. */
  loadOnStandby?(backend: Backend, lines: AsyncIterable<Buffer> | undefined): Promise<void>;
  /** Gives the cause of an error in loading the rows, where it knows more than the server. */
  explain?(error: SqlError): SqlError;
}

export interface TableContents {
  layout: TableLayout;
  temp: TempPlace;
  /** Without them, the table stays empty. */
  lines?: AsyncIterable<Buffer>;
  /** The SQL over the table may write. */
  isForWrite?: boolean | undefined;
}

interface ResultsTableOptions {
  needsSpare: boolean;
  readOnly: boolean;
  /** Set if the transaction is to commit. */
  write: ReduceWrite | undefined;
  /** Throws if the reduce is refused. */
  contents: () => TableContents;
  onLoaded: () => void;
}

/**
 * The source of a backend on which the gathered rows have been loaded. The table lasts for one transaction,
 * so it works behind a transaction pooler and leaves nothing in a pool that does not reset.
 */
export class ResultsTable implements BackendSource {
  readonly transaction = 'open';
  readonly inReadOnlyTransaction: boolean;
  isLoading = false;

  constructor(private readonly options: ResultsTableOptions) {
    this.inReadOnlyTransaction = options.readOnly;
  }

  acquire(context: AcquireContext, { target, request }: TargetPlan): Promise<Lease> {
    context.interrupt.throwIfTriggered();
    const { needsSpare, write, onLoaded } = this.options;
    const contents = this.options.contents();
    if (target.unavailable) throw target.unavailable;
    return target.acquire(context, {
      queue: needsSpare ? 'spare' : 'fair',
      accepts: backendFilterFor(request, target),
      prepare: ({ pooled }) => {
        this.isLoading = true;
        const load = (): Promise<void> => loadTable(pooled, contents, target.schemaPath).then(onLoaded);
        return closeUnlessDone(pooled.backend, context, write?.open(pooled.backend, context, load) ?? load());
      },
    });
  }

  release(lease: Lease, { cancelLanded }: Leftovers): void {
    // A cancel may arrive late enough to hit the next caller's statement.
    lease.release({ reset: cancelLanded ? 'close' : 'configured' });
  }
}

async function closeUnlessDone(
  backend: Backend,
  context: AcquireContext,
  work: Promise<void>,
): Promise<void> {
  try {
    await interruptible(context, work);
  } catch (error) {
    // The cancel stops a statement that waits, and the closed socket one that reads.
    if (context.interrupt.reason) backend.cancel(CANCEL_WITHIN_MS).catch(() => undefined);
    void backend.close();
    throw error;
  }
}

/** Opens a transaction, and makes the table in it. */
export async function loadTable(
  pooled: PooledBackend,
  contents: TableContents,
  path: SchemaPath | undefined,
): Promise<void> {
  try {
    await load(pooled, contents, path);
  } catch (cause) {
    if (!(cause instanceof SqlError)) throw cause;
    const error = contents.layout.explain?.(cause) ?? cause;
    const hint = CANNOT_HOLD_TABLE.has(error.code)
      ? 'This reduce needs a target that is no standby, and where the role may make temporary tables. Choose one with reduce.on, or on a group with SET pgfan.reduce_on.'
      : error.fields.hint;
    // A position would point into pgfan's own SQL.
    const fields = { ...error.fields, position: undefined, hint };
    throw new SqlError(
      error.code,
      `the table "${contents.layout.name}" could not be loaded: ${error.message}`,
      fields,
    );
  }
}

async function load(
  pooled: PooledBackend,
  { layout, temp, lines, isForWrite }: TableContents,
  path: SchemaPath | undefined,
): Promise<void> {
  const { backend, login } = pooled;
  const onStandby = layout.loadOnStandby && !isForWrite && (await isStandby(backend));
  const run = (...statements: string[]): Promise<unknown> => command(backend, statements.join('; '));
  // Only this IntervalStyle reads the signs of every style as they were meant.
  await run(
    onStandby ? 'BEGIN READ ONLY' : 'BEGIN READ WRITE',
    ...formatCorrections(backend),
    withDsnSettings(login, 'SET LOCAL IntervalStyle = sql_standard'),
    ...(path ? [schemaSql(path, 'local')] : []),
    `SELECT pg_catalog.set_config('search_path', ${PATH_WITH_TEMP[temp]}, true)`,
  );
  const style = login.droppedSettings.get('intervalstyle');
  const restoreStyle = `SET LOCAL IntervalStyle TO ${style ? quoteLiteral(style) : 'DEFAULT'}`;
  if (onStandby) {
    await layout.loadOnStandby!(backend, lines);
    await run(restoreStyle);
    return;
  }
  pooled.recordTempTable();
  const table = `pg_temp.${layout.name}`;
  const definitions = [`${TARGET_COLUMN} pg_catalog.text`, ...(await layout.define(backend))];
  // The grant is for a request whose settings choose another role. No other backend can see the table.
  await run(
    `CREATE TABLE ${table} (${definitions.join(', ')}) ON COMMIT DROP`,
    `GRANT SELECT ON ${table} TO PUBLIC`,
  );
  if (lines) await copyIn(backend, `COPY ${table} FROM STDIN`, lines);
  await run(`ANALYZE ${table}`, restoreStyle);
}

/** The table `results`. A quoted type name has no modifier, where a bare `bit` or `char` would mean a length of one. */
export function resultsLayout(columns: PgColumn[]): TableLayout {
  const names = uniqueNames([...TAKEN_NAMES.map((name) => ({ name })), ...columns]).slice(TAKEN_NAMES.length);
  const gathered = columns.map(
    (column, index) =>
      `${quoteIdentifier(names[index]!)} pg_catalog.${quoteIdentifier(portableType(column))}`,
  );
  return { name: 'results', define: () => gathered };
}
