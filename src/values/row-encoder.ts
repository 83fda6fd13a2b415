// DataRow bytes to JSON bytes.
import { protocolViolation } from '../errors.js';
import { Ascii, NO_MATCH } from './ascii.js';
import { hexWriter, type ByteWriter, type ValueWriter } from './byte-writer.js';
import { arrayWriter, vectorWriter, writeHstore } from './containers.js';
import { writeEmbeddedJson } from './embedded-json.js';
import { viewOf, writeJsonString } from './json-string.js';
import {
  MAX_GROWTH,
  putBool,
  putNull,
  putNumber,
  putPlainText,
  putTimestamp,
  type PutScalar,
} from './scalars.js';
import type { PgType } from './types.js';
import { uniqueNames } from './unique-names.js';

export interface PgColumn {
  name: string;
  type: PgType;
  /** Whether the values are in binary format, as from a binary cursor or a binary COPY. */
  binary: boolean;
  /** The type's modifier and length, as in a RowDescription. */
  typmod?: number;
  size?: number;
}

export interface ValueFormat {
  rowFormat: 'array' | 'object';
  values: 'json' | 'text';
  bigNumbers: 'string' | 'number';
}

/** What comes before a value, such as `,` or `{"name":`, as words of four bytes. */
interface ValuePrefix {
  words: number[];
  length: number;
}

interface FieldEncoding extends JsonEncoding {
  prefix: ValuePrefix;
}

const NULL_LENGTH = -1;
const BEFORE_FIRST_ITEM = prefixOf('[');
const BEFORE_NEXT_ITEM = prefixOf(',');

export class RowEncoder {
  private readonly fields: FieldEncoding[];
  private readonly closer: number;

  constructor(columns: PgColumn[], format: ValueFormat, session: { isoDates: boolean }) {
    const names = format.rowFormat === 'object' ? uniqueNames(columns) : undefined;
    const options = { bareBigNumbers: format.bigNumbers === 'number', isoDates: session.isoDates };
    this.closer = names ? Ascii.closeBrace : Ascii.closeBracket;
    this.fields = columns.map(({ type, binary }, index) => {
      const { fastPath, write } = binary ? HEX : format.values === 'text' ? TEXT : encodingOf(type, options);
      return { fastPath, write, prefix: prefixAt(index, names?.[index]) };
    });
  }

  /**
   * Writes the DataRow body `bytes[start..end)` as one line of JSON, after `lead` if there is one.
   * A malformed row throws and writes nothing.
   */
  write(out: ByteWriter, bytes: Buffer, start: number, end: number, lead?: Buffer): void {
    const { fields } = this;
    const source = viewOf(bytes);
    checkRow(source, start, end, fields.length);
    if (lead) out.copy(lead);
    if (fields.length === 0) out.byte(this.closer === Ascii.closeBrace ? Ascii.openBrace : Ascii.openBracket);

    let from = start + 2;
    for (let index = 0; index < fields.length; index++) {
      const { prefix, fastPath, write } = fields[index]!;
      const length = source.getInt32(from);
      from += 4;
      out.reserve(prefix.length + length + MAX_GROWTH);
      const { view } = out;
      const at = putPrefix(prefix, view, out.at);
      if (length === NULL_LENGTH) {
        out.at = putNull(view, at);
        continue;
      }

      // Calls by name are inlined, while `write` differs from column to column and is not.
      const stop = from + length;
      let next = NO_MATCH;
      if (fastPath === 'text') next = putPlainText(source, from, stop, view, at);
      else if (fastPath === 'number') next = putNumber(source, from, stop, view, at);
      else if (fastPath === 'timestamp') next = putTimestamp(source, from, stop, view, at);
      else if (fastPath === 'bool') next = putBool(source, from, stop, view, at);
      out.at = next === NO_MATCH ? at : next;
      if (next === NO_MATCH) write(out, bytes, from, stop);
      from = stop;
    }
    out.byte(this.closer);
  }
}

export function checkRow(view: DataView, start: number, end: number, columnCount: number): void {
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

/** Writes the prefix in whole words, so up to three bytes past the returned position are overwritten. */
function putPrefix({ words, length }: ValuePrefix, target: DataView, at: number): number {
  target.setInt32(at, words[0]!, true);
  for (let offset = 4; offset < length; offset += 4) target.setInt32(at + offset, words[offset >> 2]!, true);
  return at + length;
}

function prefixAt(index: number, key: string | undefined): ValuePrefix {
  if (key === undefined) return index === 0 ? BEFORE_FIRST_ITEM : BEFORE_NEXT_ITEM;
  return prefixOf(`${index === 0 ? '{' : ','}${JSON.stringify(key)}:`);
}

function prefixOf(text: string): ValuePrefix {
  const padded = Buffer.from(`${text}   `);
  const length = padded.length - 3;
  const words: number[] = [];
  for (let at = 0; at < length; at += 4) words.push(padded.readInt32LE(at));
  return { words, length };
}

interface JsonEncoding {
  /** Names the function of scalars.ts that writes the usual values faster, with the same result as `write`. */
  fastPath: 'text' | 'number' | 'timestamp' | 'bool' | 'none';
  /** Writes any value of the type. A value that is malformed for its type becomes a string. */
  write: ValueWriter;
}

const TEXT: JsonEncoding = { fastPath: 'text', write: writeJsonString };
const HEX: JsonEncoding = { fastPath: 'none', write: writeHex };
const BOOL: JsonEncoding = { fastPath: 'bool', write: orString(putBool) };
const NUMBER: JsonEncoding = { fastPath: 'number', write: orString(putNumber) };
const TIMESTAMP: JsonEncoding = { fastPath: 'timestamp', write: orString(putTimestamp) };

const writeOpenHexString = hexWriter('"\\\\x');

function encodingOf(type: PgType, options: { bareBigNumbers: boolean; isoDates: boolean }): JsonEncoding {
  switch (type.kind) {
    case 'text':
      return TEXT;
    case 'bool':
      return BOOL;
    case 'number':
      return NUMBER;
    case 'bigNumber':
      return options.bareBigNumbers ? NUMBER : TEXT;
    case 'timestamp':
      return options.isoDates ? TIMESTAMP : TEXT;
    case 'json':
      return { fastPath: 'none', write: writeEmbeddedJson };
    case 'hstore':
      return { fastPath: 'none', write: writeHstore };
    case 'array':
      return {
        fastPath: 'none',
        write: arrayWriter(encodingOf(type.element, options).write, type.delimiter.charCodeAt(0)),
      };
    case 'vector':
      return { fastPath: 'none', write: vectorWriter(encodingOf(type.element, options).write) };
  }
}

function orString(put: PutScalar): ValueWriter {
  return (out, source, start, end) => {
    out.reserve(end - start + MAX_GROWTH);
    const at = put(viewOf(source), start, end, out.view, out.at);
    if (at === NO_MATCH) writeJsonString(out, source, start, end);
    else out.at = at;
  };
}

/** Writes binary data as a JSON string in bytea's hex format. */
function writeHex(out: ByteWriter, source: Buffer, start: number, end: number): void {
  writeOpenHexString(out, source, start, end);
  out.byte(Ascii.quote);
}
