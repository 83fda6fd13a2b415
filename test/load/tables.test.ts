// What a load does to its table.
import pg from 'pg';
import { expect, onTestFinished, test } from 'vitest';
import { createClient } from '../../src/client/client.js';
import { eventually, serve } from '../support/service.js';
import { loadFixture, warningsOf } from './support.js';

const { db, tableOf } = await loadFixture();

test('omitted columns take defaults, generated ones are computed, and sequences move past loaded values', async () => {
  const { load, rows } = await tableOf(
    `id int generated always as identity, n serial, v int, twice int generated always as (2 * v) stored, d text default 'd'`,
  );
  await load('v\n1\n');
  await load('id,n,v\n70,70,9\n', { dryRun: true });
  expect(warningsOf(await load('id,n,v,twice\n5,7,2,0\n'))).toEqual([
    expect.stringContaining('"twice" is generated'),
  ]);
  await load('id,n,v\n2,2,3\n');
  await load('id,v\n,4\n');
  expect(await rows()).toEqual(['(1,1,1,2,d)', '(2,2,3,6,d)', '(5,7,2,4,d)', '(6,8,4,8,d)']);
});

test('a table is named as in SQL, or as it is spelled', async () => {
  const { load, rows } = await tableOf(
    'id int',
    'create schema "My s"; create table "My s"."A b" ("x""y" int)',
  );
  await db.query('create table "Odd; name" (id int, "ID" int, pgfan_target text)');
  expect(await load('x"y\n1\n', { table: '"My s"."A b"' })).toMatchObject({ rowCount: 1 });
  await load('pgfan_target,ID,id\na,1,2\n', { table: 'Odd; name' });
  expect(await rows('"Odd; name"')).toEqual(['(2,1,a)']);
  expect((await load('Id\n1\n', { table: 'Odd; name' })).error.message).toContain('may be "id" or "ID"');
  expect((await load('id\n1\n', { table: 'nope' })).error).toMatchObject({ code: '42P01' });
});

test.each([{}, { replace: true }, { onConflict: 'update' }, { onConflict: 'ignore' }] as const)(
  'under %j a bad value names its line and column, and the table stays',
  async (mode) => {
    const parent = await tableOf('id int primary key', 'insert into $t values (1)');
    const { load, rows } = await tableOf(
      `id int primary key, n int not null check (n > 0), u text unique, p int references ${parent.table},
        late int references ${parent.table} initially deferred`,
      'insert into $t values (0, 1)',
    );
    for (const [row, column, code] of [
      ['3,x,,,', 'n', '22P02'],
      ['3,,,,', 'n', '23502'],
      ['3,0,,,', 'n', '23514'],
      ['3,1,b,,', 'u', '23505'],
      ['3,1,,2,', 'p', '23503'],
      ['3,1,,,2', 'late', '23503'],
    ]) {
      const result = await load(`Title\n\nid,n,u,p,late\n1,1,"a\na",1,1\n\n2,1,b,,\n${row}\n4,1,,,\n`, mode);
      expect(result).toMatchObject({ status: 'error', safeToRetry: true, error: { code, column } });
      expect(result.error.message).toMatch(new RegExp(`^line 8, column "${column}": `));
    }
    expect(await rows()).toEqual(['(0,1,,,)']);
  },
);

test('onConflict merges by the primary key', async () => {
  const { load, rows } = await tableOf(
    'a int, b text, name text not null, price int, primary key (a, b)',
    `insert into $t values (1, 'x', 'old', 1), (2, 'x', 'old', 2)`,
  );
  const ignored = await load('a,b,name\n1,x,no\n3,x,first\n3,x,second\n', { onConflict: 'ignore' });
  expect([ignored.rowCount, ...warningsOf(ignored)]).toEqual([1, expect.stringContaining('left out 2 rows')]);
  expect(await load('b,a,name,price\nx,2,new,\nx,4,new,4\n', { onConflict: 'update' })).toMatchObject({
    rowCount: 2,
  });
  expect(await load('a,b,price\n1,x,9\n', { onConflict: 'update' })).toMatchObject({ rowCount: 1 });

  const causeOf = async (file: string) => (await load(file, { onConflict: 'update' })).error.message;
  expect(await causeOf('a,b,price\n1,x,1\n\n2,x,1\n01,x,2\n')).toBe(
    'lines 2 and 5 have a duplicate key: (a, b)=(1,x)',
  );
  expect(await causeOf('a,price\n1,1\n')).toContain('no values for "b"');
  expect(await rows()).toEqual(['(1,x,old,9)', '(2,x,new,)', '(3,x,first,)', '(4,x,new,4)']);
  const keyless = await tableOf('a int');
  expect((await keyless.load('a\n1\n', { onConflict: 'ignore' })).error.message).toContain('has none');
  expect(await load('a\n1\n', { onConflict: 'ignore', replace: true })).toMatchObject({ status: 'refused' });
});

test('during a replace readers go on, and an older snapshot keeps the old rows', async () => {
  const { load, rows, table } = await tableOf(
    'id int',
    `insert into $t values (1);
    create function wait() returns trigger language plpgsql as 'begin perform pg_advisory_xact_lock(7); raise notice ''hi''; return new; end';
    create trigger wait before insert on $t for each row execute function wait()`,
  );
  const reader = new pg.Client(db.dsn);
  await reader.connect();
  onTestFinished(() => reader.end());
  await reader.query('begin isolation level repeatable read; select pg_advisory_lock(7)');
  const loading = load('id\n2\n', { replace: true });
  const waiting = `select from pg_stat_activity where datname = current_database() and wait_event = 'advisory'`;
  await eventually(async () => expect(await db.query(waiting)).toHaveLength(1));
  expect(await rows()).toEqual(['(1)']);
  await reader.query('select pg_advisory_unlock(7)');
  expect(await loading).toMatchObject({ status: 'ok', rowCount: 1, notices: [{ message: 'hi' }] });
  expect((await reader.query(`table ${table}`)).rows).toEqual([{ id: 1 }]);
  expect(await rows()).toEqual(['(2)']);
});

