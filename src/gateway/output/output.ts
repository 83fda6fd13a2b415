// Where a fan-out's rows, notices and outcomes go. Rows and notices arrive as wire bytes, valid only during the call.
import type { AtomicReport } from '../../api/query-answer.js';
import type { Verbosity } from '../../config/types.js';
import type { SqlError } from '../../errors.js';
import type { PgColumn } from '../../values/row-encoder.js';
import type { RowEncoding } from '../../values/row-encoding.js';
import type { Severity } from '../../wire/notice-fields.js';
import type { Outcome } from '../outcome.js';

/** The column that names each row's target, where the rows of many targets are in one table. */
export const TARGET_COLUMN = 'pgfan_target';

/** How a statement ended. */
export interface Completion {
  command: string | null;
  rowCount: number | null;
  truncated: boolean;
}

/** An output's control over the target whose rows it gets. */
export interface RowProducer {
  readonly target: { readonly name: string };
  /** Makes the server wait. The rest of the current read still arrives. */
  pause(): void;
  resume(): void;
  /** Gives up on the rows: no more arrive, and the statement is canceled. */
  overflow(error: SqlError): void;
}

/** An output's control over its fan-out. */
export interface FanOutControl {
  /** Starts no more targets until `resume`. Those that run go on, and deadlines and cancels still end the rest. */
  pause(): void;
  resume(): void;
  cancel(why: string): void;
}

/** The room for one large row, or its place in the queue for it. */
export interface RowReservation {
  /** Whether the shared memory could take this much more. */
  hasRoomFor(bytes: number): boolean;
  release(): void;
}

/** Adds a large row, whose slow work is done, to its output in one short step. */
export type PreparedRow = () => void;

/** Takes one target's part of an answer. */
export interface TargetOutput {
  /** The output wants its rows promptly, so unknown types are looked up on a second backend instead of after the last row. */
  readonly streams: boolean;
  /** The target has got a backend. */
  running?(): void;
  /** Starts a statement that returns rows. */
  columns(columns: PgColumn[], isoDates: boolean): void;
  row(bytes: Buffer, start: number, end: number): void;
  /** How the current statement's rows are encoded. With it, a large row is encoded on another thread for `encodedRow`. */
  readonly encoding?: RowEncoding;
  encodedRow?(chunks: Buffer[]): void;
  /** For an output that does more with a large row than encode it. It works over many turns, and may keep `row`. */
  prepareLargeRow?(row: Buffer, signal: AbortSignal): Promise<PreparedRow>;
  complete(completion: Completion): void;
  notice(bytes: Buffer, start: number, end: number, severity: Severity, verbosity: Verbosity): void;
  /** Accounts for rows that are arriving or wait for a type lookup. A negative count gives the room back. */
  chargeBytes(bytes: number): void;
  /** Lets a large row wait on its server until `onGranted`. A row without a reservation goes to `chargeBytes` at once. */
  reserveRow?(bytes: number, onGranted: () => void): RowReservation | undefined;
  /** No more rows will come, and the output may no longer call `overflow`. */
  settle?(): void;
  /** Forgets the results so far, since a job's target is to run again. Its notices stay. */
  restart?(): void;
  finish(outcome: Outcome): void;
}

export interface FanOutStart {
  id: string;
  targets: string[];
  readOnly: boolean;
  /** The targets of each wave, if the request has waves. */
  waves?: string[][] | undefined;
  control: FanOutControl;
}

/** The targets whose rows a reduce lacks, wholly or in part. */
export interface Coverage {
  missingTargets: string[];
  truncatedTargets: string[];
}

export interface ComparisonGroup {
  targets: string[];
}

/** A fan-out's answer in one form, such as JSON, NDJSON or CSV. To add a form, implement this. */
export interface AnswerOutput {
  /** Called once the request has been accepted, before any target is opened. */
  begin?(start: FanOutStart): void;
  /** Called once for each target, in order. */
  open(producer: RowProducer): TargetOutput;
  /** Takes the outcome of `atomic`, before any target is `ok`. */
  atomic?(report: AtomicReport): void;
  /** Takes the result of `reduce`, after the last target's. */
  openReduced(producer: RowProducer, coverage: Coverage): TargetOutput;
  /** Takes the result of `compare`, last of all. An output without this must throw a Refusal for `compare` in its constructor. */
  groups?(groups: ComparisonGroup[]): void;
}

/** Passes everything on, and every row as it came from the wire. An output that stands in front of another overrides what it wants to see. */
export class ForwardingOutput implements TargetOutput {
  constructor(
    protected readonly next: TargetOutput,
    readonly streams: boolean = next.streams,
  ) {}

  running(): void {
    this.next.running?.();
  }

  columns(columns: PgColumn[], isoDates: boolean): void {
    this.next.columns(columns, isoDates);
  }

  row(bytes: Buffer, start: number, end: number): void {
    this.next.row(bytes, start, end);
  }

  complete(completion: Completion): void {
    this.next.complete(completion);
  }

  notice(bytes: Buffer, start: number, end: number, severity: Severity, verbosity: Verbosity): void {
    this.next.notice(bytes, start, end, severity, verbosity);
  }

  chargeBytes(bytes: number): void {
    this.next.chargeBytes(bytes);
  }

  reserveRow(bytes: number, onGranted: () => void): RowReservation | undefined {
    return this.next.reserveRow?.(bytes, onGranted);
  }

  settle(): void {
    this.next.settle?.();
  }

  restart(): void {
    this.next.restart?.();
  }

  finish(outcome: Outcome): void {
    this.next.finish(outcome);
  }
}
