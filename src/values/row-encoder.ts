// DataRow bytes to JSON bytes.
import { protocolViolation } from '../errors.js';
import { Ascii } from './ascii.js';
import type { ByteWriter } from './byte-writer.js';
import { arrayWriter, vectorWriter, writeHstore } from './containers.js';
import { writeEmbeddedJson } from './embedded-json.js';
import { viewOf, writeJsonString } from './json-string.js';
import { type ValueWriter, writeBool, writeHex, writeNull, writeNumber, writeTimestamp } from './scalars.js';
import type { PgType } from './types.js';

export interface Column {
  name: string;
  type: PgType;
  /** From a binary cursor or a binary COPY. */
  binary: boolean;
}

export interface ValueFormat {
  rowFormat: 'array' | 'object';
  values: 'json' | 'text';
  bigNumbers: 'string' | 'number';
}

const NULL_LENGTH = -1;

export class RowEncoder {
  private readonly writers: ValueWriter[];
  /** Each column's `"name":`, when rows are objects. */
  private readonly keys: Buffer[] | undefined;

  constructor(columns: Column[], format: ValueFormat, session: { isoDates: boolean }) {
    this.writers = columns.map(({ type, binary }) => {
      if (binary) return writeHex;
      return format.values === 'text' ? writeJsonString : writerFor(type, format, session.isoDates);
    });
    this.keys =
      format.rowFormat === 'object'
        ? uniqueNames(columns).map((name) => Buffer.from(`${JSON.stringify(name)}:`))
        : undefined;
  }

  /** Writes the DataRow body `bytes[start..end)` as one line of JSON. A malformed one throws and writes nothing. */
  write(out: ByteWriter, bytes: Buffer, start: number, end: number): void {
    const { writers, keys } = this;
    const view = viewOf(bytes);
    checkRow(view, start, end, writers.length);

    out.byte(keys ? Ascii.openBrace : Ascii.openBracket);
    let at = start + 2;
    for (let index = 0; index < writers.length; index++) {
      if (index > 0) out.byte(Ascii.comma);
      if (keys) out.copy(keys[index]!);
      const length = view.getInt32(at);
      at += 4;
      if (length === NULL_LENGTH) {
        writeNull(out);
      } else {
        writers[index]!(out, bytes, at, at + length);
        at += length;
      }
    }
    out.byte(keys ? Ascii.closeBrace : Ascii.closeBracket);
  }
}

function checkRow(view: DataView, start: number, end: number, columnCount: number): void {
  if (end - start < 2) throw protocolViolation('a row has no field count');
  const fieldCount = view.getUint16(start);
  if (fieldCount !== columnCount) {
    throw protocolViolation(`a row has ${fieldCount} fields for ${columnCount} columns`);
  }
  let at = start + 2;
  let fieldsLeft = fieldCount;
  for (; fieldsLeft > 0 && at + 4 <= end; fieldsLeft--) {
    const length = view.getInt32(at);
    if (length < NULL_LENGTH) break;
    at += length === NULL_LENGTH ? 4 : 4 + length;
  }
  if (fieldsLeft > 0 || at !== end) throw protocolViolation("a row's fields do not add up to its length");
}

function writerFor(type: PgType, format: ValueFormat, isoDates: boolean): ValueWriter {
  switch (type.kind) {
    case 'text':
      return writeJsonString;
    case 'bool':
      return writeBool;
    case 'number':
      return writeNumber;
    case 'bigNumber':
      return format.bigNumbers === 'number' ? writeNumber : writeJsonString;
    case 'timestamp':
      return isoDates ? writeTimestamp : writeJsonString;
    case 'json':
      return writeEmbeddedJson;
    case 'hstore':
      return writeHstore;
    case 'array':
      return arrayWriter(writerFor(type.element, format, isoDates), type.delimiter.charCodeAt(0));
    case 'vector':
      return vectorWriter(writerFor(type.element, format, isoDates));
  }
}

/** A repeated name takes the first of `name_2`, `name_3`... that no other column has, even a later one. */
function uniqueNames(columns: Column[]): string[] {
  const taken = new Set(columns.map(({ name }) => name));
  const lastSuffixes = new Map<string, number>();
  return columns.map(({ name }) => {
    let suffix = (lastSuffixes.get(name) ?? 0) + 1;
    while (suffix > 1 && taken.has(`${name}_${suffix}`)) suffix++;
    lastSuffixes.set(name, suffix);
    return suffix === 1 ? name : `${name}_${suffix}`;
  });
}
