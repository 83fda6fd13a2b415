// Which code turns each type's text into JSON. A value that does not fit its type becomes a string.
import { Ascii, NO_MATCH } from './ascii.js';
import type { ByteWriter, ValueWriter } from './byte-writer.js';
import { arrayWriter, vectorWriter, writeHstore } from './containers.js';
import { writeEmbeddedJson } from './embedded-json.js';
import { hexWriter } from './hex.js';
import { viewOf, writeJsonString } from './json-string.js';
import { MAX_GROWTH, type Put, putBool, putNumber, putTimestamp } from './scalars.js';
import type { PgType } from './types.js';

export interface Encoding {
  /** Which function of scalars.ts handles the usual values, to the same effect as `write`. */
  shortcut: 'text' | 'number' | 'timestamp' | 'bool' | 'none';
  /** Handles every value. */
  write: ValueWriter;
}

export const TEXT: Encoding = { shortcut: 'text', write: writeJsonString };
export const HEX: Encoding = { shortcut: 'none', write: writeHex };
const BOOL: Encoding = { shortcut: 'bool', write: orString(putBool) };
const NUMBER: Encoding = { shortcut: 'number', write: orString(putNumber) };
const TIMESTAMP: Encoding = { shortcut: 'timestamp', write: orString(putTimestamp) };

const writeOpenHexString = hexWriter('"\\\\x');

export function encodingOf(type: PgType, options: { bareBigNumbers: boolean; isoDates: boolean }): Encoding {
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
      return { shortcut: 'none', write: writeEmbeddedJson };
    case 'hstore':
      return { shortcut: 'none', write: writeHstore };
    case 'array':
      return {
        shortcut: 'none',
        write: arrayWriter(encodingOf(type.element, options).write, type.delimiter.charCodeAt(0)),
      };
    case 'vector':
      return { shortcut: 'none', write: vectorWriter(encodingOf(type.element, options).write) };
  }
}

function orString(put: Put): ValueWriter {
  return (out, source, start, end) => {
    out.reserve(end - start + MAX_GROWTH);
    const at = put(viewOf(source), start, end, out.view, out.at);
    if (at === NO_MATCH) writeJsonString(out, source, start, end);
    else out.at = at;
  };
}

/** Binary data in the form of a bytea. */
function writeHex(out: ByteWriter, source: Buffer, start: number, end: number): void {
  writeOpenHexString(out, source, start, end);
  out.byte(Ascii.quote);
}
