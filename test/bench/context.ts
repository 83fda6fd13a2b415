import { chmodSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import pg from 'pg';
import { messageOf } from '../../src/errors.js';
import { Cluster, type ClusterOptions } from '../../src/local-postgres/cluster.js';
import { condaPostgres } from '../../src/local-postgres/conda.js';
import { findPostgres } from '../../src/local-postgres/find.js';
import type { Installation } from '../../src/local-postgres/installation.js';
import type { BenchOptions } from './options.js';

const PREFERRED_MAJOR = 18;
/** pgfan uses at most half of max_connections, and that half must hold 50 full pools. */
const MAX_CONNECTIONS = '1200';

/** What a scenario runs against: the server that every peer fans out to, the options, and a temporary folder. */
export class BenchContext {
  /** Runs `use` on a new server, which is gone afterwards. */
  static async with(
    installation: Installation,
    options: BenchOptions,
    cluster: ClusterOptions,
    use: (context: BenchContext) => Promise<void>,
  ) {
    const settings = { max_connections: MAX_CONNECTIONS, ...cluster.settings };
    const remote = await Cluster.start(installation, { ...cluster, settings });
    const folder = mkdtempSync(join(tmpdir(), 'pgfan-bench-'));
    const removeFolder = () => rmSync(folder, { recursive: true, force: true });
    process.on('exit', removeFolder);
    try {
      // A server that runs as another user must reach its log in there.
      chmodSync(folder, 0o711);
      const sslmode = cluster.settings?.ssl === 'on' ? 'require' : 'disable';
      await use(new BenchContext(options, remote, `${remote.dsn()}?sslmode=${sslmode}`, folder));
    } finally {
      await remote.destroy();
      removeFolder();
      process.off('exit', removeFolder);
    }
  }

  private files = 0;

  private constructor(
    readonly options: BenchOptions,
    readonly remote: Cluster,
    readonly dsn: string,
    private readonly folder: string,
  ) {}

  size<Size>(full: Size, quick: Size): Size {
    return this.options.quick ? quick : full;
  }

  /** Returns an unused path in the scenario's temporary folder. */
  newPath(name: string): string {
    return join(this.folder, `${++this.files}-${name}`);
  }

  async postmasterPid(): Promise<number> {
    return (await this.query(`select split_part(pg_read_file('postmaster.pid'), e'\\n', 1)::int`))[0][0];
  }

  /** Runs SQL on the server directly, and gives the last statement's rows as arrays. */
  async query(sql: string): Promise<any[][]> {
    const client = new pg.Client({ host: this.remote.socketDir, port: this.remote.port, user: 'postgres' });
    await client.connect();
    try {
      return [await client.query({ text: sql, rowMode: 'array' })].flat().at(-1).rows;
    } finally {
      await client.end();
    }
  }
}

export async function choosePostgres(): Promise<Installation> {
  const options = { onProgress: console.error };
  if (!process.env.PGFAN_POSTGRES_BIN) {
    const preferred = await condaPostgres(PREFERRED_MAJOR, options).catch((error) =>
      console.error(`Using the installed Postgres instead: ${messageOf(error)}`),
    );
    if (preferred) return preferred;
  }
  return findPostgres(options);
}
