import { command } from '../../connection/command.js';
import { copyIn } from '../../connection/copy-in.js';
import { SqlError } from '../../errors.js';
import { interruptible, type AcquireContext } from '../../pool/acquire-context.js';
import { withDsnSettings, type Login } from '../../pool/login-check.js';
import type { Lease } from '../../pool/pool.js';
import type { PooledBackend } from '../../pool/pooled-backend.js';
import { quoteIdentifier, quoteLiteral } from '../../sql/quote.js';
import { portableType } from '../../values/copy-text.js';
import type { PgColumn } from '../../values/row-encoder.js';
import { uniqueNames } from '../../values/unique-names.js';
import { TARGET_COLUMN } from '../output/output.js';
import type { TargetPlan } from '../plan/target-plan.js';
import { formatCorrections } from '../plan/text-settings.js';
import { backendFilterFor, type BackendSource } from '../run/backend-source.js';
import type { Leftovers } from '../run/leftovers.js';
import { schemaSql, type SchemaPath } from '../targets/search-path.js';

const TABLE = 'pg_temp.results';
const CANCEL_WITHIN_MS = 2000;

/** A gathered column of one of these names is renamed, as a repeated one is. */
const TAKEN_NAMES = [TARGET_COLUMN, 'tableoid', 'xmin', 'cmin', 'xmax', 'cmax', 'ctid'];

/** A search_path that lists pg_temp last would let a permanent `results` answer in its place. */
const TEMP_FIRST = `SELECT pg_catalog.set_config('search_path',
  pg_catalog.concat_ws(',', 'pg_temp', NULLIF(pg_catalog.current_setting('search_path'), '')), true)`;

export interface TableContents {
  columns: PgColumn[];
  lines: AsyncIterable<Buffer>;
}

/**
 * The source of a backend on which `results` has been loaded. All of it is one transaction that is rolled back,
 * so it works behind a transaction pooler and leaves nothing in a pool that does not reset.
 */
export class ResultsTable implements BackendSource {
  readonly transaction = 'open';
  readonly inReadOnlyTransaction = true;

  /** `contents` throws if the reduce is refused. */
  constructor(
    private readonly needsSpare: boolean,
    private readonly contents: () => TableContents,
  ) {}

  acquire(context: AcquireContext, { target, request }: TargetPlan): Promise<Lease> {
    context.interrupt.throwIfTriggered();
    const contents = this.contents();
    if (target.unavailable) throw target.unavailable;
    return target.acquire(context, {
      queue: this.needsSpare ? 'spare' : 'fair',
      accepts: backendFilterFor(request, target),
      prepare: ({ pooled }) => loadOrClose(pooled, contents, target.schemaPath, context),
    });
  }

  release(lease: Lease, { cancelLanded }: Leftovers): void {
    // A cancel may arrive late enough to hit the next caller's statement.
    lease.release({ reset: cancelLanded ? 'close' : 'configured' });
  }
}

async function loadOrClose(
  pooled: PooledBackend,
  contents: TableContents,
  path: SchemaPath | undefined,
  context: AcquireContext,
): Promise<void> {
  pooled.recordTempTable();
  try {
    await interruptible(context, load(pooled.login, contents, path));
  } catch (error) {
    // The cancel stops a statement that waits, and the closed socket one that reads.
    if (context.interrupt.reason) pooled.backend.cancel(CANCEL_WITHIN_MS).catch(() => undefined);
    void pooled.backend.close();
    if (!(error instanceof SqlError)) throw error;
    // A position would point into pgfan's own SQL.
    const fields = { ...error.fields, position: undefined };
    throw new SqlError(error.code, `the table "results" could not be loaded: ${error.message}`, fields);
  }
}

async function load(
  login: Login,
  { columns, lines }: TableContents,
  path: SchemaPath | undefined,
): Promise<void> {
  const { backend } = login;
  const run = (...statements: string[]): Promise<unknown> => command(backend, statements.join('; '));
  // Only this IntervalStyle reads the signs of every style as they were meant.
  await run(
    'BEGIN READ WRITE',
    ...formatCorrections(backend),
    withDsnSettings(login, 'SET LOCAL IntervalStyle = sql_standard'),
    ...(path ? [schemaSql(path, 'local')] : []),
    TEMP_FIRST,
  );
  // The grant is for a request whose settings choose another role. No other backend can see the table.
  await run(
    `CREATE TABLE ${TABLE} (${definitions(columns)}) ON COMMIT DROP`,
    `GRANT SELECT ON ${TABLE} TO PUBLIC`,
  );
  await copyIn(backend, `COPY ${TABLE} FROM STDIN`, lines);
  const style = login.droppedSettings.get('intervalstyle');
  await run(`ANALYZE ${TABLE}`, `SET LOCAL IntervalStyle TO ${style ? quoteLiteral(style) : 'DEFAULT'}`);
}

/** A quoted type name has no modifier, where a bare `bit` or `char` would mean a length of one. */
function definitions(columns: PgColumn[]): string {
  const names = uniqueNames([...TAKEN_NAMES.map((name) => ({ name })), ...columns]).slice(TAKEN_NAMES.length);
  const gathered = columns.map(
    (column, index) =>
      `${quoteIdentifier(names[index]!)} pg_catalog.${quoteIdentifier(portableType(column))}`,
  );
  return [`${TARGET_COLUMN} pg_catalog.text`, ...gathered].join(', ');
}
