// Behind a proxy that drops startup options, the server knows neither the DSN's defaults nor the client's.
import { expect, test } from 'vitest';
import { servePooler } from '../support/pooler.js';
import { createDatabase, sharedPostgres } from '../support/postgres.js';
import { startStartupProxy } from '../support/startup-proxy.js';
import { errorOf, frame, int32, rowsOf, send } from '../support/wire-client.js';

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

test('a set_config that may reset a startup value is refused, and any other runs', async () => {
  const { name } = await createDatabase();
  const proxy = await startStartupProxy(sharedPostgres(), { forwards: ['user', 'database'] });
  const dsn = `${proxy.dsn(name)}?options=${encodeURIComponent('-c search_path=shop')}`;
  const client = await (await servePooler(undefined, { dsn })).login();
  const bindWithNulls = (values: (string | null)[]) =>
    frame(
      'B',
      '',
      '',
      int32(values.length),
      ...values.flatMap((value) =>
        value === null ? [int32(-1)] : [int32(value.length), Buffer.from(value)],
      ),
      Buffer.alloc(2),
    );
  const codeOf = async (sql: string, ...values: (string | null)[]) =>
    errorOf(await client.ask(send.parse('', sql), bindWithNulls(values), send.execute(), send.sync))?.C;

  expect(await codeOf('select set_config($1, null, false)', 'search_path')).toBe('0A000');
  expect(await codeOf('select pg_catalog.set_config($1, $2::text, false)', 'Search_Path', null)).toBe(
    '0A000',
  );
  expect(await codeOf("select set_config('search_path', $1, true)", null)).toBe('0A000');
  for (const sql of [
    "select set_config('search' || '_path', null, false)",
    "select set_config('search_path', nullif('', ''), false)",
    "select set_config('app.a', set_config(name, null, false), true) from (values ('search_path')) t (name)",
    "do $$ declare name text := 'search_path'; begin perform set_config(name, null, false); end $$",
    "do 'declare path text; begin perform set_config(''search_path'', path, false); end'",
  ]) {
    await expect(client.rows(sql), sql).rejects.toMatchObject({ code: '0A000' });
    expect(await codeOf(sql), sql).toBe('0A000');
  }

  expect(await codeOf('select set_config($1, $2, true)', 'search_path', 'public')).toBeUndefined();
  expect(await codeOf('select set_config($1, null, true)', 'work_mem')).toBeUndefined();
  expect(await codeOf("select set_config('app.' || 'a', 'b', true)")).toBeUndefined();
  expect(await codeOf("select set_config('app.a', nullif('', ''), true)")).toBeUndefined();
  expect(await client.value('show search_path')).toBe('shop');
});
