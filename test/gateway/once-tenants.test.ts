import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeEach, describe, expect, onTestFinished, test } from 'vitest';
import { PGBOUNCER, startPgBouncer } from '../support/pgbouncer.js';
import { createDatabase, sharedPostgres } from '../support/postgres.js';
import { serveForFile, serve } from '../support/service.js';

const db = await createDatabase();
const [alice, bob] = [`${db.name}_alice`, `${db.name}_bob`];
await db.query(`create role ${alice} login; create role ${bob} login`);

const dsnOf = (path?: string, role = 'postgres') =>
  db.dsn.replace('postgres@', `${role}@`) +
  (path ? `?options=${encodeURIComponent(`-csearch_path=${path}`)}` : '');
const DSNS = {
  plain: dsnOf(),
  red: dsnOf('red,public'),
  blue: dsnOf('blue,public'),
  onlyRed: dsnOf('RED'),
  green: dsnOf('green'),
  public: dsnOf('public'),
  alice: dsnOf(undefined, alice),
  bob: dsnOf(undefined, bob),
  aliceRed: dsnOf('red,public', alice),
  aliceBlue: dsnOf('blue,public', alice),
  aliceUser: dsnOf('"$user",public', alice),
  bobUser: dsnOf('"$user",public', bob),
};
const pgfan = await serveForFile({ connections: Object.entries(DSNS).map(([name, dsn]) => ({ name, dsn })) });

beforeEach(() =>
  db.query(`drop schema if exists public, red, blue, green, app, "Grün", ${alice}, ${bob} cascade;
    create schema public; create schema red; create schema blue; create schema app;
    grant usage on schema public, red, blue, app to public;
    create table public.tally (place text); grant all on public.tally to public;
    alter database ${db.name} reset all; alter role ${alice} reset all; alter role ${bob} reset all`),
);

const FIXTURE = readFileSync(new URL('../faults/fixtures/pgfan-applied-v1.sql', import.meta.url), 'utf8');
const OLD_KEY = '0001-größe';
/** A table as pgfan 0.1.0 left it. */
const oldTable = (schema: string, key = OLD_KEY) =>
  db.query(FIXTURE.replaceAll('public.', `${schema}.`).replace(OLD_KEY, key));
const COUNT = 'insert into public.tally values (current_schema)';
const places = async () =>
  (await db.query('select place from public.tally order by 1')).map(({ place }) => place);
const tables = async () =>
  (await db.query(`select schemaname from pg_tables where tablename = 'pgfan_applied' order by 1`)).map(
    ({ schemaname }) => schemaname,
  );
const outcomeOf = (result) => result.error ?? (result.alreadyApplied ? 'skipped' : 'applied');
const dump = (dsn: string, ...flags: string[]) =>
  execFileSync(join(sharedPostgres().binDir, 'pg_dump'), [...flags, dsn], { encoding: 'utf8' });

