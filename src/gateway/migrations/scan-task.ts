// The scan of one file, which takes and gives only data, so that it can run on a request thread.
import { scanMigration, type MigrationScan } from '../../sql/migration-scan.js';
import type { ScanOptions } from '../../sql/tokenizer.js';
import { expandSql } from '../compact-request.js';
import type { HeldSql } from '../request.js';

export interface HeldScan extends Omit<MigrationScan, 'unwrapped'> {
  /** Both are set for a file that is one transaction of its own: its BEGIN, and the rest of its SQL. */
  begin?: string;
  sql?: HeldSql;
}

export function scanHeldMigration({ sql, options }: { sql: HeldSql; options: ScanOptions }): HeldScan {
  const { unwrapped, ...scan } = scanMigration(expandSql(sql) as string, options);
  if (!unwrapped) return scan;
  return { ...scan, begin: unwrapped.begin, sql: new TextEncoder().encode(JSON.stringify(unwrapped.sql)) };
}
