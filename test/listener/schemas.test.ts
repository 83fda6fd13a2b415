import { expect, onTestFinished, test } from 'vitest';
import { queryOnce, startPostgres } from '../support/postgres.js';
import { DISCOVER, schemasSql, serveSchemas, WHO } from '../support/schemas.js';
import { eventually, serve } from '../support/service.js';
import { errorOf, rowsOf, send, type WireClient } from '../support/wire-client.js';
import { connectPg, valueOf } from './login-support.js';

const run = (name = '') => [send.bind(name), send.execute()];
const codeOf = async (client: WireClient, sql: string) => errorOf(await client.ask(send.query(sql)))?.C;

test.each(['discard', 'none'])(
  'two tenants share a backend and nothing on it, with pool.reset: %s',
  async (reset) => {
    const setup = `alter table t_2.t add more int;
    create function hide() returns text language sql as $$ select set_config('work_mem', '77MB', false) $$`;
    const { login, values } = await serveSchemas({ setup, pool: { max: 1, reset } });
    const [one, two] = [await login('legacy.t_1'), await login('legacy.t_2')];
    expect(await one.value('show search_path')).toBe('t_1, public');
    for (const name of ['s', '']) {
      for (const client of [one, two]) await client.ask(send.parse(name, 'select * from t'), send.sync);
      for (let turn = 0; turn < 2; turn++) {
        expect(rowsOf(await one.ask(...run(name), send.sync))).toEqual([['t_1']]);
        expect(rowsOf(await two.ask(...run(name), send.sync))).toEqual([['t_2', null]]);
      }
    }
    const workMem = await two.value('show work_mem');
    await one.value('select hide()');
    expect(await two.value('show work_mem')).toBe(workMem);
    expect(await values(WHO)).toEqual(['t_1', 't_2', 't_3']);
    expect(await one.value('select pg_backend_pid()')).toBe(await two.value('select pg_backend_pid()'));
  },
);

test("a client's resets return to its schema", async () => {
  const { login } = await serveSchemas();
  const client = await login('legacy.t_2');
  for (const reset of ['reset search_path', 'reset all', 'set search_path to default', 'discard all']) {
    const batch = [send.parse('', reset), ...run(), send.parse('', WHO), ...run(), send.sync];
    expect(rowsOf(await client.ask(...batch)), reset).toEqual([['t_2']]);
    await client.rows('set search_path = public');
    expect(await client.value(WHO)).toBe('public');
    await client.rows(reset);
    expect(await client.value(WHO), reset).toBe('t_2');
  }
  expect(await client.value(`reset all; ${WHO}`)).toBe('t_2');
  expect(await client.value(`begin; set search_path = public; rollback; ${WHO}`)).toBe('t_2');
  expect(await codeOf(client, `select set_config('search_path', null, false); ${WHO}`)).toBe('0A000');
  await client.ask(send.parse('', WHO), send.sync);
  expect(rowsOf(await client.ask(...run(), send.sync))).toEqual([['t_2']]);
});

test('a startup search_path must start with the schema', async () => {
  const { login, service } = await serveSchemas();
  const [own, plain] = [await login('legacy.t_1', { search_path: 'T_1,t_2' }), await login('legacy.t_1')];
  expect(await own.value('reset all; show search_path')).toBe('T_1,t_2');
  expect(await plain.value('reset all; show search_path')).toBe('t_1, public');
  for (const database of ['legacy.t_2', 'legacy']) {
    const config = { user: 'postgres', database, options: '-c search_path=t_1' };
    await expect(connectPg(service.wirePort!, config)).rejects.toMatchObject({ code: '0A000' });
  }
});

test('the clients of a dropped schema fail, pinned or not', async () => {
  const { login, db } = await serveSchemas({ pool: { max: 2 } });
  const [free, pinned] = [await login('legacy.t_1'), await login('legacy.t_1')];
  await pinned.rows(`set work_mem = '5MB'`);
  for (const client of [free, pinned]) expect(await client.value(WHO)).toBe('t_1');
  await db.query('drop schema t_1 cascade');
  expect(await codeOf(free, 'delete from t')).toBe('3F000');
  pinned.write(send.query('delete from t'));
  expect(errorOf(await pinned.untilClosed())?.C).toBe('3F000');
  expect(await db.query(WHO)).toEqual([{ who: 'public' }]);
});

test('a group describes and runs in each schema, and keeps their search_paths', async () => {
  const { login } = await serveSchemas({ setup: 'alter table t rename who to other' });
  const group = await login('legacy');
  const expected = ['t_1', 't_2', 't_3'].map((name) => [name, `legacy.${name}`]);
  expect(await codeOf(group, 'set search_path = t_1')).toBe('0A000');
  expect(await codeOf(group, 'reset search_path')).toBeUndefined();
  expect((await group.rows(WHO)).sort()).toEqual(expected);
  const replies = await group.ask(send.parse('', WHO), send.describe('S'), ...run(), send.sync);
  expect(rowsOf(replies).sort()).toEqual(expected);
});

test("a passthrough user has one pool for all schemas, and that user's rights", async () => {
  const hba = 'local all all trust\nhost all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 md5\n';
  const cluster = await startPostgres({ hba });
  onTestFinished(() => cluster.destroy());
  await queryOnce(
    cluster.dsn(),
    `${schemasSql(['t_1', 't_2', 't_3'])} create role ann login password 'pw';
     grant usage on schema t_1, t_2 to ann; grant select on t, t_1.t, t_2.t, t_3.t to ann`,
  );
  const listen = async (wire: object) => {
    const { service, call, metric } = await serve({
      connections: [{ name: 'legacy', dsn: cluster.dsn(), discover: DISCOVER }],
      wire: { port: 0, auth: 'passthrough', recheckMs: '1h', ...wire },
    });
    await service.gateway.fleet.whenReady();
    const ask = (database: string, sql: string) =>
      valueOf(connectPg(service.wirePort!, { user: 'ann', password: 'pw', database }), sql);
    return { ask, call, metric };
  };
  // waitTimeoutMs also covers a backend's login and reset, so a short one suits only the query that must time out.
  const [{ ask, call, metric }, hasty] = await Promise.all([listen({}), listen({ waitTimeoutMs: 50 })]);
  const PID = 'select pg_backend_pid()';
  expect(await ask('legacy.t_2', 'select who || session_user from t')).toBe('t_2ann');
  expect(await ask('legacy.t_1', PID)).toBe(await ask('legacy.t_2', PID));
  await expect(ask('legacy.t_3', WHO)).rejects.toMatchObject({ code: '42501' });
  await expect(ask('legacy', WHO)).rejects.toMatchObject({ code: '42501' });
  for (const each of [call, hasty.call]) await each('POST', '/v1/connections/legacy.t_1/pause');
  await expect(hasty.ask('legacy.t_1', WHO)).rejects.toMatchObject({ code: '53300' });
  const held = ask('legacy.t_1', WHO);
  await eventually(async () => expect(await metric('pgfan_pool_waiting')).toBe(1));
  expect(await ask('legacy.t_2', WHO)).toBe('t_2');
  expect(await metric('pgfan_pool_waiting')).toBe(1);
  await call('POST', '/v1/connections/legacy.t_1/resume');
  expect(await held).toBe('t_1');
});
