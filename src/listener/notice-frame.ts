import type { Verbosity } from '../config/types.js';
import { frameOf, FrameType } from '../wire/messages.js';
import { warningBody } from '../wire/notice-fields.js';

const TERSE = 'SVCM';
const LETTERS: Record<Exclude<Verbosity, 'verbose'>, string> = { terse: TERSE, default: `${TERSE}DH` };

/** A NoticeResponse with the fields that `verbosity` allows. `context`, if given, goes before the server's own. */
export function noticeFrame(
  bytes: Buffer,
  start: number,
  end: number,
  verbosity: Verbosity,
  context?: string,
): Buffer {
  const fields: Buffer[] = [];
  let contextField: Buffer | undefined = context === undefined ? undefined : Buffer.from(`W${context}\0`);
  for (let at = start; at < end && bytes[at] !== 0;) {
    const letter = String.fromCharCode(bytes[at]!);
    const field = bytes.subarray(at, (at = bytes.indexOf(0, at) + 1));
    if (verbosity !== 'verbose' && !LETTERS[verbosity].includes(letter)) continue;
    if (letter === 'W' && contextField)
      contextField = Buffer.concat([Buffer.from(`W${context}\n`), field.subarray(1)]);
    else fields.push(field);
  }
  return frameOf(
    FrameType.notice,
    Buffer.concat([...fields, ...(contextField ? [contextField] : []), Buffer.alloc(1)]),
  );
}

/** A warning of pgfan's own. */
export function warningFrame(message: string): Buffer {
  return frameOf(FrameType.notice, warningBody(message));
}
