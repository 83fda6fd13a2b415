// A private Postgres server, and the ways in which it fails. Each failure ends with the server answering again.
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import pg from 'pg';
import type { Cluster } from '../../../src/local-postgres/cluster.js';
import { settle } from '../settle.js';
import { freeze } from './freeze.js';

export class FaultyServer {
  constructor(readonly cluster: Cluster) {}

  /** Runs on a new connection, and gives the last statement's rows. */
  async query(sql: string, database = 'postgres'): Promise<any[]> {
    const client = await this.connect(database);
    try {
      return [await client.query(sql)].flat().at(-1).rows;
    } finally {
      await client.end();
    }
  }

  /** Makes a fast shutdown. */
  async restart(downMs: number) {
    await this.cluster.stop();
    await delay(downMs);
    await this.cluster.restart();
  }

  /** Makes an immediate shutdown, which loses the WAL that was not flushed. */
  async stopImmediately(downMs: number) {
    const postmaster = await this.postmasterPid();
    await this.crash(() => process.kill(postmaster, 'SIGQUIT'));
    await this.restart(downMs);
  }

  /** Kills a backend, on which the postmaster ends the others and recovers, keeping its start time. */
  async killBackend() {
    const victim = await this.connect();
    const [{ pid }] = (await victim.query('select pg_backend_pid() as pid')).rows;
    await this.crash(() => process.kill(pid, 'SIGKILL'));
    const [failure] = await settle(() => this.query('select where false').catch((error) => [String(error)]));
    if (failure) throw new Error(`the server did not recover: ${failure}`);
  }

  /** Stops every process of the server, so that its connections stay open and silent. */
  async freeze(ms: number) {
    const pids = await this.query('select pid from pg_stat_activity where pid <> pg_backend_pid()');
    await freeze([await this.postmasterPid(), ...pids.map(({ pid }) => pid)], ms);
  }

  /** Selects `columns` for the backend of each other client. */
  backends(columns: string, condition = 'true') {
    return this.query(`select ${columns} from pg_stat_activity
      where backend_type = 'client backend' and pid <> pg_backend_pid() and ${condition}`);
  }

  /** Resolves once the server has begun to end its backends. */
  private async crash(cause: () => void) {
    const witness = await this.connect();
    const ended = new Promise((resolve) => witness.on('end', resolve));
    cause();
    await ended;
  }

  private async postmasterPid(): Promise<number> {
    return parseInt(await readFile(join(this.cluster.dataDir, 'postmaster.pid'), 'utf8'));
  }

  private async connect(database = 'postgres') {
    // A server may be set to flush late, and a crash must not lose a workload's tables.
    const options = '-c synchronous_commit=on';
    const client = new pg.Client({ connectionString: this.cluster.dsn(database), options });
    client.on('error', () => {});
    await client.connect();
    return client;
  }
}
