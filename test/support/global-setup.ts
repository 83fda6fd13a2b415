import type { TestProject } from 'vitest/node';
import { Cluster } from '../../src/local-postgres/cluster.js';
import { unsetLibpqVariables } from '../../src/local-postgres/environment.js';
import { findPostgres } from '../../src/local-postgres/find.js';

export default async function startSharedPostgres(project: TestProject) {
  const installation = await findPostgres({ onProgress: console.error });
  unsetLibpqVariables(); // The workers inherit this environment.
  const cluster = await Cluster.start(installation, {
    settings: { max_connections: '400', max_prepared_transactions: '200', autovacuum: 'off' },
  });
  const { host, port, socketDir, binDir, version } = cluster;
  project.provide('postgres', { host, port, socketDir, binDir, version });
  return () => cluster.destroy();
}
