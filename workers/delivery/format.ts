import { MESSAGE } from '../../src/notices/fields.js';
import { GapCause, gapLine, LineFormatter } from '../../src/notices/lines.js';
import type { Ring } from '../../src/notices/ring.js';
import type { NoticeVisitor } from '../../src/notices/slab.js';
import { targetOf } from '../../src/notices/source.js';
import { areSame, copyDoubles, copyPlain } from '../../src/notices/words.js';
import { ByteWriter } from '../../src/values/byte-writer.js';
import { writeEscaped } from '../../src/values/json-string.js';

const LINE_END = Buffer.from('"}\n\0').readInt32LE();
const LINE_END_BYTES = 3;
const NO_MODEL = -1;

/** Slabs between two positions of a ring, whose lines are sure to fit one line buffer. */
export interface Span {
  from: number;
  to: number;
}

/**
 * Turns slabs into lines, in a buffer that is used again and again.
 * A flood comes from a RAISE in a loop, whose notices differ only in their message. So the last notice that was
 * formatted field by field is a model: one with the same bytes around its message gets the same head of its line.
 */
export class SpanFormatter {
  private readonly formatter = new LineFormatter();
  private readonly out = new ByteWriter();

  private modelSeverity = NO_MODEL;
  private modelStart = 0;
  private modelEnd = 0;
  private bytesBeforeMessage = 0;
  private bytesAfterMessage = 0;
  private modelLineStart = 0;

  constructor(
    private readonly ring: Ring,
    lines: SharedArrayBuffer,
  ) {
    this.out.bytes = Buffer.from(lines);
    this.out.view = new DataView(lines);
  }

  /** Returns how many bytes of the buffer it filled. */
  format({ from, to }: Span): number {
    const { out, formatter } = this;
    out.at = 0;
    for (const { slab } of this.ring.slabs(to, from)) {
      if (slab.dropped > 0) {
        out.copy(Buffer.from(gapLine(targetOf(slab.members), slab.dropped, GapCause.slowSink, slab.time)));
      } else {
        formatter.begin(slab.time, slab.members, slab.verbosity);
        this.modelSeverity = NO_MODEL;
        slab.forEachNotice(this.writeLine);
      }
    }
    return out.at;
  }

  private readonly writeLine: NoticeVisitor = (bytes, start, end, severity) => {
    if (severity === this.modelSeverity && this.writeLikeModel(start, end)) return;
    const { fields } = this.formatter;
    this.modelLineStart = this.out.at;
    this.formatter.write(this.out, bytes, start, end, severity);
    this.modelSeverity = fields.has(MESSAGE) ? severity : NO_MODEL;
    this.modelStart = start;
    this.modelEnd = end;
    this.bytesBeforeMessage = fields.starts[MESSAGE]! - start;
    this.bytesAfterMessage = end - fields.ends[MESSAGE]!;
  };

  private writeLikeModel(start: number, end: number): boolean {
    const { out, bytesBeforeMessage, bytesAfterMessage } = this;
    const { view, memory } = this.ring;
    const messageStart = start + bytesBeforeMessage;
    const messageEnd = end - bytesAfterMessage;
    const isAlike =
      messageStart <= messageEnd &&
      areSame(view, messageEnd, this.modelEnd - bytesAfterMessage, bytesAfterMessage) &&
      areSame(view, start, this.modelStart, bytesBeforeMessage);
    if (!isAlike) return false;

    const { headBytes } = this.formatter;
    const textAt = out.at + headBytes;
    const plainBytes = copyPlain(view, messageStart, out.view, textAt, messageEnd - messageStart);
    const rest = messageStart + plainBytes;
    // A NUL is never plain. One before the supposed end means that this notice has more fields.
    if (rest < messageEnd && memory.indexOf(0, rest) < messageEnd) return false;

    copyDoubles(out.view, this.modelLineStart, out.view, out.at, headBytes);
    out.at = textAt + plainBytes;
    if (rest < messageEnd) writeEscaped(out, memory, rest, messageEnd);
    out.view.setInt32(out.at, LINE_END, true);
    out.at += LINE_END_BYTES;
    return true;
  }
}
