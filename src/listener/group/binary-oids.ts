// The binary form of an array or a composite holds the OIDs of its parts, which for a database's own types differ
// from the ones that the client was told.
import { protocolViolation, SqlError, SqlState } from '../../errors.js';
import type { PgColumn } from '../../values/row-encoder.js';
import { builtinType, type PgType } from '../../values/types.js';
import { MessageReader } from '../../wire/frontend-messages.js';

/** Changes one value, or a row's fields, in place. It yields after each part of an array or a composite, so that it can be paced. */
export type OidTranslator = (value: Buffer) => Iterable<undefined>;

/** An array's element OID comes after its number of dimensions and its flags. */
const ELEMENT_OID_AT = 8;

/** Whether a row of these columns may need `rowTranslator`, whatever the client is told. */
export function mayHoldOids(columns: PgColumn[]): boolean {
  return columns.some(({ type, binary }) => binary && (type.composite || type.kind === 'array'));
}

/** Returns a function that changes the fields of a DataRow in place, or undefined if they can go as they are. */
export function rowTranslator(columns: PgColumn[], described: PgColumn[]): OidTranslator | undefined {
  const translators = columns.map(({ name, type, binary }, index) =>
    binary ? translatorOf(name, type, described[index]!.type) : undefined,
  );
  if (!translators.some(Boolean)) return undefined;
  return function* (fields) {
    const reader = new MessageReader(fields);
    try {
      for (const translate of translators) yield* nextValue(reader, translate);
    } catch (error) {
      if (error instanceof SqlError && error.code === SqlState.notSupported) throw error;
      throw protocolViolation('a binary value is shorter than its parts');
    }
  };
}

/** Takes a value off the reader, and returns the steps of its translation. */
function nextValue(reader: MessageReader, translate: OidTranslator | undefined): Iterable<undefined> {
  const length = reader.int32();
  if (length < 0) return [];
  const value = reader.take(length);
  return translate?.(value) ?? [];
}

function translatorOf(column: string, type: PgType, described: PgType): OidTranslator | undefined {
  // Databases made from one template share their OIDs.
  if (type.oid === described.oid && !builtinType(type.oid)) return undefined;
  if (type.composite) return (value) => refuseOwnFields(column, value);
  if (type.kind !== 'array' || described.kind !== 'array') return undefined;
  const translateElement = translatorOf(column, type.element, described.element);
  if (!translateElement && type.element.oid === described.element.oid) return undefined;
  return function* (value) {
    value.writeUInt32BE(described.element.oid, ELEMENT_OID_AT);
    if (!translateElement) return;
    const reader = new MessageReader(value, ELEMENT_OID_AT + 4 + 8 * value.readInt32BE(0));
    while (reader.rest.length > 0) {
      yield* nextValue(reader, translateElement);
      yield;
    }
  };
}

/** Nothing says which types a composite's fields have in the database whose OIDs the client knows. */
function* refuseOwnFields(column: string, value: Buffer): Iterable<undefined> {
  const reader = new MessageReader(value);
  for (let left = reader.int32(); left > 0; left--) {
    const type = builtinType(reader.int32() >>> 0);
    if (!type) {
      throw new SqlError(
        SqlState.notSupported,
        `in binary, the column "${column}" holds the OID of a type that differs between a group's databases`,
        { hint: 'Cast it to text, or select its fields one by one.' },
      );
    }
    yield* nextValue(reader, translatorOf(column, type, type));
    yield;
  }
}
