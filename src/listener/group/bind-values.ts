// A group client's Bind, as the servers get it.
import { SqlError, SqlState } from '../../errors.js';
import type { BoundValues } from '../../gateway/request.js';
import { paramCountOf, type EachStatement } from '../../sql/each-statement.js';
import type { PgType } from '../../values/types.js';
import { int16, int32 } from '../../wire/backend-messages.js';
import { MessageReader } from '../../wire/frontend-messages.js';
import { enumArrayText, isEnumArray } from './enum-arrays.js';

export interface BindValues {
  paramTypes: number[];
  /** The part of the Bind that has the parameters' formats and values. */
  values: Buffer;
  /** The formats of the result's columns. */
  formats: number[];
}

interface Param {
  format: number;
  /** The value, with its length before it. */
  field: Buffer;
}

/** Takes the parameters off a Bind. */
export function readParams(reader: MessageReader): Param[] {
  const formats = reader.list(() => reader.uint16());
  const fields = reader.list(() => {
    const { rest } = reader;
    return rest.subarray(0, 4 + reader.take(Math.max(0, reader.int32())).length);
  });
  return fields.map((field, index) => ({ format: formats[formats.length > 1 ? index : 0] ?? 0, field }));
}

/** `types` are the described ones. Binary arrays of enums become text, which every database reads alike. */
export function withPortableArrays(values: Buffer, types: PgType[]): Buffer {
  if (!types.some(isEnumArray)) return values;
  const params = readParams(new MessageReader(values)).map((param, index) => {
    const text = param.format === 1 && isEnumArray(types[index]) && enumArrayText(param.field.subarray(4));
    return text ? { format: 0, field: Buffer.concat([int32(text.length), text]) } : param;
  });
  return Buffer.concat(writeParams(params));
}

/** With `addsTarget`, the servers do not have the last column. */
export function boundOf({ paramTypes, values, formats }: BindValues, addsTarget: boolean): BoundValues {
  const serverFormats = addsTarget && formats.length > 1 ? formats.slice(0, -1) : formats;
  return { paramTypes, bindTail: Buffer.concat([values, ...int16List(serverFormats)]) };
}

/** Gives each half its own parameters. The CTE's rows travel as text, whatever the client asked of the result. */
export function boundOfHalves(
  { paramTypes, values, formats }: BindValues,
  each: EachStatement,
): { cte: BoundValues; outer: BoundValues } {
  const params = readParams(new MessageReader(values));
  const count = Math.max(paramCountOf(each), paramTypes.length);
  if (params.length !== count) {
    throw new SqlError(
      SqlState.protocolViolation,
      `bind message supplies ${params.length} parameters, but the statement requires ${count}`,
    );
  }
  const half = (indexes: number[], resultFormats: number[]): BoundValues => ({
    paramTypes: indexes.map((index) => paramTypes[index] ?? 0),
    bindTail: Buffer.concat([
      ...writeParams(indexes.map((index) => params[index]!)),
      ...int16List(resultFormats),
    ]),
  });
  return { cte: half(each.cteParams, []), outer: half(each.outerParams, formats) };
}

function writeParams(params: Param[]): Buffer[] {
  return [
    ...int16List(params.map(({ format }) => format)),
    int16(params.length),
    ...params.map(({ field }) => field),
  ];
}

function int16List(numbers: number[]): Buffer[] {
  return [int16(numbers.length), ...numbers.map(int16)];
}
