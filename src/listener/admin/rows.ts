// A table's messages. `formats` are the result formats of a Bind: none, one for all columns, or one for each.
import { int16, int32, message, replies } from '../../wire/backend-messages.js';
import type { Column, Value } from './tables.js';

const TYPES = { text: { oid: 25, size: -1 }, int4: { oid: 23, size: 4 }, int8: { oid: 20, size: 8 } };

const isBinary = (formats: number[], index: number): boolean => formats[formats.length > 1 ? index : 0] === 1;

export function rowDescription(columns: Column[], formats: number[]): Buffer {
  return replies.rowDescription(
    columns.map(({ name, type }, index) => ({ name, ...TYPES[type], binary: isBinary(formats, index) })),
  );
}

export function dataRow(values: Value[], columns: Column[], formats: number[]): Buffer {
  const parts = [int16(values.length)];
  values.forEach((value, index) => {
    if (value === null) return void parts.push(int32(-1));
    const isText = typeof value === 'string' || !isBinary(formats, index);
    const bytes = isText ? Buffer.from(String(value)) : binaryInteger(value, columns[index]!);
    parts.push(int32(bytes.length), bytes);
  });
  return message('D', ...parts);
}

function binaryInteger(value: number, { type }: Column): Buffer {
  if (type === 'int4') return int32(value);
  const bytes = Buffer.allocUnsafe(8);
  bytes.writeBigInt64BE(BigInt(value));
  return bytes;
}
