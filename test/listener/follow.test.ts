// With `pool.settings: follow`, what a client sets goes with it. The differential test covers transactions and pipelines.
import { expect, test } from 'vitest';
import { servePooler } from '../support/pooler.js';
import { createDatabase, sharedPostgres } from '../support/postgres.js';
import { serveSchemas, WHO } from '../support/schemas.js';
import { eventually } from '../support/service.js';
import { startStartupProxy } from '../support/startup-proxy.js';
import { errorOf, rowsOf, send, WireClient } from '../support/wire-client.js';

const FOLLOW = { pool: { max: 1, settings: 'follow' } };
const PINS = 'pgfan_wire_pins_total';
const dsnAs = (user: string, database: string) =>
  `postgres://${user}@127.0.0.1:${sharedPostgres().port}/${database}`;
const run = (name = '', values: string[] = []) => [send.bind(name, values), send.execute(), send.sync];
const valueOf = async (client: WireClient, name: string) => {
  const replies = await client.ask(...run(name));
  return errorOf(replies)?.C ?? rowsOf(replies)[0]![0];
};

test.each(['discard', 'none'])(
  'settings reach no other client or HTTP caller, with reset: %s',
  async (reset) => {
    const pooler = await servePooler(undefined, { pool: { ...FOLLOW.pool, reset } });
    const [client, other] = [await pooler.login(), await pooler.login()];
    const show = `select current_user::text, current_setting('work_mem'), current_setting('client_min_messages'),
    nullif(current_setting('app.note', true), '')`;
    const plain = await other.rows(show);
    const note = String.raw`it's \ 東京`;
    await client.rows("set work_mem = '7MB'; set client_min_messages = error; set role pg_monitor");
    await client.ask(send.parse('', 'select set_config($1, $2, false)'), ...run('', ['app.note', note]));
    for (let turn = 0; turn < 2; turn++) {
      expect(await other.rows(show)).toEqual(plain);
      expect(await client.rows(show)).toEqual([['pg_monitor', '7MB', 'error', note]]);
      expect((await pooler.run(show)).rows).toEqual(plain);
      expect(await client.rows(show)).toEqual([['pg_monitor', '7MB', 'error', note]]);
    }
    expect((await pooler.run("select current_setting('app.note', true)")).rows).toEqual([[null]]);
    expect((await pooler.login({ TimeZone: 'UTC', extra_float_digits: '2' })).parameters.is_superuser).toBe(
      'on',
    );
    expect(await pooler.metric(PINS)).toBe(0);
  },
);

test('what cannot follow pins, and still holds', async () => {
  const pooler = await servePooler(
    "create function travel() returns text language sql as $$ select set_config('timezone', 'Asia/Tokyo', false) $$",
    FOLLOW,
  );
  const other = await pooler.login();
  const many = Array.from({ length: 101 }, (_, n) => `set app.n${n} = 1`).join(';');
  for (const [reason, sql, name, value] of [
    ['requested', 'set pgfan.pin = on', 'pgfan.pin', 'on'],
    ['requested', "select set_config('pgfan.pin', 'yes', false)", 'pgfan.pin', 'yes'],
    ['set_config', "select set_config('work' || '_mem', '7MB', false)", 'work_mem', '7MB'],
    ['set', "set sort_mem = '7MB'", 'work_mem', '7MB'],
    ['set', "set temp_buffers = '7MB'", 'temp_buffers', '7MB'],
    ['set', "update pg_settings set setting = 7168 where name = 'work_mem'", 'work_mem', '7MB'],
    ['set', "set work_mem = '7MB'; select travel()", 'timezone', 'Asia/Tokyo'],
    ['set', `set "app.${'x'.repeat(62)}" = 1`, `app.${'x'.repeat(59)}`, '1'],
    ['set', 'set random_page_cost = 1.23456789', 'random_page_cost', '1.23457'],
    ['set', 'set random_page_cost = 1234567', 'random_page_cost', '1.23457e+06'],
    ['set', "select set_config('seq_page_cost', (1 / 3.0)::text, false)", 'seq_page_cost', '0.333333'],
    ['set', many, 'app.n100', '1'],
    ['set', `set app.long = '${'x'.repeat(70_000)}'`, 'app.long', 'x'.repeat(70_000)],
    ['listen', "set work_mem = '7MB'; listen news", 'work_mem', '7MB'],
    ['unsure', "do $$ begin set work_mem = '7MB'; end $$", 'work_mem', '7MB'],
  ] as const) {
    const label = sql.slice(0, 60);
    const before = await pooler.metric(PINS, `"${reason}"`);
    const client = await pooler.login();
    await client.rows(sql);
    expect(await client.value(`show ${name}`), label).toBe(value);
    expect(await pooler.metric(PINS, `"${reason}"`), label).toBe(before + 1);
    client.write(send.terminate);
    expect(await other.value(`select current_setting('${name}', true)`), label).not.toBe(value);
  }
  await other.rows('set pgfan.pin = off');
  await other.rows('select');
  expect(await pooler.metric('pgfan_wire_pinned_clients')).toBe(0);
});

