import type { NoticeLevel, Verbosity } from '../config/types.js';
import { thresholdOf, type Severity } from '../wire/notice-fields.js';
import type { NoticeCutter } from './cut.js';
import type { Intake } from './intake.js';
import { membersOf } from './source.js';
import type { Follower, OwnedSource } from './tail.js';

export interface NoticeSource {
  target: string;
  queryId?: string;
  /** Goes on every line. */
  label?: string;
  /** Goes on no line: it is for the live tail's filters. */
  owner?: string;
  log: NoticeLevel;
  verbosity: Verbosity;
}

/** What all taps share. */
export interface Outlets {
  received: number;
  filtered: number;
  readonly cutter: NoticeCutter;
  readonly intakes: Intake[];
  followers: Follower[];
}

/** Takes the notices of one query on one target. */
export class NoticeTap implements OwnedSource {
  readonly target: string;
  readonly owner: string | undefined;
  readonly verbosity: Verbosity;
  private readonly threshold: number;
  private knownMembers: Buffer | undefined;

  constructor(
    private readonly outlets: Outlets,
    private readonly source: NoticeSource,
  ) {
    this.target = source.target;
    this.owner = source.owner;
    this.verbosity = source.verbosity;
    this.threshold = thresholdOf(source.log);
  }

  get members(): Buffer {
    return (this.knownMembers ??= membersOf(this.target, this.source.queryId, this.source.label));
  }

  /** Takes a terminated NoticeResponse body, which need not outlive the call. */
  push(bytes: Buffer, start: number, end: number, severity: Severity): void {
    const { outlets } = this;
    outlets.received++;
    if (severity < this.threshold) {
      outlets.filtered++;
    } else if (end - start <= outlets.cutter.limit) {
      this.pass(bytes, start, end, severity);
    } else {
      const body = outlets.cutter.cut(bytes, start, end);
      this.pass(body, 0, body.length, severity);
    }
  }

  private pass(bytes: Buffer, start: number, end: number, severity: Severity): void {
    const { intakes, followers } = this.outlets;
    for (const intake of intakes) intake.add(this, bytes, start, end, severity);
    for (const follower of followers) follower.add(this, bytes, start, end, severity);
  }
}
