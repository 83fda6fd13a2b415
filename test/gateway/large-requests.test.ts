// Large requests are parsed and planned on a thread and held as bytes. They must mean what small ones mean.
import { describe, expect, test } from 'vitest';
import { compactRequest, sqlHeadOf } from '../../src/gateway/compact-request.js';
import { gatesIn, jobsOf, openSession } from '../support/jobs.js';
import { createDatabase } from '../support/postgres.js';
import { copies, eventually, serve, type TestService } from '../support/service.js';

const db = await createDatabase(`create table t (n int primary key); create type mood as enum ('a', 'b')`);
const serveCopies = (count = 1, limits = {}) =>
  serve({ connections: copies(count, db.dsn, { pool: { max: 1 } }), limits });
const memoryOf = ({ service }: TestService) => service.gateway.dispatcher.requestMemory;
const comment = (kB: number) => `/*${'x'.repeat(kB * 1024)}*/`;
const ids = (count: number) => Array.from({ length: count }, (_, index) => 100_000 + index);

const withoutTiming = (result: any) =>
  JSON.parse(JSON.stringify(result, (key, value) => (/^(timing|pid|.*Ms)$/.test(key) ? undefined : value)));

describe.each([5, 40, 80])('with %i kB more, the result is that of the small request', (kB) => {
  const CASES: [string, (pad: string) => object][] = [
    ['a script', (pad) => ({ sql: `select 'é'; select 2 ${pad}; select 3` })],
    ['a position', (pad) => ({ sql: `select '😀'; select nope; select 3 ${pad}`, readOnly: true })],
    ['an index', (pad) => ({ sql: `select 1; select 1/0; select 3 ${pad}`, transaction: false })],
    ['a refusal', (pad) => ({ sql: ['select 1', `commit`, `select 1 ${pad}`], readOnly: true })],
    ['a commit', (pad) => ({ sql: `begin; select 1 ${pad}; commit; select 1/0` })],
    [
      'a block',
      (pad) => ({ sql: `do $$ begin commit; raise 'no'; end $$; select 1 ${pad}`, transaction: false }),
    ],
    ['a dry run', (pad) => ({ sql: `insert into t values (1) ${pad} returning n`, dryRun: true })],
    ['a NUL', (pad) => ({ sql: `select $1 ${pad}`, params: ['\0'], transaction: false })],
    [
      'a NUL in a list',
      (pad) => ({ sql: [`select 1 ${pad}`, { sql: 'select $1::text[]', params: [['\0']] }] }),
    ],
    ['a setting', (pad) => ({ sql: `select current_setting('a.b')`, settings: { 'a.b': 'é', 'a.c': pad } })],
    [
      'a name in a parameter',
      (pad) => ({ sql: `select set_config($1, $2, false) > ''`, params: ['a.d', `x${pad}`] }),
    ],
    [
      'typed parameters',
      (pad) => ({
        sql: [
          {
            sql: `select $1::mood[], $2::jsonb, $3::int ${pad}`,
            params: [['a', null], { b: [1, 'é'] }, null],
          },
          'select 2',
          { sql: `select $1::int[], $2::json, $3::text > ''`, params: [[[1], [2]], [{}, []], `x${pad}`] },
        ],
      }),
    ],
  ];

  test('for each kind of plan', async () => {
    const { query } = await serveCopies();
    for (const [name, bodyWith] of CASES) {
      const [small] = (await query(bodyWith(''))).results;
      const [large] = (await query(bodyWith(comment(kB)))).results;
      expect(withoutTiming(large), name).toEqual(withoutTiming(small));
    }
  });

  test('for the digits of numbers', async () => {
    const { call } = await serveCopies();
    const numbers = '[9007199254740993, 1.50, -0, 1e2, 7, 0.1]';
    const sql = 'select $1::text[]::text, $2::json::text, $3::text';
    const body = `{"targets":"*","sql":"${sql}","params":[${numbers},{"a": ${numbers}},1.0]}`;
    expect((await call('POST', '/v1/query', body + ' '.repeat(kB * 1024))).body.results[0].rows).toEqual([
      ['{9007199254740993,1.50,-0,1e2,7,0.1}', '{"a":[9007199254740993,1.50,-0,1e2,7,0.1]}', '1.0'],
    ]);
  });

  test('for a mistake in the body', async () => {
    const { call } = await serveCopies();
    for (const body of [
      '{"targets":"*","sql":["select 1",{"sql":"","param":[]}]}',
      '{"targets":"*","sql":"","params":{"a":[1]}}',
      '{"targets":"*","sql":["select 1"],"params":[1]}',
      '{"targets":"*","sql":"","params":[[1,{"a":tru}]]}',
      `{"targets":"*","sql":"","params":${'['.repeat(200)}${']'.repeat(200)}}`,
      '{"targets":"*","sql":"","fingerprint":""}',
      '[]',
    ]) {
      const small = await call('POST', '/v1/query', body);
      expect(small.status).toBe(400);
      expect((await call('POST', '/v1/query', body + ' '.repeat(kB * 1024))).body).toEqual(small.body);
    }
  });
});

