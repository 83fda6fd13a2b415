import { command } from '../../connection/command.js';
import { SqlError } from '../../errors.js';
import { interruptible, type Claim } from '../../pool/claim.js';
import { withDsnSettings, type Login } from '../../pool/dial.js';
import { quoteIdentifier, quoteLiteral } from '../../sql/quote.js';
import { portableType } from '../../values/copy-text.js';
import { uniqueNames, type Column } from '../../values/row-encoder.js';
import { TARGET_COLUMN } from '../output/output.js';
import type { QueryRequest } from '../request.js';
import { acceptsFor } from '../run/backend-needs.js';
import type { BackendSource, Loan } from '../run/backend-source.js';
import { formatCorrections } from '../run/wire-formats.js';
import type { Target } from '../targets/target.js';
import { copyIn } from './copy-in.js';

const TABLE = 'pg_temp.results';
const CANCEL_WITHIN_MS = 2000;

/** A gathered column of one of these names is renamed, as a repeated one is. */
const TAKEN_NAMES = [TARGET_COLUMN, 'tableoid', 'xmin', 'cmin', 'xmax', 'cmax', 'ctid'];

/** A search_path that lists pg_temp last would let a permanent `results` answer in its place. */
const TEMP_FIRST = `SELECT pg_catalog.set_config('search_path',
  pg_catalog.concat_ws(',', 'pg_temp', NULLIF(pg_catalog.current_setting('search_path'), '')), true)`;

export interface TableContents {
  columns: Column[];
  lines: AsyncIterable<Buffer>;
}

/**
 * Lends a backend on which `results` has been loaded. All of it is one transaction that is rolled back,
 * so it works behind a transaction pooler and leaves nothing in a pool that does not reset.
 */
export class ResultsTable implements BackendSource {
  readonly transaction = 'open';
  readonly guarded = true;

  /** `contents` throws if the reduce is refused. */
  constructor(
    private readonly target: Target,
    private readonly needsSpare: boolean,
    private readonly contents: () => TableContents,
  ) {}

  async borrow(claim: Claim, request: QueryRequest): Promise<Loan> {
    const { pool, unavailable } = this.target;
    claim.interrupt.throwIfTriggered();
    const contents = this.contents();
    if (unavailable) throw unavailable;
    const accepts = acceptsFor(request, this.target);
    const lease = await (this.needsSpare
      ? pool.acquireSpare(claim, accepts)
      : pool.acquire(claim, { accepts }));
    lease.pooled.recordTempTable();
    try {
      await interruptible(claim, load(lease.pooled.login, contents));
    } catch (error) {
      // The cancel stops a statement that waits, and the closed socket one that reads.
      if (claim.interrupt.reason) lease.pooled.backend.cancel(CANCEL_WITHIN_MS).catch(() => undefined);
      lease.destroy();
      if (!(error instanceof SqlError)) throw error;
      // A position would point into pgfan's own SQL.
      const fields = { ...error.fields, position: undefined };
      throw new SqlError(error.code, `the table "results" could not be loaded: ${error.message}`, fields);
    }
    return {
      pooled: lease.pooled,
      // A cancel may land late, on the next caller's statement.
      giveBack: (execution) => (execution?.cancelLanded ? lease.destroy() : lease.release()),
    };
  }
}

async function load(login: Login, { columns, lines }: TableContents): Promise<void> {
  const { backend } = login;
  const run = (...statements: string[]): Promise<unknown> => command(backend, statements.join('; '));
  // Only this IntervalStyle reads the signs of every style as they were meant.
  await run(
    'BEGIN READ WRITE',
    ...formatCorrections(backend),
    withDsnSettings(login, 'SET LOCAL IntervalStyle = sql_standard'),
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
function definitions(columns: Column[]): string {
  const names = uniqueNames([...TAKEN_NAMES.map((name) => ({ name })), ...columns]).slice(TAKEN_NAMES.length);
  const gathered = columns.map(
    (column, index) =>
      `${quoteIdentifier(names[index]!)} pg_catalog.${quoteIdentifier(portableType(column))}`,
  );
  return [`${TARGET_COLUMN} pg_catalog.text`, ...gathered].join(', ');
}
