// Behind a proxy that drops startup options, the server knows neither the DSN's defaults nor the client's.
import { expect, test } from 'vitest';
import { servePooler } from '../support/pooler.js';
import { createDatabase, sharedPostgres } from '../support/postgres.js';
import { startStartupProxy } from '../support/startup-proxy.js';
import { rowsOf, send } from '../support/wire-client.js';

const SHOW = "select current_setting('search_path'), current_setting('work_mem')";

test("a reset returns to the client's startup parameters, and then to the DSN's", async () => {
  const { name } = await createDatabase();
  const proxy = await startStartupProxy(sharedPostgres(), { forwards: ['user', 'database'] });
  const options = encodeURIComponent('-c search_path=shop -c work_mem=7MB');
  const dsn = `${proxy.dsn(name)}?options=${options}`;
  const { login } = await servePooler(undefined, { dsn });
  const [plain, tenant] = [await login(), await login({ search_path: 'tenant1,public' })];
  for (const [client, path] of [
    [tenant, 'tenant1,public'],
    [plain, 'shop'],
  ] as const) {
    const right = [[path, '7MB']];
    expect(await client.rows(SHOW)).toEqual(right);
    expect(await client.rows(`reset all; ${SHOW}`)).toEqual(right);
    for (const reset of ['reset search_path', 'discard all']) {
      const batch = [reset, SHOW].flatMap((sql) => [send.parse('', sql), send.bind(), send.execute()]);
      expect(rowsOf(await client.ask(...batch, send.sync))).toEqual(right);
    }
    await client.ask(send.query('discard all'), send.query(SHOW));
    expect(rowsOf(await client.until())).toEqual(right);
    await expect(client.rows('do $$ begin reset search_path; end $$')).rejects.toMatchObject({
      code: '0A000',
    });
  }
});
