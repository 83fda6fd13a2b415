// Decides whether what the targets gave makes one table, and which.
import { SqlError, SqlState } from '../../errors.js';
import { portableType } from '../../values/copy-text.js';
import type { Column } from '../../values/row-encoder.js';
import type { Coverage } from '../output/output.js';
import { columnDifference, columnSignatures, listShortfalls, type Shortfall } from '../output/shortfall.js';
import type { Contribution } from './contribution.js';
import type { Extent } from './spool.js';

const DATATYPE_MISMATCH = '42804';
const INVALID_DATETIME_FORMAT = '22007';

interface GatheredTable {
  columns: Column[];
  extents: Extent[];
}

export class Gathering {
  readonly coverage: Coverage;
  private readonly usable: Contribution[];
  private readonly shortfalls: Shortfall[];
  private readonly total: number;

  /** `leftOut` are targets of the original job that this retry does not run. */
  constructor(contributions: Contribution[], leftOut: string[]) {
    const names = (list: Contribution[]): string[] => list.map(({ target }) => target);
    this.total = contributions.length + leftOut.length;
    this.usable = contributions.filter(({ usable }) => usable);
    this.shortfalls = [
      ...contributions.flatMap(({ target, cause }) => (cause === undefined ? [] : [{ target, cause }])),
      ...leftOut.map((target) => ({ target, cause: 'not part of this retry' })),
    ];
    this.coverage = {
      missingTargets: [...names(contributions.filter(({ usable }) => !usable)), ...leftOut],
      truncatedTargets: names(this.usable.filter(({ cause }) => cause !== undefined)),
    };
  }

  get whole(): boolean {
    return this.shortfalls.length === 0;
  }

  /** Throws a SqlError that says why there is none. */
  table(allowPartial: boolean): GatheredTable {
    const { usable, shortfalls } = this;
    const [first] = usable;
    if (!first || (shortfalls.length > 0 && !allowPartial)) {
      const message = `reduce was refused, since rows are missing from ${shortfalls.length} of ${this.total} targets: ${listShortfalls(shortfalls)}`;
      const hint = first && 'Set reduce.allowPartial to reduce the rows that are there.';
      throw new SqlError(SqlState.notStarted, message, { hint });
    }
    this.refuseAny(SqlState.notStarted, 'there are no rows to gather', ({ rows }) =>
      rows ? undefined : 'its last statement is not one that returns rows',
    );
    const { columns } = first.rows!;
    const signatures = columnSignatures(columns, portableType);
    this.refuseAny(DATATYPE_MISMATCH, "the targets' columns differ", ({ rows }) =>
      columnDifference(columnSignatures(rows!.columns, portableType), signatures, first.target),
    );
    this.refuseAny(INVALID_DATETIME_FORMAT, 'days and months could be confused', ({ rows }) => {
      const { misdated } = rows!;
      return misdated && `column ${JSON.stringify(misdated.name)} came in a DateStyle other than ISO`;
    });
    return { columns, extents: usable.flatMap(({ rows }) => rows!.extents) };
  }

  private refuseAny(code: string, reason: string, causeOf: (each: Contribution) => string | undefined): void {
    const faults = this.usable.flatMap((contribution) => {
      const cause = causeOf(contribution);
      return cause === undefined ? [] : [{ target: contribution.target, cause }];
    });
    if (faults.length > 0)
      throw new SqlError(code, `reduce was refused, since ${reason}: ${listShortfalls(faults)}`);
  }
}
