import { mkdtempSync, readdirSync, readlinkSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import fc from 'fast-check';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { RowFile, DiskBudget } from '../../src/gateway/phases/row-file.js';
import { BUILTIN_TYPES } from '../../src/values/builtin-types.js';
import { apiAt } from '../support/api.js';
import { testExamples } from '../support/doc-examples.js';
import { PGBOUNCER, startPgBouncer } from '../support/pgbouncer.js';
import { createDatabase, sharedPostgres } from '../support/postgres.js';
import { activeQueries, copies, eventually, serve, serveForFile } from '../support/service.js';
import { holdDeadline } from '../support/held-deadline.js';

const db = await createDatabase(`create type mood as enum ('ok', 'a b'); create type pair as (a int, b text);
  create domain day as date; create domain birthday as day; create domain ints as int[];
  create table results as select 1000 n; create table flag (n int)`);
const other = await createDatabase();
const api = await serveForFile({
  connections: [...copies(3, db.dsn, { groups: ['shards'] }), { name: 'hub', dsn: other.dsn }],
});

const SUM = 'select sum(n) from results';
const body = (sql: string, reduceSql = SUM, more: any = {}) => ({
  targets: 'shards',
  sql,
  ...more,
  reduce: { on: 'hub', sql: reduceSql, ...more.reduce },
});
const reduced = async (...args: Parameters<typeof body>) => (await api.query(body(...args))).reduced;
const t2 = (sql: string) => ({ perTarget: { t2: { sql } } });
const partial = { reduce: { allowPartial: true } };
const large = (rows: number) => `select 1 n, repeat('x', 1000) x from (select generate_series(1, ${rows})) s`;
const thenFails = `union all select 1 / (random() * 0)::int, ''`;
const jobResults = async (id: string) => (await api.call('GET', `/v1/jobs/${id}/results?after=9`)).body;

test("answers in the shape of a result, and leaves the targets' rows out", async () => {
  const answer = await api.query(
    body('select 100 n; select 2 n', 'select pgfan_target, n from results order by 1', {
      rowFormat: 'object',
    }),
  );
  expect(answer.status).toBe('ok');
  expect(answer.reduced).toMatchObject({ target: 'hub', status: 'ok', command: 'SELECT', rowCount: 3 });
  expect(answer.reduced.rows).toEqual(['t1', 't2', 't3'].map((pgfan_target) => ({ pgfan_target, n: 2 })));
  expect(Object.keys(answer.reduced)).toEqual(Object.keys(await api.run('select 1')));
  expect(answer.results[0]).toMatchObject({ rowCount: 1, columns: [{ name: 'n' }] });
  expect(JSON.stringify(answer.results)).not.toContain('"rows"');
});

test('the total is the true total, and the text the true text', async () => {
  const amount = fc.bigInt({ min: -(10n ** 40n), max: 10n ** 40n });
  const text = fc.option(
    fc.string({ unit: fc.constantFrom('\\', '\\N', '\\.', '\t', '\n', '\r', '😀', 'a') }),
  );
  const shard = fc.array(fc.tuple(amount, text));
  const property = fc.asyncProperty(fc.tuple(shard, shard, shard), async (shards) => {
    const params = shards.map((rows) => ({ params: [rows.map(([n]) => `${n}`), rows.map(([, t]) => t)] }));
    const { rows } = await reduced(
      'select * from unnest($1::numeric[], $2::text[]) with ordinality u (n, t, i)',
      `select coalesce(sum(n), 0), coalesce(array_agg(t order by pgfan_target, i), '{}') from results`,
      { perTarget: { t1: params[0], t2: params[1], t3: params[2] } },
    );
    const all = shards.flat();
    expect(rows).toEqual([[`${all.reduce((sum, [n]) => sum + n, 0n)}`, all.map(([, t]) => t)]]);
  });
  await fc.assert(property, { seed: 5, numRuns: 25 });
});

describe('types', () => {
  test('each keeps its value, in a type that any database has', async () => {
    const cases = [
      ['9223372036854775807', 'int8'],
      ['1.234567890123456789012345678901234567890', 'numeric'],
      ['0.1::float8 + 0.2', 'float8'],
      [`'abc'::char(5)`, 'bpchar'],
      [`B'10110'`, 'bit'],
      [`'\\x00ff5c'::bytea`, 'bytea'],
      [`'2024-02-01 03:04:05.678912+00'::timestamptz`, 'timestamptz'],
      [`'0044-03-15 BC'::date`, 'date'],
      [`'[0:1]={infinity,2024-02-01}'::date[]`, '_date'],
      [`'[2024-02-01,)'::daterange`, 'daterange'],
      [`'-1 day 02:00'::interval`, 'interval'],
      [`E'{"a":\\n1}'::json`, 'json'],
      [`array[box '(1,1),(0,0)', box '(2,2),(0,0)']`, '_box'],
      [`'ok'::mood`, 'text'],
      [`array['a b'::mood, null]`, '_text'],
      [`'2024-02-01'::birthday`, 'date'],
      [`array['2024-02-01'::birthday]`, '_date'],
      [`'{1,2}'::ints`, '_int4'],
      [`array['{1,2}'::ints, '{3}'::ints]`, '_text'],
      [`(1, 'x y')::pair`, 'text'],
      [`row(1, 2)`, 'text'],
      [`array[row(1, 2)]`, '_text'],
      [`'flag'::regclass`, 'text'],
      [`pg_sleep(0)`, 'text'],
    ];
    const sql = `select ${cases.map(([value], index) => `${value} as c${index}`)}`;
    const result = await reduced(sql, 'table results', { targets: 't1', values: 'text' });
    expect(result.error).toBeUndefined();
    expect(result.columns.slice(1).map(({ type }: any) => type)).toEqual(cases.map(([, type]) => type));
    expect(result.rows).toEqual([['t1', ...(await api.run(sql, { values: 'text' })).rows[0]]]);
  });

  test('every built-in type that a value can have makes a column', async () => {
    const oids = BUILTIN_TYPES.flatMap(([, ...oids]) => oids);
    const types = await db.query(
      `select typname from pg_type where oid = any ($1) and (typtype <> 'p' or typname ~ '^_?(record|cstring|void)$')`,
      [oids],
    );
    const sql = `select ${types.map(({ typname }) => `null::"${typname}"`)}`;
    expect(types.length).toBeGreaterThan(100);
    expect(await reduced(sql, 'select count(*) from results')).toMatchObject({ rows: [['3']] });
  });

  test('modifiers may differ, and narrow nothing', async () => {
    const { rows } = await reduced('select 1.5::numeric(2,1) n', SUM, t2('select 100.125::numeric(6,3) n'));
    expect(rows).toEqual([['103.125']]);
  });

  test('a name that is repeated or taken gets a suffix, and any name is only a name', async () => {
    const sql = `select 1 a, 2 a, 3 pgfan_target, 4 xmin, 5 "é""); --"`;
    const { rows } = await reduced(sql, 'table results', { targets: 't1', rowFormat: 'object' });
    expect(rows).toEqual([{ pgfan_target: 't1', a: 1, a_2: 2, pgfan_target_2: 3, xmin_2: 4, 'é"); --': 5 }]);
  });

  test('rows without columns count, and no rows make an empty table', async () => {
    expect((await reduced('select', 'select count(*) from results')).rows).toEqual([['3']]);
    expect((await reduced('select 1 n where false')).rows).toEqual([[null]]);
  });

  test.each(['postgres', 'postgres_verbose', 'sql_standard', 'iso_8601'])(
    'IntervalStyle %s',
    async (style) => {
      const values = [
        '-1 days -02:00:00',
        '-1 days +02:00:00',
        '-1 years -2 mons',
        '-1 years +3 days -04:00:00',
      ];
      const sql = `set intervalstyle = ${style}; select unnest('{${values}}'::interval[]) i`;
      expect((await reduced(sql, 'select i from results', { targets: 't1' })).rows.flat()).toEqual(values);
    },
  );
});

describe('refusals and failures', () => {
  const dmy = `set local datestyle = 'SQL, DMY'; select`;
  test.each([
    ['select 1 n', t2('select 1 m'), '42804', /t2 \(column 1 is "m" int4, but "n" int4 on t1\)/],
    ['select 1 n', t2('select 1.5 n'), '42804', /"n" numeric, but "n" int4/],
    ['select 1 n', { ...t2('select 1 n, 2 m'), ...partial }, '42804', /column 2 is "m" int4, but absent/],
    ['begin; select 1 n; commit', {}, '55000', /t1 \(its last statement is not one that returns rows/],
    [`${dmy} date '2024-02-01' n`, {}, '22007', /column "n" came in a DateStyle other than ISO/],
    [`${dmy} array[timestamp '2024-02-01'] n`, {}, '22007', /DateStyle/],
    ['set client_encoding = latin1; select chr(233) n', {}, '22021', /could not be loaded: invalid byte/],
    ['select generate_series(1, 2) n', { maxRows: 1 }, '55000', /3 of 3 targets: t1 \(truncated by maxRows/],
    ['select 1 m', {}, '42703', /column "n" does not exist/],
  ])('%s %j is an error inside reduced, and the answer is not ok', async (sql, more, code, message) => {
    const answer = await api.query(body(sql, SUM, more));
    expect(answer.results.map(({ status }: any) => status)).toEqual(['ok', 'ok', 'ok']);
    expect(answer).toMatchObject({
      status: 'partial',
      reduced: { status: 'error', rows: [], error: { code } },
    });
    expect(answer.reduced.error.message).toMatch(message);
  });

  test('the rows of a target that fails late never count', async () => {
    const late = t2(`${large(3000)} ${thenFails}`);
    const refused = await reduced(large(2), SUM, late);
    expect(refused).toMatchObject({ status: 'error', sent: false, rows: [], missingTargets: ['t2'] });
    expect(refused.error.message).toMatch(/1 of 3 targets: t2 \(error 22012/);

    const answer = await api.query(body(large(2), SUM, { ...late, ...partial }));
    expect(answer.status).toBe('partial');
    expect(answer.reduced).toMatchObject({
      status: 'ok',
      rows: [['4']],
      partial: true,
      missingTargets: ['t2'],
    });
  });

  test('allowPartial names truncated targets, and needs one target at least', async () => {
    expect(await reduced(large(1), SUM, { ...t2(large(5)), maxRows: 2, ...partial })).toMatchObject({
      rows: [['4']],
      partial: true,
      missingTargets: [],
      truncatedTargets: ['t2'],
    });
    expect(await api.query(body('select 1/0', SUM, partial))).toMatchObject({
      status: 'error',
      reduced: { status: 'error', missingTargets: ['t1', 't2', 't3'] },
    });
  });

  test.each([
    ['create table made ()', '25006'],
    ['commit; create table made ()', '2D000'],
    ['do $$ begin commit; end $$', '2D000'],
  ])('its SQL cannot write or commit: %s', async (sql, code) => {
    expect((await reduced('select 1 n', sql)).error.code).toBe(code);
    expect(await other.query(`select to_regclass('made') t`)).toEqual([{ t: null }]);
  });

  test('a read token may reduce, on one target of its own', async () => {
    const { url } = await serve({
      connections: copies(2, db.dsn, { groups: ['shards'] }),
      auth: { tokens: [{ name: 'r', token: 'a-secret-of-some-length', access: 'read', targets: ['t1'] }] },
    });
    const reader = apiAt(url, { authorization: 'Bearer a-secret-of-some-length' });
    const on = (name: string) =>
      reader.call('POST', '/v1/query', body('select 1 n', SUM, { reduce: { on: name } }));
    expect((await on('t1')).body.reduced.rows).toEqual([['1']]);
    for (const name of ['t2', 'absent', 'shards', '*']) {
      expect(await on(name)).toMatchObject({
        status: 404,
        body: { detail: expect.stringMatching(/^reduce.on/) },
      });
    }
  });

  test('nothing runs if `on` is unknown', async () => {
    const request = body('create table never ()', SUM, { reduce: { on: 'absent' } });
    expect((await api.call('POST', '/v1/query', request)).status).toBe(404);
    expect(await db.query(`select to_regclass('never') t`)).toEqual([{ t: null }]);
  });
});

describe('deadlines and hang-ups', () => {
  const sleep = 'select pg_sleep(60) from results';
  const hubIsQuiet = () =>
    eventually(async () => {
      const busy = `select from pg_stat_activity where datname = $1 and state <> 'idle'`;
      expect(await db.query(busy, [other.name])).toEqual([]);
      expect(api.service.gateway.dispatcher.reduceDisk.used).toBe(0);
    });

  test('timeoutMs covers the reduce', async () => {
    const deadline = holdDeadline();
    const answer = reduced('select 1 n', sleep, { timeoutMs: deadline.ms });
    await eventually(async () => expect(await activeQueries(other)).toEqual([sleep]));
    deadline.expire();
    expect((await answer).status).toBe('timeout');
    await hubIsQuiet();
  });

  test('a hang-up cancels its SQL', async () => {
    const controller = new AbortController();
    const answer = api.query(body('select 1 n', sleep), { signal: controller.signal });
    await eventually(async () => expect(await activeQueries(other)).toEqual([sleep]));
    controller.abort();
    await expect(answer).rejects.toThrow();
    await hubIsQuiet();
  });

  test('a cancel ends the loading too', async () => {
    const slow =
      await createDatabase(`create function stall() returns event_trigger language plpgsql as 'begin perform pg_sleep(60); end';
      create event trigger stall on ddl_command_start execute function stall()`);
    const own = await serve({ connections: [{ name: 'hub', dsn: slow.dsn }] });
    const { id } = (await own.call('POST', '/v1/jobs', body('select 1 n', SUM, { targets: 'hub' }))).body;
    await eventually(async () => expect((await activeQueries(slow)).join()).toContain('CREATE TABLE'));
    expect((await own.call('POST', `/v1/jobs/${id}/cancel`)).body.status).toBe('canceled');
    expect((await own.call('GET', `/v1/jobs/${id}/results`)).body.reduced.status).toBe('canceled');
    await eventually(async () => expect(await activeQueries(slow)).toEqual([]));
  });
});

describe('backends', () => {
  const onT1 = { targets: '*', reduce: { on: 't1' } };

  test('one is enough for all targets and the reduce, and the table is gone without a reset', async () => {
    const { host, port } = sharedPostgres();
    const tight = await serve({
      connections: copies(2, db.dsn, { pool: { max: 1, reset: 'none' } }),
      servers: [{ host, port, maxConnections: 1 }],
    });
    const answers = await Promise.all([1, 2, 3].map(() => tight.query(body(large(700), SUM, onT1))));
    expect(answers.map(({ reduced }) => reduced.rows)).toEqual(Array(3).fill([['1400']]));

    const { pid } = (await tight.query(body('select 1 n', SUM, onT1))).reduced;
    expect(await tight.run(SUM, { targets: 't1' })).toMatchObject({ pid, rows: [['1000']] });
  });

  test('a session that holds the only one does not block its own reduce', async () => {
    const tight = await serve({ connections: copies(1, db.dsn, { pool: { max: 1 } }) });
    const session = (await tight.call('POST', '/v1/sessions', { targets: 't1' })).body.id;
    expect((await tight.query(body('select 7 n', SUM, { ...onT1, session }))).reduced.rows).toEqual([['7']]);
  });

  test('a permanent table of the same name never answers', async () => {
    const late = await serve({ connections: copies(1, `${db.dsn}?options=-csearch_path%3Dpublic,pg_temp`) });
    expect((await late.query(body('select 7 n', SUM, onT1))).reduced.rows).toEqual([['7']]);
    const settings = { search_path: 'public, pg_temp', role: 'pg_monitor' };
    expect((await late.query(body('select 7 n', SUM, { ...onT1, settings }))).reduced.rows).toEqual([['7']]);
  });

  test.skipIf(!PGBOUNCER)('it works behind a transaction pooler', async () => {
    const bouncer = await startPgBouncer();
    onTestFinished(bouncer.stop);
    const pooled = await serve({ connections: copies(2, bouncer.dsn(db.name), { pooler: 'transaction' }) });
    const answers = await Promise.all([1, 2].map(() => pooled.query(body(large(700), SUM, onT1))));
    expect(answers.map(({ reduced }) => reduced.rows)).toEqual([[['1400']], [['1400']]]);
    expect((await pooled.run(SUM)).rows).toEqual([['1000']]);
  });
});

describe('many rows', () => {
  function useTmpdir(path: string) {
    vi.stubEnv('TMPDIR', path);
    onTestFinished(() => void vi.unstubAllEnvs());
  }
  const filesOpenIn = (folder: string) =>
    readdirSync('/proc/self/fd').filter((fd) => {
      try {
        return readlinkSync(`/proc/self/fd/${fd}`).startsWith(folder);
      } catch {
        return false; // It was closed since the listing.
      }
    });

  test('limits.responseBytes does not apply to them', async () => {
    const small = await serve({ connections: copies(2, db.dsn), limits: { responseBytes: '10kB' } });
    const sql = `select n, repeat('x', 200) x, 'ok'::mood from generate_series(1, 50000) n`;
    const answer = await small.query(body(sql, SUM, { targets: '*', reduce: { on: 't1' } }));
    expect(answer.reduced.rows).toEqual([[`${50_000 * 50_001}`]]);
    await eventually(() => expect(small.service.gateway.answerMemory.used).toBe(0));
  });

  test.runIf(process.platform === 'linux')(
    'they wait in a file without a name, which is closed after',
    async () => {
      const folder = mkdtempSync(join(tmpdir(), 'pgfan-test-'));
      onTestFinished(() => rmSync(folder, { recursive: true }));
      useTmpdir(folder);
      const { id } = (await api.call('POST', '/v1/jobs', body(large(2000), SUM, t2('select pg_sleep(60)'))))
        .body;
      await eventually(() => expect([filesOpenIn(folder).length, readdirSync(folder)]).toEqual([1, []]));
      await api.call('POST', `/v1/jobs/${id}/cancel`);
      expect(filesOpenIn(folder)).toEqual([]);
    },
  );

  test('a disk that fails, or the bound on it, is an error even with allowPartial', async () => {
    const own = await serve({
      connections: [{ name: 'hub', dsn: db.dsn }],
      limits: { reduceBytes: 3_000_000 },
    });
    const { reduceDisk } = own.service.gateway.dispatcher;
    const failure = async (rows: number) =>
      (await own.query(body(large(rows), SUM, { targets: 'hub', ...partial }))).reduced.error;
    expect(await failure(1e9)).toMatchObject({ code: '54000' });
    expect(await failure(2000)).toBeUndefined();
    useTmpdir(join(tmpdir(), 'pgfan-test-absent'));
    expect(await failure(2000)).toMatchObject({ code: '58030', message: expect.stringContaining('ENOENT') });
    expect(await failure(1)).toBeUndefined();
    expect(reduceDisk.used).toBe(0);
  });

  test('targets wait while the disk is behind', async () => {
    const file = new RowFile(new DiskBudget(Infinity));
    onTestFinished(() => file.close());
    const producer = { target: { name: 't' }, pause: vi.fn(), resume: vi.fn(), overflow: vi.fn() };
    const append = () => file.append([Buffer.alloc(2 * 1024 * 1024)], producer);
    append();
    expect(producer.pause).not.toHaveBeenCalled();
    append();
    expect(producer.pause).toHaveBeenCalled();
    await file.settled();
    expect(producer.resume).toHaveBeenCalled();
  });
});

test('a stream has one reduced event, and no rows', async () => {
  const events = await api.stream(body('select 2 n'));
  expect(events.map(({ type }) => type)).not.toContain('row');
  expect(events.slice(-2)).toMatchObject([
    { type: 'reduced', target: 'hub', status: 'ok', rows: [['6']] },
    { type: 'end', status: 'ok' },
  ]);
  expect((await api.stream(body('select 2 m'))).slice(-2)).toMatchObject([
    { type: 'reduced', status: 'error' },
    { type: 'end', status: 'partial' },
  ]);
});

test("a job's retry never gives its part as the whole", async () => {
  const submit = async (path: string, request?: object) => (await api.call('POST', path, request)).body.id;
  const flaky = t2('select (1 / count(*))::int n from flag');
  const strict = await submit('/v1/jobs', body('select 1 n', SUM, flaky));
  const lenient = await submit('/v1/jobs', body('select 1 n', SUM, { ...flaky, ...partial }));
  expect((await jobResults(strict)).reduced).toMatchObject({ status: 'error', missingTargets: ['t2'] });
  expect((await jobResults(lenient)).reduced).toMatchObject({ rows: [['2']], missingTargets: ['t2'] });
  await db.query('insert into flag values (1)');

  const missingTargets = ['t1', 't3'];
  const retry = await submit(`/v1/jobs/${strict}/retry`);
  const refused = { status: 'partial', reduced: { status: 'error', missingTargets } };
  expect(await jobResults(retry)).toMatchObject(refused);
  expect(await jobResults(await submit(`/v1/jobs/${retry}/retry`, { targets: '*' }))).toMatchObject(refused);
  expect(await jobResults(await submit(`/v1/jobs/${lenient}/retry`))).toMatchObject({
    status: 'partial',
    reduced: { rows: [['1']], partial: true, missingTargets },
  });
  expect(await jobResults(await submit(`/v1/jobs/${strict}/retry`, { targets: '*' }))).toMatchObject({
    status: 'ok',
    reduced: { rows: [['3']] },
  });
});

testExamples('docs/reports.md');
