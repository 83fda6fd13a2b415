// A prepared statement keeps the types and the literals that it got at its Parse, or fails as it would in Postgres.
import { describe, expect, test } from 'vitest';
import { servePooler } from '../support/pooler.js';
import { errorOf, int32, rowsOf, send, typesOf } from '../support/wire-client.js';

const SETUP = 'create table parcel (kg int); create table fee (amount bigint); insert into fee values (250)';
const STALE = { C: '0A000', R: 'RevalidateCachedQuery' };
const prepare = (name: string, sql: string) => [send.parse(name, sql), send.sync];
const run = (name: string, ...values: (string | Buffer)[]) => [
  send.bind(name, values),
  send.execute(),
  send.sync,
];

describe.each([
  ['named', 'a', 'shared with another client'],
  ['named', 'a', 'wiped by an HTTP caller'],
  ['unnamed', '', 'shared with another client'],
])('after DDL, the %s statement %j on a backend %s', (_, name, how) => {
  async function across(sql: string, ddl: string) {
    const pooler = await servePooler(SETUP);
    const [client, other] = [await pooler.login(), await pooler.login()];
    await client.ask(...prepare(name, sql));
    await other.rows(ddl);
    if (how.includes('HTTP')) await pooler.run('select 1');
    else await other.ask(...prepare(name, sql));
    return { client, other };
  }

  test('keeps its parameter types', async () => {
    const { client, other } = await across(
      'insert into parcel values ($1)',
      'alter table parcel alter kg type real',
    );
    expect(errorOf(await client.ask(...run(name, int32(7))))).toBeUndefined();
    expect(await other.rows('select kg from parcel')).toEqual([['7']]);
  });

  test('fails if its result has changed, runs nothing, and fails the transaction', async () => {
    const sql = 'insert into fee values (1) returning amount';
    const { client, other } = await across(sql, 'alter table fee alter amount type float8');
    expect(errorOf(await client.ask(...run(name)))).toMatchObject(STALE);
    expect(errorOf(await client.ask(send.describe('S', name), send.sync))).toMatchObject(STALE);
    const begin = [send.parse('begin', 'begin'), send.bind('begin'), send.execute()];
    const replies = await client.ask(...begin, ...run(name));
    expect([errorOf(replies)?.C, replies.at(-1)!.body.toString()]).toEqual(['0A000', 'E']);
    await client.rows('rollback');
    expect(await other.value('select count(*) from fee')).toBe('1');
  });

  test('runs on a table that was made anew with the same columns', async () => {
    const { client } = await across(
      'select amount from fee',
      'drop table fee; create table fee as select 3::bigint amount',
    );
    expect(rowsOf(await client.ask(...run(name)))).toEqual([['3']]);
  });
});

test('one text has the parameter types of the search_path that each client prepared it under', async () => {
  const schemas = ['north', 'south'];
  const { login } = await servePooler(
    schemas
      .map(
        (s) => `create schema ${s}; create type ${s}.e as enum ('open'); create table ${s}.ticket (e ${s}.e)`,
      )
      .join(';'),
  );
  const clients = [await login(), await login()];
  for (let round = 0; round < 3; round++) {
    for (const [index, client] of clients.entries()) {
      await client.rows(`begin; set local search_path = ${schemas[index]}`);
      if (round === 0) await client.ask(...prepare('a', 'insert into ticket values ($1)'));
      expect(typesOf(await client.ask(...run('a', 'open')))).toBe('2CZ');
      await client.rows('commit');
    }
  }
});

test.each([
  ["datestyle = 'ISO, DMY'", "select extract(month from '01/02/2025'::date)::int", '1', '2'],
  ["time zone 'Asia/Tokyo'", "select extract(epoch from '1970-01-02'::timestamptz)::int", '86400', '54000'],
])("a literal that was read under SET LOCAL %s stays its client's own", async (setting, sql, plain, own) => {
  const { login } = await servePooler();
  const startup = { TimeZone: 'UTC', DateStyle: 'ISO, MDY' };
  const [first, second] = [await login(startup), await login(startup)];
  await first.ask(...prepare('a', sql));
  await second.rows(`begin; set local ${setting}`);
  await second.ask(...prepare('a', sql));
  await second.rows('commit');
  expect(rowsOf(await first.ask(...run('a')))).toEqual([[plain]]);
  expect(rowsOf(await second.ask(...run('a')))).toEqual([[own]]);
});

test("the literal 'now' is not moved by another client's Parse", async () => {
  const { login } = await servePooler();
  const [first, second] = [await login(), await login()];
  const sql = "select 'now'::timestamptz";
  const before = rowsOf(await first.ask(send.parse('a', sql), ...run('a')));
  await second.ask(...prepare('a', sql));
  expect(rowsOf(await first.ask(...run('a')))).toEqual(before);
});

test('a text is never read again under another standard_conforming_strings', async () => {
  const pooler = await servePooler();
  const [client, old] = [await pooler.login(), await pooler.login({ standard_conforming_strings: 'off' })];
  const sql = String.raw`select length('a\\b')`;
  for (const each of [client, old]) await each.ask(...prepare('a', sql));
  expect(rowsOf(await client.ask(...run('a')))).toEqual([['4']]);
  expect(rowsOf(await old.ask(...run('a')))).toEqual([['3']]);
  await pooler.run('select 1');
  await client.rows('begin; set local standard_conforming_strings = off');
  expect(errorOf(await client.ask(...run('a')))).toMatchObject(STALE);
});

test('a statement taken while no backend was free gets its types before its client changes a setting', async () => {
  const { login } = await servePooler(`${SETUP}; create schema south; create table south.parcel (kg real)`);
  const [holder, client] = [await login(), await login()];
  await holder.rows('begin');
  await client.ask(send.parse('bad', 'nonsense'), ...prepare('a', 'insert into parcel values ($1)'));
  expect(errorOf(await client.ask(...prepare('a', 'select 1')))?.C).toBe('42P05');
  await holder.rows('commit');
  await client.rows('begin; set local search_path = south');
  await client.ask(...run('a', int32(7)));
  expect(await client.value('select kg from parcel')).toBe('7');
  expect(errorOf(await client.ask(...run('bad')))?.C).toBe('42601');
});

test('a name that was deallocated can be prepared with the new types', async () => {
  const client = await (await servePooler(SETUP)).login();
  await client.ask(...prepare('a', 'select amount from fee'));
  await client.rows('alter table fee alter amount type float8; deallocate a');
  expect(rowsOf(await client.ask(send.parse('a', 'select amount from fee'), ...run('a')))).toEqual([['250']]);
});
