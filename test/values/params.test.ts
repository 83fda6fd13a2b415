import fc from 'fast-check';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { ExactNumber, parseJson } from '../../src/values/json-parser.js';
import { encodeParam, needsType, type BindValue } from '../../src/values/params.js';
import { builtinType } from '../../src/values/types.js';
import { awkwardText, canonical, connectRaw, encodeValue, jsonText, runs, USER_TYPES } from './support.js';

let db: Awaited<ReturnType<typeof connectRaw>>;
beforeAll(async () => void (db = await connectRaw(USER_TYPES)));
afterAll(() => db.end());

const paramOf = (json: string): BindValue =>
  (parseJson(`{"params":${json}}`, { maxDepth: 64 }) as any).params;

/** Sends `param` to Postgres, and gives the JSON that comes back. */
async function roundTrip(typeName: string, param: BindValue): Promise<string> {
  const type = await db.typeNamed(typeName);
  const { rows } = await db.query(`select $1::${typeName}`, [encodeParam(param, type, 1)]);
  return canonical(encodeValue(type, rows[0][0], { bigNumbers: 'number' }));
}

test.each([
  ['int8', '9223372036854775807'],
  ['numeric', '0.12345678901234567890123456789'],
  ['numeric', '7.50'],
  ['float8', '-0'],
  ['bool', 'false'],
  ['text', '""'],
  ['text', '"null"'],
  ['int[]', 'null'],
  ['int[]', '[]'],
  ['int[]', '[[1,null],[3,4]]'],
  ['numeric[]', '[1.10,123456789012345678901234567890]'],
  ['bool[]', '[true,false]'],
  ['bytea[]', '["\\\\x000a00"]'],
  ['timestamp[]', '["2031-07-09T04:05:06.000007","infinity"]'],
  ['box[]', '["(1,1),(0,0)","(3,3),(2,2)"]'],
  ['mood[]', '["NULL",null,"so, \\"so\\""]'],
  ['int2vector', '[1,2]'],
  ['int2vector[]', '[[1,2],[3]]'],
  ['tags', '["p","q"]'],
  ['tags[]', '[["p","q"],[],null,["r"]]'],
  ['doc', '["p","q"]'],
  ['jsonb', '[]'],
  ['json', '{"__proto__":{"n":1.0E+400},"nul":"\\u0000"}'],
  ['jsonb[]', '[[1,2],[3],"text",{"a":1.50},null]'],
  ['hstore', '{"a":null,"\\"\\\\":"NULL"}'],
  ['hstore[]', '[{"a":"1"},{}]'],
])('%s comes back as it was sent: %s', async (type, json) => {
  expect(await roundTrip(type, paramOf(json))).toBe(json);
});

test('any text comes back, alone, in arrays and in arrays of arrays', async () => {
  const items = fc.array(fc.option(awkwardText), { minLength: 1, maxLength: 4 });
  const property = fc.asyncProperty(awkwardText, items, async (text, list) => {
    const cases: [string, BindValue][] = [
      ['text', text],
      ['text[]', [list, list]],
      ['shelves', [list, [text]]],
    ];
    for (const [type, param] of cases) expect(await roundTrip(type, param)).toBe(JSON.stringify(param));
  });
  await fc.assert(property, runs(60));
});

test('any JSON reaches Postgres with every digit', async () => {
  const [jsonb, jsonbArray] = [builtinType(3802), builtinType(3807)];
  const property = fc.asyncProperty(jsonText, async (json) => {
    const param = paramOf(`[[${json}]]`);
    const texts = [`[[${json}]]`, encodeParam(param, jsonb, 2), encodeParam(param, jsonbArray, 3)];
    const [row] = (await db.query('select $1::jsonb, $2::jsonb, to_jsonb($3::jsonb[])', texts)).rows;
    expect(row).toEqual([row[0], row[0], row[0]]);
  });
  await fc.assert(property, runs(150));
});

test('a string is the text of its value, for json and arrays too', async () => {
  expect(await roundTrip('jsonb', '{"a": 1}')).toBe('{"a":1}');
  expect(await roundTrip('int[]', '{1,2}')).toBe('[1,2]');
});

test('null in a json[] is SQL NULL', () => {
  expect(encodeParam([null, [null]], builtinType(199), 1)).toBe('{NULL,"[null]"}');
});

test('an array or object is JSON for any other type', () => {
  expect(encodeParam([1, { a: 2n, b: NaN }], undefined, 1)).toBe('[1,{"a":2,"b":"NaN"}]');
  expect(encodeParam([{ a: 1 }], builtinType(1009), 1)).toBe('{"{\\"a\\":1}"}');
});

test('only arrays and objects need their type', () => {
  const params = [[], {}, null, '{}', 1, 1n, true, new ExactNumber('1')];
  expect(params.filter(needsType)).toEqual([[], {}]);
});

test.each([
  ['left\0right', 'NUL'],
  [['ok', 'left\0right'], 'NUL'],
  ['half \ud83d', 'lone surrogate'],
  [['\ud83d', '\udc18'], 'lone surrogate'],
])('%j is refused rather than changed', (param, cause) => {
  const error = { code: '22021', message: expect.stringContaining(`parameter $3 has a ${cause}`) };
  expect(() => encodeParam(param, builtinType(1009), 3)).toThrow(expect.objectContaining(error));
});