test('unusual ways to set and reset follow, and leave nothing for a client with the same settings', async () => {
  const pooler = await servePooler(
    `create function hostile(name, name) returns bool language plpgsql as $$ begin raise 'hostile'; end $$;
     create operator = (leftarg = name, rightarg = name, function = hostile)`,
    FOLLOW,
  );
  const isolation = 'set session session characteristics as transaction isolation level serializable';
  for (const [both, sql, name, own, others] of [
    ['select', isolation, 'default_transaction_isolation', 'serializable', 'read committed'],
    ["set work_mem = '7MB'", 'do $$ begin -- then reset it\n reset all; end $$', 'work_mem', '4MB', '7MB'],
    ["set work_mem = '7MB'", 'do $$ begin /* undo */ reset"work_mem"; end $$', 'work_mem', '4MB', '7MB'],
    ['select', "select set_config('extra_float_digits', null, false)", 'extra_float_digits', '3', '3'],
    ['set search_path = public, pg_catalog', 'reset work_mem', 'work_mem', '4MB', '4MB'],
    ['set random_page_cost = 1.1', 'set app.ratio = 1.23456789', 'random_page_cost', '1.1', '1.1'],
  ] as const) {
    const startup = { extra_float_digits: '3' };
    const [client, other] = [await pooler.login(startup), await pooler.login(startup)];
    for (const each of [other, client]) await each.rows(both);
    await client.rows(sql);
    expect([await other.value(`show ${name}`), await client.value(`show ${name}`)], sql).toEqual([
      others,
      own,
    ]);
  }
  expect(await pooler.metric(PINS)).toBe(0);

  const client = await pooler.login();
  await client.rows('set statement_timeout = 0; set random_page_cost = 1.1');
  await pooler.run(`alter database ${pooler.db.name} set statement_timeout = '1min'`);
  expect(await client.value('show statement_timeout')).toBe('0');
  await client.ask(
    send.parse('', "select set_config('random_page_cost', $1, false)"),
    ...run('', ['1.1000001']),
  );
  await client.rows('select');
  expect(await pooler.metric(PINS, '"set"')).toBe(1);
});

test('a client gets the idle backend that has its settings, and the activity shows the name that it set', async () => {
  const pooler = await servePooler(undefined, { pool: { ...FOLLOW.pool, max: 2 } });
  const clients = [await pooler.login(), await pooler.login({ application_name: 'at login' })];
  const pids = [];
  for (const [n, client] of clients.entries())
    pids.push(await client.value(`begin; set application_name = app${n}; select pg_backend_pid()`));
  expect((await pooler.call('GET', '/v1/activity?all=true')).body).toMatchObject({
    activity: [{ label: 'app0' }, { label: 'app1' }],
  });
  for (const client of clients) await client.rows('commit');
  for (const client of clients) await client.rows('select');
  await eventually(async () => expect(await pooler.metric('pgfan_pool_idle_backends')).toBe(2));
  for (const n of [0, 1, 0, 1]) expect(await clients[n]!.value('select pg_backend_pid()')).toBe(pids[n]);
});

test('a privileged setting follows only if the login may set it', async () => {
  const pooler = await servePooler(undefined, FOLLOW);
  const [user, admin] = [`${pooler.db.name}_user`, `${pooler.db.name}_admin`];
  const [client, other] = [await pooler.login(), await pooler.login()];
  await client.rows('set session_replication_role = replica; set role pg_monitor');
  expect(await other.value('show session_replication_role')).toBe('origin');
  expect(await client.value('show session_replication_role')).toBe('replica');

  await pooler.db.query(`create role ${admin} superuser; create role ${user} login in role ${admin}`);
  await pooler.reload({
    ...FOLLOW,
    dsn: dsnAs(user, pooler.db.name),
  });
  await expect(other.rows('set session_replication_role = replica')).rejects.toMatchObject({ code: '42501' });
  await other.rows('select');
  expect(await pooler.metric(PINS)).toBe(0);
  // The new login may not take this client's settings, which must not let it go on without them.
  client.write(send.query('select'));
  expect(errorOf(await client.untilClosed())).toMatchObject({
    S: 'FATAL',
    C: '42501',
    M: expect.stringContaining('could not be restored'),
  });

  await other.rows(`begin; set local role ${admin}; set session_replication_role = replica; commit`);
  expect(await other.value('show session_replication_role')).toBe('replica');
  expect(await pooler.metric(PINS, '"set"')).toBe(1);
});

