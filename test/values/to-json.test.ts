import fc from 'fast-check';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import {
  awkwardText,
  canonical,
  connectRaw,
  encodeValue,
  jsonText,
  numberText,
  runs,
  USER_TYPES,
} from './support.js';

let db: Awaited<ReturnType<typeof connectRaw>>;
beforeAll(async () => void (db = await connectRaw(USER_TYPES)));
afterAll(() => db.end());

const between = (min: number, max: number, width = 2) =>
  fc.integer({ min, max }).map((n) => String(n).padStart(width, '0'));
const joined = (...parts: (fc.Arbitrary<string> | string)[]) =>
  fc
    .tuple(...parts.map((part) => (typeof part === 'string' ? fc.constant(part) : part)))
    .map((texts) => texts.join(''));
const orRarely = (usual: fc.Arbitrary<string>, ...rare: string[]) =>
  fc.oneof({ arbitrary: usual, weight: 6 }, fc.constantFrom(...rare));

const integer = (bits: bigint) => fc.bigInt(-(2n ** (bits - 1n)), 2n ** (bits - 1n) - 1n).map(String);
const time = joined(
  between(0, 23),
  ':',
  between(0, 59),
  ':',
  between(0, 59),
  fc.stringMatching(/^(\.[0-9]{1,6})?$/),
);
const dated = (clock: fc.Arbitrary<string> | string) => {
  const rest = joined('-', between(1, 12), '-', between(1, 28), ' ', clock);
  const year = fc.oneof(between(1, 9999, 4), between(1850, 2100), between(10_000, 290_000));
  return orRarely(
    fc.oneof(joined(year, rest), joined(between(1, 4700, 4), rest, ' BC')),
    'infinity',
    '-infinity',
  );
};
const box = joined('(', integer(8n), ',1.5),(2,', integer(8n), ')');
const quoted = awkwardText.map((text) => `"${text.replace(/["\\]/g, '\\$&')}"`);
const listOf = (item: fc.Arbitrary<string>, separator = ',') =>
  fc.array(item, { maxLength: 3 }).map((items) => items.join(separator));
const arrayOf = (item: fc.Arbitrary<string>) =>
  joined(
    '{',
    listOf(
      orRarely(
        item.map((text) => `"${text.replace(/["\\]/g, '\\$&')}"`),
        'NULL',
      ),
    ),
    '}',
  );

const LITERALS: Record<string, fc.Arbitrary<string>> = {
  bool: fc.constantFrom('t', 'f'),
  int2: integer(16n),
  int4: integer(32n),
  int8: integer(64n),
  oid: fc.nat(2 ** 32 - 1).map(String),
  float4: orRarely(fc.float().map(String), '-0', 'NaN', 'Infinity', '-Infinity'),
  float8: orRarely(fc.double().map(String), '-0', 'NaN', 'Infinity', '-Infinity'),
  numeric: orRarely(numberText, 'NaN'),
  money: integer(32n),
  text: awkwardText,
  varchar: awkwardText,
  name: awkwardText,
  bytea: fc.uint8Array().map((bytes) => `\\x${Buffer.from(bytes).toString('hex')}`),
  uuid: fc.uuid(),
  inet: fc.ipV6(),
  date: dated(''),
  time,
  timetz: joined(time, fc.constantFrom('+00', '-08', '+05:30', '-00:00:07')),
  timestamp: dated(time),
  timestamptz: dated(time),
  interval: joined(integer(16n), ' months ', integer(16n), ' days ', time),
  tstzrange: joined('["', dated(time), '",)'),
  json: jsonText,
  jsonb: jsonText,
  box,
  int2vector: listOf(integer(16n), ' '),
  oidvector: listOf(fc.nat().map(String), ' '),
  hstore: listOf(joined(quoted, '=>', orRarely(quoted, 'NULL'))),
  mood: fc.constantFrom('ok', 'NULL', 'so, "so"', '{', 'größe'),
  small_qty: integer(32n),
  big_id: integer(64n),
  doc: jsonText,
  moment: dated(time),
  area: box,
  tags: arrayOf(awkwardText),
  shelves: arrayOf(arrayOf(awkwardText)),
  docs: arrayOf(jsonText),
};

