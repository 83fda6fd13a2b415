import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { inspectInstallation } from '../../../src/local-postgres/installation.js';
import { likelyBinDirs } from '../../../src/local-postgres/search-paths.js';
import { PeerMissing, targetNames, type OpenPeer } from '../peer.js';
import type { BenchContext } from '../context.js';
import type { Workload } from '../workloads.js';
import { inServer } from './in-server.js';

const INSTALL_COMMAND = 'apt-get install postgresql-15-plproxy (or that of your Postgres version)';

/** PL/Proxy with RUN ON ALL, in whichever installed Postgres has it. */
export const openPlproxy: OpenPeer = async (context, workload) => {
  const params = workload.params ?? [];
  return inServer(
    {
      name: 'plproxy',
      installation: await findPlproxy(),
      installCommand: INSTALL_COMMAND,
      // PL/Proxy raises remote notices again as its own. These settings send them to the log and not to the
      // client.
      settings: { log_min_messages: 'notice', client_min_messages: 'warning' },
      setUp: (client) => client.query(setUpSql(context, workload)),
      call: {
        text: `select count(*) as total from fan_out(${params.map((_, index) => `$${index + 1}`)})`,
        values: params,
      },
    },
    workload,
  );
};

async function findPlproxy() {
  for await (const binDir of likelyBinDirs(process.env)) {
    const libraries = ['lib', 'lib/postgresql'].map((folder) => join(binDir, '..', folder, 'plproxy.so'));
    if (libraries.some(existsSync)) return inspectInstallation(binDir);
  }
  throw new PeerMissing(INSTALL_COMMAND);
}

function setUpSql({ remote }: BenchContext, workload: Workload) {
  // Partitions with the same connect string would share one connection.
  const partitions = targetNames(workload).map(
    (name, index) =>
      `p${index} 'host=${remote.host} port=${remote.port} dbname=postgres application_name=${name}'`,
  );
  return `
    create server shards foreign data wrapper plproxy options (modular_mapping '1', ${partitions});
    create user mapping for public server shards options (user 'postgres');
    create function fan_out(${workload.params?.map(() => 'int') ?? ''}) returns table (${workload.columns})
    language plproxy as $$
      cluster 'shards';
      run on all;
      ${workload.sql};
    $$`;
}
