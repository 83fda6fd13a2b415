import pg from 'pg';
import { expect, onTestFinished, test } from 'vitest';
import { createClient } from '../../src/client/client.js';
import { gatesIn } from '../support/jobs.js';
import { createDatabase } from '../support/postgres.js';
import { activeQueries, eventually, serveForFile } from '../support/service.js';
import { ON_SCREEN, pgfan, proxyTo, start } from './support.js';

const a = await createDatabase('create table t (n int); create table tenants (name text)');
const b = await createDatabase('create table t (n int)');
const [ADMIN, APP] = ['a'.repeat(32), 'b'.repeat(32)];
const { service } = await serveForFile({
  connections: [
    { name: 'a', dsn: a.dsn },
    { name: 'b', dsn: b.dsn },
    { name: 'found', dsn: a.dsn, discover: { sql: 'table tenants' } },
  ],
  auth: {
    tokens: [
      { name: 'root', token: ADMIN, access: 'admin' },
      { name: 'app', token: APP, access: 'write' },
    ],
  },
});
const as = (token: string) => ({ PGFAN_URL: service.url, PGFAN_TOKEN: token });
const admin = (...args: string[]) => pgfan(args, as(ADMIN));
const app = (...args: string[]) => pgfan(args, as(APP));
const client = createClient({ url: service.url, token: APP });

/** Holds a lock on b's table from a session whose last statement has a control character. */
async function lockTable() {
  const holder = new pg.Client({ connectionString: b.dsn, application_name: 'report' });
  await holder.connect();
  onTestFinished(() => holder.end());
  const { pid } = (await holder.query('select pg_backend_pid() pid')).rows[0];
  await holder.query('begin; lock t\n  /* \x1b[2J */');
  return { pid, release: () => holder.query('commit') };
}

test("an admin sees another token's job and what blocks it, and cancels it", async () => {
  const { pid } = await lockTable();
  const { id } = await client.jobs.submit({ targets: ['a', 'b'], sql: 'table t\n-- \x9b', label: 'x\n\x1b' });
  await eventually(async () => expect(await activeQueries(b)).toHaveLength(1));
  await client.jobs.results(id);

  expect(await admin('activity')).toMatchObject({
    code: 0,
    stdout: '',
    stderr: expect.stringContaining('--all'),
  });
  expect(await app('activity', '--all')).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('only an admin'),
  });
  expect((await admin('activity', '--all', '--blockers')).stdout.split('\n')).toEqual([
    expect.stringMatching(new RegExp(`^${id} +job of app .* 1 ok, 1 running$`)),
    '  Label: x\\n\\x1b',
    '  SQL: table t -- \\u009b',
    expect.stringMatching(/^ {2}b \(pid \d+, .*s\): blocked on Lock:relation$/),
    `    by pid ${pid} (postgres, report, idle in transaction): begin; lock t /* \\x1b[2J */`,
    '',
  ]);
  const json = (await app('activity', '--format', 'json')).stdout;
  expect(json).not.toContain('\x9b');
  expect(JSON.parse(json).activity).toMatchObject([{ id, label: 'x\n\x1b', running: [{ target: 'b' }] }]);

  expect((await admin('activity', 'cancel', id)).code).toBe(2);
  const canceled = await admin('activity', 'cancel', id, '--all', '--format', 'json');
  expect([canceled.code, JSON.parse(canceled.stdout)]).toEqual([0, { id, cancelSent: true }]);
  await client.jobs.wait(id);
  expect((await client.jobs.get(id)).targets[1]).toMatchObject({ status: 'canceled' });
});

test('every jobs command takes --all', async () => {
  const gate = await gatesIn(b);
  const { id } = await client.jobs.submit({ targets: 'b', sql: gate.sql() });
  await gate.reached();
  expect((await admin('jobs', 'show', id)).code).toBe(2);
  expect((await admin('jobs', '--all')).stdout).toMatch(new RegExp(`${id} +app +running +0/1 +0`));
  expect(await admin('jobs', '--all', 'cancel', id)).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/b +canceled/),
  });
  expect(await admin('jobs', 'show', id, '--all')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('by an admin'),
  });
  const retry = (await admin('jobs', 'retry', id, '--all')).stdout.trim();
  const waiting = admin('jobs', 'wait', retry, '--all', '--format', 'csv');
  await gate.open();
  expect(await waiting).toMatchObject({ code: 0, stdout: expect.stringContaining('b,1') });
  expect((await admin('jobs', 'delete', id, '--all')).code).toBe(0);
  await expect(client.jobs.get(id)).rejects.toMatchObject({ status: 404 });
});

