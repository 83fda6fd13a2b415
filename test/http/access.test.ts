import { describe, expect, test } from 'vitest';
import { loadConfig } from '../../src/config/load.js';
import { createDatabase } from '../support/postgres.js';
import { serve, serveForFile } from '../support/service.js';
import { callerAt, finding, secretOf, token } from './tokens.js';

const db = await createDatabase('create table t (n int)');
const connections = [
  { name: 'eu1', dsn: db.dsn, groups: ['shards', 'eu'] },
  { name: 'eu2', dsn: db.dsn, groups: ['shards', 'eu'] },
  { name: 'us1', dsn: db.dsn, groups: ['shards', 'us'] },
  { name: 'tenant', dsn: db.dsn, ...finding(db.name) },
  { name: 'broken', dsn: db.dsn, discover: { sql: 'select 1/0' } },
];
const tokens = [
  token('reader', 'read', ['eu']),
  token('writer', 'write', ['eu']),
  token('warden', 'admin', ['eu']),
  token('root', 'admin'),
];
const anonymous = await serveForFile({ connections, auth: { tokens } });
await anonymous.service.gateway.fleet.whenReady();
const as = (name: string) => callerAt(anonymous.url, name);

const ROUTES = [
  'POST /v1/query',
  'POST /v1/jobs',
  'GET /v1/jobs',
  'POST /v1/jobs/wait',
  'POST /v1/sessions',
  'GET /v1/sessions',
  'GET /v1/connections',
  'GET /v1/servers',
  'GET /v1/connections/eu1',
  'PATCH /v1/connections/eu1',
  'PUT /v1/connections/eu1',
  'DELETE /v1/connections/eu1',
  'GET /v1/notices',
  'GET /metrics',
  'GET /openapi.json',
  'GET /no/such/route',
];
const JOB_ROUTES = [
  'GET /v1/jobs/ID',
  'GET /v1/jobs/ID/results',
  'GET /v1/jobs/ID/notices',
  'POST /v1/jobs/ID/cancel',
  'POST /v1/jobs/ID/retry',
  'DELETE /v1/jobs/ID',
];
const SESSION_ROUTES = ['GET /v1/sessions/ID', 'GET /v1/sessions/ID/notifications', 'DELETE /v1/sessions/ID'];

describe('a token', () => {
  test.each([...ROUTES, ...JOB_ROUTES, ...SESSION_ROUTES])('is needed for %s', async (route) => {
    const [method, path] = route.split(' ');
    const secret = secretOf('root');
    for (const authorization of ['', secret, `Basic ${secret}`, `Bearer ${secret}x`, 'Bearer secret-of-']) {
      const answer = await anonymous.call(method, path, undefined, { headers: { authorization } });
      expect(answer).toMatchObject({
        status: 401,
        headers: { 'www-authenticate': 'Bearer' },
        body: { code: 'unauthorized' },
      });
      expect(answer.text).not.toContain('secret');
    }
  });

  test('is not needed for /healthz and /readyz', async () => {
    expect((await anonymous.call('GET', '/healthz')).body).toEqual({ status: 'ok' });
    expect((await anonymous.call('GET', '/readyz')).body).toEqual({ status: 'ready' });
  });

  test('works under any Host and Origin, and with the scheme in any case', async () => {
    const headers = {
      authorization: `bearer ${secretOf('reader')}`,
      host: 'a.test',
      origin: 'http://b.test',
    };
    expect((await anonymous.call('GET', '/v1/jobs', undefined, { headers })).status).toBe(200);
  });
});