describe.each([true, false])('with transaction: %s', (transaction) => {
  const send = async (targets: string, once: string, more: object = {}) =>
    outcomeOf((await pgfan.query({ targets, once, transaction, sql: COUNT, ...more })).results[0]);
  /** On a new backend, which has the latest defaults. */
  const sendAnew = async (dsn: string, once: string, sql = COUNT, more = {}) => {
    const { run } = await serve({ connections: [{ name: 'db', dsn }] });
    return outcomeOf(await run(sql, { once, transaction, ...more }));
  };
  const inPath = (path: string) => ({ settings: { search_path: path } });

  test("each DSN's first schema is a tenant, though public has a table", async () => {
    await oldTable('public');
    const request = {
      targets: ['red', 'blue', 'plain'],
      once: '001',
      transaction,
      sql: 'create table invoice ()',
    };
    expect((await pgfan.query(request)).results.map(outcomeOf)).toEqual(Array(3).fill('applied'));
    expect((await pgfan.query(request)).results.map(outcomeOf)).toEqual(Array(3).fill('skipped'));
    expect(await db.query(`select from pg_tables where tablename = 'invoice'`)).toHaveLength(3);
  });

  test.each(['no', 'an old'])(
    'settings name a tenant as a DSN does, with %s table in public',
    async (table) => {
      if (table !== 'no') await oldTable('public');
      await db.query('create schema "Grün"');
      expect(await send('plain', 'k')).toBe('applied');
      for (const path of ['red', 'blue, public', 'pg_catalog, "Grün"']) {
        expect(await send('plain', 'k', inPath(path))).toBe('applied');
        expect(await send('green', 'k', { settings: { SEARCH_PATH: path } })).toBe('skipped');
      }
      for (const target of ['red', 'onlyRed', 'public']) expect(await send(target, 'k')).toBe('skipped');
      expect((await places()).sort()).toEqual(['blue', 'pg_catalog', 'public', 'red']);
      expect(await send('red', 'other')).toBe('applied');
      expect(await send('plain', 'other')).toBe('applied');
    },
  );

  test('an old key counts where it would have been found, and nowhere else', async () => {
    await oldTable('public');
    await oldTable('blue', 'blues');
    expect(await send('red', 'new')).toBe('applied');
    expect(await send('red', OLD_KEY)).toBe('skipped');
    expect(await send('plain', OLD_KEY, inPath('app'))).toBe('skipped');
    expect(await send('plain', 'blues', inPath('blue'))).toBe('skipped');
    expect(await send('blue', OLD_KEY)).toBe('applied');
    expect(await send('red', 'blues')).toBe('applied');
  });

  test('a role with only SELECT and INSERT keeps its old keys, and its tenants apart', async () => {
    await oldTable('public');
    await db.query(`grant select, insert on public.pgfan_applied to ${alice}`);
    for (const target of ['alice', 'aliceRed', 'aliceBlue']) {
      expect(await send(target, OLD_KEY)).toBe('skipped');
      expect(await send(target, 'k')).toBe('applied');
      expect(await send(target, 'k')).toBe('skipped');
    }
    expect(await tables()).toEqual(['public']);
    expect(await send('red', 'later')).toBe('applied');
    expect([await send('onlyRed', 'k'), await send('aliceRed', 'k')]).toEqual(['skipped', 'skipped']);
    expect([await send('aliceRed', 'later'), await send('aliceRed', 'last')]).toEqual(['skipped', 'applied']);
  });

  test.each([`database ${db.name}`, `role ${alice}`])('a new default of %s makes no tenant', async (what) => {
    await db.query(
      `grant create on schema public, app to ${alice}; alter database ${db.name} owner to ${alice}`,
    );
    const move = `alter ${what} set search_path = app`;
    for (const expected of ['applied', 'skipped']) {
      expect(await sendAnew(DSNS.alice, '1')).toBe(expected);
      expect(await sendAnew(DSNS.alice, '2', move)).toBe(expected);
    }
    expect(await sendAnew(DSNS.alice, '3')).toBe('applied');
    expect(await send('plain', '3', inPath('app'))).toBe('skipped');
    expect(await tables()).toEqual(['public']);
    expect(await send('public', '3')).toBe('applied');
    expect(await places()).toEqual(['app', 'public', 'public']);
  });

  test('an old table that the default has left is used if it is the only one', async () => {
    await oldTable('public');
    await db.query(`alter database ${db.name} set search_path = app`);
    expect(await sendAnew(DSNS.plain, OLD_KEY)).toBe('skipped');
    expect(await sendAnew(DSNS.plain, OLD_KEY, COUNT, inPath('red'))).toBe('skipped');
  });

  test('an old table stays in use, beside those of schemas, when the default changes after an upgrade', async () => {
    await oldTable('public');
    await oldTable('red');
    expect(await sendAnew(DSNS.plain, 'k', `alter database ${db.name} set search_path = app`)).toBe(
      'applied',
    );
    expect([await sendAnew(DSNS.plain, OLD_KEY), await sendAnew(DSNS.plain, 'k')]).toEqual([
      'skipped',
      'skipped',
    ]);
  });

  test.each([
    [0, 'skipped'],
    [1, 'applied'],
  ])('a key in an old table that may be either fails, until advice %i is taken', async (index, expected) => {
    await oldTable('public', 'another');
    await oldTable('app');
    const error = await send('plain', OLD_KEY);
    expect(error).toMatchObject({
      code: '55000',
      message: expect.stringMatching(/"app".pgfan.*"public".pgfan/),
    });
    expect(await send('plain', 'new')).toBe('applied');
    await db.query(error.hint.match(/COMMENT ON .*?'.*?'/g)[index]);
    expect(await send('plain', OLD_KEY)).toBe(expected);
  });

  test.each(['new', 'old'])('roles with %s tables of their own stay apart', async (age) => {
    await db.query(`create schema authorization ${alice}; grant all on schema app to ${bob};
      alter role ${bob} set search_path = app`);
    if (age === 'old') {
      await oldTable(alice);
      await oldTable('app', 'bobs');
      await db.query(
        `alter table ${alice}.pgfan_applied owner to ${alice}; alter table app.pgfan_applied owner to ${bob}`,
      );
      expect([await send('plain', OLD_KEY), await send('plain', 'bobs')]).toEqual(['applied', 'applied']);
    }
    for (const dsn of [DSNS.alice, DSNS.bob, DSNS.plain]) expect(await sendAnew(dsn, 'k')).toBe('applied');
    await db.query(`alter role ${bob} reset all`);
    for (const dsn of [DSNS.alice, DSNS.bob, DSNS.plain]) expect(await sendAnew(dsn, 'k')).toBe('skipped');
  });

  test('"$user" is a tenant only where it is a schema', async () => {
    await oldTable('public');
    await db.query('grant select, insert on public.pgfan_applied to public');
    expect([await send('aliceUser', 'k'), await send('bobUser', 'k')]).toEqual(['applied', 'skipped']);
    await db.query(`create schema authorization ${alice}; create schema authorization ${bob}`);
    expect([await send('aliceUser', 'j'), await send('bobUser', 'j')]).toEqual(['applied', 'applied']);
  });

  test('the SQL may create its schema, and a dry run of it leaves nothing', async () => {
    const sql = `create schema green; ${COUNT}`;
    expect(await send('green', 'k', { sql, dryRun: true })).toBe('applied');
    expect(await tables()).toEqual([]);
    const twins = await Promise.all([1, 2, 3].map(() => send('green', 'k', { sql })));
    expect(twins.sort()).toEqual(['applied', 'skipped', 'skipped']);
    expect(await send('green', 'k', { sql, dryRun: true })).toBe('skipped');
    expect([await tables(), await places()]).toEqual([['green'], ['green']]);
  });

  test('a key that ran without its schema is not taken for applied once the schema is there', async () => {
    expect([await send('green', 'k'), await send('green', 'k')]).toEqual(['applied', 'skipped']);
    await db.query('create schema green');
    expect(await send('green', 'k')).toMatchObject({
      code: '55000',
      hint: expect.stringContaining('delete'),
    });
  });

  test('keys outlast their schema, and are unclear once a new one has its name', async () => {
    expect([await send('red', '1'), await send('red', '2', { sql: 'drop schema red cascade' })]).toEqual([
      'applied',
      'applied',
    ]);
    expect([await send('red', '1'), await send('plain', '1')]).toEqual(['skipped', 'applied']);
    await db.query('create schema red');
    expect(await send('red', '1')).toMatchObject({ code: '55000' });
  });

  test.each([
    ['red', 'drop schema app; alter schema red rename to app; create schema red'],
    ['red', 'drop schema red cascade; create schema red'],
    ['red', 'drop table pgfan_applied'],
    ['plain', 'drop table pgfan_applied'],
    ['plain', 'drop schema app; alter schema public rename to app; create schema public'],
  ])('keys on %s outlast: %s', async (target, sql) => {
    expect([await send(target, '1'), await send(target, '2', { sql })]).toEqual(['applied', 'applied']);
    expect([await send(target, '1'), await send(target, '2', { sql })]).toEqual(['skipped', 'skipped']);
  });

  test('keys outlast SQL that drops their table and then fails', async () => {
    await send('red', '1');
    expect(await send('red', '2', { sql: 'drop table pgfan_applied; select 1 / 0' })).toMatchObject({
      code: '22012',
    });
    expect([await send('red', '1'), await send('red', '2')]).toEqual(['skipped', 'applied']);
  });

  test.each([
    `set session authorization ${alice}; ${COUNT}`,
    `set session authorization ${alice}; ${COUNT}; set default_transaction_read_only = on`,
  ])('the key is recorded after: %s', async (sql) => {
    expect([await send('plain', 'k', { sql }), await send('plain', 'k', { sql })]).toEqual([
      'applied',
      'skipped',
    ]);
    expect(await places()).toEqual(['public']);
  });

  test.each(['-s', '--inserts', '--inserts --clean --if-exists'])(
    'a dump of a database that has used once loads: %s',
    async (flags) => {
      await send('plain', 'source');
      await send('red', 'source');
      const sql = dump(db.dsn, ...flags.split(' '));
      const [empty, used] = [await createDatabase(), await createDatabase()];
      const { query } = await serve({
        connections: [
          { name: 'empty', dsn: empty.dsn },
          { name: 'used', dsn: used.dsn },
        ],
      });
      const load = async (targets: string, once: string, text: string) =>
        outcomeOf((await query({ targets, once, transaction, sql: text })).results[0]);
      expect([await load('empty', 'base', sql), await load('empty', 'base', sql)]).toEqual([
        'applied',
        'skipped',
      ]);
      expect(await load('empty', 'source', 'select')).toBe(flags === '-s' ? 'applied' : 'skipped');

      await load('used', 'earlier', 'select');
      if (transaction || flags.includes('--clean'))
        expect([await load('used', 'base', sql), await load('used', 'base', sql)]).toEqual([
          'applied',
          'skipped',
        ]);
      else
        expect(await load('used', 'base', sql)).toMatchObject({
          code: '42P07',
          hint: expect.stringContaining('pg_dump'),
        });
      expect(await load('used', 'earlier', 'select')).toBe('skipped');
    },
  );
});

