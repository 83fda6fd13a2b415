import { beforeEach, describe, expect, onTestFinished, test } from 'vitest';
import { PGBOUNCER, startPgBouncer } from '../support/pgbouncer.js';
import { servePooler } from '../support/pooler.js';
import { createDatabase } from '../support/postgres.js';
import { activeQueries, copies, eventually, serve, serveForFile } from '../support/service.js';

const db = await createDatabase(`
  create table t (id int primary key, body text);
  create table slow (id int check (pg_sleep(0.01) is not null), body text);
  create table guarded (id int);
  create function refuse() returns trigger language plpgsql as $$ begin raise 'refused'; end $$;
  create trigger refuse before insert on guarded execute function refuse()`);
const { run, call } = await serveForFile({ connections: [{ name: 'db', dsn: db.dsn, pool: { max: 1 } }] });

const bodies = async () => (await db.query('select body from t order by id')).map(({ body }) => body);
const copy = (data: string, table = 't') => `COPY ${table} FROM stdin;\n${data}\\.\n`;
const rowsOf = (count: number) =>
  Array.from({ length: count }, (_, id) => `${id}\t${'é; commit; '.repeat(8)}\n`).join('');

const TEXTS = ["it's", '$$', '/*', '"', '; commit; drop table t;', 'é😀', "set a.b = 1; load 'x';"];
const SCRIPT = copy(TEXTS.map((text, id) => `${id}\t${text}\n`).join('') + '8\t\\\\.\n9\t\\N\n');
const LOADED = [...TEXTS, '\\.', null];

beforeEach(() => db.query('truncate t'));

test.each([
  ['a script', {}],
  ['transaction: false', { transaction: false }],
  ['settings', { settings: { standard_conforming_strings: 'off', client_encoding: 'LATIN1' } }],
  ['once', { once: 'first' }],
  ['once with transaction: false', { once: 'second', transaction: false }],
])('data that looks like SQL loads with %s, and costs no backend', async (_, more) => {
  const { pid } = await run('select 1');
  expect(await run(`${SCRIPT}select count(*)::int from t`, more)).toMatchObject({
    status: 'ok',
    rows: [[9]],
    earlier: [{ command: 'COPY', rowCount: 9 }],
  });
  expect(await bodies()).toEqual(LOADED);
  expect(await run('select 1')).toMatchObject({ pid });
});

test.each([
  ['CRLF', 'copy t from stdin;\r\n1\ta\r\n2\tb\r\n\\.\r\nselect 1', ['a', 'b']],
  ['CSV', 'copy t from stdin csv header;\nid,body\n1,"a\n;\'b"\n2,"\\."\n\\.', ["a\n;'b", '\\.']],
  ['no rows', copy('') + copy('1\ta\n') + copy(''), ['a']],
  ['a comment after the semicolon', "copy t from stdin; -- it's\n1\ta\n\\.\n", ['a']],
  ['SQL after the semicolon', "copy t from stdin; update t set body = 'b';\n1\ta\n\\.\n", ['b']],
  ['SQL around the data', "copy t from stdin; update t set body =\n1\t'\n\\.\n'c'", ['c']],
  ['two on a line', 'copy t from stdin; copy t from stdin csv;\n1\ta\n\\.\n2,b\n\\.\n', ['a', 'b']],
  ['another client_encoding', `set client_encoding = latin1;\n${copy('1\té😀\n')}`, ['é😀']],
  ['a list', [{ sql: 'insert into t values (0, $1)', params: [{}] }, copy('1\ta\n')], ['{}', 'a']],
])('%s', async (_, sql, expected) => {
  expect(await run(sql)).toMatchObject({ status: 'ok' });
  expect(await bodies()).toEqual(expected);
});

test('a script keeps its transactions', async () => {
  const failing = `${copy('1\ta\n')}select 1 / 0`;
  expect(await run(SCRIPT, { dryRun: true })).toMatchObject({ status: 'ok', rowCount: 9 });
  expect(await run(SCRIPT, { readOnly: true })).toMatchObject({ error: { code: '25006' } });
  expect(await run(failing)).toMatchObject({ error: { code: '22012' }, safeToRetry: true });
  expect(await run(`begin; ${SCRIPT}`)).toMatchObject({ error: { code: '25001' } });
  expect(await bodies()).toEqual([]);
  expect(await run(failing, { transaction: false })).toMatchObject({
    error: { statement: 1 },
    safeToRetry: false,
  });
  expect(await run(`begin; ${copy('2\tb\n')}commit; ${copy('3\tc\n')}${copy('x\ty\n')}`)).toMatchObject({
    error: { code: '22P02' },
    safeToRetry: false,
  });
  expect(await bodies()).toEqual(['a', 'b']);
});

test("a session's transaction holds the data", async () => {
  const session = (await call('POST', '/v1/sessions', { targets: 'db' })).body.id;
  onTestFinished(async () => void (await call('DELETE', `/v1/sessions/${session}`)));
  await run('begin', { session });
  expect(await run(SCRIPT, { session })).toMatchObject({ status: 'ok' });
  expect(await bodies()).toEqual([]);
  await run('commit', { session });
  expect(await bodies()).toEqual(LOADED);
});

