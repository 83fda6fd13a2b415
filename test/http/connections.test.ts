import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { freePort } from '../../src/local-postgres/free-port.js';
import { gatesIn } from '../support/jobs.js';
import { createDatabase, queryOnce, startPostgres } from '../support/postgres.js';
import { tempFolder } from '../support/process.js';
import { activeQueries, eventually, serve } from '../support/service.js';
import { callerAt, finding, token } from './tokens.js';

const [db, other] = await Promise.all([createDatabase(), createDatabase()]);
const RAISE = `do $$ begin raise notice 'n'; raise warning 'w'; end $$`;
const WHERE = 'select current_database()';

test('GET shows settings and pools, and nothing of a DSN', async () => {
  const dsn = db.dsn.replace('@', ':hunter2@');
  const { call, run, service } = await serve({
    connections: [
      { name: 'a', dsn, groups: ['g'], notices: { log: 'warning' }, pool: { max: 2 } },
      { name: 'tenant', dsn, ...finding(other.name) },
      { name: 'broken', dsn, discover: { sql: 'select 1/0' } },
    ],
  });
  await service.gateway.fleet.whenReady();
  await run('select 1', { targets: 'a' });
  const { body, text } = await call('GET', '/v1/connections');
  expect(body).toMatchObject({
    connections: [
      { name: 'a', groups: ['g'], notices: { log: 'warning', client: 'notice' }, pool: { max: 2, open: 1 } },
      { name: `tenant.${other.name}`, discoveredBy: 'tenant' },
      { name: 'broken' },
    ],
    discovery: [
      { name: 'tenant', discover: { targets: 1 } },
      { name: 'broken', discover: { targets: null, error: { code: '22012' } } },
    ],
  });
  expect(text).not.toMatch(/hunter2|postgres|127\.0\.0\.1/);
  expect((await call('GET', '/v1/connections/a')).body.groups).toEqual(['g']);
  expect((await call('GET', '/v1/connections/g')).body.code).toBe('unknown_target');
});

test("the servers are those of the caller's targets, and only an admin learns their addresses", async () => {
  const { hostname: host, port } = new URL(db.dsn);
  const closed = await freePort();
  const { url } = await serve({
    connections: [
      { name: 'a', dsn: db.dsn },
      { name: 'b', dsn: other.dsn },
      { name: 'gone', dsn: `postgres://app@127.0.0.1:${closed}/app` },
    ],
    servers: [{ host, port: Number(port), maxConnections: 1 }],
    auth: { tokens: [token('root', 'admin'), token('reader', 'read', ['a'])] },
  });
  const [root, reader] = [callerAt(url, 'root'), callerAt(url, 'reader')];
  await root.query({ targets: 'gone', sql: 'select 1' });
  const { id } = (await root.call('POST', '/v1/jobs', { targets: 'b', sql: 'select pg_sleep(60)' })).body;
  const full = { maxConnections: 1, open: 1, busy: 1, full: true, down: false };
  await eventually(async () =>
    expect((await root.call('GET', '/v1/servers')).body.servers).toMatchObject([
      { ...full, address: `${host}:${port}`, connections: ['a', 'b'] },
      {
        connections: ['gone'],
        maxConnections: null,
        down: true,
        error: expect.stringContaining(`${closed}`),
      },
    ]),
  );
  expect((await reader.call('GET', '/v1/servers')).body).toEqual({
    servers: [{ ...full, connections: ['a'] }],
  });
  await root.call('POST', `/v1/jobs/${id}/cancel`);
});

test('PATCH holds from the next query, on the server too, and leaves a running one alone', async () => {
  const { call, run, logged } = await serve({ connections: [{ name: 'a', dsn: db.dsn, pool: { max: 1 } }] });
  const gate = await gatesIn(db);
  const running = run(`${gate.sql()}; ${RAISE}`);
  await gate.reached();
  const { body } = await call('PATCH', '/v1/connections/a', { notices: { log: 'WARNING', client: 'off' } });
  expect(body.notices).toEqual({ log: 'warning', client: 'off', verbosity: 'default' });
  await gate.open();

  expect((await running).notices).toHaveLength(2);
  expect(await run(`${RAISE}; show client_min_messages`)).toMatchObject({ notices: [], rows: [['warning']] });
  expect((await logged()).map(({ msg }) => msg)).toEqual(['n', 'w', 'w']);
});

test('PUT adds and replaces, DELETE drops, and work that was accepted runs where it was sent', async () => {
  const { call, run } = await serve({
    connections: [{ name: 'a', dsn: other.dsn }],
    defaults: { pool: { max: 1 } },
  });
  const put = (dsn: string) => call('PUT', '/v1/connections/b', { dsn, groups: ['g'] });
  expect(await put(db.dsn)).toMatchObject({ status: 201, body: { name: 'b', pool: { max: 1 } } });
  await call('PATCH', '/v1/connections/b', { notices: { log: 'off' } });
  expect(await put(db.dsn)).toMatchObject({ status: 200, body: { notices: { log: 'notice' } } });

  const gate = await gatesIn(db);
  const running = run(`${gate.sql()}; ${WHERE}`, { targets: 'g' });
  await gate.reached();
  const queued = (await call('POST', '/v1/jobs', { targets: 'b', sql: WHERE })).body.id;
  expect((await put(other.dsn)).status).toBe(200);
  expect((await run(WHERE, { targets: 'b' })).rows).toEqual([[other.name]]);
  expect((await call('DELETE', '/v1/connections/b')).status).toBe(204);
  expect((await call('POST', '/v1/query', { targets: 'b', sql: '' })).status).toBe(404);
  expect((await call('DELETE', '/v1/connections/b')).status).toBe(404);
  expect(await activeQueries(db)).toHaveLength(1);
  await gate.open();

  expect((await running).rows).toEqual([[db.name]]);
  expect((await call('GET', `/v1/jobs/${queued}/results`)).body.results[0].rows).toEqual([[db.name]]);
  const backends = `select from pg_stat_activity where application_name = 'pgfan' and datname = any($1)`;
  await eventually(async () => expect(await db.query(backends, [[db.name, other.name]])).toEqual([]));
});

