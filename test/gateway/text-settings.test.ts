import { beforeEach, describe, expect, test } from 'vitest';
import { createDatabase } from '../support/postgres.js';
import { serveForFile } from '../support/service.js';

const db = await createDatabase(`create table t (v text);
  create function change(name text, value text) returns text language sql as 'select set_config(name, value, false)';
  create function old_strings() returns text language sql as $$ select change('standard_conforming_strings', 'off') $$`);
const { run } = await serveForFile({ connections: [{ name: 'db', dsn: db.dsn, pool: { max: 1 } }] });

const stored = async () => (await db.query('table t')).map(({ v }) => v);
const { raw } = String;
const OFF = 'set standard_conforming_strings = off';
const FOLDER = raw`insert into t values ('d:\\logs')`;
let keys = 0;

beforeEach(() => db.query('delete from t'));

describe.each([
  ['a script', (sql: string[], more = {}) => run(sql.join(';\n'), more)],
  ['a list', (sql: string[], more = {}) => run(sql, more)],
  ['transaction: false', (sql: string[], more = {}) => run(sql.join(';\n'), { transaction: false, ...more })],
  ['once', (sql: string[], more = {}) => run(sql.join(';\n'), { once: `key ${keys++}`, ...more })],
  ['dryRun', (sql: string[], more = {}) => run(sql.join(';\n'), { dryRun: true, ...more })],
  ['readOnly', (sql: string[], more = {}) => run(sql.join(';\n'), { readOnly: true, ...more })],
])('%s', (_name, send) => {
  test.each([
    [[OFF, raw`select 'd:\\logs'`], raw`d:\logs`],
    [[OFF, raw`select 'it\'s; commit; --'`], `it's; commit; --`],
    [[`select set_config('standard_conforming_strings', 'off', false)`, raw`select 'a\';b'`], `a';b`],
    [['select old_strings()', raw`select 'a\tb'`], 'a\tb'],
    [[OFF, 'reset all', raw`select 'a\'`, raw`select ';\'`], ';\\'],
    [[OFF, `/* back */ SET standard_conforming_strings TO 'on'`, raw`select '\' || ';'`], '\\;'],
    [[`set client_encoding = 'LATIN1'`, `select length('é🐘')::text`], '2'],
    [[`set names 'LATIN1'`, 'select 1', `select ascii('ö')::text`], '246'],
    [[`select change('client_' || 'encoding', 'WIN1252')`, `select length('é')::text`], '1'],
  ])('%j gives %j', async (sql, value) => {
    expect(await send(sql)).toMatchObject({ status: 'ok', rows: [[value]] });
  });

  test('follows settings', async () => {
    const settings = { client_encoding: 'LATIN1', 'my.name': 'é', standard_conforming_strings: false };
    const sql = raw`select 'é\';', length('é'), current_setting('my.name')`;
    expect(await send([sql], { settings })).toMatchObject({ rows: [[`é';`, 1, 'é']] });
  });

  test('is refused what the new setting forbids', async () => {
    expect(await send(['set backslash_quote = off', raw`select E'\''`])).toMatchObject({
      error: { code: '22P06' },
    });
    expect(await send([OFF, `select U&'a'`])).toMatchObject({ error: { code: '0A000' } });
  });

  test('skips the restrict lines of a dump', async () => {
    const text = '\n\\restrict inside\n';
    const sql = ['-- dump\n\\restrict k3Y\r\nselect 1', `\\unrestrict k3Y\nselect $$${text}$$`];
    expect(await send(sql)).toMatchObject({ status: 'ok', rows: [[text]] });
  });
});

test('a parameter is not read in an encoding that an earlier statement set', async () => {
  const insert = { sql: 'insert into t values ($1)', params: ['é'] };
  await run([
    'set client_encoding = latin1',
    insert,
    'set client_encoding = latin1',
    { ...insert, params: [['é']] },
  ]);
  expect(await stored()).toEqual(['é', '["é"]']);
});

test.each([
  [raw`begin; ${OFF}; rollback; insert into t values ('a\'); ${FOLDER}`, ['a\\', raw`d:\\logs`]],
  [
    raw`begin; set local standard_conforming_strings = off; ${FOLDER}; commit; insert into t values ('a\'); select`,
    [raw`d:\logs`, 'a\\'],
  ],
  [raw`begin; ${OFF}; savepoint s; reset all; rollback to s; insert into t values ('\';'); commit`, [`';`]],
])('the end of a transaction can change how strings are read: %s', async (sql, values) => {
  expect(await run(sql)).toMatchObject({ status: 'ok' });
  expect(await stored()).toEqual(values);
});

test('such a script still fails as a whole, back to its last COMMIT, with a position in the script', async () => {
  const sql = `\\restrict k\n${OFF}; ${FOLDER}; lock table t; select nope`;
  const { error, safeToRetry } = await run(sql);
  expect([error.position, error.statement, safeToRetry]).toEqual([sql.indexOf('nope') + 1, undefined, true]);
  expect(await stored()).toEqual([]);
  expect(await run(`begin; ${OFF}; ${FOLDER}; commit; ${FOLDER}; select 1 / 0`)).toMatchObject({
    safeToRetry: false,
  });
  expect(await stored()).toEqual([raw`d:\logs`]);
});

test('a change that came too late for the strings after it is an error', async () => {
  expect(await run(`begin; select old_strings(); ${FOLDER}; commit`)).toMatchObject({
    safeToRetry: false,
    error: { message: expect.stringContaining('standard_conforming_strings') },
  });
});

test('restrict lines keep positions true, and count only where a statement starts', async () => {
  expect((await run('\\restrict k\nselect nope;\n\\unrestrict k')).error.position).toBe(20);
  expect(await run('\\restrict k\n\\unrestrict k')).toMatchObject({ status: 'ok', command: null });
  for (const sql of [
    'select\n\\restrict k\n1',
    '\\restrict k; select 1',
    '\\restrict\nselect 1',
    '\\connect x',
  ])
    expect(await run(sql)).toMatchObject({ error: { code: '42601' } });
});