test('a pause that times out exits 1 and stays, until it is resumed', async () => {
  const gate = await gatesIn(b);
  const { id } = await client.jobs.submit({ targets: 'b', sql: gate.sql() });
  await gate.reached();
  expect((await app('connections', 'pause', 'b')).code).toBe(2);
  expect(await admin('connections', 'pause', 'b', '--timeout', '50ms')).toMatchObject({
    code: 1,
    stdout: '',
    stderr: expect.stringMatching(new RegExp(`job ${id} of app.*pause stays`)),
  });
  expect((await admin('connections')).stdout).toContain('\nb (paused) ');
  await gate.open();
  const paused = await admin('connections', 'pause', 'b', '--format', 'json');
  expect([paused.code, JSON.parse(paused.stdout)]).toMatchObject([0, { paused: true, pool: { open: 0 } }]);

  const { exited, output } = start(['query', '-t', 'b', 'select 1'], { ...as(APP), ...ON_SCREEN });
  await eventually(() => expect(output.stderr).toContain('\n  b: queued'));
  expect(await admin('connections', 'resume', 'b')).toMatchObject({ code: 0, stdout: 'b is resumed.\n' });
  expect((await exited).code).toBe(0);
});

test('reconnect replaces the backends, and refresh runs the discovery', async () => {
  const pid = async () => (await client.query({ targets: 'b', sql: 'select 1' })).results[0]!.pid;
  const before = await pid();
  expect((await admin('connections', 'reconnect', 'b')).code).toBe(0);
  expect(await pid()).not.toBe(before);

  await a.query('insert into tenants values ($1)', [b.name]);
  expect(await admin('connections', 'refresh', 'found')).toMatchObject({
    code: 0,
    stdout: 'found is refreshed, and has 1 target.\n',
  });
  await a.query('drop table tenants');
  expect(await admin('connections', 'refresh', 'found')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('"tenants" does not exist'),
  });
  expect((await admin('connections', 'refresh', 'b')).code).toBe(2);
});

test('the progress bar names a straggler and its blocker, for a query and for a job', async () => {
  const { pid, release } = await lockTable();
  const { id } = await client.jobs.submit({ targets: ['a', 'b'], sql: 'table t' });
  const runs = [
    start(['query', '-t', 'a,b', 'table t'], { ...as(APP), ...ON_SCREEN }),
    start(['query', '-d', `b=${b.dsn}`, 'table t'], ON_SCREEN),
    start(['jobs', 'wait', id, '--all'], { ...as(ADMIN), ...ON_SCREEN }),
  ];
  const lines = new RegExp(
    `\n  b \\(.* s\\): blocked on Lock:relation\n    by pid ${pid} \\(postgres, report`,
  );
  for (const { output } of runs) await eventually(() => expect(output.stderr).toMatch(lines));
  await release();
  for (const { exited } of runs) {
    const { code, stderr } = await exited;
    expect([code, stderr.includes('\x1b[2J')]).toEqual([0, false]);
    expect(stderr.split('\r\x1b[K').at(-1)!.replace('\x1b[J', '')).toMatch(/^\n?\d targets?: \d ok .*\n$/);
  }
});

test('an older service gets one question about blockers, and still lists its jobs', async () => {
  const { release } = await lockTable();
  const proxy = await proxyTo(service.url, (path) =>
    path.startsWith('/v1/activity') ? 404 : path.includes('summary') ? 400 : undefined,
  );
  const env = { ...as(APP), PGFAN_URL: proxy.url };
  const { id } = await client.jobs.submit({ targets: 'a', sql: 'select 1' });
  await client.jobs.wait(id);
  expect((await pgfan(['jobs'], env)).stdout).toMatch(new RegExp(`${id} +ok +1/1 +0`));

  const { exited, output } = start(['query', '-t', 'b', 'table t'], { ...env, ...ON_SCREEN });
  await eventually(() => expect(output.stderr).toMatch(/\n {2}b \(([6-9]|\d\d)\.\d s\): running/));
  await release();
  expect(await exited).toMatchObject({ code: 0, stderr: expect.not.stringMatching(/404(?! ms)/) });
  expect(proxy.paths.filter((path) => path.startsWith('/v1/activity'))).toHaveLength(1);
});
