import { readFileSync } from 'node:fs';
import { beforeEach, describe, expect, test } from 'vitest';
import { directly, nothingHeld } from '../faults/support.js';
import { createDatabase } from '../support/postgres.js';
import { serveProcess } from '../support/process.js';
import { activeQueries, copies, eventually, serve } from '../support/service.js';

const db = await createDatabase();
const [owner, app] = [`${db.name}_owner`, `${db.name}_app`];
await db.query(`create role ${owner}; create role ${app} login in role ${owner}`);

beforeEach(async () => {
  await db.query(`drop schema if exists public, other cascade;
    create schema public; create schema other; grant all on schema public, other to public;
    create table t (n int); grant all on t to public`);
});

const serveOne = (connection: object = {}) =>
  serve({ connections: [{ name: 'db', dsn: db.dsn, pool: { max: 1 }, ...connection }] });
const count = async (table = 't') => (await db.query(`select count(*)::int from ${table}`))[0].count;
const keys = async () => (await db.query('select key from pgfan_applied order by 1')).map(({ key }) => key);
const INSERT = 'insert into public.t values (1)';
const ALREADY = { status: 'ok', alreadyApplied: true, command: null, rows: [] };

describe.each([true, false])('with transaction: %s', (transaction) => {
  test('a key is applied once, and recorded with its request', async () => {
    const { query, run } = await serveOne();
    const request = { once: `it's \\ 1 😀`, label: 'first', transaction };
    const { id, results } = await query({ sql: `${INSERT} returning n`, ...request });
    expect(results[0]).toMatchObject({ status: 'ok', command: 'INSERT', rows: [[1]] });
    expect(results[0]).not.toHaveProperty('alreadyApplied');
    expect(await run(INSERT, request)).toMatchObject(ALREADY);
    expect(await count()).toBe(1);
    expect(await db.query('select * from pgfan_applied')).toEqual([
      { key: request.once, applied_at: expect.any(Date), query_id: id, label: 'first' },
    ]);
  });

  test.each(['read committed', 'serializable'])('of simultaneous twins one applies it: %s', async (level) => {
    const pgfan = await serve({ connections: copies(6, db.dsn) });
    const { results } = await pgfan.query({
      sql: [INSERT, 'select pg_sleep(0.2)', ...(transaction ? [] : ['create index concurrently on t (n)'])],
      settings: { default_transaction_isolation: level },
      once: 'twins',
      transaction,
    });
    expect(results.filter(({ status }) => status !== 'ok')).toEqual([]);
    expect(results.filter(({ alreadyApplied }) => alreadyApplied)).toHaveLength(5);
    expect(await count()).toBe(1);
    expect(await count(`pg_index where indrelid = 't'::regclass and indisvalid`)).toBe(transaction ? 0 : 1);
    await nothingHeld(pgfan);
  });

  test('a twin waits, within its deadline, and applies it if the first fails', async () => {
    const holder = await directly(db.dsn);
    await holder.query('select pg_advisory_lock(1)');
    const { run } = await serve({ connections: [{ name: 'db', dsn: db.dsn }] });
    const request = { once: 'key', transaction };
    const wait = 'select pg_advisory_xact_lock(1)';
    const first = run([wait, 'select 1 / 0'], request);
    await eventually(async () => expect(await activeQueries(db)).toContain(wait));
    const patient = run(INSERT, request);
    expect(await run(INSERT, { ...request, targetTimeoutMs: 200 })).toMatchObject({
      status: 'timeout',
      safeToRetry: true,
    });
    await holder.query('select pg_advisory_unlock(1)');
    expect(await first).toMatchObject({ status: 'error', error: { code: '22012', statement: 1 } });
    expect(await patient).toMatchObject({ status: 'ok', command: 'INSERT' });
    expect(await count()).toBe(1);
  });

  test('a failure records nothing, and with reset: none leaves no lock', async () => {
    const pgfan = await serveOne({ pool: { max: 1, reset: 'none' } });
    expect(await pgfan.run(`${INSERT}; select 1 / 0`, { once: 'key', transaction })).toMatchObject({
      status: 'error',
      safeToRetry: transaction,
    });
    expect(await keys()).toEqual([]);
    expect(await pgfan.run(INSERT, { once: 'key', transaction })).toMatchObject({ command: 'INSERT' });
    expect(await pgfan.run(INSERT, { once: 'key', transaction })).toMatchObject(ALREADY);
    const locks = `select from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()`;
    expect(await pgfan.run(locks)).toMatchObject({ rowCount: 0 });
  });

  test('a dry run creates and records nothing, and knows what is applied', async () => {
    const { run } = await serveOne();
    const dry = { once: 'key', dryRun: true, transaction };
    expect(await run(INSERT, dry)).toMatchObject({ status: 'ok', command: 'INSERT' });
    expect(await db.query(`select to_regclass('pgfan_applied')`)).toEqual([{ to_regclass: null }]);
    await run(INSERT, { once: 'key' });
    expect(await run(INSERT, dry)).toMatchObject(ALREADY);
    expect(await run(INSERT, { ...dry, once: 'next' })).toMatchObject({ command: 'INSERT' });
    expect([await keys(), await count()]).toEqual([['key'], 1]);
  });

  test.each([
    ['its own BEGIN and COMMIT', `BEGIN;\n${INSERT};\nCOMMIT;\n`],
    ['an isolation level', `begin; set transaction isolation level serializable; ${INSERT}; commit`],
    ['a search_path', `set search_path = other; ${INSERT}`],
    ['no search_path', `select set_config('search_path', '', false); ${INSERT}`],
    ['a role', `set role ${owner}; ${INSERT}`],
    ['an encoding', `set client_encoding = latin1; ${INSERT}`],
  ])('a file with %s is applied once, even without a reset', async (_name, sql) => {
    const { run } = await serveOne({
      dsn: db.dsn.replace('postgres@', `${app}@`),
      pool: { max: 1, reset: 'none' },
    });
    expect(await run(sql, { once: 'größe', transaction })).toMatchObject({ status: 'ok' });
    expect(await run(sql, { once: 'größe', transaction })).toMatchObject(ALREADY);
    expect([await keys(), await count()]).toEqual([['größe'], 1]);
  });

  test('settings choose the tenant, but not the role that keeps its keys', async () => {
    const { run } = await serveOne();
    const request = { once: 'key', transaction, settings: { role: owner, search_path: 'other' } };
    const sql = 'select current_user, current_schema';
    expect(await run(sql, request)).toMatchObject({ status: 'ok', rows: [[owner, 'other']] });
    expect(await run(sql, request)).toMatchObject(ALREADY);
    expect(
      await db.query(
        `select key, tableowner from other.pgfan_applied, pg_tables where tablename = 'pgfan_applied'`,
      ),
    ).toEqual([{ key: 'key', tableowner: 'postgres' }]);
  });

  test('a table of format 1 is read and written, and a newer one is refused', async () => {
    await db.query(readFileSync(new URL('../faults/fixtures/pgfan-applied-v1.sql', import.meta.url), 'utf8'));
    const { run } = await serveOne();
    expect(await run(INSERT, { once: '0001-größe', transaction })).toMatchObject(ALREADY);
    expect(await run(INSERT, { once: '0002', transaction })).toMatchObject({ command: 'INSERT' });
    await db.query(`comment on table pgfan_applied is 'pgfan_applied format 2'`);
    expect(await run(INSERT, { once: '0003', transaction })).toMatchObject({
      status: 'error',
      sent: false,
      error: { code: '0A000', message: expect.stringContaining('format 2') },
    });
    expect([await keys(), await count()]).toEqual([['0001-größe', '0002'], 1]);
  });
});

