// JSON.stringify would turn undefined and NaN into null, a Map into {}, and refuse a bigint.

/** This is the service's own limit, and it also ends the walk of a cycle. */
const MAX_DEPTH = 128;

type Path = (string | number)[];

/** JSON that is sent as it is, such as a number with more digits than a double has. */
export class RawJson {
  constructor(readonly text: string) {}
}

/** Throws a TypeError that names the place of a value that JSON cannot carry. */
export function encodeBody(body: unknown): string {
  return encode(body, []);
}

function encode(value: unknown, path: Path): string {
  switch (typeof value) {
    case 'string':
      return JSON.stringify(value);
    case 'boolean':
    case 'bigint':
      return String(value);
    case 'number':
      // As text, Postgres reads NaN, Infinity and -Infinity.
      if (!Number.isFinite(value)) return `"${value}"`;
      return Object.is(value, -0) ? '-0' : String(value);
    case 'object':
      return value === null ? 'null' : encodeObject(value, path);
    case 'undefined':
      throw unsendable(path, 'is undefined; send null for NULL');
    default:
      throw unsendable(path, `is a ${typeof value}, which cannot be sent`);
  }
}

function encodeObject(value: object, path: Path): string {
  if (value instanceof RawJson) return value.text;
  if (path.length >= MAX_DEPTH)
    throw unsendable(path.slice(0, 2), `contains itself, or is nested over ${MAX_DEPTH} deep`);
  if (isDate(value)) {
    if (Number.isNaN(value.getTime())) throw unsendable(path, 'is an invalid Date');
    return `"${timestampOf(value)}"`;
  }
  if (isUint8Array(value))
    return `"\\\\x${Buffer.from(value.buffer, value.byteOffset, value.byteLength).toString('hex')}"`;
  if (Array.isArray(value))
    return `[${Array.from(value, (item, index) => encodeAt(item, path, index)).join(',')}]`;
  if ('toJSON' in value && typeof value.toJSON === 'function')
    return encodeAt((value as { toJSON(): unknown }).toJSON(), path, 'toJSON()');

  const kind = kindOf(value);
  if (kind !== 'Object') throw unsendable(path, `is of type ${kind}; send an array or a plain object`);
  const members = Object.entries(value)
    .filter(([, member]) => member !== undefined)
    .map(([key, member]) => `${JSON.stringify(key)}:${encodeAt(member, path, key)}`);
  return `{${members.join(',')}}`;
}

/** Unlike `instanceof`, this also knows an object of another realm. */
function kindOf(value: object): string {
  return Object.prototype.toString.call(value).slice('[object '.length, -1);
}

const isDate = (value: object): value is Date => kindOf(value) === 'Date';
const isUint8Array = (value: object): value is Uint8Array => kindOf(value) === 'Uint8Array';

function encodeAt(value: unknown, path: Path, step: string | number): string {
  path.push(step);
  const json = encode(value, path);
  path.pop();
  return json;
}

/** ISO 8601, except that Postgres takes no signed year and has no year 0. */
function timestampOf(date: Date): string {
  const year = date.getUTCFullYear();
  const digits = String(year > 0 ? year : 1 - year).padStart(4, '0');
  return date.toISOString().replace(/^[+-]?\d+/, digits) + (year > 0 ? '' : ' BC');
}

function unsendable(path: Path, cause: string): TypeError {
  const place = path.map((step) => (typeof step === 'number' ? `[${step}]` : `.${step}`)).join('');
  return new TypeError(`${place.replace(/^\./, '') || 'the request'} ${cause}`);
}
