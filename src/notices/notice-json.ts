import type { Verbosity } from '../config/types.js';
import type { ByteWriter } from '../values/byte-writer.js';
import { SEVERITY_NAMES, type Severity } from '../wire/notice-fields.js';
import { ByteLiteral, CODE, MESSAGE, NoticeFieldIndex, OPTIONAL_FIELDS } from './field-index.js';

const OPENINGS = SEVERITY_NAMES.map((name) => new ByteLiteral(`"severity":"${name}","code":"`));
const MESSAGE_KEY = new ByteLiteral(',"message":"');
const fields = new NoticeFieldIndex();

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
