// Passes one child's notices into the primary's pipeline, and accounts for those that have not arrived.
import type { Readable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { ANY_TARGET } from '../notices/lines.js';
import type { NoticeLogOptions } from '../notices/logger.js';
import { NoticeBlock } from '../notices/notice-block.js';
import type { NoticePipeline } from '../notices/pipeline.js';
import { viewOf } from '../values/json-string.js';
import { OWNER_MARK, type NoticeCounts } from './notice-sender.js';
import { SizedFrames } from './sized-frames.js';

const ARRIVAL_CHECK_MS = 2;

export class NoticeReceiver {
  private reported: NoticeCounts = { received: 0, filtered: 0 };
  /** The notices that have arrived, or that a gap has stood for. */
  private arrived = 0;
  private inTransit = 0;

  constructor(
    socket: Readable,
    private readonly pipeline: NoticePipeline,
  ) {
    const frames = new SizedFrames((bytes, start) => this.take(new NoticeBlock(bytes, viewOf(bytes), start)));
    socket.on('data', frames.read).on('error', () => undefined);
  }

  report(counts: NoticeCounts): void {
    this.pipeline.addFiltered(counts.filtered - this.reported.filtered);
    this.reported = counts;
    this.recount();
  }

  async allArrived(): Promise<void> {
    while (this.inTransit > 0) await sleep(ARRIVAL_CHECK_MS);
  }

  /** Call it when the child has ended. The notices that it reported and never sent count as dropped. */
  close(): void {
    if (this.inTransit > 0) this.pipeline.addDropped(ANY_TARGET, undefined, this.inTransit);
    this.arrived += this.inTransit;
    this.recount();
  }

  private take(block: NoticeBlock): void {
    const source = JSON.parse(`{${block.sourceJson.toString()}}`) as Pick<
      NoticeLogOptions,
      'target' | 'queryId' | 'label'
    >;
    const [target, owner] = source.target.split(OWNER_MARK) as [string, string?];
    if (block.dropped > 0) this.pipeline.addDropped(target, owner, block.dropped);
    const { verbosity, time } = block;
    const logger = this.pipeline.open({ ...source, target, owner, log: 'debug', verbosity, time });
    block.forEachNotice((bytes, start, end, severity) => logger.push(bytes, start, end, severity));
    this.arrived += block.count + block.dropped;
    this.recount();
  }

  private recount(): void {
    const inTransit = Math.max(this.reported.received - this.reported.filtered - this.arrived, 0);
    this.pipeline.inTransit += inTransit - this.inTransit;
    this.inTransit = inTransit;
  }
}
