// Records how far a sink has got, and frees the slabs behind that point.
import type { Ring } from '../../src/notices/ring.js';
import { Bell, type Progress, type SinkState } from '../../src/notices/shared-state.js';
import type { Place } from '../../src/notices/slab.js';
import type { SinkTask } from '../../src/notices/tasks.js';

export class Ledger {
  readonly progress: Progress;
  private readonly spoolBell: Bell | undefined;

  constructor(
    private readonly ring: Ring,
    private readonly state: SinkState,
    private readonly task: SinkTask,
  ) {
    this.progress = state.progress;
    this.spoolBell = task.spoolBell && new Bell(task.spoolBell);
  }

  /** Moves past `count` lines of the batch that ends at `batchEnd`, and returns how many of them were notices. */
  advance(count: number, batchEnd: number, fileBytes: number, outcome: 'written' | 'dropped'): number {
    const { ring, progress } = this;
    const line = progress.line + count;
    let { notice } = progress;
    let freeTo: number | undefined;
    for (const { slab, next } of ring.slabs(batchEnd)) {
      if (slab.firstLine > line) break;
      notice = Math.max(notice, slab.firstNotice + Math.min(slab.count, line - slab.firstLine));
      if (slab.endLine <= line) freeTo = next;
    }
    const notices = notice - progress.notice;
    progress.fileBytes = fileBytes;
    this.moveTo({ line, notice }, outcome);
    // Only now: a worker that takes over must still find every slab that is not recorded as done.
    if (freeTo !== undefined) ring.release(freeTo);
    if (freeTo === batchEnd) this.spoolBell?.ring();
    return notices;
  }

  /** Moves past lines that never arrived, and returns how many of them were notices. */
  skipTo(place: Place): number {
    const notices = place.notice - this.progress.notice;
    this.moveTo(place, 'dropped');
    return notices;
  }

  markFile(fileBytes: number): void {
    this.progress.fileBytes = fileBytes;
    this.state.commit(this.progress);
  }

  private moveTo({ line, notice }: Place, outcome: 'written' | 'dropped'): void {
    const { progress } = this;
    const firstCounted = Math.max(progress.notice, this.task.firstOwnNotice);
    if (outcome === 'dropped') progress.dropped += Math.max(0, notice - firstCounted);
    progress.line = line;
    progress.notice = notice;
    this.state.commit(progress);
  }
}
