import { GapCause, gapLine, LineFormatter } from '../../src/notices/lines.js';
import type { Ring } from '../../src/notices/ring.js';
import type { NoticeVisitor } from '../../src/notices/slab.js';
import { targetOf } from '../../src/notices/source.js';
import { ByteWriter } from '../../src/values/byte-writer.js';

/** Slabs between two positions of a ring, whose lines are sure to fit one line buffer. */
export interface Span {
  from: number;
  to: number;
}

/** Turns slabs into lines, in a buffer that is used again and again. */
export class SpanFormatter {
  private readonly formatter = new LineFormatter();
  private readonly out = new ByteWriter();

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
        const line = gapLine(targetOf(slab.members), slab.dropped, GapCause.slowSink, slab.time);
        out.copy(Buffer.from(line));
      } else {
        formatter.begin(slab.time, slab.members, slab.verbosity);
        slab.forEachNotice(this.writeLine);
      }
    }
    return out.at;
  }

  private readonly writeLine: NoticeVisitor = (bytes, start, end, severity) => {
    this.formatter.write(this.out, bytes, start, end, severity);
  };
}
