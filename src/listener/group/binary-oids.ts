// The binary form of an array or a composite holds the OIDs of its parts, which for a database's own types differ
// from the ones that the client was told.
import { protocolViolation, SqlError, SqlState } from '../../errors.js';
import type { PgColumn } from '../../values/row-encoder.js';
import { builtinType, type PgType } from '../../values/types.js';
import { MessageReader } from '../../wire/frontend-messages.js';

/** Changes one value in place. */
type OidTranslator = (value: Buffer) => void;

/** An array's element OID comes after its number of dimensions and its flags. */
const ELEMENT_OID_AT = 8;

/** Returns a function that changes the fields of a DataRow in place, or undefined if they can go as they are. */
export function rowTranslator(
  columns: PgColumn[],
  described: PgColumn[],
): ((fields: Buffer) => void) | undefined {
  const translators = columns.map(({ name, type, binary }, index) =>
    binary ? translatorOf(name, type, described[index]!.type) : undefined,
  );
  if (!translators.some(Boolean)) return undefined;
  return (fields) => {
    const reader = new MessageReader(fields);
    try {
      for (const translate of translators) nextValue(reader, translate);
    } catch (error) {
      if (error instanceof SqlError && error.code === SqlState.notSupported) throw error;
      throw protocolViolation('a binary value is shorter than its parts');
    }
  };
}

function nextValue(reader: MessageReader, translate: OidTranslator | undefined): void {
  const length = reader.int32();
  if (length < 0) return;
  const value = reader.take(length);
  translate?.(value);
}

function translatorOf(column: string, type: PgType, described: PgType): OidTranslator | undefined {
  // Databases made from one template share their OIDs.
  if (type.oid === described.oid && !builtinType(type.oid)) return undefined;
  if (type.composite) return (value) => refuseOwnFields(column, value);
  if (type.kind !== 'array' || described.kind !== 'array') return undefined;
  const translateElement = translatorOf(column, type.element, described.element);
  if (!translateElement && type.element.oid === described.element.oid) return undefined;
  return (value) => {
    value.writeUInt32BE(described.element.oid, ELEMENT_OID_AT);
    if (!translateElement) return;
    const reader = new MessageReader(value, ELEMENT_OID_AT + 4 + 8 * value.readInt32BE(0));
    while (reader.rest.length > 0) nextValue(reader, translateElement);
  };
}

/** Nothing says which types a composite's fields have in the database whose OIDs the client knows. */
function refuseOwnFields(column: string, value: Buffer): void {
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
    nextValue(reader, translatorOf(column, type, type));
  }
}