const zone = fc.constantFrom(
  'UTC',
  'Europe/Amsterdam',
  'Asia/Kathmandu',
  'America/St_Johns',
  'Africa/Monrovia',
  'Pacific/Kiritimati',
);

/** Compares pgfan's JSON for `expression` with to_json's for `reference`, in which `v` is the value. */
async function compare(
  expression: string,
  params: unknown[],
  options: object = { bigNumbers: 'number' },
  reference = 'v',
) {
  const { rows, fields } = await db.query(
    `select v, to_json(${reference}) from (select ${expression} as v) s`,
    params,
  );
  const actual = encodeValue(await db.typeOf(fields[0].dataTypeID), rows[0][0], options);
  expect(actual).not.toMatch(/[\r\n]/);
  expect(canonical(actual)).toBe(canonical(rows[0][1]));
}

describe.each(Object.entries(LITERALS))('%s', (type, literal) => {
  test('equals to_json, alone and in arrays of one to three dimensions', async () => {
    const items = fc.array(fc.option(literal), { minLength: 1, maxLength: 4 });
    const property = fc.asyncProperty(
      zone,
      literal,
      items,
      fc.integer({ min: -3, max: 3 }),
      async (timeZone, one, many, lowerBound) => {
        await db.query(`set time zone '${timeZone}'`);
        await compare(`$1::${type}`, [one]);

        const literals = many.map((item) => (item === null ? 'NULL' : `"${item.replace(/["\\]/g, '\\$&')}"`));
        const delimiter = type === 'box' || type === 'area' ? ';' : ',';
        const line = `{${literals.join(delimiter)}}`;
        const bounds = `[${lowerBound}:${lowerBound + many.length - 1}]`;
        for (const array of [`${bounds}=${line}`, `[1:1][1:2]${bounds}={{${line}${delimiter}${line}}}`]) {
          await compare(`$1::${type}[]`, [array]);
        }
      },
    );
    await fc.assert(property, runs(type.startsWith('timestamp') ? 150 : 25));
    await compare(`'{}'::${type}[]`, []);
  });
});

test.each(['int8', 'numeric', 'big_id'])('%s is a string by default, in arrays too', async (type) => {
  const property = fc.asyncProperty(LITERALS[type], async (literal) => {
    await compare(`$1::${type}`, [literal], {}, 'v::text');
    await compare(`array[$1::${type}, null]`, [literal], {}, 'v::text[]');
  });
  await fc.assert(property, runs(25));
});

test('composites are their text', async () => {
  await compare(`row(1, 'a "b"')::pair`, [], {}, 'v::text');
  await compare(`array[row(1, 'a "b"')::pair, null]`, [], {}, 'v::text[]');
  await compare(`array[row(1, 'x,y')]`, [], {}, 'v::text[]');
});

test('an anyarray is an array of text', async () => {
  await db.query(`create table counted as select i % 2 as n from generate_series(1, 10) i; analyze counted`);
  await compare(
    `(select most_common_vals from pg_stats where tablename = 'counted')`,
    [],
    {},
    'v::text::text[]',
  );
});

test.each(['SQL, DMY', 'Postgres, MDY', 'German'])(
  'a DateStyle of %s that is not yet reported gives text',
  async (style) => {
    await db.query(`set datestyle = '${style}'`);
    try {
      for (const type of ['date', 'timestamp', 'timestamptz']) {
        await compare(`'2031-07-09 04:05:06.7'::${type}`, [], {}, 'v::text');
        await compare(`array['2031-07-09 04:05:06.7'::${type}]`, [], {}, 'v::text[]');
      }
    } finally {
      await db.query('reset datestyle');
    }
  },
);
