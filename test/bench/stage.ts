import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import pg from 'pg';
import { messageOf } from '../../src/errors.js';
import { Cluster } from '../../src/local-postgres/cluster.js';
import { condaPostgres } from '../../src/local-postgres/conda.js';
import { forgetLibpqVariables } from '../../src/local-postgres/environment.js';
import { findPostgres } from '../../src/local-postgres/find.js';

const PREFERRED_MAJOR = 18;

/** What all scenarios share. */
export interface Stage {
  rounds: number;
  /** The server that every peer fans out to. */
  remote: Cluster;
  /** Runs SQL on that server directly, and gives the last statement's rows as arrays. */
  query(sql: string): Promise<any[][]>;
  /** A new empty folder, removed at exit. */
  newFolder(): string;
}

export async function openStage(rounds: number): Promise<Stage> {
  forgetLibpqVariables();
  const remote = await Cluster.start(await choosePostgres(), { settings: { max_connections: '300' } });
  return { rounds, remote, query: (sql) => query(remote.dsn(), sql), newFolder };
}

async function choosePostgres() {
  const options = { onProgress: console.error };
  if (!process.env.PGFAN_POSTGRES_BIN) {
    const preferred = await condaPostgres(PREFERRED_MAJOR, options).catch((error) =>
      console.error(`Using the installed Postgres instead: ${messageOf(error)}`),
    );
    if (preferred) return preferred;
  }
  return findPostgres(options);
}

async function query(dsn: string, sql: string) {
  const client = new pg.Client(dsn);
  await client.connect();
  try {
    return [await client.query({ text: sql, rowMode: 'array' })].flat().at(-1).rows;
  } finally {
    await client.end();
  }
}

function newFolder() {
  const folder = mkdtempSync(join(tmpdir(), 'pgfan-bench-'));
  process.on('exit', () => rmSync(folder, { recursive: true, force: true }));
  return folder;
}
