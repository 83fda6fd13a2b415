import { Readable } from 'node:stream';
import { afterAll } from 'vitest';
import { createClient } from '../../src/client/client.js';
import type { LoadFile, LoadRequest } from '../../src/client/types.js';
import { createDatabase } from '../support/postgres.js';
import { serveForFile } from '../support/service.js';

/** One database as the target `db`, for a whole file of tests. Call it at the top level. */
export async function loadFixture() {
  const db = await createDatabase();
  const api = await serveForFile({ connections: [{ name: 'db', dsn: db.dsn, pool: { max: 2 } }] });
  const client = createClient({ url: api.url });
  // An upload that stays open keeps the load thread, which each load would otherwise start anew.
  const open = await api.service.gateway.uploads.receive(Readable.from([Buffer.from('a')]), 0, {});
  afterAll(() => open.close());
  let tables = 0;
  return {
    db,
    api,
    client,
    /** A new table. In `moreSql`, `$t` stands for its name. */
    async tableOf(columns: string, moreSql = '') {
      const table = `t${++tables}`;
      await db.query(`create table ${table} (${columns}); ${moreSql.replaceAll('$t', table)}`);
      return {
        table,
        /** The target's result. A refusal comes as a result too, with the status `refused`. */
        load: (file: LoadFile, options: Partial<LoadRequest> = {}): Promise<any> =>
          client.load({ targets: 'db', table, ...options }, file).then(
            ({ results }) => results[0],
            ({ code, detail }) => ({ status: 'refused', error: { code, message: detail } }),
          ),
        /** Each row as Postgres prints a record, where NULL is nothing and the empty string is "". */
        rows: async (from = table) =>
          (await db.query(`select whole::text from ${from} whole`))
            .map(({ whole }) => whole as string)
            .sort(),
      };
    },
  };
}

export const warningsOf = (result: any): string[] => result.notices.map(({ message }: any) => message);