describe.each(['reader', 'writer', 'warden'])('for %s, whose targets are eu', (name) => {
  const { call, query } = as(name);
  const sql = 'select 1';

  test('groups and globs hold its own targets alone', async () => {
    for (const targets of ['*', 'shards', '???']) {
      expect((await query({ targets, sql })).results.map(({ target }) => target)).toEqual(['eu1', 'eu2']);
    }
    const listing = await call('GET', '/v1/connections');
    expect(listing.body.connections.map((each) => each.name)).toEqual(['eu1', 'eu2']);
    expect(listing.text).not.toMatch(/us1|tenant|broken/);
  });

  test('every field and route answers for a foreign name as for one that does not exist', async () => {
    const job = (await call('POST', '/v1/jobs', { targets: 'eu1', sql })).body.id;
    await call('POST', '/v1/jobs/wait', { ids: [job] });
    const session = (await call('POST', '/v1/sessions', { targets: 'eu1' })).body.id;
    const requestsFor = (target: string): [string, string, object?][] => [
      ...[
        { targets: target, sql },
        { targets: ['eu1', target], sql },
        { targets: '*', exclude: target, sql },
        { perTarget: { [target]: { sql } } },
        { targets: 'eu1', sql, perTarget: { [target]: { sql } } },
        { session, targets: target, sql },
        { targets: 'eu1', sql, reduce: { on: target, sql } },
      ].flatMap((body): [string, string, object][] => [
        ['POST', '/v1/query', body],
        ['POST', '/v1/jobs', body],
      ]),
      ['POST', `/v1/jobs/${job}/retry`, { targets: target }],
      ['POST', '/v1/sessions', { targets: target }],
      ['POST', '/v1/sessions', { targets: '*', exclude: target }],
      ['GET', `/v1/connections/${target}`],
      ['PATCH', `/v1/connections/${target}`, { notices: { log: 'off' } }],
      ['DELETE', `/v1/connections/${target}`],
      ['GET', `/v1/notices?targets=${target}`],
    ];
    const answersFor = (target: string) =>
      Promise.all(
        requestsFor(target).map(async (request) => (await call(...request)).text.replaceAll(target, 'NAME')),
      );

    const forNothing = await answersFor('nowhere');
    for (const text of forNothing)
      expect(JSON.parse(text)).toMatchObject({ status: 404, code: 'unknown_target' });
    for (const foreign of ['us1', 'tenant', `tenant.${db.name}`, 'broken', 'broken.x'])
      expect(await answersFor(foreign)).toEqual(forNothing);
    for (const targets of ['us', 'us*', 'tenant.*', 'broken.*'])
      expect((await call('POST', '/v1/query', { targets, sql })).status).toBe(404);
    await call('DELETE', `/v1/sessions/${session}`);
  });
});

describe('access', () => {
  const INSERT = 'insert into t values (1)';

  test('a read token writes nothing, however it asks', async () => {
    const { call, run } = as('reader');
    const attempts: [unknown, object, string][] = [
      [INSERT, {}, '25006'],
      [INSERT, { readOnly: false }, '25006'],
      [INSERT, { dryRun: true }, '25006'],
      [INSERT, { transaction: false }, '25006'],
      [INSERT, { settings: { default_transaction_read_only: 'off', transaction_read_only: 'off' } }, '25006'],
      ['select 1', { targets: 'eu1', perTarget: { eu1: { sql: INSERT } } }, '25006'],
      [`commit; ${INSERT}`, {}, '2D000'],
      [['commit', INSERT], {}, '2D000'],
      [[`select 1; commit; ${INSERT}`], {}, '42601'],
      [`do $$ begin commit; ${INSERT}; end $$`, { transaction: false }, '2D000'],
    ];
    for (const [sql, more, code] of attempts) expect((await run(sql, more)).error.code).toBe(code);
    // Some versions of Postgres let this through, and the rollback undoes it.
    await run(`reset transaction_read_only; ${INSERT}`);
    expect((await call('POST', '/v1/query', { targets: 'eu1', sql: INSERT, once: 'k' })).status).toBe(403);

    const job = (await call('POST', '/v1/jobs', { targets: 'eu1', sql: INSERT })).body.id;
    expect((await call('GET', `/v1/jobs/${job}/results`)).body.results[0].error.code).toBe('25006');
    const session = (await call('POST', '/v1/sessions', { targets: 'eu1' })).body.id;
    expect((await run(INSERT, { session })).error.code).toBe('25006');
    await run(`reset transaction_read_only; ${INSERT}`, { session });
    expect((await run('commit', { session })).error.code).toBe('2D000');
    await call('DELETE', `/v1/sessions/${session}`);
    expect(await db.query('table t')).toEqual([]);

    expect((await as('writer').run(INSERT, { targets: 'eu1' })).status).toBe('ok');
    expect(await db.query('delete from t returning n')).toEqual([{ n: 1 }]);
  });

  test.each([
    ['POST', '/v1/query', { targets: 'eu1', sql: '', notices: { log: 'warning' } }],
    ['POST', '/v1/jobs', { targets: 'eu1', sql: '', notices: { log: 'OFF' } }],
    ['PATCH', '/v1/connections/eu1', { notices: { log: 'debug' } }],
    ['PUT', '/v1/connections/eu1', { dsn: db.dsn }],
    ['DELETE', '/v1/connections/eu1', undefined],
  ])('%s %s with %j is for admins', async (method, path, body) => {
    for (const name of ['reader', 'writer'])
      expect(await as(name).call(method, path, body)).toMatchObject({
        status: 403,
        body: { code: 'forbidden' },
      });
  });

  test('only an admin takes notices, or their fields, out of the log', async () => {
    const raise = `do $$ begin raise notice 'hello' using detail = 'more'; end $$`;
    const loggedFor = async (name: string, notices: object) => {
      const { id } = await as(name).query({ targets: 'eu1', sql: raise, notices });
      return (await anonymous.logged()).filter(({ queryId }) => queryId === id).map(({ detail }) => detail);
    };
    expect(await loggedFor('writer', { verbosity: 'terse', client: 'off' })).toEqual(['more']);
    expect(await loggedFor('warden', { verbosity: 'terse' })).toEqual([undefined]);
    expect(await loggedFor('warden', { log: 'off' })).toEqual([]);
  });
});

