// Selectors, `perTarget` and `settings` may have any number of entries, and mean what short ones mean.
import { expect, test } from 'vitest';
import { jobsOf, openSession } from '../support/jobs.js';
import { createDatabase } from '../support/postgres.js';
import { copies, eventually, serveForFile } from '../support/service.js';

const db = await createDatabase();
const pgfan = await serveForFile({
  connections: [
    ...copies(3, db.dsn, { pool: { max: 1 } }),
    { name: 'shared', dsn: db.dsn, pool: { max: 1, reset: 'none' } },
    { name: 'pooled', dsn: db.dsn, pooler: 'transaction' },
    { name: 'list', dsn: db.dsn, discover: { sql: 'table missing' } },
  ],
});
const { call, query, run } = pgfan;

const names = (count: number, prefix: string) => Array.from({ length: count }, (_, n) => prefix + n);
const mapOf = (keys: string[], value: unknown) => Object.fromEntries(keys.map((key) => [key, value]));
const outcomes = (results: any[]) =>
  results.map(({ target, status, rows }) => [target, status, ...rows.flat()]);

/** Different ways to write a name in upper and lower case. */
const spellings = (count: number, name: string) =>
  Array.from({ length: count }, (_, n) => {
    let bit = 0;
    return name.replace(/[a-z]/g, (letter) => ((n >> bit++) & 1 ? letter.toUpperCase() : letter));
  });

test('over 100,000 different selectors choose their targets in order', async () => {
  const targets = ['t3', ...names(100_001, 'list.'), 't?'];
  const { results } = await query({ targets, exclude: [...names(9000, 'list.'), 't2'], sql: 'select 1' });
  expect(outcomes(results)).toEqual([
    ['t3', 'ok', 1],
    ['list', 'error'],
    ['t1', 'ok', 1],
  ]);
});

test('a long list is refused for its first unknown name or for its globs, on every route', async () => {
  const targets = [...names(9000, 'list.'), 't1', 'list.', ...names(9000, 'nope')];
  const job = await jobsOf(pgfan).finish({ sql: '' });
  for (const [path, body] of [
    ['query', { targets, sql: '' }],
    ['query', { targets: '*', exclude: targets, sql: '' }],
    ['sessions', { targets }],
    [`jobs/${job}/retry`, { targets }],
  ] as const)
    expect((await call('POST', `/v1/${path}`, body)).body.detail, path).toContain(
      '"list." matches no target',
    );
  const refusal = async (body: object) => (await call('POST', '/v1/query', { sql: '', ...body })).body.detail;
  expect(await refusal({ targets: names(9000, 'glob*') })).toBe('targets: may hold at most 100 globs');
  expect(await refusal({ perTarget: mapOf(names(9000, 'nope'), {}) })).toContain(
    'there is no target "nope0"',
  );
});

test('a session opens with a long exclude', async () => {
  const session = await openSession(pgfan, { targets: 't?', exclude: [...names(9000, 'list.'), 't1'] });
  expect(session.opened.targets).toEqual(['t2', 't3']);
  await session.close();
});

test('a perTarget of over 200,000 entries gives each target its own SQL, in a retry too', async () => {
  const jobs = jobsOf(pgfan);
  const perTarget = {
    t2: { params: ['é'] },
    ...mapOf(names(200_001, 'list.'), {}),
    t1: { sql: ['select 0', { sql: 'select $1::int[]', params: [[7]] }] },
    t3: { sql: `select '😀'`, params: [] },
  };
  const id = await jobs.submit({ perTarget, sql: 'select $1::text', params: ['common'] });
  const expected = [
    ['list', 'error'],
    ['t1', 'ok', [7]],
    ['t2', 'ok', 'é'],
    ['t3', 'ok', '😀'],
  ];
  expect(outcomes(await jobs.results(id)).sort()).toEqual(expected);
  const retry = await call('POST', `/v1/jobs/${id}/retry`, { targets: '*' });
  expect(outcomes(await jobs.results(retry.body.id)).sort()).toEqual(expected);
  await eventually(() => expect(pgfan.service.gateway.dispatcher.requestMemory.used).toBe(0));
});

test('an Idempotency-Key tells long fields apart', async () => {
  const submit = (last: string) =>
    call(
      'POST',
      '/v1/jobs',
      { targets: [...names(9000, 'list.'), last], sql: '' },
      { headers: { 'idempotency-key': 'k' } },
    );
  const { id } = (await submit('t1')).body;
  expect((await submit('t1')).body.id).toBe(id);
  expect((await submit('t2')).body.code).toBe('idempotency_mismatch');
});

test('of over 100,000 settings the last spelling holds, and a pool that does not reset forgets it', async () => {
  const name = 'idle_in_transaction_session_timeout';
  const settings = { ...mapOf(spellings(100_001, name), '1h'), [name.toUpperCase()]: '2h' };
  expect((await run(`show ${name}`, { targets: 'shared', settings })).rows).toEqual([['2h']]);
  expect((await run(`show ${name}`, { targets: 'shared' })).rows).toEqual([['0']]);
});

test('a pool that does not reset forgets every one of many different settings', async () => {
  const settings = mapOf(names(2001, 'application.setting_number_'), 'x');
  const sql = `select coalesce(current_setting('application.setting_number_' || 2000, true), '')`;
  expect((await run(sql, { targets: 'shared', settings })).rows).toEqual([['x']]);
  expect((await run(sql, { targets: 'shared' })).rows).toEqual([['']]);
});

test('every one of many settings applies, behind a pooler and in a reduce too', async () => {
  const settings = { ...mapOf(names(2001, 'application.setting_number_'), 'é'), search_path: 'public' };
  const sql = `select current_setting('application.setting_number_2000') a`;
  const reduce = {
    on: 't2',
    sql: `select count(*)::int, max(a) || (${sql}), current_setting('search_path') from results`,
  };
  const { reduced } = await query({ targets: 'pooled', sql, settings, reduce });
  expect(reduced.rows).toEqual([[1, 'éé', 'pg_temp,public']]);
});

test('countless lists are refused where they count, and accepted where a later key replaces them', async () => {
  const lists = `"targets":[${'[0],'.repeat(200_001)}{}]`;
  const refused = await call('POST', '/v1/query', `{${lists},"sql":""}`);
  expect(refused.body.detail).toBe('targets[0]: must be a string');
  const rest = `"targets":["t1"],"sql":[{"sql":"show a.b"}],"settings":{"a.b":1}`;
  expect((await call('POST', '/v1/query', `{${lists},${rest}}`)).body.results[0].rows).toEqual([['1']]);
});
