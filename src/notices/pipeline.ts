// Takes notices from the main thread to the sinks. docs/notices.md describes the whole.
import type { Writable } from 'node:stream';
import type { Logger } from 'pino';
import type { NoticeLevel, NoticesConfig, Verbosity } from '../config/types.js';
import { SetupError } from '../errors.js';
import { thresholdOf, type Severity } from '../wire/notice-fields.js';
import { sinkBudgetOf } from './budget.js';
import { NoticeCutter } from './cutter.js';
import { encodeSource, type NoticeSource } from './lines.js';
import type { RingWriter } from './ring-writer.js';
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

export interface NoticeLogOptions {
  target: string;
  queryId?: string;
  /** The label appears on every line. */
  label?: string;
  /** The owner appears on no line. The live tail filters by it. */
  owner?: string;
  log: NoticeLevel;
  verbosity: Verbosity;
}

/** The counters and the consumers that all sources of one pipeline share. */
interface PipelineState {
  received: number;
  filtered: number;
  readonly cutter: NoticeCutter;
  readonly ringWriters: RingWriter[];
  readonly tail: LiveTail;
}

/** Logs the notices of one query on one target. */
export class NoticeLogger implements NoticeSource {
  readonly target: string;
  readonly owner: string | undefined;
  readonly verbosity: Verbosity;
  private readonly threshold: number;
  private cachedSourceJson: Buffer | undefined;

  constructor(
    private readonly state: PipelineState,
    private readonly options: NoticeLogOptions,
  ) {
    this.target = options.target;
    this.owner = options.owner;
    this.verbosity = options.verbosity;
    this.threshold = thresholdOf(options.log);
  }

  get sourceJson(): Buffer {
    return (this.cachedSourceJson ??= encodeSource(this.target, this.options.queryId, this.options.label));
  }

  /** Takes a terminated NoticeResponse body, which need not outlive the call. */
  push(bytes: Buffer, start: number, end: number, severity: Severity): void {
    const { state } = this;
    state.received++;
    if (severity < this.threshold) {
      state.filtered++;
    } else if (end - start <= state.cutter.limit) {
      this.dispatch(bytes, start, end, severity);
    } else {
      const body = state.cutter.cut(bytes, start, end);
      this.dispatch(body, 0, body.length, severity);
    }
  }

  private dispatch(bytes: Buffer, start: number, end: number, severity: Severity): void {
    const { ringWriters, tail } = this.state;
    for (const ringWriter of ringWriters) ringWriter.add(this, bytes, start, end, severity);
    tail.formatter?.add(this, bytes, start, end, severity);
  }
}

/** Owns the sinks, the spool and the live tail. */
export class NoticePipeline {
  private readonly state: PipelineState;
  private closed: Promise<void> | undefined;

  private constructor(
    private readonly sinks: Sink[],
    private readonly spool: Spool | undefined,
    noticeBytes: number,
    log: Logger,
  ) {
    this.state = {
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
    return new NoticeLogger(this.state, options);
  }

  stats(): NoticeStats {
    const { sinks, spool } = this;
    const { tail } = this.state;
    return {
      received: this.state.received,
      filtered: this.state.filtered,
      bufferedBytes: sinks.reduce((sum, sink) => sum + sink.bufferedBytes, 0),
      overflowBytes: sinks.reduce((sum, sink) => sum + sink.overflowBytes, 0),
      tailBytes: tail.bytes,
      workerRestarts: [...sinks, spool].reduce(
        (sum, part) => sum + (part?.supervisor.restarts ?? 0),
        tail.restarts,
      ),
      sinks: sinks.map((sink) => sink.stats()),
    };
  }

  /** Writes each new log line that passes `filter` to `stream`, until the returned function is called. */
  follow(filter: TailFilter, stream: Writable): Unfollow {
    return this.state.tail.follow(filter, stream);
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
      this.state.tail.close(timeoutMs - 2 * stopMs),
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
