// Converts a request's parameter values to the text that Bind carries.
import { SqlError, SqlState } from '../errors.js';
import { ExactNumber, LazyStructure } from './json-parser.js';
import type { PgType } from './types.js';

type ScalarParam = boolean | string | number | bigint | ExactNumber;
type StructuredParam = BindValue[] | LazyStructure | { [key: string]: BindValue };

export type BindValue = null | ScalarParam | StructuredParam;

/** Under the `u` flag a whole pair is one character, so only a lone half matches. */
const LONE_SURROGATE = /\p{Surrogate}/u;

/** Texts are joined this many at a time, so that a long list never holds a string for each of its items. */
const JOINED_AT_ONCE = 4096;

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

function isList(param: BindValue): param is BindValue[] | LazyStructure {
  return Array.isArray(param) || (param instanceof LazyStructure && param.isList);
}

function itemsOf(list: BindValue[] | LazyStructure): Iterable<BindValue> {
  return Array.isArray(list) ? list : (list.items() as Iterable<BindValue>);
}

function entriesOf(object: StructuredParam): [string, BindValue][] {
  return object instanceof LazyStructure
    ? (object.entries() as [string, BindValue][])
    : Object.entries(object);
}

function join<Item>(items: Iterable<Item>, separator: string, write: (item: Item) => string): string {
  const runs: string[] = [];
  let texts: string[] = [];
  for (const item of items) {
    if (texts.length === JOINED_AT_ONCE) {
      runs.push(texts.join(separator));
      texts = [];
    }
    texts.push(write(item));
  }
  runs.push(texts.join(separator));
  return runs.join(separator);
}

function textOf(param: ScalarParam | StructuredParam, type: PgType | undefined): string {
  if (!isStructure(param)) return scalarText(param);
  if (isList(param)) {
    if (type?.kind === 'array') return arrayLiteral(itemsOf(param), type.element, type.delimiter);
    if (type?.kind === 'vector')
      return join(itemsOf(param), ' ', (item) => (item === null ? 'NULL' : textOf(item, undefined)));
  } else if (type?.kind === 'hstore') {
    return join(
      entriesOf(param),
      ',',
      ([key, value]) => `${quoted(key)}=>${value === null ? 'NULL' : quoted(textOf(value, undefined))}`,
    );
  }
  return jsonText(param);
}

function scalarText(param: ScalarParam): string {
  if (param instanceof ExactNumber) return param.text;
  return Object.is(param, -0) ? '-0' : String(param);
}

function arrayLiteral(items: Iterable<BindValue>, element: PgType, delimiter: string): string {
  // Where an element can itself be written as an array, an inner array is an element and not a dimension.
  const hasDimensions = element.kind !== 'array' && element.kind !== 'vector';
  const texts = join(items, delimiter, (item) => {
    if (item === null) return 'NULL';
    // Long lists of ids are common, and a number has nothing to escape.
    if (item instanceof ExactNumber) return `"${item.text}"`;
    if (typeof item === 'number' && Number.isFinite(item)) return `"${scalarText(item)}"`;
    if (element.kind === 'json') return quoted(jsonText(item));
    if (isList(item) && hasDimensions) return arrayLiteral(itemsOf(item), element, delimiter);
    return quoted(textOf(item, element));
  });
  return `{${texts}}`;
}

function quoted(text: string): string {
  return `"${text.replace(/["\\]/g, '\\$&')}"`;
}

/** The value as JSON without spaces, with every digit of its numbers. */
export function jsonText(param: BindValue, sortsKeys: boolean = false): string {
  if (param === null || typeof param === 'string') return JSON.stringify(param);
  if (typeof param === 'number' && !Number.isFinite(param)) return `"${param}"`;
  if (!isStructure(param)) return scalarText(param);
  if (isList(param)) return `[${join(itemsOf(param), ',', (item) => jsonText(item, sortsKeys))}]`;
  const entries = entriesOf(param);
  if (sortsKeys) entries.sort(([one], [other]) => (one < other ? -1 : 1));
  return `{${join(entries, ',', ([key, value]) => `${JSON.stringify(key)}:${jsonText(value, sortsKeys)}`)}}`;
}
