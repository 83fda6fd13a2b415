// One fresh database whose schemas are the targets `legacy.*`. Each, and `public` too, has a table `t` that names it.
import { loadConfig } from '../../src/config/load.js';
import { quoteIdentifier, quoteLiteral } from '../../src/sql/quote.js';
import { createDatabase } from './postgres.js';
import { serve } from './service.js';
import { WireClient } from './wire-client.js';

export const WHO = 'select who from t';

/** The list is in a table, so it keeps a dropped schema, and its query needs the ordinary search_path. */
export const DISCOVER = { kind: 'schemas', sql: 'select name from tenants', searchPath: ['public'] };

export function schemasSql(schemas: string[]): string {
  const create = (name: string) =>
    `create schema ${quoteIdentifier(name)}; insert into tenants values (${quoteLiteral(name)});
     create table ${quoteIdentifier(name)}.t as select ${quoteLiteral(name)}::text as who;`;
  return `create table tenants (name text); create table t as select 'public' as who; ${schemas.map(create).join('')}`;
}

export async function serveSchemas({
  schemas = ['t_1', 't_2', 't_3'],
  dsnOf = undefined as ((database: string) => string) | undefined,
  setup = '',
  ...connection
}: Record<string, any> = {}) {
  const db = await createDatabase(schemasSql(schemas) + setup);
  const entry = { dsn: dsnOf?.(db.name) ?? db.dsn, pool: { max: 1 }, discover: DISCOVER, ...connection };
  const documentOf = (changes: object) => ({
    log: { level: 'silent' },
    connections: [{ name: 'legacy', ...entry, ...changes }],
    wire: { port: 0, auth: 'trust', users: [{ name: 'postgres' }] },
  });
  const served = await serve(documentOf({}));
  await served.call('POST', '/v1/connections/legacy/refresh');
  return {
    ...served,
    db,
    entry,
    login: (database: string, parameters?: Record<string, string>) =>
      WireClient.login(served.service.wirePort!, database, parameters),
    reload: (changes: object) =>
      served.service.reload(loadConfig({ document: documentOf(changes), env: {} })),
    /** For each target, the first value of its last statement, or else its error's code. */
    async values(sql: unknown, more: object = {}) {
      const { results } = await served.query({ sql, ...more });
      return results.map(({ error, rows }: any) => error?.code ?? rows?.[0]?.[0]);
    },
  };
}
