import assert from 'node:assert/strict';
import pg from 'pg';
import { Cluster } from '../../../src/local-postgres/cluster.js';
import type { Installation } from '../../../src/local-postgres/installation.js';
import { PeerMissing, type BenchPeer } from '../peer.js';
import type { Workload } from '../workloads.js';

interface ExtensionPeer {
  name: string;
  installation: Installation;
  installCommand: string;
  settings?: Record<string, string>;
  setUp(client: pg.Client): Promise<void>;
  /** One fan-out, which gives the number of rows gathered as `total`. */
  call: { text: string; values?: unknown[] };
}

/**
 * An extension in a server of its own, whose log gets the remote notices. Its users consume rows in SQL, so
 * they are counted there and never sent on to the client: the cheapest use that it can be put to.
 */
export async function inServer(extension: ExtensionPeer, workload: Workload): Promise<BenchPeer> {
  const { name, installation, settings } = extension;
  const local = await Cluster.start(installation, { settings });
  const client = new pg.Client(local.dsn());
  await client.connect();
  async function close() {
    await client.end();
    await local.destroy();
  }

  const available = await client.query('select from pg_available_extensions where name = $1', [name]);
  if (available.rowCount === 0) {
    await close();
    throw new PeerMissing(extension.installCommand);
  }
  await client.query(`create extension ${name}`);
  await extension.setUp(client);

  const call = { name: 'fan_out', ...extension.call };
  const totals: string[] = [];
  return {
    name,
    pid: (await client.query('select pg_backend_pid() as pid')).rows[0].pid,
    logFile: local.logFile,
    async fanOut() {
      totals.push((await client.query(call)).rows[0].total);
    },
    check() {
      const expected = workload.connections * workload.expectedRows.length;
      for (const total of totals.splice(0)) assert.equal(Number(total), expected, `${name} lost rows`);
    },
    close,
  };
}
