// DataRow bytes to JSON bytes.
import { protocolViolation } from '../errors.js';
import { Ascii, NO_MATCH } from './ascii.js';
import type { ByteWriter } from './byte-writer.js';
import { viewOf } from './json-string.js';
import { MAX_GROWTH, putBool, putNull, putNumber, putPlainText, putTimestamp } from './scalars.js';
import type { PgType } from './types.js';
import { type Encoding, encodingOf, HEX, TEXT } from './encodings.js';

export interface Column {
  name: string;
  type: PgType;
  /** From a binary cursor or a binary COPY. */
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
interface Prefix {
  words: number[];
  length: number;
}

interface Field extends Encoding {
  prefix: Prefix;
}

const NULL_LENGTH = -1;
const BEFORE_FIRST_ITEM = prefixOf('[');
const BEFORE_NEXT_ITEM = prefixOf(',');

export class RowEncoder {
  private readonly fields: Field[];
  private readonly closer: number;

  constructor(columns: Column[], format: ValueFormat, session: { isoDates: boolean }) {
    const names = format.rowFormat === 'object' ? uniqueNames(columns) : undefined;
    const options = { bareBigNumbers: format.bigNumbers === 'number', isoDates: session.isoDates };
    this.closer = names ? Ascii.closeBrace : Ascii.closeBracket;
    this.fields = columns.map(({ type, binary }, index) => {
      const { shortcut, write } = binary ? HEX : format.values === 'text' ? TEXT : encodingOf(type, options);
      return { shortcut, write, prefix: prefixAt(index, names?.[index]) };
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
      const { prefix, shortcut, write } = fields[index]!;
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
      if (shortcut === 'text') next = putPlainText(source, from, stop, view, at);
      else if (shortcut === 'number') next = putNumber(source, from, stop, view, at);
      else if (shortcut === 'timestamp') next = putTimestamp(source, from, stop, view, at);
      else if (shortcut === 'bool') next = putBool(source, from, stop, view, at);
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

/** It may put up to three bytes too many, past the position that it returns. */
function putPrefix({ words, length }: Prefix, target: DataView, at: number): number {
  target.setInt32(at, words[0]!, true);
  for (let offset = 4; offset < length; offset += 4) target.setInt32(at + offset, words[offset >> 2]!, true);
  return at + length;
}

function prefixAt(index: number, key: string | undefined): Prefix {
  if (key === undefined) return index === 0 ? BEFORE_FIRST_ITEM : BEFORE_NEXT_ITEM;
  return prefixOf(`${index === 0 ? '{' : ','}${JSON.stringify(key)}:`);
}

function prefixOf(text: string): Prefix {
  const padded = Buffer.from(`${text}   `);
  const length = padded.length - 3;
  const words: number[] = [];
  for (let at = 0; at < length; at += 4) words.push(padded.readInt32LE(at));
  return { words, length };
}

/** A repeated name takes the first of `name_2`, `name_3`... that no other column has, even a later one. */
export function uniqueNames(columns: { name: string }[]): string[] {
  const taken = new Set(columns.map(({ name }) => name));
  const lastSuffixes = new Map<string, number>();
  return columns.map(({ name }) => {
    let suffix = (lastSuffixes.get(name) ?? 0) + 1;
    while (suffix > 1 && taken.has(`${name}_${suffix}`)) suffix++;
    lastSuffixes.set(name, suffix);
    return suffix === 1 ? name : `${name}_${suffix}`;
  });
}
