import { setImmediate as nextTurn } from 'node:timers/promises';
import { beforeEach, describe, expect, onTestFinished, test } from 'vitest';
import { loadConfig } from '../../src/config/load.js';
import { ANYONE } from '../../src/gateway/caller.js';
import { directly, nothingHeld, notSent, proxyTo } from '../faults/support.js';
import { createDatabase } from '../support/postgres.js';
import { activeQueries, eventually, serve } from '../support/service.js';

const directory = await createDatabase();
const [one, two] = [(await createDatabase()).name, (await createDatabase()).name].sort() as [string, string];

const list = (...names: (string | null)[]) =>
  directory.query('with gone as (delete from tenants) insert into tenants select unnest($1::text[])', [
    names,
  ]);
const breakList = () => directory.query('alter table tenants rename to hidden');
const mendList = () => directory.query('alter table hidden rename to tenants');

beforeEach(async () => {
  await directory.query('drop table if exists tenants, hidden; create table tenants (name text)');
});

const tenant = {
  name: 'tenant',
  dsn: directory.dsn,
  groups: ['fleet'],
  discover: { sql: 'table tenants', everyMs: 100 },
};
const plain = { name: 'plain', dsn: directory.dsn };

async function serveTenants(connection: object = {}) {
  const pgfan = await serve({ connections: [{ ...tenant, ...connection }, plain] });
  await pgfan.service.gateway.fleet.whenReady();
  const select = (body: object) =>
    pgfan.call('POST', '/v1/query', { sql: 'select current_database()', ...body });
  /** The targets that ran, or the HTTP status of a refusal. */
  async function selected(targets: unknown, exclude?: unknown) {
    const { status, body } = await select({ targets, exclude });
    return status === 200 ? body.results.map(({ target }) => target) : status;
  }
  return { ...pgfan, selected };
}

test("each database is a target, sorted, with the entry's groups and settings", async () => {
  await list(two, one, one, null, '');
  const { query, selected, call } = await serveTenants({ notices: { log: 'warning' } });
  expect((await query({ targets: 'fleet', sql: 'select current_database()' })).results).toMatchObject([
    { target: `tenant.${one}`, rows: [[one]] },
    { target: `tenant.${two}`, rows: [[two]] },
  ]);
  expect(await selected('tenant', `tenant.${one}`)).toEqual([`tenant.${two}`]);
  expect(await selected('tenant.other')).toBe(404);
  expect((await call('GET', `/v1/connections/tenant.${one}`)).body).toMatchObject({
    groups: ['fleet'],
    notices: { log: 'warning' },
  });
});

test('refresh() waits for a listing that starts after the call, and callers at once share it', async () => {
  await list(one);
  const sql = 'select name from tenants, pg_advisory_xact_lock_shared(7)';
  const { service, selected } = await serveTenants({ discover: { sql, everyMs: '1h' } });
  const discovery = service.gateway.fleet.all[0]!.discovery!;
  const holder = await directly(directory.dsn);
  await holder.query('select pg_advisory_lock(7)');
  const stale = discovery.refresh();
  const waiting = `select from pg_stat_activity where datname = current_database() and wait_event = 'advisory'`;
  await eventually(async () => expect(await directory.query(waiting)).toHaveLength(1));
  await list(two);
  const fresh = discovery.refresh();
  expect(discovery.refresh()).toBe(fresh);
  await holder.query('select pg_advisory_unlock(7)');
  await Promise.all([stale, fresh]);
  expect(await selected('tenant')).toEqual([`tenant.${two}`]);

  await breakList();
  await discovery.refresh();
  expect(discovery.status.error).toMatchObject({ code: '42P01' });
});

test('a refresh that finds nothing new keeps the indexes, and a new order replaces them', async () => {
  await list(one, two);
  const sql = 'select name from tenants order by ctid';
  const { service, selected } = await serveTenants({ discover: { sql, everyMs: '1h' } });
  const { fleet } = service.gateway;
  const discovery = fleet.all[0]!.discovery!;
  const caller = { name: 'app', access: 'read', targets: ['fleet'] } as const;
  const index = fleet.visibleTo(caller);
  await discovery.refresh();
  expect(fleet.visibleTo(caller) === index).toBe(true);

  for (const names of [[two, one], [two], []]) {
    await list(...names);
    await discovery.refresh();
    expect(await selected('*')).toEqual([...names.map((name) => `tenant.${name}`), 'plain']);
  }
});

test('a long list appears whole and sorted, with the changes that were made while it was built', async () => {
  await list();
  const { service } = await serveTenants({ discover: { sql: 'table tenants', everyMs: '1h' } });
  const { fleet, servers, connections } = service.gateway;
  const discovery = fleet.all[0]!.discovery!;
  const names = Array.from({ length: 12_000 }, (_, index) => `d${(index * 7919) % 12_000}`);
  await list(...names);
  const refreshed = discovery.refresh();
  while (servers.registry.pools.size === 2) await nextTurn();
  expect(fleet.targets).toHaveLength(1);
  connections.setNotices(ANYONE, 'tenant', { log: 'off' });
  await refreshed;
  expect(fleet.targets.map(({ name }) => name)).toEqual([
    ...names.sort().map((name) => `tenant.${name}`),
    'plain',
  ]);
  expect(fleet.targets.filter(({ notices }) => notices.log !== 'off')).toHaveLength(1);

  await list(...names.map((name) => `${name}x`));
  void discovery.refresh();
  while (servers.registry.pools.size === 12_002) await nextTurn();
  connections.remove(ANYONE, 'tenant');
  await eventually(() => expect(servers.registry.pools.size).toBe(1));
});

