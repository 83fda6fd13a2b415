import { expect, test } from 'vitest';
import { servePooler } from '../support/pooler.js';
import { eventually } from '../support/service.js';
import { errorOf, rowsOf, send, typesOf } from '../support/wire-client.js';

const MEMORY = "select current_setting('work_mem') = '7MB'";
const ZONE = "select current_setting('timezone') = 'Asia/Tokyo'";
const SETUP = `create table t (n int); create extension dblink;
  create function travel() returns text language sql as $$ select set_config('timezone', 'Asia/Tokyo', false) $$`;

/** The reason, SQL that makes the state, and SQL that tells whether it is there. */
const STATES = [
  ['set', "set work_mem = '7MB'", MEMORY],
  ['set', 'select travel()', ZONE],
  ['set', 'select travel(); reset work_mem', ZONE],
  ['set_config', "select set_config('work_mem', '7MB', false)", MEMORY],
  ['temporary', 'create temp table mine ()', "select to_regclass('mine') is not null"],
  ['prepare', 'prepare mine as select 1', 'select count(*) > 0 from pg_prepared_statements'],
  ['listen', 'listen news', 'select count(*) > 0 from pg_listening_channels()'],
  [
    'advisory_lock',
    'select pg_advisory_lock(8)',
    "select count(*) > 0 from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()",
  ],
  [
    'held_cursor',
    'declare mine cursor with hold for select 1',
    "select count(*) > 0 from pg_cursors where name = 'mine'",
  ],
  ['unsure', "do $$ begin set work_mem = '7MB'; end $$", MEMORY],
  [
    'unsure',
    "select dblink_connect('mine', format('host=127.0.0.1 user=postgres port=%s', inet_server_port()))",
    'select dblink_get_connections() is not null',
  ],
] as const;

test.each(['discard', 'none'])(
  'state pins its client, and is gone afterwards with reset: %s',
  async (reset) => {
    const pooler = await servePooler(SETUP, { pool: { max: 1, reset } });
    const next = await pooler.login();
    for (const [reason, make, probe] of STATES) {
      const pins = () => pooler.metric('pgfan_wire_pins_total', `"${reason}"`);
      const before = await pins();
      const client = await pooler.login();
      await client.rows('select');
      const extended = reset === 'none' && !make.includes('; reset');
      const messages = extended
        ? [send.parse('', make), send.bind(), send.execute(), send.sync]
        : [send.query(make)];
      expect(errorOf(await client.ask(...messages)), make).toBeUndefined();
      const seenByNext = next.value(probe);
      await pooler.untilWaiting(1);
      expect(await client.value(probe), make).toBe('t');
      expect([await pins(), await pooler.metric('pgfan_wire_pinned_clients')], make).toEqual([before + 1, 1]);
      client.write(send.terminate);
      expect(await seenByNext, make).toBe('f');
    }
    expect(await pooler.metric('pgfan_wire_pinned_clients')).toBe(0);
  },
);

test('what ends with its transaction does not pin', async () => {
  const pooler = await servePooler(SETUP);
  const [client, other] = [await pooler.login(), await pooler.login()];
  await client.ask(send.parse('mine', 'select 1'), send.sync);
  for (const sql of [
    "begin; set transaction read only; set local timezone = 'Asia/Tokyo'; set constraints all deferred; commit",
    "select set_config('work_mem', '7MB', true), pg_advisory_xact_lock(8)",
    'begin; declare c cursor for select 1; commit',
    "update t set n = 1; select 'set x = 1' -- listen",
    'grant execute on function travel to public',
    'deallocate mine',
    'notify news',
    'discard all',
  ]) {
    await client.rows(sql);
    expect(await pooler.metric('pgfan_wire_pins_total'), sql).toBe(0);
    expect(await other.value(MEMORY)).toBe('f');
  }
});

test('SQL can execute a statement that was prepared by the protocol', async () => {
  const pooler = await servePooler();
  const client = await pooler.login();
  await client.ask(send.parse('mine', 'select $1::int + 1'), send.sync);
  expect(await client.value('execute mine(1)')).toBe('2');
  const run = [send.bind(), send.describe('P'), send.execute(), send.sync];
  expect(rowsOf(await client.ask(send.parse('', 'execute mine(2)'), ...run))).toEqual([['3']]);
  expect(rowsOf(await client.ask(send.bind('mine', ['3']), send.execute(), send.sync))).toEqual([['4']]);
  expect(await pooler.metric('pgfan_wire_pins_total', '"prepare"')).toBe(1);
});

test('a listening client gets notifications while it is idle', async () => {
  const { db, login } = await servePooler();
  const client = await login();
  await client.rows('listen news; reset all');
  await db.query("notify news, 'extra'");
  expect((await client.until('A')).at(-1)!.body.toString()).toContain('news\0extra');
});

test('an extended COPY as libpq sends it frees its backend, and stays in step if it fails', async () => {
  const pooler = await servePooler(SETUP);
  const client = await pooler.login();
  const copy = async (data: string) => {
    client.write(send.parse('', 'copy t from stdin'), send.bind(), send.execute(), send.sync);
    await client.until('G');
    return typesOf(await client.ask(send.copyData(data), send.copyDone, send.sync));
  };
  expect(await copy('1\n')).toBe('CZ');
  expect((await pooler.run('select * from t')).rowCount).toBe(1);
  expect(await copy('bad\n')).toBe('EZ');
  expect(await client.value('select count(*) from t')).toBe('1');
  await eventually(async () => expect(await pooler.metric('pgfan_wire_pins_total', '"unsure"')).toBe(1));
});

test('a query inside an unsynced batch leaves no transaction for the next client', async () => {
  const { login } = await servePooler(SETUP);
  const [client, next] = [await login(), await login()];
  await client.ask(
    send.parse('', 'insert into t values (1)'),
    send.bind(),
    send.execute(),
    send.query('select 1'),
  );
  await client.ask(send.sync);
  client.write(send.terminate);
  expect(await next.value('select txid_current_if_assigned() is null')).toBe('t');
});
