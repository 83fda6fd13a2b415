// Puts slabs in a sink's feed, each line once and in order, whether they come from its queue or from disk.
import type { Share } from '../../src/notices/budget.js';
import { NoticeCutter } from '../../src/notices/cut.js';
import type { Ring } from '../../src/notices/ring.js';
import {
  NOTICE_OVERHEAD_BYTES,
  slabOverhead,
  SlabWriter,
  type Place,
  type Slab,
} from '../../src/notices/slab.js';

const NO_MEMBERS = Buffer.alloc(0);

export class Feeder {
  private readonly writer: SlabWriter;
  private readonly cutter: NoticeCutter;

  constructor(
    private readonly feed: Ring,
    private readonly share: Share,
    /** The first line that the feed has not been given. */
    public nextLine: number,
  ) {
    this.writer = new SlabWriter(feed.memory);
    this.cutter = new NoticeCutter(share.noticeBytes);
  }

  /** False means that the feed is full, and the slab must be offered again. */
  readonly give = (slab: Slab): boolean => {
    if (slab.endLine <= this.nextLine) return true;
    const isTooLarge = slab.worstLineBytes > this.share.linesBytes || slab.size > this.feed.size / 2;
    if (isTooLarge) return this.giveOneByOne(slab);
    if (!this.feed.add(slab.bytes)) return false;
    this.nextLine = slab.endLine;
    return true;
  };

  /** Tells the sink, with an empty slab, that the lines before `place` will never come. */
  skipTo(place: Place): void {
    const offset = this.feed.reserve(slabOverhead(NO_MEMBERS));
    if (offset < 0) return;
    this.writer.begin(offset, place, 0, NO_MEMBERS, 'terse');
    this.feed.publish(this.writer.finish());
    this.nextLine = place.line;
  }

  /** For a slab that was spooled when notices.bufferBytes was larger. */
  private giveOneByOne(slab: Slab): boolean {
    const { feed, writer, cutter } = this;
    const { members } = slab;
    let index = -1;
    let isFull = false;
    slab.forEachNotice((bytes, start, end, severity) => {
      const place = { line: slab.firstLine + ++index, notice: slab.firstNotice + index };
      if (isFull || place.line < this.nextLine) return;
      const body = end - start > cutter.limit ? cutter.cut(bytes, start, end) : bytes.subarray(start, end);
      const offset = feed.reserve(slabOverhead(members) + NOTICE_OVERHEAD_BYTES + body.length);
      isFull = offset < 0;
      if (isFull) return;
      writer.begin(offset, place, slab.time, members, slab.verbosity);
      writer.add(body, 0, body.length, severity);
      feed.publish(writer.finish());
      this.nextLine = place.line + 1;
    });
    return !isFull;
  }
}
