import pg from 'pg';
import { onTestFinished } from 'vitest';
import type { TestDatabase } from '../../support/postgres.js';
import { serveDatabase, type TestService } from '../../support/service.js';

/** A list is numbered from 1, and a map is by version. */
export type Files = string[] | Record<string, string>;

export function migrationsOf(files: Files) {
  const entries = Array.isArray(files) ? files.map((sql, at) => [`${at + 1}`, sql]) : Object.entries(files);
  return entries.map(([version, sql]) => ({ version, name: `file_${version}`, sql }));
}

export function migratorOf({ query }: Pick<TestService, 'query'>) {
  /** The first target's result, with `applied` as a list of versions. */
  return async (files: Files, migrate: object = {}, more: object = {}) => {
    const [result] = (await query({ migrations: migrationsOf(files), migrate, ...more })).results;
    return {
      ...result,
      ...result.migration,
      applied: result.migration?.applied.map(({ version }: any) => version),
    };
  };
}

export async function setUp(setupSql?: string, connection: object = {}, document: object = {}) {
  const api = await serveDatabase(setupSql, connection, document);
  return { ...api, migrate: migratorOf(api), tables: () => tablesOf(api.db) };
}

export async function tablesOf(db: TestDatabase): Promise<string[]> {
  const rows = await db.query(`select oid::regclass::text as name from pg_class
    where relkind = 'r' and oid > 16383 and relname <> 'pgfan_migrations' order by 1`);
  return rows.map(({ name }) => name);
}

/** Runs `sql` in a transaction that stays open until the returned function is called. */
export async function hold(db: TestDatabase, sql: string) {
  const client = new pg.Client(db.dsn);
  await client.connect();
  onTestFinished(() => client.end());
  await client.query(`begin; ${sql}`);
  return () => client.query('commit');
}
