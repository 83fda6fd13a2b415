// Takes notices from the main thread to the sinks. docs/notices.md describes the whole.
import type { Writable } from 'node:stream';
import type { Logger } from 'pino';
import type { NoticesConfig } from '../config/types.js';
import { SetupError } from '../errors.js';
import { sinkBudgetOf } from './budget.js';
import { NoticeCutter } from './cutter.js';
import { NoticeLogger, type NoticeLog, type NoticeLogOptions, type NoticeRoute } from './logger.js';
import { allocateSink, Sink, type SinkStats } from './sink.js';
import { Spool } from './spool.js';
import type { TailFilter } from './tail/follower.js';
import { LiveTail, type Unfollow } from './tail/tail.js';
import type { RecoveredRange } from './worker-protocol.js';

export type { SinkStats, TailFilter };

/** A sink that takes longer than this to open counts as down. */
const SINK_START_MS = 10_000;
/** The start fails if the spool takes longer than this, because new notices are numbered from the spool's end. */
const SPOOL_START_MS = 30_000;

/** The fraction of the close timeout that is reserved for stopping the sinks, and again for stopping the spool. */
const STOP_FRACTION = 0.05;

const NOTHING_RECOVERED: RecoveredRange = { from: { line: 0, notice: 0 }, to: { line: 0, notice: 0 } };

/** For each sink, received = filtered + written + dropped + pending. */
interface NoticeStats {
  received: number;
  filtered: number;
  bufferedBytes: number;
  /** The notices that wait for the spool's thread, beyond notices.bufferBytes. */
  overflowBytes: number;
  /** The notices and lines that the live tail holds for all its followers. */
  tailBytes: number;
  workerRestarts: number;
  sinks: SinkStats[];
}

/** Owns the sinks, the spool and the live tail. */
export class NoticePipeline implements NoticeLog {
  /** Notices that other processes have received, and that are on their way here. */
  inTransit = 0;
  private readonly route: NoticeRoute & { tail: LiveTail };
  private closed: Promise<void> | undefined;

  private constructor(
    private readonly sinks: Sink[],
    private readonly spool: Spool | undefined,
    noticeBytes: number,
    log: Logger,
  ) {
    this.route = {
      received: 0,
      filtered: 0,
      cutter: new NoticeCutter(noticeBytes),
      ringWriters: sinks.map((sink) => sink.ringWriter),
      tail: new LiveTail(noticeBytes, log),
    };
  }

  /** Throws a SetupError for a sink or spool that can never work as configured, but not for one that is down. */
  static async start(config: NoticesConfig, log: Logger): Promise<NoticePipeline> {
    const budget = sinkBudgetOf(config);
    const memories = config.sinks.map(({ name }) => allocateSink(name, budget));
    const spool = config.spool && new Spool(config.spool, budget, memories, log);
    const recoveredRanges = spool ? await recover(spool) : [];

    const common = { workers: config.workers, budget, spool, log };
    const sinks = config.sinks.map(
      (sink, index) =>
        new Sink({
          ...common,
          config: sink,
          memory: memories[index]!,
          recoveredRange: recoveredRanges[index] ?? NOTHING_RECOVERED,
        }),
    );
    const pipeline = new NoticePipeline(sinks, spool, budget.noticeBytes, log);
    try {
      await Promise.all(sinks.map((sink) => sink.supervisor.waitForStart(SINK_START_MS)));
    } catch (error) {
      await pipeline.close(0);
      throw error;
    }
    return pipeline;
  }

  open(options: NoticeLogOptions): NoticeLogger {
    return new NoticeLogger(this.route, options);
  }

  /** Counts notices that were below the log level in another process. */
  addFiltered(count: number): void {
    this.route.received += count;
    this.route.filtered += count;
  }

  /** Counts notices that another process had no room for, and leaves a gap for them in every sink and tail. */
  addDropped(target: string, owner: string | undefined, count: number): void {
    const { route } = this;
    route.received += count;
    for (const ringWriter of route.ringWriters) ringWriter.drop(target, count);
    route.tail.addDropped(target, owner, count);
  }

  stats(): NoticeStats {
    const { sinks, spool } = this;
    const { tail } = this.route;
    return {
      received: this.route.received + this.inTransit,
      filtered: this.route.filtered,
      bufferedBytes: sinks.reduce((sum, sink) => sum + sink.bufferedBytes, 0),
      overflowBytes: sinks.reduce((sum, sink) => sum + sink.overflowBytes, 0),
      tailBytes: tail.bytes,
      workerRestarts: [...sinks, spool].reduce(
        (sum, part) => sum + (part?.supervisor.restarts ?? 0),
        tail.restarts,
      ),
      sinks: sinks
        .map((sink) => sink.stats())
        .map((each) => ({ ...each, pending: each.pending + this.inTransit })),
    };
  }

  /** Writes each new log line that passes `filter` to `stream`, until the returned function is called. */
  follow(filter: TailFilter, stream: Writable): Unfollow {
    return this.route.tail.follow(filter, stream);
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
    const stopMs = STOP_FRACTION * timeoutMs;
    spool?.beginClosing();
    await Promise.all([
      ...sinks.map((sink) => sink.close(deadline - 2 * stopMs, deadline - stopMs)),
      this.route.tail.close(timeoutMs - 2 * stopMs),
    ]);
    await spool?.stop(deadline - performance.now());
    for (const sink of sinks) sink.logUnwritten();
  }
}

async function recover(spool: Spool): Promise<RecoveredRange[]> {
  try {
    const recoveredRanges = await spool.supervisor.waitForStart(SPOOL_START_MS);
    if (recoveredRanges) return recoveredRanges;
    throw new SetupError(`the disk of notices.spool.dir did not answer in ${SPOOL_START_MS / 1000} s`);
  } catch (error) {
    await spool.stop(0);
    throw error;
  }
}
