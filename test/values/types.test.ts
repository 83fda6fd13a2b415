import { afterAll, beforeAll, expect, test } from 'vitest';
import { builtinType, typesFromLookup } from '../../src/values/types.js';
import { connectRaw, encodeValue, USER_TYPES } from './support.js';

let db: Awaited<ReturnType<typeof connectRaw>>;
beforeAll(async () => void (db = await connectRaw(USER_TYPES)));
afterAll(() => db.end());

const oidOf = async (name: string) => (await db.typeNamed(name)).oid;

test('every type with a fixed OID is built in, as the catalog has it', async () => {
  const { rows } = await db.query(
    `select oid, typname, typelem, typdelim, typoutput = 'array_out'::regproc from pg_type where oid < 10000`,
  );
  expect(rows.length).toBeGreaterThan(150);
  for (const [oid, name, element, delimiter, isArray] of rows) {
    const shape = isArray === 't' ? { kind: 'array', element: { oid: Number(element) }, delimiter } : {};
    expect(builtinType(Number(oid))).toMatchObject({ oid: Number(oid), name, ...shape });
  }
});

test('one lookup follows domains and elements to the bottom', async () => {
  const [shelves, quantities, areas] = [
    await oidOf('shelves[]'),
    await oidOf('small_qty[]'),
    await oidOf('area[]'),
  ];
  const types = await db.lookUp(shelves, quantities, areas, 4_000_000_000);
  expect(types.get(shelves)).toMatchObject({
    name: '_shelves',
    element: { name: 'shelves', element: { name: 'tags', element: { name: 'text' } } },
  });
  expect(types.get(quantities)).toMatchObject({ element: { name: 'small_qty', kind: 'number' } });
  expect(types.get(areas)).toMatchObject({ delimiter: ';' });
  expect(types.has(4_000_000_000)).toBe(false);
});

test('no search_path bends the lookup', async () => {
  const oids = [await oidOf('mood[]'), await oidOf('hstore')];
  const expected = await db.lookUp(...oids);
  await db.query(`
    begin;
    create schema decoy;
    create table decoy.pg_type ();
    create domain decoy.oid as bool;
    create function decoy.unnest(pg_catalog.oid[]) returns pg_catalog.oid language sql as 'select 0::pg_catalog.oid';
    create function decoy.array_out(anyarray) returns int language sql as 'select 0';
    create operator decoy.= (leftarg = pg_catalog.oid, rightarg = pg_catalog.oid, function = oidne);
    set local search_path = decoy, pg_catalog`);
  try {
    expect(await db.lookUp(...oids)).toEqual(expected);
    expect(oids.map((oid) => expected.get(oid)!.kind)).toEqual(['array', 'hstore']);
  } finally {
    await db.query('rollback');
  }
});

test('a cycle or a hole in the catalog ends in text', () => {
  const types = typesFromLookup([
    ['20000', 'loop', '20000', '0', ',', 'textout'],
    ['20001', '_gone', '0', '20002', ',', 'array_out'],
    [null],
  ]);
  expect(encodeValue(types.get(20_000)!, '1')).toBe('"1"');
  expect(encodeValue(types.get(20_001)!, '{1}')).toBe('["1"]');
});
