import pg from 'pg';
import { expect, onTestFinished, test } from 'vitest';
import { jobsOf } from '../support/jobs.js';
import { servePooler } from '../support/pooler.js';
import { createDatabase, sharedPostgres } from '../support/postgres.js';
import { eventually, serve } from '../support/service.js';
import { errorOf, send, WireClient } from '../support/wire-client.js';

const CONNECTION = { pool: { max: 4 }, groups: ['all'] };
const WIRE = { users: [{ name: 'postgres', admin: true }] };
const SLEEPING = "wait_event = 'PgSleep'";

test('clients are served, and may log in, for as long as a job is finishing', async () => {
  const pooler = await servePooler('create extension dblink; create table t (n int)', CONNECTION, WIRE);
  const { db, dsn, port, login, service } = pooler;
  const gate = new pg.Client(db.dsn);
  await gate.connect();
  onTestFinished(() => gate.end());
  await gate.query('select pg_advisory_lock(1)');
  const [client, group] = [await login(), await WireClient.login(port, 'all')];
  await client.rows('listen news');
  await jobsOf(pooler).submit({
    sql: [
      'select pg_advisory_lock(1)',
      `insert into t select n from dblink('${dsn}', 'select 7') as r (n int)`,
    ],
  });
  await pooler.untilBackend("wait_event = 'advisory'");

  const closed = service.close(60_000);
  expect((await pooler.call('POST', '/v1/query', { targets: 'db', sql: 'select 1' })).status).toBe(503);
  for (const each of [client, group, await login()]) expect(await each.value('select 1')).toBe('1');
  await gate.query('select pg_advisory_unlock(1)');
  for (const each of [client, group]) expect(errorOf(await each.untilClosed())).toMatchObject({ C: '57P01' });
  await closed;
  expect(await db.query('select n from t')).toEqual([{ n: 7 }]);
});

test.each([1, 2])(
  'with %i processes, only the pin that keeps a job from its backend is ended',
  async (processes) => {
    const { dsn, query } = await createDatabase('create table t (n int)');
    const { host, port } = sharedPostgres();
    const api = await serve({
      processes,
      connections: [{ name: 'db', dsn }],
      servers: [{ host, port, maxConnections: 2 }],
      wire: { port: 0, auth: 'trust' },
    });
    const login = () => WireClient.login(api.service.wirePort!, 'db');
    const [pinned, busy] = [await login(), await login()];
    await pinned.rows('listen news');
    await busy.rows('listen news; begin');
    await jobsOf(api).submit({ targets: 'db', sql: 'insert into t values (1)' });
    const closed = api.service.close(60_000);
    expect(errorOf(await pinned.untilClosed())).toMatchObject({ C: '57P01' });
    await eventually(async () => expect(await query('table t')).toEqual([{ n: 1 }]));
    await busy.rows('commit');
    await closed;
  },
);

test('after that, logins are refused, but cancels and admins arrive to the end', async () => {
  const { port, login, service, untilBackend } = await servePooler(undefined, CONNECTION, WIRE);
  const [idle, busy] = [await login(), await login()];
  const answer = busy.ask(send.query('select pg_sleep(60)'));
  await untilBackend(SLEEPING);
  const closed = service.close(60_000);
  await idle.untilClosed();

  await expect(login()).rejects.toMatchObject({ code: '57P03' });
  const admin = await WireClient.login(port, 'pgfan');
  expect((await admin.rows('show clients')).map((row) => row[2])).toEqual(['db', 'pgfan']);
  await busy.cancel();
  expect(errorOf(await answer)).toMatchObject({ C: '57014' });
  await closed;
  expect(errorOf(await admin.untilClosed())).toMatchObject({ C: '57P01' });
  await expect(login()).rejects.toMatchObject({ code: 'ECONNREFUSED' });
});

test('a transaction still has a moment to commit when jobs have used up the drain', async () => {
  const pooler = await servePooler('create table t (n int)', CONNECTION);
  const [idle, busy] = [await pooler.login(), await pooler.login()];
  await busy.rows('begin; insert into t values (1)');
  await jobsOf(pooler).submit({ sql: 'select pg_sleep(60)' });
  await pooler.untilBackend(SLEEPING);
  const closed = pooler.service.close(1000);
  await idle.untilClosed();
  await busy.rows('commit');
  await closed;
  expect(await pooler.db.query('select n from t')).toEqual([{ n: 1 }]);
});
