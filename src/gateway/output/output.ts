// Where a fan-out's rows, notices and outcomes go. Rows and notices arrive as wire bytes, valid only during the call.
import type { Verbosity } from '../../config/types.js';
import type { SqlError } from '../../errors.js';
import type { Column } from '../../values/row-encoder.js';
import type { Severity } from '../../wire/notice-fields.js';
import type { FanOut } from '../fan-out.js';
import type { Outcome, Stop, TargetStatus } from '../outcome.js';

/** Says whose row it is, where the rows of many targets are in one table. */
export const TARGET_COLUMN = 'pgfan_target';

/** How a statement ended. */
export interface Completion {
  command: string | null;
  rowCount: number | null;
  truncated: boolean;
}

/** An output's hold on the target that feeds it. */
export interface Producer {
  readonly target: { readonly name: string };
  /** Makes the server wait. The rest of the current read still arrives. */
  pause(): void;
  resume(): void;
  /** Gives up on the rows: no more arrive, and the statement is canceled. */
  overflow(error: SqlError): void;
}

export interface TargetOutput {
  /** It wants its rows promptly, so unknown types are looked up on a second backend instead of after the last row. */
  readonly streams: boolean;
  /** The target has got a backend. */
  running?(): void;
  /** Starts a statement that returns rows. */
  columns(columns: Column[], isoDates: boolean): void;
  row(bytes: Buffer, start: number, end: number): void;
  complete(completion: Completion): void;
  notice(bytes: Buffer, start: number, end: number, severity: Severity, verbosity: Verbosity): void;
  /** Accounts for rows that are arriving or wait for a type lookup. A negative count gives the room back. */
  holdBack(bytes: number): void;
  /** No more rows will come, and the output may no longer call `overflow`. */
  settle?(): void;
  finish(outcome: Outcome): void;
}

export interface FanStart {
  id: string;
  targets: string[];
  readOnly: boolean;
}

export interface FanOutput {
  begin?(start: FanStart): void;
  /** Called once for each target, in order. */
  open(producer: Producer): TargetOutput;
  /** Work that follows the last target, and that the fan-out's end waits for. */
  conclude?(fanOut: FanOut): Promise<Reduction | undefined>;
  /** The fan-out was canceled or timed out, perhaps during `conclude`. */
  stop?(stop: Stop): void;
}

export interface Reduction {
  on: string;
  status: TargetStatus;
  /** It gave an answer, over every row of every target. */
  whole: boolean;
}

/** The targets whose rows a reduce lacks, wholly or in part. */
export interface Coverage {
  missingTargets: string[];
  truncatedTargets: string[];
}

export interface Group {
  targets: string[];
}

/** An output in one of the forms that a caller can ask for. */
export interface AnswerOutput extends Pick<FanOutput, 'begin' | 'open'> {
  /** Takes the result of `reduce`, after the last target's. */
  openReduced(producer: Producer, coverage: Coverage): TargetOutput;
  /** Takes the result of `compare`, last of all. A form that lacks this refuses such a request. */
  groups?(groups: Group[]): void;
}
