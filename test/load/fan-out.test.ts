// A load as a fan-out, its upload, and its command.
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { createClient } from '../../src/client/client.js';
import { pgfan, start } from '../cli/support.js';
import { PGBOUNCER, startPgBouncer } from '../support/pgbouncer.js';
import { createDatabase } from '../support/postgres.js';
import { tempFolder } from '../support/process.js';
import { eventually, serve, serveDatabase } from '../support/service.js';

const TABLE = 'create table t (id int primary key, v text)';
const FILE = 'id,v\n1,a\n2,b\n';
const MANY_ROWS = `id,v\n${Array.from({ length: 50_000 }, (_, id) => `${id},some text\n`).join('')}`;

async function tenants(dsnOf = (db: { dsn: string; name: string }) => db.dsn, more = {}) {
  const db = await createDatabase(`${TABLE}; create schema t_a; create schema t_b; create schema t_c;
    create table t_a.t (like t including all); create table t_b.t (like t including all)`);
  const discover = { kind: 'schemas', sql: `select unnest('{t_a,t_b,t_c}'::text[])`, searchPath: ['public'] };
  const api = await serve({ connections: [{ name: 'x', dsn: dsnOf(db), discover, ...more }] });
  await api.service.gateway.fleet.whenReady();
  const count = (schema: string) => `(select count(*)::int from ${schema}.t)`;
  const counts = async () => (await db.query(`select array[${['t_a', 't_b', 'public'].map(count)}] n`))[0].n;
  return { ...api, client: createClient({ url: api.url }), counts };
}

test('each schema target loads its own table, in waves, and once shares its keys with queries', async () => {
  const { client, call, counts } = await tenants();
  await client.query({ targets: 'x.t_a', sql: 'select 1', once: 'k' });
  const dry = await client.load({ targets: 'x.t_b', table: 't', once: 'k', dryRun: true }, FILE);
  expect([dry.results[0].rowCount, await counts()]).toEqual([2, [0, 0, 0]]);

  const waved = await client.load({ targets: '*', table: 't', waves: [['x.t_c'], '50%'] }, FILE);
  expect(waved.results.map(({ status }) => status)).toEqual(['skipped', 'skipped', 'error']);

  const headers = { 'content-type': 'application/x-www-form-urlencoded' };
  const { body } = await call('POST', '/v1/load?targets=x.t_a,x.t_b&table=t&once=k&waves=1', FILE, {
    headers,
  });
  expect(body.results).toMatchObject([{ alreadyApplied: true }, { status: 'ok', rowCount: 2 }]);
  expect((await client.query({ targets: 'x.t_b', sql: '', once: 'k' })).results[0].alreadyApplied).toBe(true);
  expect(await counts()).toEqual([0, 2, 0]);
});

test.skipIf(!PGBOUNCER)('it works behind PgBouncer', async () => {
  const bouncer = await startPgBouncer();
  onTestFinished(bouncer.stop);
  const { client, counts } = await tenants(({ name }) => bouncer.dsn(name), { pooler: 'transaction' });
  const request = { targets: ['x.t_a', 'x.t_b'], table: 't', onConflict: 'update', once: 'k' } as const;
  expect((await client.load(request, MANY_ROWS.replace('\n5,', '\nfive,'))).status).toBe('error');
  expect((await client.load(request, FILE)).status).toBe('ok');
  expect(await counts()).toEqual([2, 2, 0]);
});

test('a load shows in the activity, holds up no other target, and can be canceled', async () => {
  const { client, query, counts, service } = await tenants();
  const session = await client.sessions.open({ targets: 'x.t_a' });
  await session.query({ sql: 'begin; insert into t values (7)' });
  const loading = client.load({ targets: ['x.t_a', 'x.t_b'], table: 't' }, MANY_ROWS);
  await eventually(async () => expect(await counts()).toEqual([0, 50_000, 0]));
  const entry = (await client.activity.list()).activity.find(({ sql }) => sql === 'COPY t FROM STDIN');
  await client.activity.cancel(entry!.id);
  expect((await loading).results).toMatchObject([
    { status: 'canceled', safeToRetry: true },
    { status: 'ok' },
  ]);
  await session.close();
  expect((await query({ targets: 'x.t_a', sql: 'table t' })).results[0].rows).toEqual([]);
  await eventually(() => expect(service.gateway.uploads.disk.used).toBe(0));
});

