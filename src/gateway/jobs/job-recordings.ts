// The rows of a job in memory as their servers sent them, for its CSV. They take only room that nothing else wants.
import { Refusal, SqlError, SqlState } from '../../errors.js';
import type { Outcome } from '../outcome.js';
import type { BudgetShare, RowBudget } from '../output/answer-budget.js';
import type { AnswerMemory, DroppableRecordings } from '../output/answer-memory.js';
import { incompleteTable, type TableRequest } from '../output/csv-table.js';
import { byteLengthOf, memoryOf } from '../output/json.js';
import { causeOfMissingRows, type MissingRows } from '../output/missing-rows.js';
import type { AnswerOutput, Completion, Coverage, RowProducer, TargetOutput } from '../output/output.js';
import type { RecordedRows, RecordedTable } from '../output/recorded-table.js';
import { RecordingOutput } from '../output/recording.js';
import { ownCopy } from './job-notices.js';
import { WORTH_COPYING_BYTES } from './job-results.js';

/** An estimate of the objects for one target. */
const TARGET_BYTES = 96;

const NOT_WANTED = new SqlError(SqlState.overLimit, 'the job can have no table');

interface TargetRecording {
  target: string;
  recording: Buffer[];
}

/** A table needs every target's rows, so all recordings go as soon as one is missing. */
export class JobRecordings implements RowBudget, DroppableRecordings {
  readonly unfinished = new Set<BudgetShare>();
  bytes = 0;
  private targets: TargetRecording[] | undefined = [];
  private targetCount = 0;
  private coverage: Coverage | undefined;
  private missing: (MissingRows & { place: number })[] = [];
  /** Why the job could have had no table in any case. */
  private failure: string | undefined;
  /** Why the recordings were dropped. */
  private droppedFor: string | undefined;

  /** `memory` counts the recordings until `finish`. */
  constructor(
    private readonly request: TableRequest,
    private readonly memory: AnswerMemory,
  ) {}

  /** An output that records what it passes on to `next`. */
  before(next: AnswerOutput): AnswerOutput {
    const { compares, migrates, reduces } = this.request;
    if (compares || migrates) return next;
    return {
      open: (producer) => (reduces ? next.open(producer) : this.record(producer, next.open(producer))),
      openReduced: (producer, coverage) => {
        this.coverage = coverage;
        return this.record(producer, next.openReduced(producer, coverage));
      },
    };
  }

  addRows(bytes: number): void {
    if (this.targets) this.memory.trackRecordings(this, bytes);
    else if (bytes > 0) this.release();
  }

  drop(why: string): void {
    this.droppedFor ??= why;
    this.failure = undefined;
    this.release();
  }

  /** Call it when the job has finished. From then on, `bytes` is for the job's keeper to count. */
  finish(): void {
    const { targets, missing, targetCount, request } = this;
    this.memory.forgetRecordings(this);
    missing.sort((one, other) => one.place - other.place);
    if (request.reduces && targetCount === 0) this.drop('the reduce did not run');
    if (missing.length > 0) this.failure = incompleteTable(request, missing, targetCount).message;
    this.missing = [];
    this.bytes = (targets ?? []).reduce(
      (sum, { recording }) => sum + TARGET_BYTES + memoryOf(recording),
      this.failure?.length ?? 0,
    );
  }

  /** Throws a Refusal if the finished job has no whole table. */
  table(): RecordedTable {
    this.kept();
    return { request: this.request, coverage: this.coverage, read: () => this.read() };
  }

  /** Looks each chunk up afresh, so that a slow reader keeps no dropped recording alive. */
  private *read(): Generator<RecordedRows> {
    for (let place = 0; place < this.targetCount; place++)
      yield { target: this.kept()[place]!.target, recording: this.chunksAt(place) };
  }

  private *chunksAt(place: number): Generator<Buffer> {
    const { length } = this.kept()[place]!.recording;
    for (let index = 0; index < length; index++) yield this.kept()[place]!.recording[index]!;
  }

  private kept(): TargetRecording[] {
    if (this.targets) return this.targets;
    throw new Refusal(
      'incomplete_table',
      this.failure ?? `there is no whole table, because ${this.droppedFor}`,
    );
  }

  private record({ target: { name: target } }: RowProducer, next: TargetOutput): TargetOutput {
    const place = this.targetCount++;
    return new RowRecorder(next, this, (recording, cause) => {
      if (cause !== undefined) {
        this.missing.push({ place, target, cause });
        this.release();
      }
      const length = byteLengthOf(recording);
      const isSmall = length > 0 && length <= WORTH_COPYING_BYTES;
      if (this.targets)
        this.targets[place] = { target, recording: isSmall ? [ownCopy(recording)] : recording };
    });
  }

  private release(): void {
    this.memory.forgetRecordings(this);
    this.targets = undefined;
    this.bytes = 0;
    for (const share of this.unfinished) share.overflow(NOT_WANTED);
  }
}

/** Records no completions, of which a script can have a million and a table shows none. */
class RowRecorder extends RecordingOutput {
  private truncated = false;

  /** `onFinish` takes the recording over, and learns why rows are missing from the result, if any are. */
  constructor(
    next: TargetOutput,
    budget: RowBudget,
    private readonly onFinish: (recording: Buffer[], cause: string | undefined) => void,
  ) {
    super(next, budget);
  }

  override complete(completion: Completion): void {
    this.truncated ||= completion.truncated;
    this.next.complete(completion);
  }

  override finish(outcome: Outcome): void {
    super.finish(outcome);
    const { recording = [] } = this;
    this.recording = undefined;
    this.onFinish(recording, causeOfMissingRows(outcome, this.truncated));
  }
}