describe.each(['reader', 'root'])("what is the writer's does not exist for %s", (name) => {
  const [owner, stranger] = [as('writer'), as(name)];
  const answerOf = async (route: string, id: string) => {
    const [method, path] = route.replace('ID', id).split(' ');
    const { status, text } = await stranger.call(method, path);
    return [status, text.replaceAll(id, 'ID')];
  };

  test('a job, and its Idempotency-Key', async () => {
    const submit = (caller: typeof owner, sql: string) =>
      caller.call('POST', '/v1/jobs', { targets: 'eu1', sql }, { headers: { 'idempotency-key': name } });
    const { id } = (await submit(owner, 'select pg_sleep(60)')).body;
    for (const route of JOB_ROUTES)
      expect(await answerOf(route, id)).toEqual([404, (await answerOf(route, 'a-0'))[1]]);
    expect((await stranger.call('POST', '/v1/jobs/wait', { ids: [id] })).body.gone).toEqual([id]);
    expect((await stranger.call('GET', '/v1/jobs')).text).not.toContain(id);
    const other = await submit(stranger, 'select 2');
    expect([other.status, other.body.id === id]).toEqual([202, false]);

    expect((await owner.call('GET', `/v1/jobs/${id}`)).body.status).toMatch(/queued|running/);
    expect((await owner.call('DELETE', `/v1/jobs/${id}`)).status).toBe(204);
  });

  test('a session', async () => {
    const { id } = (await owner.call('POST', '/v1/sessions', { targets: 'eu1' })).body;
    for (const route of SESSION_ROUTES)
      expect(await answerOf(route, id)).toEqual([404, (await answerOf(route, 'a-0'))[1]]);
    for (const path of ['/v1/query', '/v1/jobs'])
      expect((await stranger.call('POST', path, { session: id, sql: '' })).body.code).toBe('unknown_session');
    expect((await stranger.call('GET', '/v1/sessions')).body.sessions).toEqual([]);
    expect((await owner.call('DELETE', `/v1/sessions/${id}`)).status).toBe(204);
  });
});

test('after a reload, a session and a retry have only the rights that their token still has', async () => {
  const settings = (...tokens: object[]) => ({
    connections: connections.slice(0, 3),
    auth: { tokens },
    log: { level: 'silent' },
  });
  const { url, service, call: callAnonymously } = await serve(settings(token('app', 'write')));
  const reload = (...tokens: object[]) =>
    service.reload(loadConfig({ document: settings(...tokens), env: {} }));
  const { call, query, run } = callerAt(url, 'app');
  const session = (await call('POST', '/v1/sessions', { targets: ['eu1', 'us1'] })).body.id;
  await query({ session, sql: 'listen news' });
  const job = (await call('POST', '/v1/jobs', { targets: 'us1', sql: 'select 1/0' })).body.id;
  await call('POST', '/v1/jobs/wait', { ids: [job] });
  await db.query('notify news');
  await query({ session, sql: 'select 1' });

  reload(token('app', 'read', ['eu']));
  expect((await call('POST', '/v1/query', { session, targets: 'us1', sql: '' })).status).toBe(404);
  expect((await run('insert into t values (1)', { session })).error.code).toBe('25006');
  expect((await call('POST', `/v1/jobs/${job}/retry`)).body.code).toBe('unknown_target');
  const { notifications } = (await call('GET', `/v1/sessions/${session}/notifications`)).body;
  expect(notifications.map(({ target }) => target)).toEqual(['eu1']);

  expect(() => reload()).toThrow('every caller would be an admin');
  expect((await callAnonymously('GET', '/v1/jobs')).status).toBe(401);
  reload(token('other', 'read'));
  expect((await call('GET', '/v1/jobs')).status).toBe(401);
  expect(await callerAt(url, 'other').metric('pgfan_sessions')).toBe(0);
});
