import fc from 'fast-check';
import { expect, test, vi } from 'vitest';
import { createClient } from '../../src/client/client.js';
import { encodeRows } from '../../src/gateway/load/binary-encoder.js';
import { BinaryRows } from '../../src/gateway/load/binary-rows.js';
import { copyIn } from '../../src/connection/copy-in.js';
import { command } from '../../src/connection/command.js';
import { open } from '../connection/support.js';
import { createDatabase } from '../support/postgres.js';
import { serveSchemas } from '../support/schemas.js';

const db = await createDatabase();
const matching = (pattern: RegExp) => fc.stringMatching(pattern, { size: 'medium' });
const near = (limit: bigint) =>
  fc.tuple(fc.constantFrom(limit, -limit, 0n), fc.bigInt(-2n, 2n)).map(([at, by]) => String(at + by));
const integer = (bits: bigint) =>
  fc.oneof(near(2n ** bits), fc.bigInt(-(2n ** bits), 2n ** bits).map(String), matching(/^[-+ ]?\d{0,17}$/));
const DAY = String.raw`(000[01]|1900|2000|202[345]|9999|\d{4})-(0[1-9]|02|1[0-3])-(0[0-9]|2[89]|3[01])`;
const TIME = String.raw`[ T](0\d|2[34]):[0-6]\d:([0-5]\d|60)(\.\d{0,7})?`;
const ZONE = String.raw`(Z|[+-](0\d|1[456])(:[0356]0)?)?`;
const stamp = matching(new RegExp(`^${DAY}${TIME}${ZONE}$`));
const decimal = matching(/^-?0{0,6}\d{0,9}(\.\d{0,9}0{0,5})?$/);
const text = fc.string({ unit: fc.constantFrom(...'aN é😀', '\\\\', '\\n', '\\t', '\\r'), maxLength: 5 });
const json = fc.oneof(
  text,
  fc.json({ maxDepth: 1 }).map((value) => value.replaceAll('\\', '\\\\')),
);

/** Values in COPY's text format, at and beyond the edges of what is encoded. */
const VALUES: Record<string, fc.Arbitrary<string>> = {
  bool: matching(/^(t|F|TRUE|false|y|No|on|oFf|o|1|0|2|tr| t)$/),
  int2: integer(15n),
  int4: integer(31n),
  int8: fc.oneof(integer(63n), near(2n ** 53n), near(2n ** 32n)),
  float8: fc.oneof(decimal, fc.double().map(String), matching(/^-?\d{1,30}\.\d{1,30}[eE][+-]?\d{1,3}$/)),
  numeric: decimal,
  'numeric(7, 2)': decimal,
  date: matching(new RegExp(`^${DAY}$`)),
  timestamp: stamp,
  'timestamp(2)': stamp,
  timestamptz: stamp,
  'timestamptz(0)': stamp,
  uuid: fc.oneof(
    fc.uuid(),
    fc.uuid().map((id) => id.toUpperCase().replace('F', 'G')),
  ),
  text,
  'varchar(3)': text,
  'char(3)': text,
  json,
  jsonb: json,
};

test.each(Object.entries(VALUES))(
  'the server reads an encoded %s as it reads its text',
  async (type, values) => {
    const backend = await open(db.dsn);
    await command(
      backend,
      `set timezone = 'Asia/Kolkata'; set datestyle = 'ISO, DMY'; create temp table t (v ${type})`,
    );
    const [[oid]] = await command(
      backend,
      `select atttypid from pg_attribute where (attrelid, attnum) = ('t'::regclass, 1)`,
    );
    const read = (format: string, ...data: Uint8Array[]) =>
      copyIn(
        backend,
        `copy t from stdin (format ${format})`,
        data.map((piece) => Buffer.from(piece)),
      ).then(
        () => command(backend, 'delete from t returning v, record_send(t)'),
        ({ code }) => code,
      );
    const header = Buffer.from('PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0', 'latin1');
    let encoded = 0;
    for (const value of new Set(['\\N', '', ...fc.sample(values, { seed: 14, numRuns: 120 })])) {
      const row = Buffer.from(`${value}\n`);
      const binary = encodeRows(row, [Number(oid)]);
      if (!binary) continue;
      encoded++;
      expect(await read('binary', header, binary, Buffer.from([0xff, 0xff])), value).toEqual(
        await read('text', row),
      );
    }
    expect(encoded).toBeGreaterThan(8);
  },
);

test('targets that share the encoded rows get the same rows and errors as the first', async () => {
  const schemas = ['t_1', 't_2', 't_3'];
  const setup = schemas.map(
    (name) => `create table ${name}.o (id int primary key, code varchar(3), day date);`,
  );
  const { url, values } = await serveSchemas({ setup: setup.join('') });
  const get = vi.spyOn(BinaryRows.prototype, 'get');
  const load = async (file: string) => {
    get.mockClear();
    const { results } = await createClient({ url }).load(
      { targets: '*', table: 'o', replace: true },
      `id,code,day\n${file}`,
    );
    const outcomes = new Set(results.map(({ error, rowCount }: any) => JSON.stringify(error ?? rowCount)));
    const inBinary = get.mock.settledResults.filter(({ value }) => value).length;
    return [...outcomes, inBinary];
  };
  const many = Array.from({ length: 30_000 }, (_, id) => `${id},"\\\n",2024-02-29\n`).join('');
  const contents = `select string_agg(distinct code || day, '') || sum(id) from o`;
  expect((await load(many)).slice(0, -1)).toEqual(['30000']);
  expect(await values(contents)).toEqual(schemas.map(() => '\\\n2024-02-29449985000'));
  expect(await load('1,a,\n')).toEqual(['1', 2]);
  expect(await load('1,a,\n2,b,epoch\n')).toEqual(['2', 0]);
  expect(await load('1,a,\n\n2,long,\n')).toEqual([expect.stringMatching(/line 4, column \\"code.*long/), 2]);
  get.mockRestore();
});
