import { randomBytes } from 'node:crypto';
import pg from 'pg';
import { afterAll, inject } from 'vitest';
import { Cluster, type ClusterOptions } from '../../src/local-postgres/cluster.js';
import { inspectInstallation } from '../../src/local-postgres/installation.js';

export type { Cluster };

export type SharedPostgres = Pick<Cluster, 'host' | 'port' | 'socketDir' | 'binDir' | 'version'>;

declare module 'vitest' {
  interface ProvidedContext {
    postgres: SharedPostgres;
  }
}

export interface TestDatabase {
  name: string;
  dsn: string;
  /** Runs on a new connection of `pg`, and gives the last statement's rows. */
  query(sql: string, params?: unknown[]): Promise<any[]>;
}

/** The one server that all tests share. It trusts every login; its superuser is `postgres`. */
export function sharedPostgres(): SharedPostgres {
  return inject('postgres');
}

/** DROP DATABASE waits for every backend of the server, and a test may have one blocked on a write. */
const DROP_TIMEOUT_MS = 2000;
const createdDatabases: string[] = [];

// Each database takes 7 MB. One that cannot be dropped now goes with the server.
afterAll(async () => {
  const dsn = `${sharedDsn('postgres')}?statement_timeout=${DROP_TIMEOUT_MS}`;
  const deadline = performance.now() + 10 * DROP_TIMEOUT_MS;
  for (const name of createdDatabases)
    if (performance.now() < deadline) await queryOnce(dsn, `drop database ${name} (force)`).catch(() => {});
});

/** A fresh database on the shared server, which lasts until the end of the test file. */
export async function createDatabase(setupSql?: string): Promise<TestDatabase> {
  const name = `test_${randomBytes(6).toString('hex')}`;
  await queryOnce(sharedDsn('postgres'), `create database ${name} template template0`);
  createdDatabases.push(name);
  const dsn = sharedDsn(name);
  if (setupSql) await queryOnce(dsn, setupSql);
  return { name, dsn, query: (sql, params) => queryOnce(dsn, sql, params) };
}

/** A private server, for tests that need their own settings or that stop it. */
export async function startPostgres(options: ClusterOptions & { binDir?: string } = {}): Promise<Cluster> {
  const installation = options.binDir ? await inspectInstallation(options.binDir) : sharedPostgres();
  return Cluster.start(installation, options);
}

export async function queryOnce(dsn: string, sql: string, params?: unknown[]): Promise<any[]> {
  const client = new pg.Client(dsn);
  // A lost connection also fails the query, which is where a test looks for it.
  client.on('error', () => {});
  await client.connect();
  try {
    return [await client.query(sql, params)].flat().at(-1).rows;
  } finally {
    await client.end();
  }
}

function sharedDsn(database: string): string {
  const { host, port } = sharedPostgres();
  return `postgres://postgres@${host}:${port}/${database}`;
}

/** The bin directories of more servers to try. */
export const EXTRA_BIN_DIRS = process.env.PGFAN_TEST_EXTRA_POSTGRES?.split(':').filter(Boolean) ?? [];
