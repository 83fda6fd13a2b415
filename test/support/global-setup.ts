import type { TestProject } from 'vitest/node';
import { Cluster } from '../../src/local-postgres/cluster.js';
import { findPostgres } from '../../src/local-postgres/find.js';

export default async function startSharedPostgres(project: TestProject) {
  const installation = await findPostgres({ onProgress: console.error });
  // Workers inherit this environment, and a developer's own PGSSLMODE or PGOPTIONS must not steer the tests.
  for (const name of Object.keys(process.env)) {
    if (/^PG(?!FAN_)/.test(name)) delete process.env[name];
  }
  const cluster = await Cluster.start(installation, { settings: { max_connections: '400' } });
  const { host, port, socketDir, binDir, version } = cluster;
  project.provide('postgres', { host, port, socketDir, binDir, version });
  return () => cluster.destroy();
}
