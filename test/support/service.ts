// pgfan inside the test's own process, driven over HTTP.
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, onTestFinished, vi } from 'vitest';
import { startService } from '../../src/app.js';
import { loadConfig } from '../../src/config/load.js';
import { apiAt } from './api.js';
import { createDatabase } from './postgres.js';

export type TestService = Awaited<ReturnType<typeof launch>>;

/** Waits for `check` to stop throwing, or to hold. */
export function eventually<T>(check: () => T | Promise<T>): Promise<T> {
  return vi.waitFor(check, { timeout: 15_000, interval: 10 });
}

export function jsonLines(text: string): any[] {
  return text
    .split('\n')
    .filter(Boolean)
    .map((line) => JSON.parse(line));
}

async function launch(document: Record<string, any>) {
  const folder = mkdtempSync(join(tmpdir(), 'pgfan-test-'));
  const path = join(folder, 'notices.ndjson');
  const settings = {
    log: { level: 'silent' },
    ...document,
    http: { port: 0, ...document.http },
    notices: { sinks: [{ type: 'file', path }], ...document.notices },
  };
  const service = await startService(loadConfig({ document: settings, env: {} }));
  return {
    ...apiAt(service.url),
    service,
    /** The notice log, once all that was received is in it. */
    async logged() {
      await vi.waitUntil(() => service.pipeline.stats().sinks.every(({ pending }) => pending === 0), 15_000);
      return jsonLines(readFileSync(path, 'utf8'));
    },
    async close() {
      await service.close(0);
      rmSync(folder, { recursive: true, force: true });
    },
  };
}

/** A service that lasts for the current test. */
export async function serve(document: Record<string, any>): Promise<TestService> {
  const service = await launch(document);
  onTestFinished(() => service.close());
  return service;
}

/** A service that lasts for the current file. Call it at the top level. */
export async function serveForFile(document: Record<string, any>): Promise<TestService> {
  const service = await launch(document);
  afterAll(() => service.close());
  return service;
}

/** One fresh database as the target `db`, with a pool of one, so that each request gets the last one's backend. */
export async function serveDatabase(setupSql?: string, connection: object = {}, document: object = {}) {
  const db = await createDatabase(setupSql);
  const connections = [{ name: 'db', dsn: db.dsn, pool: { max: 1 }, ...connection }];
  return { db, ...(await serve({ connections, ...document })) };
}

/** Connections named t1, t2 and so on, all to one DSN. */
export function copies(count: number, dsn: string, more: object = {}) {
  return Array.from({ length: count }, (_, index) => ({ name: `t${index + 1}`, dsn, ...more }));
}

/** The statements that pgfan is running in a database now. */
export async function activeQueries(db: { query(sql: string): Promise<any[]> }): Promise<string[]> {
  const rows = await db.query(`select query from pg_stat_activity
    where datname = current_database() and application_name = 'pgfan' and state = 'active' and query <> 'DISCARD ALL'
      and query not like '/* pgfan reset */%'`);
  return rows.map(({ query }) => query);
}