test('SQL that is several transactions is refused, since its key could be kept without it', async () => {
  const { run } = await serveOne();
  expect(await run(`${INSERT}; commit; ${INSERT}`, { once: 'key' })).toMatchObject({
    status: 'error',
    sent: false,
    error: { code: '2D000' },
  });
  expect(await run(`do $$ begin ${INSERT}; commit; end $$`, { once: 'key' })).toMatchObject({
    status: 'error',
    safeToRetry: true,
  });
  expect([await keys(), await count()]).toEqual([[], 0]);
});

test('a role that may not create the table is told what it is for', async () => {
  await db.query('revoke create on schema public from public');
  const { run } = await serveOne({ dsn: db.dsn.replace('postgres@', `${app}@`) });
  expect(await run(INSERT, { once: 'key' })).toMatchObject({
    sent: false,
    error: { code: '42501', hint: expect.stringContaining('pgfan_applied') },
  });
});

test('a rollout whose gateway is killed halfway, sent again, is applied exactly once everywhere', async () => {
  // Each target is a schema, with a pgfan_applied of its own.
  const schemas = Array.from({ length: 12 }, (_, index) => `shard${index}`);
  await db.query(schemas.map((name) => `create schema ${name}; create table ${name}.t (n int)`).join('; '));
  const connections = schemas.map((name) => ({ name, dsn: `${db.dsn}?options=-csearch_path%3D${name}` }));
  const applied = () =>
    db.query(schemas.map((name) => `select count(*)::int from ${name}.t`).join(' union all '));
  const holder = await directly(db.dsn);
  await holder.query('select pg_advisory_lock(n) from generate_series(6, 11) n');
  const wait = `select pg_advisory_xact_lock(substr(current_schema, 6)::int)`;
  const rollout = { sql: ['insert into t values (1)', wait], once: 'rollout', concurrency: 3 };

  const doomed = await serveProcess({ connections });
  const unanswered = doomed.query(rollout).catch((error) => error.code);
  const blocked = `pg_stat_activity where datname = current_database() and wait_event = 'advisory' and query like '%substr%'`;
  await eventually(async () => expect(await count(blocked)).toBe(3));
  doomed.child.kill('SIGKILL');
  expect(await unanswered).toBe('ECONNRESET');
  expect((await applied()).filter(({ count }) => count === 1)).toHaveLength(6);

  // The dead gateway's backends may still be waiting, and then go on to commit.
  const { query } = await serve({ connections });
  const again = query(rollout);
  await holder.query('select pg_advisory_unlock_all()');
  const { status, results } = await again;
  expect(status).toBe('ok');
  expect(results.slice(0, 6)).toMatchObject(Array(6).fill(ALREADY));
  expect(results.slice(9)).toMatchObject(Array(3).fill({ command: 'SELECT' }));
  expect(await applied()).toEqual(Array(12).fill({ count: 1 }));
});