test('a refresh adds and drops targets, lets running work finish, and closes what it dropped', async () => {
  await list(one);
  const pgfan = await serveTenants();
  const holder = await directly(directory.dsn.replace(directory.name, one));
  await holder.query('select pg_advisory_lock(1)');
  const running = pgfan.run('select pg_advisory_xact_lock(1)', { targets: 'tenant' });
  const backends = () =>
    directory.query(
      `select wait_event from pg_stat_activity where datname = $1 and application_name = 'pgfan'`,
      [one],
    );
  await eventually(async () => expect(await backends()).toEqual([{ wait_event: 'advisory' }]));

  await list(two);
  await eventually(async () =>
    expect((await pgfan.call('GET', `/v1/connections/tenant.${one}`)).status).toBe(404),
  );
  expect(await pgfan.selected('tenant')).toEqual([`tenant.${two}`]);
  await holder.query('select pg_advisory_unlock(1)');
  expect(await running).toMatchObject({ target: `tenant.${one}`, status: 'ok' });
  await eventually(async () => expect(await backends()).toEqual([]));
  await nothingHeld(pgfan);
});

test('a failed refresh keeps the last list and is reported, until one succeeds', async () => {
  await list(one);
  const { selected, metric, call } = await serveTenants();
  await breakList();
  await eventually(async () => expect(await metric('pgfan_discovery_failing')).toBe(1));
  expect(await selected('tenant')).toEqual([`tenant.${one}`]);
  expect((await call('GET', '/v1/connections/tenant')).body.discover).toMatchObject({
    targets: 1,
    error: { code: '42P01' },
  });

  await mendList();
  await list(one, two);
  await eventually(async () => expect(await selected('tenant')).toHaveLength(2));
  expect(await metric('pgfan_discovery_failing')).toBe(0);
});

describe('a list that has never loaded', () => {
  beforeEach(async () => void (await list(one), await breakList()));

  test('is one failed target in every selection that it could match', async () => {
    const { selected, query } = await serveTenants();
    for (const targets of [
      'tenant',
      'fleet',
      'tenant.*',
      'tenant.a',
      'ten*',
      '*x',
      'tenant.a?',
      ['tenant.a', 'tenant.b'],
    ])
      expect(await selected(targets), String(targets)).toEqual(['tenant']);
    expect(await selected('p*')).toEqual(['plain']);
    expect(await selected('tenants')).toBe(404);
    expect(await query({ sql: 'select' })).toMatchObject({
      status: 'partial',
      results: [notSent('42P01'), { status: 'ok' }],
    });
    expect((await query({ perTarget: { 'tenant.a': { sql: 'select' } } })).results).toMatchObject([
      { target: 'tenant', error: { message: expect.stringContaining('could not be listed') } },
    ]);
  });

  test('is excluded only by what would exclude all of it', async () => {
    const { selected } = await serveTenants();
    for (const exclude of ['tenant', 'fleet', 'tenant.*', 'te*'])
      expect(await selected('*', exclude), exclude).toEqual(['plain']);
    for (const exclude of ['tenant.a', 'tenant.a*', '*t'])
      expect(await selected('*', exclude), exclude).toEqual(['tenant', 'plain']);
  });

  test('never lets SQL that queued for it run in the database that lists them', async () => {
    const holder = await directly(directory.dsn);
    await holder.query('select pg_advisory_lock(1)');
    const { query, selected } = await serveTenants();
    const sql = 'select pg_advisory_xact_lock(1)';
    const answer = query({ targets: ['plain', 'tenant'], sql, concurrency: 1 });
    await eventually(async () => expect(await activeQueries(directory)).toContain(sql));
    await mendList();
    await eventually(async () => expect(await selected('tenant')).toEqual([`tenant.${one}`]));
    await holder.query('select pg_advisory_unlock(1)');
    expect((await answer).results).toMatchObject([{ status: 'ok' }, { status: 'error', sent: false }]);
  });
});

test('odd names stay names', async () => {
  const odd = `${one} a.b*?/'"=%41 \\ü\n`;
  await directory.query(`create database "${odd.replaceAll('"', '""')}"`);
  onTestFinished(
    async () => void (await directory.query(`drop database "${odd.replaceAll('"', '""')}" (force)`)),
  );
  const likeDsn = `host=127.0.0.1 dbname=${one}`;
  await list(odd, likeDsn);
  const { run, call } = await serveTenants();
  expect(await run('select current_database()', { targets: `tenant.${odd}` })).toMatchObject({
    target: `tenant.${odd}`,
    rows: [[odd]],
  });
  expect(await run('select', { targets: `tenant.${likeDsn}` })).toMatchObject(notSent('3D000'));
  expect((await call('GET', `/v1/connections/${encodeURIComponent(`tenant.${odd}`)}`)).status).toBe(200);
});

test('/readyz waits for the first attempt, good or bad, and for no connection added later', async () => {
  const proxy = await proxyTo();
  proxy.stall();
  const behindProxy = { ...tenant, dsn: proxy.dsn(directory.name) };
  await breakList();
  const { call, run, service } = await serve({ connections: [behindProxy] });
  const readiness = async () => (await call('GET', '/readyz')).status;
  expect([await readiness(), (await call('GET', '/healthz')).status]).toEqual([503, 200]);
  expect(await run('select')).toMatchObject({ target: 'tenant', ...notSent('08001') });
  proxy.resume();
  await eventually(async () => expect(await readiness()).toBe(200));

  proxy.stall();
  const connections = [behindProxy, { ...behindProxy, name: 'later' }];
  service.gateway.reconfigure(loadConfig({ document: { connections }, env: {} }));
  expect(await readiness()).toBe(200);
  proxy.resume();
});
