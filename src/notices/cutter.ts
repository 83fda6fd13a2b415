import { CODE, MESSAGE, NoticeFieldIndex, OPTIONAL_FIELDS } from './field-index.js';

const LOGGED_TYPES = [CODE, MESSAGE, ...OPTIONAL_FIELDS.verbose.map(({ type }) => type)];
const MARK_BYTES = 64;
const MARK = / \[cut by pgfan: \d+ bytes in all\]$/;

/** Shortens notices that are over a limit. Short fields stay whole, and long ones share the room that is left. */
export class NoticeCutter {
  private readonly fields = new NoticeFieldIndex();
  private body: Buffer | undefined;

  constructor(readonly limit: number) {}

  /** Returns the shortened body, which is valid until the next call. */
  cut(bytes: Buffer, start: number, end: number): Buffer {
    const { fields } = this;
    const body = (this.body ??= Buffer.allocUnsafeSlow(this.limit));
    fields.read(bytes, start, end);
    const shortestFirst = LOGGED_TYPES.filter((type) => fields.has(type))
      .map((type) => ({ type, text: fields.text(type) }))
      .sort((one, other) => one.text.length - other.text.length);

    let at = 0;
    for (const [index, { type, text }] of shortestFirst.entries()) {
      const room = Math.floor((this.limit - 1 - at) / (shortestFirst.length - index)) - 2;
      body[at++] = type;
      if (text.length <= room) {
        at += text.copy(body, at);
      } else {
        at += text.copy(body, at, 0, characterStart(text, room - MARK_BYTES));
        at += body.write(markFor(text), at);
      }
      body[at++] = 0;
    }
    body[at++] = 0;
    return body.subarray(0, at);
  }
}

function characterStart(text: Buffer, near: number): number {
  let at = near;
  while (at > near - 3 && (text[at]! & 0xc0) === 0x80) at--;
  return at;
}

/** A text that limits.messageBytes has cut already keeps that mark, which has the true size. */
function markFor(text: Buffer): string {
  const earlier = MARK.exec(text.toString('latin1', text.length - MARK_BYTES));
  return earlier?.[0] ?? ` [cut by pgfan: ${text.length} bytes in all]`;
}