test('a small body of many statements keeps the digits of its parameters', async () => {
  const { call } = await serveCopies();
  const list = `"sql":[${'"",'.repeat(1200)}{"sql":"select $1::text","params":[1.50]}]`;
  for (const fields of [list, `"sql":"select $1::text${';'.repeat(2000)}","params":[1.50]`])
    expect((await call('POST', '/v1/query', `{"targets":"*",${fields}}`)).body.results[0].rows).toEqual([
      ['1.50'],
    ]);
});

test('a large script leaves nothing on its backend for the next caller', async () => {
  const { run } = await serveCopies();
  expect((await run(`set app.tenant = 7; select 1 ${comment(80)}`)).status).toBe('ok');
  expect((await run(`select current_setting('app.tenant', true)`)).rows).toEqual([[null]]);
});

test('a large script runs once under a key, and in a session', async () => {
  const service = await serveCopies();
  const sql = ids(3000).map((id) => `insert into t values (${id})`);
  expect(await service.run(sql.join(';'), { once: 'large' })).toMatchObject({ status: 'ok' });
  expect(await service.run(sql, { once: 'large' })).toMatchObject({ alreadyApplied: true });
  const session = await openSession(service);
  expect((await session.run(`begin; delete from t ${comment(80)}`)).rowCount).toBe(3000);
  expect((await session.run(`rollback; select count(*)::int from t ${comment(80)}`)).rows).toEqual([[3000]]);
});

test('a queued job holds its parameters at their size in the body and no plan, and a retry has them', async () => {
  const service = await serveCopies();
  const [jobs, gate, memory] = [jobsOf(service), await gatesIn(db), memoryOf(service)];
  const first = await jobs.submit({ sql: gate.sql() });
  await gate.reached();
  const before = { ...memory };
  const body = { sql: `select cardinality($1::int8[]) ${comment(40)}`, params: [ids(50_000)] };
  const id = await jobs.submit(body);
  await eventually(() => expect(service.service.gateway.fleet.targets[0]!.pool.stats.waiting).toBe(1));
  expect((memory.requestBytes - before.requestBytes) / JSON.stringify(body).length).toBeCloseTo(1, 1);
  expect(memory.planBytes - before.planBytes).toBeLessThan(1000);

  await gate.open();
  await jobs.wait([first, id]);
  const retry = await service.call('POST', `/v1/jobs/${id}/retry`, { targets: '*' });
  expect((await jobs.results(retry.body.id))[0].rows).toEqual([[50_000]]);
  await eventually(() => expect(memory.used).toBe(0));
});

test.each([
  ['text', 'x'.repeat(300_000), 'length($1::text)', 300_000],
  ['an array', ids(33_000), 'cardinality($1::int[])', 33_000],
])('targets with SQL of their own share one encoding of %s', async (_, param, size, expected) => {
  const service = await serveCopies(6);
  const gate = await gatesIn(db);
  const sqlOf = (n: number) => `select ${size} + ${n} from (${gate.sql()}) gate`;
  const perTarget = Object.fromEntries([1, 2, 3, 4, 5, 6].map((n) => [`t${n}`, { sql: sqlOf(n) }]));
  const answer = service.query({ perTarget, params: [param] });
  await gate.reached(6);
  expect(memoryOf(service).planBytes / 300_000).toBeCloseTo(1, 1);
  await gate.open();
  expect((await answer).results.map(({ rows }: any) => rows[0][0] - expected)).toEqual([1, 2, 3, 4, 5, 6]);
  await eventually(() => expect(memoryOf(service).used).toBe(0));
});