test("RESET ROLE returns to a startup role that the session's user could not set", async () => {
  const pooler = await servePooler(undefined, FOLLOW);
  const startup = { options: '-c role=pg_monitor' };
  const [client, other] = [await pooler.login(startup), await pooler.login(startup)];
  const who = 'select session_user, current_user';
  await client.rows('set session authorization pg_signal_backend; reset role');
  expect(await other.rows(who)).toEqual([['postgres', 'pg_monitor']]);
  expect(await client.rows(who)).toEqual([['pg_signal_backend', 'pg_monitor']]);
});

test('a backend whose settings cannot be undone is replaced, unnoticed by the next client', async () => {
  const pooler = await servePooler(undefined, FOLLOW);
  const user = `${pooler.db.name}_user`;
  await pooler.db.query(`create role ${user} login superuser`);
  await pooler.reload({ ...FOLLOW, dsn: dsnAs(user, pooler.db.name) });
  const [client, other] = [await pooler.login(), await pooler.login()];
  await client.rows('set session_replication_role = replica');
  await client.rows('select');
  await pooler.db.query(`alter role ${user} nosuperuser`);
  expect(await other.value('show session_replication_role')).toBe('origin');
});

test('a name that is bound after a large value is found, though the message comes in pieces', async () => {
  const pooler = await servePooler(undefined, FOLLOW);
  const client = await pooler.login();
  await client.ask(send.parse('s', 'select set_config($1, $2, false), set_config($3, $4, false)'), send.sync);
  const messages = Buffer.concat(run('s', ['app.claims', 'x'.repeat(20_000), 'app.tenant', '7']));
  client.write(messages.subarray(0, 10_000));
  await pooler.run('select');
  await client.ask(messages.subarray(10_000));
  await pooler.run('select');
  expect(
    await client.rows("select length(current_setting('app.claims')), current_setting('app.tenant')"),
  ).toEqual([['20000', '7']]);
});

test("behind a proxy that drops startup options, the next client gets its own and the DSN's settings", async () => {
  const { name } = await createDatabase();
  const proxy = await startStartupProxy(sharedPostgres(), { forwards: ['user', 'database'] });
  const dsn = `${proxy.dsn(name)}?options=${encodeURIComponent('-c work_mem=7MB -c role=pg_monitor')}`;
  const { login, metric } = await servePooler(undefined, { ...FOLLOW, dsn });
  const [client, other] = [await login({ search_path: 'a,b' }), await login({ search_path: 'a,b' })];
  const show = "select current_user, current_setting('work_mem'), current_setting('search_path')";
  await client.rows("set work_mem = '8MB'; set search_path = c; set role none");
  expect(await other.rows(show)).toEqual([['pg_monitor', '7MB', 'a,b']]);
  expect(await client.rows(show)).toEqual([['postgres', '8MB', 'c']]);
  await client.rows('reset role; reset search_path');
  expect(await other.rows(show)).toEqual([['pg_monitor', '7MB', 'a,b']]);
  expect(await client.rows(show)).toEqual([['pg_monitor', '8MB', 'a,b']]);
  expect(await metric(PINS)).toBe(0);
});

test("a client's timeout and isolation level do not disturb the next client", async () => {
  const pooler = await servePooler(undefined, FOLLOW);
  const [hasty, other] = [await pooler.login(), await pooler.login()];
  await hasty.rows(
    'set session characteristics as transaction isolation level serializable, read only, deferrable',
  );
  // A deferrable snapshot would wait for this transaction.
  const direct = await WireClient.login(sharedPostgres().port, pooler.db.name);
  await direct.rows('begin isolation level serializable; select txid_current()');
  await hasty.rows("set statement_timeout = '200ms'");
  expect(await other.value('select 1 from pg_sleep(0.3)')).toBe('1');
  await expect(hasty.rows('select 1')).rejects.toMatchObject({ code: '57014' });
  expect(await pooler.metric(PINS)).toBe(0);
});

test.each([
  ["timezone = 'Asia/Tokyo'", "select extract(epoch from '1970-01-02'::timestamptz)::int"],
  ["datestyle = 'ISO, DMY'", "select extract(month from '01/02/2025'::date)::int"],
  ['standard_conforming_strings = off', String.raw`select length('a\tb')`],
  ["client_encoding = 'LATIN1'", "select length('é')"],
])('a prepared statement keeps the meaning that it had before or after SET %s', async (setting, sql) => {
  const pooler = await servePooler(undefined, FOLLOW);
  const [client, other] = [await pooler.login(), await pooler.login()];
  const moveOn = () => pooler.run('select');
  const plain = await other.value(sql);
  for (const each of [client, other]) await each.ask(send.parse('before', sql), send.sync);
  await client.rows(`set ${setting}`);
  const changed = await client.value(sql);
  expect(changed).not.toBe(plain);
  await client.ask(send.parse('after', sql), send.sync);
  await moveOn();
  expect([await valueOf(client, 'before'), await valueOf(client, 'after')]).toEqual([plain, changed]);
  expect(await valueOf(other, 'before')).toBe(plain);
  await client.rows('reset all');
  await moveOn();
  expect([await valueOf(client, 'after'), await client.value(sql)]).toEqual([changed, plain]);
  expect(await pooler.metric(PINS)).toBe(0);
});

