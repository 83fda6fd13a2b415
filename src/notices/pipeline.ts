// Takes notices from the gathering thread to the sinks. docs/notices.md describes the whole.
import type { Writable } from 'node:stream';
import type { Logger } from 'pino';
import type { NoticesConfig } from '../config/types.js';
import { SetupError } from '../errors.js';
import { shareOf } from './budget.js';
import { NoticeCutter } from './cut.js';
import { allocateSink, Sink, type SinkStats } from './sink.js';
import { Spool } from './spool.js';
import { Follower, type TailFilter } from './tail.js';
import { NoticeTap, type NoticeSource, type Outlets } from './tap.js';
import type { Backlog } from './tasks.js';

export type { NoticeSource, NoticeTap, SinkStats, TailFilter };

/** A sink that takes longer to open counts as down. A spool must be read before a notice can be numbered. */
const SINK_START_MS = 10_000;
const SPOOL_START_MS = 30_000;

/** Of the time that closing may take, the end is kept for stopping the sinks and then the spool. */
const STOP_PART = 0.05;

const NO_BACKLOG: Backlog = { from: { line: 0, notice: 0 }, to: { line: 0, notice: 0 } };

/** For each sink, received = filtered + written + dropped + pending. */
interface NoticeStats {
  received: number;
  filtered: number;
  bufferedBytes: number;
  workerRestarts: number;
  sinks: SinkStats[];
}

export class NoticePipeline {
  private readonly outlets: Outlets;
  private closed: Promise<void> | undefined;

  private constructor(
    private readonly sinks: Sink[],
    private readonly spool: Spool | undefined,
    noticeBytes: number,
  ) {
    this.outlets = {
      received: 0,
      filtered: 0,
      cutter: new NoticeCutter(noticeBytes),
      intakes: sinks.map((sink) => sink.intake),
      followers: [],
    };
  }

  /** Throws a SetupError for a sink or spool that can never work as configured, but not for one that is down. */
  static async start(config: NoticesConfig, log: Logger): Promise<NoticePipeline> {
    const share = shareOf(config);
    const memories = config.sinks.map(({ name }) => allocateSink(name, share));
    const spool = config.spool && new Spool(config.spool, share, memories, log);
    const backlogs = spool ? await recover(spool) : [];

    const common = { workers: config.workers, share, spoolBell: spool?.bell, log };
    const sinks = config.sinks.map(
      (sink, index) =>
        new Sink({
          ...common,
          config: sink,
          memory: memories[index]!,
          backlog: backlogs[index] ?? NO_BACKLOG,
        }),
    );
    const pipeline = new NoticePipeline(sinks, spool, share.noticeBytes);
    try {
      await Promise.all(sinks.map((sink) => sink.supervisor.waitForStart(SINK_START_MS)));
    } catch (error) {
      await pipeline.close(0);
      throw error;
    }
    return pipeline;
  }

  open(source: NoticeSource): NoticeTap {
    return new NoticeTap(this.outlets, source);
  }

  stats(): NoticeStats {
    const { sinks, spool } = this;
    return {
      received: this.outlets.received,
      filtered: this.outlets.filtered,
      bufferedBytes: sinks.reduce((sum, sink) => sum + sink.bufferedBytes, 0),
      workerRestarts: [...sinks, spool].reduce((sum, part) => sum + (part?.supervisor.restarts ?? 0), 0),
      sinks: sinks.map((sink) => sink.stats()),
    };
  }

  /** Writes the log's lines to `output` from now on, until the returned function is called. */
  follow(filter: TailFilter, output: Writable): () => void {
    const { outlets } = this;
    const follower = new Follower(filter, output);
    outlets.followers = [...outlets.followers, follower];
    return () => {
      follower.stop();
      outlets.followers = outlets.followers.filter((other) => other !== follower);
    };
  }

  /** Makes file sinks open their paths again, and failing sinks try again at once. */
  reopen(): void {
    for (const sink of this.sinks) sink.reopen();
  }

  /** Flushes for at most `timeoutMs`, and logs what is left. Later notices count as dropped. */
  close(timeoutMs: number = 5000): Promise<void> {
    return (this.closed ??= this.flushAndStop(timeoutMs));
  }

  private async flushAndStop(timeoutMs: number): Promise<void> {
    const { sinks, spool } = this;
    const deadline = performance.now() + timeoutMs;
    const stopMs = STOP_PART * timeoutMs;
    spool?.beginClosing();
    await Promise.all(sinks.map((sink) => sink.close(deadline - 2 * stopMs, deadline - stopMs)));
    await spool?.stop(deadline - performance.now());
    for (const sink of sinks) sink.reportWhatIsLeft();
  }
}

async function recover(spool: Spool): Promise<Backlog[]> {
  try {
    const backlogs = await spool.supervisor.waitForStart(SPOOL_START_MS);
    if (backlogs) return backlogs;
    throw new SetupError(`the disk of notices.spool.dir did not answer in ${SPOOL_START_MS / 1000} s`);
  } catch (error) {
    await spool.stop(0);
    throw error;
  }
}
