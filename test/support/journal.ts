// Journals on the shared server, and replicas of one inside the test's own process.
import { randomBytes } from 'node:crypto';
import { onTestFinished } from 'vitest';
import { startFaultProxy } from './fault-proxy.js';
import { jobsOf } from './jobs.js';
import { createDatabase, queryOnce, sharedPostgres, type TestDatabase } from './postgres.js';
import { serve } from './service.js';

let database: Promise<TestDatabase> | undefined;

/** The settings of a journal that does not exist yet. A file's journals share one database. */
export async function newJournal(settings: object = {}) {
  const { dsn } = await (database ??= createDatabase());
  return { dsn, schema: `journal_${randomBytes(4).toString('hex')}`, ...settings };
}

export type Journal = Awaited<ReturnType<typeof newJournal>>;

export function queryJournal({ dsn, schema }: Journal, sql: string) {
  return queryOnce(dsn, `set search_path = ${schema}; ${sql}`);
}

/** A replica whose way to the journal, `link`, can be stalled or cut. */
export async function serveReplica(journal: Journal, document: Record<string, any>) {
  const link = await startFaultProxy(sharedPostgres());
  onTestFinished(() => link.close());
  const api = await serve({
    ...document,
    journal: { ...journal, dsn: link.dsn(journal.dsn.split('/').at(-1)) },
  });
  onTestFinished(() => link.heal());
  return { ...api, ...jobsOf(api), link };
}
