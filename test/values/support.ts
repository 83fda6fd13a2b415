import fc from 'fast-check';
import pg from 'pg';
import { ByteWriter } from '../../src/values/byte-writer.js';
import { type PgColumn, RowEncoder, type ValueFormat } from '../../src/values/row-encoder.js';
import { builtinType, type PgType, TYPE_LOOKUP_SQL, typesFromLookup } from '../../src/values/types.js';
import { createDatabase } from '../support/postgres.js';

export type FieldValue = Buffer | string | null;

export const runs = (numRuns: number) => ({ seed: 2031, numRuns });

export const USER_TYPES = `
  create extension hstore;
  create type mood as enum ('ok', 'NULL', 'so, "so"', '{', 'größe');
  create type pair as (n int, s text);
  create domain qty as int;
  create domain small_qty as qty;
  create domain big_id as int8;
  create domain doc as jsonb;
  create domain moment as timestamptz;
  create domain area as box;
  create domain tags as text[];
  create domain shelves as tags[];
  create domain docs as json[]`;

/** A client that leaves every value as the text that Postgres sent. */
export async function connectRaw(setupSql?: string) {
  const { dsn } = await createDatabase(setupSql);
  const client = new pg.Client({ connectionString: dsn, types: { getTypeParser: () => (text) => text } });
  await client.connect();
  const query = (text: string, values?: unknown[]) => client.query({ text, values, rowMode: 'array' });
  const lookUp = async (...oids: number[]) => typesFromLookup((await query(TYPE_LOOKUP_SQL, [oids])).rows);
  const typeOf = async (oid: number) => builtinType(oid) ?? (await lookUp(oid)).get(oid)!;
  const typeNamed = async (name: string) =>
    typeOf(Number((await query('select $1::regtype::oid', [name])).rows[0][0]));
  return { query, lookUp, typeOf, typeNamed, end: () => client.end() };
}

export function dataRow(values: FieldValue[]): Buffer {
  const count = Buffer.alloc(2);
  count.writeUInt16BE(values.length);
  const fields = values.flatMap((value) => {
    const bytes = Buffer.from(value ?? '');
    const length = Buffer.alloc(4);
    length.writeInt32BE(value === null ? -1 : bytes.length);
    return [length, bytes];
  });
  return Buffer.concat([count, ...fields]);
}

export const column = (type: PgType | number, name = 'v', binary = false): PgColumn => ({
  name,
  type: typeof type === 'number' ? builtinType(type)! : type,
  binary,
});

export type EncoderOptions = Partial<ValueFormat> & { isoDates?: boolean };

export function encoderFor(columns: PgColumn[], { isoDates = true, ...format }: EncoderOptions = {}) {
  return new RowEncoder(
    columns,
    { rowFormat: 'array', values: 'json', bigNumbers: 'string', ...format },
    { isoDates },
  );
}

/** Throws on invalid UTF-8. */
export const textOf = (out: ByteWriter) =>
  new TextDecoder('utf-8', { fatal: true, ignoreBOM: true }).decode(Buffer.concat(out.take()));

/** The writer starts with no spare room, so that a write past what was reserved shows. */
export function encodeBody(columns: PgColumn[], body: Buffer, options?: EncoderOptions, after = ''): string {
  const bytes = Buffer.concat([Buffer.from('head'), body, Buffer.from(after)]);
  const out = new ByteWriter(0);
  encoderFor(columns, options).write(out, bytes, 4, 4 + body.length);
  return textOf(out);
}

export const encodeValue = (type: PgType | number, value: FieldValue, options?: EncoderOptions) =>
  encodeBody([column(type)], dataRow([value]), options).slice(1, -1);

/** One spelling for strings and no white space, while numbers keep every character. */
export function canonical(json: string): string {
  JSON.parse(json);
  return json.replace(/"(?:[^"\\]|\\.)*"|\s+/g, (token) =>
    token[0] === '"' ? JSON.stringify(JSON.parse(token)) : '',
  );
}

const AWKWARD = [...'"\\{}[],; \t\n\r\x01\x7fa0é\u2028世🐘', 'NULL', 'null', '=>', '[1:1]='];

/** Text that Postgres can hold, rich in what needs quoting. */
export const awkwardText = fc.oneof(
  fc.string({ unit: fc.constantFrom(...AWKWARD), maxLength: 6 }),
  fc.string({ unit: 'binary' }).map((text) => text.replaceAll('\0', '')),
  fc.string(),
);

export const numberText = fc.stringMatching(/^-?(0|[1-9][0-9]{0,30})(\.[0-9]{1,30})?([eE][+-]?[0-9]{1,2})?$/);

const space = fc.constantFrom('', '', ' ', '\n', '\r\n', '\t');
const jsonString = awkwardText.map((text) => JSON.stringify(text));

/** JSON with loose white space, and numbers that a double cannot hold. */
export const jsonText = fc.letrec<{ padded: string; value: string }>((tie) => ({
  padded: fc.tuple(space, tie('value'), space).map((parts) => parts.join('')),
  value: fc.oneof(
    { maxDepth: 3 },
    fc.constantFrom('true', 'false', 'null', '[ ]', '{\n}', '"\\u00e9\\/\\ud83d\\udc18"'),
    numberText,
    jsonString,
    fc.array(tie('padded'), { maxLength: 3 }).map((items) => `[${items}]`),
    fc
      .array(fc.tuple(jsonString, space, tie('padded')), { maxLength: 3 })
      .map((members) => `{${members.map(([key, gap, value]) => `${gap}${key}${gap}:${value}`)}}`),
  ),
})).padded;

const strayByte = fc.oneof(fc.constantFrom(...Buffer.from('"\\{}[],:;=> \n-+.eE0uNtf')), fc.nat(255));

/** Valid text with up to three bytes inserted, replaced or removed, or with its end cut off. */
export function damaged(text: fc.Arbitrary<string>): fc.Arbitrary<Buffer> {
  const edit = fc.tuple(
    fc.noBias(fc.nat(9999)),
    fc.constantFrom(0, 0, 1, 1, 1, Infinity),
    fc.array(strayByte, { maxLength: 1 }),
  );
  return fc.tuple(text, fc.array(edit, { maxLength: 3 })).map(([valid, edits]) => {
    const bytes = [...Buffer.from(valid)];
    for (const [at, removed, added] of edits) bytes.splice(at % (bytes.length + 1), removed, ...added);
    return Buffer.from(bytes);
  });
}