test('deferred triggers run with the role and search_path that the SQL left', async () => {
  await db.query(`create table public.late (n int); grant all on public.late to public;
    create function public.note() returns trigger language plpgsql
      as $$ begin insert into public.tally values (current_user || ' ' || current_schema); return null; end $$;
    create constraint trigger note after insert on public.late initially deferred for each row execute function public.note()`);
  const sql = `set session authorization ${bob}; set search_path = app; insert into public.late values (1)`;
  expect((await pgfan.query({ targets: 'plain', once: 'k', sql })).status).toBe('ok');
  expect(await places()).toEqual([`${bob} app`]);
});

test.skipIf(!PGBOUNCER)('behind PgBouncer, tenants that share a backend stay apart', async () => {
  const bouncer = await startPgBouncer();
  onTestFinished(bouncer.stop);
  const { run } = await serve({
    connections: [{ name: 'db', dsn: bouncer.dsn(db.name), pooler: 'transaction' }],
  });
  const requests = [{}, { settings: { search_path: 'red' } }, { settings: { search_path: 'blue' } }];
  const results = await Promise.all(
    [...requests, ...requests].map((more) => run(COUNT, { once: 'k', ...more })),
  );
  expect(results.map(outcomeOf).sort()).toEqual([...Array(3).fill('applied'), ...Array(3).fill('skipped')]);
  expect(await places()).toEqual(['blue', 'public', 'red']);
  expect((await run('select current_schema')).rows).toEqual([['public']]);
});