test('PUT refuses local files, sockets, bad values and names in use, without quoting the DSN', async () => {
  const { call } = await serve({
    connections: [
      { name: 'a', dsn: db.dsn, groups: ['g'] },
      { name: 'tenant', dsn: db.dsn, ...finding(db.name) },
      { name: 'tenant.special', dsn: db.dsn },
    ],
  });
  const folder = tempFolder();
  const dsn = db.dsn.replace('@', ':hunter2@');
  const files = ['passfile', 'sslrootcert', 'sslcert', 'sslkey', 'sslcrl', 'service'];
  const refused: [string, object, number, string][] = [
    ...files.map((key): [string, object, number, string] => [
      'b',
      { dsn: `${dsn}?${key}=${folder}/x` },
      400,
      'local file',
    ]),
    ['b', { dsn: `host=${folder} user=app password=hunter2` }, 400, 'Unix socket'],
    ['b', { dsn: 'user=app password=hunter2' }, 400, 'TCP host'],
    ['b', { dsn: 'host=127.0.0.1 password=hunter2' }, 400, 'must name a user'],
    ['b', { dsn: 'password=a hunter2' }, 400, 'DSN'],
    ['b', { dsn: '' }, 400, 'dsn: '],
    ['b', { dsn, pool: { max: 0 } }, 400, 'pool.max: must be a whole number from 1'],
    ['b', { dsn, name: 'c' }, 400, 'name: is not a known field'],
    ['b*', { dsn }, 400, 'name: must be a name'],
    ['b'.repeat(2000), { dsn }, 400, 'length'],
    ['g', { dsn }, 409, '"g" is already'],
    ['b', { dsn, groups: ['a'] }, 409, '"a" is already'],
    ['tenant.new', { dsn }, 409, '"tenant.new" is already'],
  ];
  for (const [name, body, status, detail] of refused) {
    const answer = await call('PUT', `/v1/connections/${name}`, body);
    expect(answer.body).toMatchObject({ status, detail: expect.stringContaining(detail) });
    expect(answer.text).not.toContain('hunter2');
  }
  expect((await call('GET', '/v1/connections/b')).status).toBe(404);
  expect((await call('PUT', '/v1/connections/tenant.special', { dsn })).status).toBe(200);
});

test("a DSN from PUT gets none of the credentials that the file's would", async () => {
  const cluster = await startPostgres({
    hba: 'host all app 127.0.0.1/32 scram-sha-256\nhost all all 127.0.0.1/32 trust\nlocal all all trust',
  });
  onTestFinished(() => cluster.destroy());
  await queryOnce(
    cluster.dsn(),
    `set password_encryption = 'scram-sha-256'; create role app login password 'hunter2'`,
  );
  const passwordFile = join(tempFolder(), 'pgpass');
  writeFileSync(passwordFile, '*:*:*:app:hunter2\n', { mode: 0o600 });
  onTestFinished(() => void vi.unstubAllEnvs());
  vi.stubEnv('PGPASSFILE', passwordFile);
  vi.stubEnv('PGPASSWORD', 'hunter2');

  const dsn = `host=${cluster.host} port=${cluster.port} user=app dbname=postgres`;
  const { call, query } = await serve({ connections: [{ name: 'file', dsn }] });
  await call('PUT', '/v1/connections/bare', { dsn });
  await call('PUT', '/v1/connections/variable', { dsn: `${dsn} password=\${PGPASSWORD}` });
  await call('PUT', '/v1/connections/own', { dsn: `${dsn} password=hunter2` });
  const { results } = await query({ sql: 'select 1' });
  expect(results.map(({ status }) => status)).toEqual(['ok', 'error', 'error', 'ok']);
  expect(results[1].error.message).toContain('password');
});

test("an admin with some targets changes those alone, and cannot tell others' names from free ones", async () => {
  const { dsn } = db;
  const { url } = await serve({
    connections: [
      { name: 'eu1', dsn, groups: ['shards', 'eu'] },
      { name: 'us1', dsn, groups: ['us'] },
    ],
    auth: { tokens: [token('warden', 'admin', ['eu', 'lab-*'])] },
  });
  const put = (name: string, groups: string[]) =>
    callerAt(url, 'warden').call('PUT', `/v1/connections/${name}`, { dsn, groups });
  for (const groups of [[], ['eu'], ['us']]) {
    const [taken, free] = [await put('us1', groups), await put('us9', groups)];
    expect([taken.status, taken.text]).toEqual([403, free.text.replace('us9', 'us1')]);
  }
  expect((await put('lab-1', ['us'])).status).toBe(403);
  expect((await put('lab-1', ['shards'])).status).toBe(403);
  expect((await put('lab-1', ['eu'])).status).toBe(201);
  expect((await put('eu1', ['eu', 'us'])).status).toBe(403);
  expect((await put('eu1', ['eu', 'shards'])).status).toBe(200);
});