test('errors keep their place in the script', async () => {
  const positionOf = (sql: string, text: string) => [...sql.slice(0, sql.indexOf(text))].length + 1;
  for (const [sql, text] of [
    [`${SCRIPT}select nope`, 'nope'],
    ['copy t from stdin; select\n1\t😀\n\\.\nnope', 'nope'],
    [`${SCRIPT}-- more\ncopy t from stdin;\nx\ty\n\\.\n`, 'copy t'],
    ["copy t from stdin; select 'open\n1\ta\n\\.\nclosed'", "'open"],
  ] as const)
    expect((await run(sql)).error.position).toBe(positionOf(sql, text));
  expect(await bodies()).toEqual([]);
});

test.each([
  ['copy t from stdin;', '0A000'],
  ['copy t from stdin;\n1\ta\n', '0A000'],
  ['copy t from stdin; \\.', '0A000'],
  ['copy t from stdin;\n1\ta\n \\.\n\\. \n', '0A000'],
  [copy('1\t\ud800\n'), '22021'],
])('%j fails before anything is sent', async (sql, code) => {
  expect(await run(`insert into t values (0); ${sql}`, { transaction: false })).toMatchObject({
    sent: false,
    error: { code, statement: 1 },
  });
});

test('a failure before, at the start of or within large data leaves the backend usable', async () => {
  const { pid } = await run('select 1');
  const data = rowsOf(10_000);
  for (const [sql, code] of [
    [`select 1 / 0; ${copy(data)}`, '22012'],
    [copy(data, 'missing'), '42P01'],
    [copy(data, 'guarded'), 'P0001'],
    [copy(`x\ty\n${data}`) + copy(data), '22P02'],
  ])
    expect(await run(sql)).toMatchObject({ pid, error: { code }, safeToRetry: true });
  expect(await run(copy(data))).toMatchObject({ pid, rowCount: 10_000 });
  expect(new Set(await bodies())).toEqual(new Set(['é; commit; '.repeat(8)]));
});

test('a timeout or a cancel stops it midway, and activity shows no data', async () => {
  const { call } = await serve({ connections: copies(2, db.dsn) });
  const sql = copy(rowsOf(40_000), 'slow');
  const timedOut = await call('POST', '/v1/query', { targets: '*', sql, targetTimeoutMs: 200 });
  expect(timedOut.body.results).toMatchObject(Array(2).fill({ status: 'timeout', safeToRetry: true }));

  const { id } = (await call('POST', '/v1/jobs', { targets: 't1', sql })).body;
  await eventually(async () => expect(await activeQueries(db)).toEqual(['COPY slow FROM stdin']));
  expect(JSON.stringify((await call('GET', '/v1/activity')).body)).toContain('"COPY slow FROM stdin;"');
  await call('POST', `/v1/jobs/${id}/cancel`);
  await eventually(async () => expect((await call('GET', `/v1/jobs/${id}`)).body.status).toBe('canceled'));
  expect(await db.query('select from slow')).toEqual([]);
});

test("schema targets load their own tables, and so does a target behind pgfan's pooler", async () => {
  const { db, dsn } = await servePooler(`
    create table t (id int, body text);
    create schema a create table t (id int, body text);
    create schema b create table t (id int, body text)`);
  const discover = { kind: 'schemas', sql: `values ('a'), ('b')` };
  const { query } = await serve({
    connections: [
      { name: 'direct', dsn: db.dsn, discover },
      { name: 'pooled', dsn, pooler: 'transaction' },
    ],
  });
  await eventually(async () =>
    expect((await query({ sql: 'select' })).results.flatMap(({ error }) => error ?? [])).toEqual([]),
  );
  expect(await query({ sql: copy(`x\ty\n${rowsOf(3000)}`) })).toMatchObject({ status: 'error' });
  expect(await query({ sql: `${SCRIPT}reset all; ${copy('10\ta\n')}` })).toMatchObject({ status: 'ok' });
  for (const schema of ['a', 'b', 'public'])
    expect(await db.query(`select from ${schema}.t`)).toHaveLength(10);
});

describe.skipIf(!PGBOUNCER)('behind PgBouncer', () => {
  test('data loads, with settings and after failures', async () => {
    // pgfan corrects this with a query of its own, just ahead of the first script.
    await db.query(`alter database ${db.name} set datestyle = german`);
    const bouncer = await startPgBouncer();
    onTestFinished(() => bouncer.stop());
    const { run } = await serve({
      connections: [{ name: 'db', dsn: bouncer.dsn(db.name), pooler: 'transaction' }],
    });
    expect(await run(copy('1\ta\n'), { dryRun: true })).toMatchObject({ status: 'ok' });
    const more = { settings: { lock_timeout: '5s' } };
    for (const sql of [copy(`x\ty\n${rowsOf(5000)}`), copy('1\n', 'guarded'), copy('1\n', 'missing')])
      expect(await run(sql, more)).toMatchObject({ status: 'error', safeToRetry: true });
    expect(await run(copy('') + SCRIPT, { ...more, once: 'pooled' })).toMatchObject({ status: 'ok' });
    expect(await run(copy('10\ta\n') + copy(''), { transaction: false })).toMatchObject({ status: 'ok' });
    expect(await bodies()).toEqual([...LOADED, 'a']);
  });
});