test.each(['cascade', 'set null', 'restrict', 'no action'])(
  'a replace keeps rows that refer to the table with ON DELETE %s',
  async (action) => {
    const { load, rows, table } = await tableOf(
      `id serial primary key, code text unique, d text default 'd'`,
      `insert into $t values (1, 'a', 'x'), (2, 'b', 'x');
      create table $t_child (id int references $t on delete ${action}); insert into $t_child values (1)`,
    );
    expect(await load('id,code\n1,A\n3,b\n', { replace: true })).toMatchObject({ status: 'ok', rowCount: 2 });
    for (const file of ['id,code\n3,c\n', 'code\nc\n'])
      expect((await load(file, { replace: true })).error.code).toMatch(/^23(503|001)$/);
    expect(await rows()).toEqual(['(1,A,d)', '(3,b,d)']);
    expect(await rows(`${table}_child`)).toEqual(['(1)']);
  },
);

test.each(['cascade', 'set null', 'restrict', 'no action'])(
  'a replace lets rows trade unique values under ON DELETE %s',
  async (action) => {
    const { load, rows, table } = await tableOf(
      'id int primary key, code varchar(9) not null, place int not null unique, tag text unique',
      `create unique index on $t (lower(code)) include (place);
      insert into $t values (1, 'a', 1, 'x'), (2, 'b', 2, 'y'), (3, 'c', 3, 'z');
      create table $t_child (id int references $t on delete ${action}); insert into $t_child values (1), (2)`,
    );
    const header = 'id,code,place,tag\n';
    expect(await load(`${header}1,B,2,z\n2,c,1,x\n3,a,3,y\n`, { replace: true })).toMatchObject({
      rowCount: 3,
    });
    const swapped = [
      ['(1,B,2,z)', '(2,c,1,x)', '(3,a,3,y)'],
      ['(1)', '(2)'],
    ];
    expect([await rows(), await rows(`${table}_child`)]).toEqual(swapped);
    const { error } = await load(`${header}1,c,2,z\n2,b,1,x\n3,a,3,y\n4,d,3,\n`, { replace: true });
    expect([error.code, error.message]).toEqual([
      '23505',
      expect.stringMatching(/^line [45], column "place"/),
    ]);
    expect([await rows(), await rows(`${table}_child`)]).toEqual(swapped);
  },
);

test('a trade that no stand-in allows says so, and a row that goes frees its value in a tree', async () => {
  const narrow = await tableOf(
    `id int primary key, side text not null unique check (side in ('l', 'r'))`,
    `insert into $t values (1, 'l'), (2, 'r');
    create table $t_child (id int references $t on delete cascade); insert into $t_child values (1), (2)`,
  );
  expect((await narrow.load('id,side\n1,r\n2,l\n', { replace: true })).error.hint).toContain('DEFERRABLE');
  const tree = await tableOf(
    'id int primary key, code text not null unique',
    `alter table $t add up int references $t on delete cascade; create table $t_child (id int references $t);
    insert into $t values (1, 'a', null), (2, 'b', 1); insert into $t_child values (2)`,
  );
  expect(await tree.load('id,code,up\n2,a,\n3,b,2\n', { replace: true })).toMatchObject({ status: 'ok' });
  expect(await tree.rows()).toEqual(['(2,a,)', '(3,b,2)']);
});

test('a replace of a tree keeps what hangs on its remaining rows', async () => {
  const { load, rows } = await tableOf(
    'id int primary key',
    `alter table $t add up int references $t on delete cascade;
    create table leaf (id int references $t on delete cascade);
    insert into $t values (1, null), (2, 1), (3, 1); insert into leaf values (2)`,
  );
  expect((await load('id,up\n2,1\n', { replace: true })).error.code).toBe('23503');
  expect(await load('id,up\n2,4\n4,\n', { replace: true })).toMatchObject({ status: 'ok' });
  expect([await rows(), await rows('leaf')]).toEqual([['(2,4)', '(4,)'], ['(2)']]);
});

test('partitions, views and row security take a load', async () => {
  const role = `loader_${process.pid}_${Date.now()}`;
  await db.query(`create role ${role};
    create table parted (id int primary key, v text) partition by hash (id);
    create table part0 partition of parted for values with (modulus 1, remainder 0);
    create view seen as table parted;
    create table guarded (id int); alter table guarded enable row level security;
    create policy small on guarded using (id < 10); grant all on guarded, parted, seen to ${role}`);
  const { url } = await serve({
    connections: [{ name: 'db', dsn: `${db.dsn}?options=-c%20role%3D${role}` }],
  });
  const load = async (table: string, file: string, more = {}): Promise<any> =>
    (await createClient({ url }).load({ targets: 'db', table, ...more }, file)).results[0];
  expect(await load('parted', 'id,v\n1,a\n', { replace: true })).toMatchObject({ rowCount: 1 });
  expect(await load('seen', 'id,v\n2,b\n')).toMatchObject({ rowCount: 1 });
  expect(await load('guarded', 'id\n1\n')).toMatchObject({ rowCount: 1 });
  expect((await load('guarded', 'id\n2\n11\n')).error.message).toMatch(/^line 3: .*row-level security/);
  expect(
    await db.query('select (select count(*)::int from parted) p, (select count(*)::int from guarded) g'),
  ).toEqual([{ p: 2, g: 1 }]);
});
