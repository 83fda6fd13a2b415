// Converts a request's parameter values to the text that Bind carries.
import { SqlError, SqlState } from '../errors.js';
import { ExactNumber } from './json-parser.js';
import type { PgType } from './types.js';

type ScalarParam = boolean | string | number | bigint | ExactNumber;
type StructuredParam = BindValue[] | { [key: string]: BindValue };

export type BindValue = null | ScalarParam | StructuredParam;

/** Under the `u` flag a whole pair is one character, so only a lone half matches. */
const LONE_SURROGATE = /\p{Surrogate}/u;

/** Whether the text depends on the parameter's type, which takes a Describe to learn. */
export function needsType(param: BindValue): boolean {
  return isStructure(param);
}

/** `position` counts from 1, as `$1` does. */
export function encodeParam(param: BindValue, type: PgType | undefined, position: number): string | null {
  if (param === null) return null;
  const text = textOf(param, type);
  if (text.includes('\0')) {
    throw new SqlError(
      SqlState.nulCharacter,
      `parameter $${position} has a NUL character, which Postgres cannot hold in text`,
    );
  }
  if (LONE_SURROGATE.test(text)) {
    throw new SqlError(
      SqlState.nulCharacter,
      `parameter $${position} has a lone surrogate (half of a character), which is not valid Unicode`,
    );
  }
  return text;
}

function isStructure(param: BindValue): param is StructuredParam {
  return typeof param === 'object' && param !== null && !(param instanceof ExactNumber);
}

function textOf(param: ScalarParam | StructuredParam, type: PgType | undefined): string {
  if (!isStructure(param)) return scalarText(param);
  if (Array.isArray(param)) {
    if (type?.kind === 'array') return arrayLiteral(param, type.element, type.delimiter);
    if (type?.kind === 'vector')
      return param.map((item) => (item === null ? 'NULL' : textOf(item, undefined))).join(' ');
  } else if (type?.kind === 'hstore') {
    return Object.entries(param)
      .map(([key, value]) => `${quoted(key)}=>${value === null ? 'NULL' : quoted(textOf(value, undefined))}`)
      .join(',');
  }
  return jsonText(param);
}

function scalarText(param: ScalarParam): string {
  if (param instanceof ExactNumber) return param.text;
  return Object.is(param, -0) ? '-0' : String(param);
}

function arrayLiteral(items: BindValue[], element: PgType, delimiter: string): string {
  // Where an element can itself be written as an array, an inner array is an element and not a dimension.
  const hasDimensions = element.kind !== 'array' && element.kind !== 'vector';
  const texts = items.map((item) => {
    if (item === null) return 'NULL';
    // Long lists of ids are common, and a number has nothing to escape.
    if (item instanceof ExactNumber) return `"${item.text}"`;
    if (element.kind === 'json') return quoted(jsonText(item));
    if (Array.isArray(item) && hasDimensions) return arrayLiteral(item, element, delimiter);
    return quoted(textOf(item, element));
  });
  return `{${texts.join(delimiter)}}`;
}

function quoted(text: string): string {
  return `"${text.replace(/["\\]/g, '\\$&')}"`;
}

function jsonText(param: BindValue): string {
  if (param === null || typeof param === 'string') return JSON.stringify(param);
  if (typeof param === 'number' && !Number.isFinite(param)) return `"${param}"`;
  if (!isStructure(param)) return scalarText(param);
  if (Array.isArray(param)) return `[${param.map(jsonText).join(',')}]`;
  const members = Object.entries(param).map(([key, value]) => `${JSON.stringify(key)}:${jsonText(value)}`);
  return `{${members.join(',')}}`;
}