test('one parameter is encoded for each type that a target gives it', async () => {
  const { query } = await serveCopies(2);
  const perTarget = { t1: { sql: 'select ($1::int[])[2]' }, t2: { sql: 'select $1::jsonb -> 2' } };
  const { results } = await query({ perTarget, params: [ids(20_000)] });
  expect(results.map(({ rows }: any) => rows)).toEqual([[[100_001]], [[100_002]]]);
});

test('a deadline stops the planning of a script, with nothing sent', async () => {
  const service = await serveCopies();
  const result = await service.run('select 1;'.repeat(500_000), { readOnly: true, timeoutMs: 1 });
  expect(result).toMatchObject({ status: 'timeout', safeToRetry: true });
  await eventually(() => expect(memoryOf(service).used).toBe(0));
  expect((await service.run(`select 1 ${comment(1100)}`)).rows).toEqual([[1]]);
});

test('a huge plan waits for room without a backend, while smaller requests run', async () => {
  const service = await serveCopies(2, { totalRequestBytes: '4MB' });
  const [jobs, gate] = [jobsOf(service), await gatesIn(db)];
  const first = await jobs.submit({ targets: 't1', sql: gate.sql() + comment(1100) });
  await gate.reached();
  const second = await jobs.submit({ targets: 't2', sql: `select 2 ${comment(1100)}` });
  expect((await service.run(`select 3 ${comment(100)}`, { targets: 't2' })).rows).toEqual([[3]]);
  expect((await jobs.wait([second], 'all', 700)).pending).toEqual([second]);
  await gate.open();
  expect((await jobs.results(second))[0].rows).toEqual([[2]]);
  expect((await jobs.results(first))[0].status).toBe('ok');
});

test('an Idempotency-Key knows a body at any spacing, and tells large bodies apart', async () => {
  const { call } = await serveCopies();
  const submit = (body: string, key: string) =>
    call('POST', '/v1/jobs', body, { headers: { 'idempotency-key': key } });
  const { id } = (await submit('{"targets":"*","sql":"","params":[{"a":[1,1.0],"b":2}]}', 'a')).body;
  const reordered = '{"params":[{"b":2, "a":[1, 1.0]}],"sql":"","targets":"*"}';
  for (const spaces of [0, 5000, 80_000])
    expect((await submit(reordered + ' '.repeat(spaces), 'a')).body.id).toBe(id);

  const large = (count: number) => JSON.stringify({ targets: '*', sql: '', params: [ids(count)] });
  expect((await submit(large(20_000), 'b')).status).toBe(202);
  expect((await submit(large(20_001), 'b')).body.code).toBe('idempotency_mismatch');
});

test('a large reduce runs, and frees its plan', async () => {
  const service = await serveCopies(2);
  const reduce = { on: 't1', sql: `select sum(a)::int from results ${comment(80)}` };
  expect((await service.query({ sql: 'select 2 a', reduce })).reduced.rows).toEqual([[4]]);
  await eventually(() => expect(memoryOf(service).used).toBe(0));
});

test('a large body may repeat a selector', async () => {
  const { call } = await serveCopies();
  const targets = Array<string>(150_000).fill('t1');
  expect((await call('POST', '/v1/query', { targets, sql: '' })).body.status).toBe('ok');
  expect((await call('POST', '/v1/sessions', { targets })).status).toBe(201);
});

test('the head of compact SQL has its statements and none of its parameters', () => {
  const headOf = (sql: any, length: number) => sqlHeadOf(compactRequest({ sql }, false).request.sql!, length);
  const list = ['select "a"', { params: ['secret]', { sql: 'secret' }], sql: 'select $1' }, 'select\n3'];
  expect(headOf(list, 100)).toBe('select "a"; select $1; select\n3');
  expect(sqlHeadOf(list, 100)).toBe(headOf(list, 100));
  for (let length = 1; length < 20; length++) {
    expect(headOf('\u0001é"\\'.repeat(2000), length)).toBe('\u0001é"\\'.repeat(5).slice(0, length));
    expect(headOf(['a', { params: ['secret'.repeat(500)], sql: 'b' }], length)).toBe('a');
  }
});
