// One fresh database behind the Postgres protocol listener, as the connection `db`.
import { loadConfig } from '../../src/config/load.js';
import { createDatabase } from './postgres.js';
import { eventually, serve } from './service.js';
import { WireClient } from './wire-client.js';

export async function servePooler(setupSql?: string, connection: object = {}, wire: object = {}, more = {}) {
  const db = await createDatabase(setupSql);
  const documentOf = (changes: object) => ({
    connections: [{ name: 'db', dsn: db.dsn, pool: { max: 1 }, ...connection, ...changes }],
    wire: { port: 0, auth: 'trust', users: [{ name: 'postgres' }], ...wire },
    ...more,
  });
  const served = await serve(documentOf({}));
  const port = served.service.wirePort!;
  return {
    ...served,
    db,
    port,
    dsn: `postgres://postgres@127.0.0.1:${port}/db`,
    login: (parameters?: Record<string, string>) => WireClient.login(port, 'db', parameters),
    reload: (changes: object) =>
      served.service.reload(
        loadConfig({ document: { log: { level: 'silent' }, ...documentOf(changes) }, env: {} }),
      ),
    /** Resolves once the server shows a backend of this database that meets the SQL `condition`. */
    untilBackend: (condition: string) =>
      eventually(async () => {
        const sql = `select from pg_stat_activity where datname = current_database() and ${condition}`;
        if ((await db.query(sql)).length === 0) throw new Error(`no backend has ${condition}`);
      }),
    untilWaiting: (count: number) =>
      eventually(async () => {
        if ((await served.metric('pgfan_pool_waiting')) !== count) throw new Error(`not ${count} waiting`);
      }),
  };
}
