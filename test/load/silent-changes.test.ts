// Files and tables with which a load could succeed and leave other data than the file says.
import { expect, test } from 'vitest';
import { loadFixture } from './support.js';

const { tableOf } = await loadFixture();

test.each(['cascade', 'set null'])('a replace changes no row through ON UPDATE %s', async (action) => {
  const { load, rows, table } = await tableOf(
    'id int primary key, code text unique',
    `insert into $t values (1, 'a'), (2, 'b');
    create table $t_child (code text references $t (code) on update ${action}); insert into $t_child values ('a')`,
  );
  for (const file of ['id,code\n1,x\n', 'id\n1\n'])
    expect((await load(file, { replace: true })).error.code).toBe('23503');
  expect(await load('id,code\n1,a\n2,x\n', { replace: true })).toMatchObject({ status: 'ok' });
  expect([await rows(), await rows(`${table}_child`)]).toEqual([['(1,a)', '(2,x)'], ['(a)']]);
});

test('a replace empties partitions, but no table that inherits', async () => {
  const parent = await tableOf(
    'id int',
    'create table $t_child () inherits ($t); insert into $t_child values (7)',
  );
  expect((await parent.load('id\n1\n', { replace: true })).error.message).toContain('inherits from it');
  expect(await parent.rows()).toEqual(['(7)']);
  const parted = await tableOf(
    'id int) partition by list (id',
    'create table $t_all partition of $t default; insert into $t values (7)',
  );
  await parted.load('id\n1\n', { replace: true });
  expect(await parted.rows()).toEqual(['(1)']);
});

test("an amount with a currency is loaded only with the server's decimal mark", async () => {
  const { load, rows } = await tableOf('id int, price money');
  const loadOne = (amount: string, options = {}) => load(`id;price\n1;${amount}\n`, options);
  for (const amount of ['$1,50', '(2,50)', '$1.234'])
    for (const decimal of [undefined, 'comma'])
      expect((await loadOne(amount, { decimal })).error?.code, amount).toBe('22P02');
  expect((await loadOne('$1.50', { decimal: 'comma' })).error.code).toBe('22P02');
  await loadOne('$1,234.50');
  await loadOne('$2,000', { decimal: 'point' });
  expect(await rows()).toEqual(['(1,"$1,234.50")', '(1,"$2,000.00")']);
});

test('a date whose year may be at either end needs its order', async () => {
  const { load, rows } = await tableOf('id int, day date');
  const loadOne = (day: string, dateOrder?: 'dmy' | 'ymd') => load(`id,day\n1,${day}\n`, { dateOrder });
  for (const result of [await loadOne('311225'), await loadOne('311225', 'dmy'), await loadOne('25-Feb-01')])
    expect(result.error?.code).toBe('22007');
  await loadOne('311225', 'ymd');
  await loadOne('25-Feb-01', 'ymd');
  await loadOne('25-Feb-2001');
  expect(await rows()).toEqual(['(1,2001-02-25)', '(1,2025-02-01)', '(1,2031-12-25)']);
});

test('rows under a header of their own are not taken for a title', async () => {
  const { load, rows } = await tableOf('a text, b text, c text');
  expect((await load('a,b\nAnn,Oslo\nBob,Rome\na,b,c\nCy,Bonn,x\n')).error.message).toContain(
    'lines 1 and 4',
  );
  expect(await rows()).toEqual([]);
});
