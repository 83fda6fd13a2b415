import { bytesEqual, copyDoubles, copyUnescaped } from '../../src/notices/byte-copy.js';
import { MESSAGE } from '../../src/notices/field-index.js';
import { decodeTarget, GapCause, gapLine, LineFormatter } from '../../src/notices/lines.js';
import type { NoticeBlock, NoticeVisitor } from '../../src/notices/notice-block.js';
import type { RingBuffer } from '../../src/notices/ring-buffer.js';
import { ByteWriter } from '../../src/values/byte-writer.js';
import { writeEscaped } from '../../src/values/json-string.js';

const LINE_END = Buffer.from('"}\n\0').readInt32LE();
const LINE_END_BYTES = 3;
const NO_TEMPLATE = -1;

/** The blocks between two positions of a ring. Their lines are sure to fit one line buffer. */
export interface BlockRange {
  from: number;
  to: number;
}

/**
 * Formats blocks as lines, in a buffer that is reused. A flood comes from a RAISE in a loop, whose notices differ
 * only in their message. So the last notice that was formatted field by field serves as a template: a notice with
 * the same bytes around its message gets a copy of the head of the template's line.
 */
export class BlockFormatter {
  private readonly formatter = new LineFormatter();
  private readonly out = new ByteWriter();

  private templateSeverity = NO_TEMPLATE;
  private templateStart = 0;
  private templateEnd = 0;
  private bytesBeforeMessage = 0;
  private bytesAfterMessage = 0;
  private templateLineStart = 0;

  constructor(
    private readonly ring: RingBuffer,
    lines: SharedArrayBuffer,
  ) {
    this.out.bytes = Buffer.from(lines);
    this.out.view = new DataView(lines);
  }

  /** Formats a range of blocks, and returns how many bytes of the buffer their lines fill. */
  format({ from, to }: BlockRange): number {
    const { out } = this;
    this.clear();
    for (const { block } of this.ring.blocks(to, from)) {
      if (block.dropped > 0) {
        out.copy(
          Buffer.from(gapLine(decodeTarget(block.sourceJson), block.dropped, GapCause.slowSink, block.time)),
        );
      } else {
        this.beginBlock(block);
        block.forEachNotice(this.writeLine);
      }
    }
    return out.at;
  }

  /** The number of bytes that the lines fill. */
  get length(): number {
    return this.out.at;
  }

  clear(): void {
    this.out.at = 0;
  }

  beginBlock(block: NoticeBlock): void {
    this.formatter.begin(block.time, block.sourceJson, block.verbosity);
    this.templateSeverity = NO_TEMPLATE;
  }

  /** Formats one notice of the block that was begun. */
  readonly writeLine: NoticeVisitor = (bytes, start, end, severity) => {
    if (severity === this.templateSeverity && this.writeFromTemplate(start, end)) return;
    const { fields } = this.formatter;
    this.templateLineStart = this.out.at;
    this.formatter.write(this.out, bytes, start, end, severity);
    this.templateSeverity = fields.has(MESSAGE) ? severity : NO_TEMPLATE;
    this.templateStart = start;
    this.templateEnd = end;
    this.bytesBeforeMessage = fields.starts[MESSAGE]! - start;
    this.bytesAfterMessage = end - fields.ends[MESSAGE]!;
  };

  private writeFromTemplate(start: number, end: number): boolean {
    const { out, bytesBeforeMessage, bytesAfterMessage } = this;
    const { view, memory } = this.ring;
    const messageStart = start + bytesBeforeMessage;
    const messageEnd = end - bytesAfterMessage;
    const matchesTemplate =
      messageStart <= messageEnd &&
      bytesEqual(view, messageEnd, this.templateEnd - bytesAfterMessage, bytesAfterMessage) &&
      bytesEqual(view, start, this.templateStart, bytesBeforeMessage);
    if (!matchesTemplate) return false;

    const { headBytes } = this.formatter;
    const textAt = out.at + headBytes;
    const plainBytes = copyUnescaped(view, messageStart, out.view, textAt, messageEnd - messageStart);
    const rest = messageStart + plainBytes;
    // `copyUnescaped` stops at a NUL. A NUL before the supposed end of the message means that this notice has more
    // fields than the template.
    if (rest < messageEnd && memory.indexOf(0, rest) < messageEnd) return false;

    copyDoubles(out.view, this.templateLineStart, out.view, out.at, headBytes);
    out.at = textAt + plainBytes;
    if (rest < messageEnd) writeEscaped(out, memory, rest, messageEnd);
    out.view.setInt32(out.at, LINE_END, true);
    out.at += LINE_END_BYTES;
    return true;
  }
}
