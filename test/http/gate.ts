// Keeps a query running for exactly as long as a test needs.
import pg from 'pg';
import { expect, onTestFinished } from 'vitest';
import type { TestDatabase } from '../support/postgres.js';
import { eventually } from '../support/service.js';

export const WAIT_AT_GATE = 'select pg_advisory_xact_lock_shared(1)';

export async function closeGate(db: TestDatabase) {
  const keeper = new pg.Client(db.dsn);
  await keeper.connect();
  onTestFinished(() => keeper.end());
  await keeper.query('select pg_advisory_lock(1)');
  const waiters = `select from pg_locks where locktype = 'advisory' and not granted
    and database = (select oid from pg_database where datname = current_database())`;
  return {
    reached: (count = 1) =>
      eventually(async () => expect((await keeper.query(waiters)).rowCount).toBe(count)),
    open: () => keeper.query('select pg_advisory_unlock(1)'),
  };
}