test("a token's rights hold", async () => {
  const tokens = [
    { name: 'reader', token: 'a-token-that-only-reads', access: 'read' },
    { name: 'other', token: 'a-token-of-other-targets', access: 'write', targets: ['other*'] },
  ];
  const { url } = await serveDatabase(TABLE, {}, { auth: { tokens } });
  const codes = tokens.map(({ token }) =>
    createClient({ url, token })
      .load({ targets: 'db', table: 't' }, FILE)
      .catch(({ code }) => code),
  );
  expect(await Promise.all(codes)).toEqual(['forbidden', 'unknown_target']);
});

test('an upload that is too large, malformed or cut loads nothing, and leaves nothing', async () => {
  const limits = { loadBytes: '2MB', totalLoadBytes: '1MB' };
  const { url, db, call, service } = await serveDatabase(TABLE, {}, { limits });
  const { disk } = service.gateway.uploads;
  const load = (file: any) => createClient({ url }).load({ targets: 'db', table: 't' }, file);
  async function* endless(first: string, next: string) {
    for (yield first; ;) yield next.repeat(20_000);
  }
  await expect(load(endless(FILE, '\n'))).rejects.toMatchObject({
    status: 413,
    detail: expect.stringContaining('limits.loadBytes'),
  });
  await expect(load(endless(FILE, '1,a\n'))).rejects.toThrow('limits.totalLoadBytes');
  await expect(load(endless(`${FILE}3\n`, '1,a\n'))).rejects.toThrow('line 4 has 1 field');
  expect((await call('POST', '/v1/load?targets=db&table=t', Buffer.alloc(9e6))).status).toBe(413);

  async function* unreadable() {
    yield MANY_ROWS;
    await eventually(() => expect(disk.used).toBeGreaterThan(MANY_ROWS.length - 100));
    await expect(load(MANY_ROWS + MANY_ROWS.slice(5, 200_000))).rejects.toMatchObject({ status: 429 });
    throw new Error('the disk broke');
  }
  await eventually(() => expect(disk.used).toBe(0));
  await expect(load(unreadable())).rejects.toThrow('the disk broke');

  const socket = connect(Number(new URL(url).port), '127.0.0.1').resume();
  socket.end(
    `POST /v1/load?targets=db&table=t HTTP/1.1\r\nhost: localhost\r\ncontent-length: 99\r\n\r\n${FILE}`,
  );
  await once(socket, 'close');
  await eventually(() => expect(disk.used).toBe(0));
  expect(await db.query('table t')).toEqual([]);
});

test('a file may take longer to arrive than a request may', async () => {
  const { url, service } = await serveDatabase(TABLE);
  const { uploads } = service.gateway;
  const receive = uploads.receive.bind(uploads);
  // Node reports its deadline in this way, after two minutes.
  uploads.receive = (body: any, ...rest) => {
    const error = Object.assign(new Error('timeout'), { code: 'ERR_HTTP_REQUEST_TIMEOUT' });
    body.socket.server.emit('clientError', error, body.socket);
    return receive(body, ...rest);
  };
  expect((await createClient({ url }).load({ targets: 'db', table: 't' }, MANY_ROWS)).status).toBe('ok');
});

test('the command loads a file or stdin, and Ctrl-C during the upload loads nothing', async () => {
  const { url, db, service } = await serveDatabase(TABLE);
  const path = join(tempFolder(), 'rows.csv');
  writeFileSync(path, FILE);
  const loaded = await pgfan(['load', path, '--table', 't', '--db', `a=${db.dsn}`]);
  expect(loaded).toMatchObject({ code: 0, stdout: expect.stringContaining('COPY 2') });
  expect(loaded.stderr).toContain('Committed.');

  const fromStdin = (...more: string[]) => start(['load', '-', '--table', 't', '--url', url, ...more]);
  const failed = fromStdin('--format', 'json', '--replace');
  failed.child.stdin!.end('id\n\nx\n');
  const { code, stdout } = await failed.exited;
  expect([code, JSON.parse(stdout).results[0].error.column]).toEqual([1, 'id']);

  const stopped = fromStdin('--replace');
  stopped.child.stdin!.write(MANY_ROWS);
  await eventually(() => expect(service.gateway.uploads.disk.used).toBeGreaterThan(100_000));
  stopped.child.kill('SIGINT');
  expect(await stopped.exited).toMatchObject({
    code: 130,
    stderr: expect.stringContaining('Nothing was loaded'),
  });
  expect(await db.query('table t')).toHaveLength(2);
  expect(await pgfan(['load', `${path}x`, '--table', 't', '--url', url])).toMatchObject({ code: 2 });
});
