// Where a notice enters the log: it is counted, filtered by level, cut to size, and given to each consumer.
import type { NoticeLevel, Verbosity } from '../config/types.js';
import { thresholdOf, type Severity } from '../wire/notice-fields.js';
import type { NoticeCutter } from './cutter.js';
import { encodeSource, type NoticeSource } from './lines.js';
import type { RingWriter } from './ring-writer.js';
import type { LiveTail } from './tail/tail.js';

/** The notice log, as those who write to it see it. */
export interface NoticeLog {
  open(options: NoticeLogOptions): NoticeLogger;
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
  /** When the notices arrived, if that was in another process. */
  time?: number;
}

/** The counters and the consumers that all sources of one process share. */
export interface NoticeRoute {
  received: number;
  filtered: number;
  readonly cutter: NoticeCutter;
  readonly ringWriters: RingWriter[];
  readonly tail: Pick<LiveTail, 'formatter'>;
}

/** Logs the notices of one query on one target. */
export class NoticeLogger implements NoticeSource {
  readonly target: string;
  readonly owner: string | undefined;
  readonly verbosity: Verbosity;
  private readonly threshold: number;
  private cachedSourceJson: Buffer | undefined;

  constructor(
    private readonly route: NoticeRoute,
    private readonly options: NoticeLogOptions,
  ) {
    this.target = options.target;
    this.owner = options.owner;
    this.verbosity = options.verbosity;
    this.threshold = thresholdOf(options.log);
  }

  get time(): number | undefined {
    return this.options.time;
  }

  get sourceJson(): Buffer {
    return (this.cachedSourceJson ??= encodeSource(this.target, this.options.queryId, this.options.label));
  }

  /** Takes a terminated NoticeResponse body, which need not outlive the call. */
  push(bytes: Buffer, start: number, end: number, severity: Severity): void {
    const { route } = this;
    route.received++;
    if (severity < this.threshold) {
      route.filtered++;
    } else if (end - start <= route.cutter.limit) {
      this.dispatch(bytes, start, end, severity);
    } else {
      const body = route.cutter.cut(bytes, start, end);
      this.dispatch(body, 0, body.length, severity);
    }
  }

  private dispatch(bytes: Buffer, start: number, end: number, severity: Severity): void {
    const { ringWriters, tail } = this.route;
    for (const ringWriter of ringWriters) ringWriter.add(this, bytes, start, end, severity);
    tail.formatter?.add(this, bytes, start, end, severity);
  }
}
