import type { Verbosity } from '../config/types.js';
import type { ByteWriter } from '../values/byte-writer.js';
import { SEVERITY_NAMES, type Severity } from '../wire/notice-fields.js';
import { CODE, Fields, Literal, MESSAGE, OPTIONAL_FIELDS } from './fields.js';

const OPENINGS = SEVERITY_NAMES.map((name) => new Literal(`"severity":"${name}","code":"`));
const MESSAGE_KEY = new Literal(',"message":"');
const fields = new Fields();

/** Writes a NoticeResponse body as the members of a JSON object, without braces, for a caller's answer. */
export function writeNoticeFields(
  out: ByteWriter,
  bytes: Buffer,
  start: number,
  end: number,
  severity: Severity,
  verbosity: Verbosity,
): void {
  fields.read(bytes, start, end);
  OPENINGS[severity]!.writeTo(out);
  fields.writeText(out, CODE);
  MESSAGE_KEY.writeTo(out);
  fields.writeText(out, MESSAGE);
  fields.writeOptional(out, OPTIONAL_FIELDS[verbosity]);
}