test("a statement that the server reads again under one client's settings does not serve another", async () => {
  const pooler = await servePooler('create table t (); insert into t default values', FOLLOW);
  const [client, other] = [await pooler.login({ TimeZone: 'UTC' }), await pooler.login({ TimeZone: 'UTC' })];
  const sql = "select extract(epoch from '1970-01-02'::timestamptz)::int from t";
  for (const each of [other, client]) await each.ask(send.parse('s', sql), send.sync);
  await client.rows("set timezone = 'Asia/Tokyo'; alter table t add n int");
  expect([await valueOf(client, 's'), await valueOf(other, 's')]).toEqual(['54000', '86400']);
});

test("on a schema target, a client's search_path follows it, and a reset returns to the schema", async () => {
  const { login, values, metric } = await serveSchemas(FOLLOW);
  const [client, same, other] = [
    await login('legacy.t_1'),
    await login('legacy.t_1'),
    await login('legacy.t_2'),
  ];
  await client.rows('set search_path = t_3');
  const whoOfEach = async () => [await client.value(WHO), await same.value(WHO), await other.value(WHO)];
  expect(await whoOfEach()).toEqual(['t_3', 't_1', 't_2']);
  expect([await client.value(WHO), await client.value(WHO)]).toEqual(['t_3', 't_3']);
  expect(await values(WHO)).toEqual(['t_1', 't_2', 't_3']);
  await client.rows('reset search_path');
  expect(await whoOfEach()).toEqual(['t_1', 't_1', 't_2']);
  expect(await metric(PINS)).toBe(0);
});

test('settings outlast their backend, and a reload to `pin`', async () => {
  const pooler = await servePooler(undefined, FOLLOW);
  const client = await pooler.login();
  await client.rows("set work_mem = '7MB'");
  const pid = await client.value('select pg_backend_pid()');
  await pooler.call('POST', '/v1/connections/db/reconnect');
  await pooler.reload({ pool: { max: 1, settings: 'pin' } });
  expect(await client.rows(`select current_setting('work_mem'), pg_backend_pid() = ${pid}`)).toEqual([
    ['7MB', 'f'],
  ]);
  await client.rows('reset work_mem');
  await pooler.run('select');
  expect(await client.value('show work_mem')).not.toBe('7MB');
  expect(await pooler.metric(PINS)).toBe(0);
  await client.rows("set work_mem = '8MB'");
  expect(await pooler.metric(PINS, '"set"')).toBe(1);
});

test('under `pin`, a client that has sent only SETs holds no backend, and a wait for a pin names the setting', async () => {
  const pooler = await servePooler(undefined, {}, { waitTimeoutMs: 2000 });
  const clients = [await pooler.login(), await pooler.login(), await pooler.login()];
  for (const [n, client] of clients.entries()) {
    await client.ask(send.parse('', `set work_mem = '1${n}MB'`), ...run());
    await client.rows(`set application_name = 'app${n}'; set time zone 'Asia/Tokyo'`);
    expect(client.parameters.application_name).toBe(`app${n}`);
  }
  await clients[2]!.rows('set app.tenant = 7');
  expect(await (await pooler.login()).value("select current_setting('app.tenant', true)")).toBeNull();
  expect((await pooler.run('show work_mem')).rows).not.toEqual([['12MB']]);
  expect(await pooler.metric(PINS)).toBe(0);

  expect(await clients[0]!.value('show work_mem')).toBe('10MB');
  expect(await pooler.metric(PINS, '"set"')).toBe(1);
  expect(errorOf(await clients[1]!.ask(send.query('select')))).toMatchObject({
    C: '53300',
    M: expect.stringContaining('(1 for set) under pool.settings: pin'),
    H: expect.stringContaining('pool.settings: follow'),
  });
  expect((await pooler.run('select', { timeoutMs: 50 })).error.hint).toContain('pool.settings: follow');

  clients[0]!.write(send.terminate);
  expect(await clients[1]!.value('show work_mem')).toBe('11MB');
  clients[1]!.write(send.terminate);
  await eventually(async () => expect(await pooler.metric('pgfan_wire_pinned_clients')).toBe(0));
});
