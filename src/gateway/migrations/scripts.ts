// Scans and plans a request's files when a target first needs them, once for all its targets.
import type { ScanOptions } from '../../sql/tokenizer.js';
import { sizeOf } from '../compact-request.js';
import { andThen, forThread, Memo, type Pending, type PlanStore } from '../plan/plan-store.js';
import { Planner } from '../plan/planner.js';
import type { MigrationFile } from './files.js';
import { scanHeldMigration, type HeldScan } from './scan-task.js';

export interface Script extends Omit<HeldScan, 'sql'> {
  /** Plans the SQL for an open transaction. */
  whole: Planner;
  /** Plans a round for each statement. */
  oneByOne: Planner;
}

const SCRIPT_BYTES = 1024;

export class Scripts {
  private readonly memo = new Memo<string, Script>();

  constructor(private readonly store: PlanStore) {}

  /** Throws a SqlError, or rejects with one, for a file that is too large. */
  of(file: MigrationFile, options: ScanOptions): Pending<Script> {
    const { store } = this;
    return this.memo.get(`${options.standardStrings} ${file.key}`, () =>
      andThen(this.scan(file, options), ({ sql = file.sql, ...scan }) => ({
        ...scan,
        whole: new Planner(sql, [], {}, store),
        oneByOne: new Planner(sql, [], { transaction: false }, store),
      })),
    );
  }

  private scan({ sql }: MigrationFile, options: ScanOptions): Pending<HeldScan> {
    const { store } = this;
    if (new Planner(sql, [], {}, store).isLarge) {
      const make = (): Promise<HeldScan> =>
        store.run('scanMigration', { sql: forThread(sql), options }, sql.length);
      return store.keepLarge(make, bytesOf);
    }
    const scan = scanHeldMigration({ sql, options });
    return store.keep({ scan, bytes: bytesOf(scan) }).scan;
  }
}

function bytesOf(scan: HeldScan): number {
  return SCRIPT_BYTES + sizeOf(scan) + sizeOf([...scan.indexes.values()]);
}
