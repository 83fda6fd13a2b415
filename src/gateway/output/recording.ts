// A target's results as its server sent them, kept so that they can be played into another output later.
import { setImmediate as nextTurn } from 'node:timers/promises';
import type { SqlError } from '../../errors.js';
import { ByteWriter } from '../../values/byte-writer.js';
import type { PgColumn } from '../../values/row-encoder.js';
import { hasResults, type Outcome } from '../outcome.js';
import { BudgetShare, type RowBudget } from './answer-budget.js';
import { SharedMemoryFull } from './answer-memory.js';
import { inSlices, prepareLargeRow, TURN_BYTES } from './large-row.js';
import { ForwardingOutput, type Completion, type PreparedRow, type TargetOutput } from './output.js';

/** A record is its kind, the length of its payload as four big-endian bytes, and the payload. The journal stores this. */
const RecordKind = {
  /** JSON with `columns` and `isoDates`. */
  description: 0x54,
  /** The body of a DataRow. */
  row: 0x44,
  /** A Completion as JSON. */
  completion: 0x43,
} as const;

const HEADER_BYTES = 5;

/** A record counts as this much of a turn, beside its bytes. */
const RECORD_TURN_BYTES = 64;

const header = Buffer.alloc(HEADER_BYTES);

/** Records what passes through it. It gives up, and fails nothing, when `budget` has no more room. */
export class RecordingOutput extends ForwardingOutput {
  /** Set once the target has finished with all its results recorded. They stay charged until `release`. */
  recording: Buffer[] | undefined;
  /** It gave up for its own budget's limit, and not for the shared memory's. */
  isOverBudget = false;
  private records: ByteWriter | undefined;
  private share: BudgetShare | undefined;
  private hasGivenUp = false;

  constructor(
    next: TargetOutput,
    private readonly budget: RowBudget,
  ) {
    super(next);
  }

  get bytes(): number {
    return this.share?.rowBytes ?? 0;
  }

  override columns(columns: PgColumn[], isoDates: boolean): void {
    this.addJson(RecordKind.description, { columns, isoDates });
    super.columns(columns, isoDates);
  }

  override row(bytes: Buffer, start: number, end: number): void {
    this.begin(RecordKind.row, end - start)?.copy(bytes, start, end);
    super.row(bytes, start, end);
  }

  async prepareLargeRow(row: Buffer, signal: AbortSignal): Promise<PreparedRow> {
    const { length } = row;
    const copy = this.charge(length) ? Buffer.allocUnsafeSlow(length) : undefined;
    if (copy) await inSlices(row, signal, (from, to) => row.copy(copy, from, from, to));
    const passOn = await prepareLargeRow(this.next, row, signal);
    return () => {
      this.charge(-length);
      this.begin(RecordKind.row, length)?.append([copy!]);
      passOn();
    };
  }

  override complete(completion: Completion): void {
    this.addJson(RecordKind.completion, completion);
    super.complete(completion);
  }

  override restart(): void {
    this.release();
    this.hasGivenUp = this.isOverBudget = false;
    super.restart();
  }

  override finish(outcome: Outcome): void {
    const { verdict } = outcome;
    this.share?.settle();
    if (hasResults(verdict) && !verdict.rowsDropped && !this.hasGivenUp)
      this.recording ??= this.records?.take() ?? [];
    else this.release();
    this.records = undefined;
    super.finish(outcome);
  }

  release(): void {
    this.share?.giveBack();
    this.share = this.records = this.recording = undefined;
  }

  private addJson(kind: number, value: object): void {
    if (this.hasGivenUp) return;
    const payload = Buffer.from(JSON.stringify(value));
    this.begin(kind, payload.length)?.copy(payload);
  }

  /** Writes a record's header, and gives the writer for its payload if there is room. */
  private begin(kind: number, length: number): ByteWriter | undefined {
    if (!this.charge(HEADER_BYTES + length)) return undefined;
    header[0] = kind;
    header.writeUInt32BE(length, 1);
    (this.records ??= new ByteWriter()).copy(header);
    return this.records;
  }

  private charge(bytes: number): boolean {
    if (this.hasGivenUp) return false;
    this.share ??= new BudgetShare(this.budget, { overflow: (error) => this.giveUp(error) });
    this.share.charge(bytes);
    return !this.hasGivenUp;
  }

  private giveUp(error: SqlError): void {
    this.isOverBudget = !(error instanceof SharedMemoryFull);
    this.hasGivenUp = true;
    this.records = undefined;
  }
}

interface PlayOptions {
  withRows?: boolean;
  /** Awaited between slices. */
  whenWanted?: () => Promise<unknown>;
}

/** Gives a recording to `output` a slice in each turn, without calling `finish`. No header or payload may span two chunks. */
export async function playRecording(
  recording: Iterable<Buffer>,
  output: TargetOutput,
  { withRows = true, whenWanted = nextTurn }: PlayOptions = {},
): Promise<void> {
  let turnBytes = 0;
  let kind: number | undefined;
  let length = 0;
  for (const chunk of recording) {
    for (let at = 0; at < chunk.length;) {
      if (kind === undefined) {
        kind = chunk[at];
        length = chunk.readUInt32BE(at + 1);
        at += HEADER_BYTES;
        continue;
      }
      const start = at;
      at += length;
      if (kind === RecordKind.description) {
        const { columns, isoDates } = JSON.parse(chunk.toString('utf8', start, at)) as {
          columns: PgColumn[];
          isoDates: boolean;
        };
        output.columns(columns, isoDates);
      } else if (kind === RecordKind.completion) {
        output.complete(JSON.parse(chunk.toString('utf8', start, at)) as Completion);
      } else if (withRows && length <= TURN_BYTES) {
        output.row(chunk, start, at);
      } else if (withRows) {
        await playLargeRow(chunk.subarray(start, at), output);
      }
      kind = undefined;
      turnBytes += RECORD_TURN_BYTES + length;
      if (turnBytes < TURN_BYTES) continue;
      turnBytes = 0;
      await whenWanted();
    }
  }
}

/** The output takes a large row's memory over, so it gets a copy. */
async function playLargeRow(row: Buffer, output: TargetOutput): Promise<void> {
  const { signal } = new AbortController();
  const copy = Buffer.allocUnsafeSlow(row.length);
  await inSlices(row, signal, (from, to) => row.copy(copy, from, from, to));
  (await prepareLargeRow(output, copy, signal))();
}
