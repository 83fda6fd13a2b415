// DataRow bytes to lines for COPY FROM, and the column types that can take them in another database.
import { Ascii } from './ascii.js';
import { ByteWriter, hexWriter, type ValueWriter } from './byte-writer.js';
import { LineEncoder, type LineFormat } from './delimited.js';
import type { PgColumn } from './row-encoder.js';
import { builtinType, type PgType } from './types.js';

const COPY_TEXT: LineFormat = {
  delimiter: Ascii.tab,
  nullText: Buffer.from('\\N'),
  ending: Buffer.from('\n'),
};

/** The letter that follows a backslash in place of each byte, or 0. */
const ESCAPES = new Uint8Array(256);
for (const [byte, letter] of ['\\\\', '\tt', '\nn', '\rr'])
  ESCAPES[byte!.charCodeAt(0)] = letter!.charCodeAt(0);

/** Built-in types that no column can have, that have no input function, or that name one database's objects. */
const NOT_PORTABLE =
  /^(reg|any|pg_(?!lsn$|snapshot$))|(_handler|trigger)$|^(record|cstring|void|unknown|internal|aclitem|gtsvector)$/;

const HOLDS_DATES = /^_?(date|timestamp|timestamptz|(date|ts|tstz)(multi)?range)$/;

const writeHex = hexWriter('\\\\x');

/** The name in pg_catalog of the type that holds this column's values in any database. */
export function portableType({ type, binary }: PgColumn): string {
  if (binary) return 'bytea';
  if (type.kind !== 'array') return portableScalar(type);
  const element = portableScalar(type.element);
  return type.delimiter === (element === 'box' ? ';' : ',') ? `_${element}` : 'text';
}

function portableScalar(type: PgType): string {
  const name = type.kind === 'array' ? undefined : builtinType((type.base ?? type).oid)?.name;
  return name && !NOT_PORTABLE.test(name) ? name : 'text';
}

/**
 * `lead` is the text of every line's first field. `onOtherDateStyle` is called for a date that is not in ISO
 * style.
 */
export function copyEncoder(
  columns: PgColumn[],
  lead: string,
  onOtherDateStyle: (column: PgColumn) => void,
): LineEncoder {
  const writers = columns.map((column): ValueWriter => {
    if (!HOLDS_DATES.test(portableType(column))) return column.binary ? writeHex : writeCopyText;
    const isArray = column.type.kind === 'array';
    // The values are checked, since a server reports a new DateStyle late, and never reports one set by SET LOCAL.
    return (out, source, start, end) => {
      if (!startsWithYear(source, isArray ? afterBounds(source, start, end) : start, end))
        onOtherDateStyle(column);
      writeCopyText(out, source, start, end);
    };
  });
  const out = new ByteWriter();
  const leadBytes = Buffer.from(lead);
  writeCopyText(out, leadBytes, 0, leadBytes.length);
  return new LineEncoder(COPY_TEXT, writers, Buffer.concat(out.take()));
}

function writeCopyText(out: ByteWriter, source: Buffer, start: number, end: number): void {
  let copied = start;
  for (let at = start; at < end; at++) {
    const letter = ESCAPES[source[at]!]!;
    if (letter === 0) continue;
    out.copy(source, copied, at);
    out.byte(Ascii.backslash);
    out.byte(letter);
    copied = at + 1;
  }
  out.copy(source, copied, end);
}

/** An array may begin with its bounds, as in `[0:1]={...}`. */
function afterBounds(source: Buffer, start: number, end: number): number {
  let at = start;
  while (at < end && source[at] !== Ascii.openBrace) at++;
  return at;
}

/** Only ISO puts the year first, and a year has four digits or more. Infinity has none. */
function startsWithYear(source: Buffer, start: number, end: number): boolean {
  let digits = 0;
  for (let at = start; at < end && digits < 4; at++) {
    if (source[at]! >= Ascii.zero && source[at]! <= Ascii.nine) digits++;
    else if (digits > 0) return false;
  }
  return true;
}
