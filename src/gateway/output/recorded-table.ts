// A finished job's rows, played into the table that its request would have got as a query.
import { setImmediate as nextTurn } from 'node:timers/promises';
import { Refusal } from '../../errors.js';
import type { Outcome } from '../outcome.js';
import { Wakeup } from '../wait-set.js';
import type { AnswerBudget } from './answer-budget.js';
import { CsvTable, type CsvDestination, type TableRequest } from './csv-table.js';
import type { Coverage, FanOutControl } from './output.js';
import { playRecording } from './recording.js';

const TURN_MS = 2;

/** Only targets that succeeded have recordings. */
const SUCCESS: Outcome = {
  verdict: { status: 'ok', sent: true, rowsDropped: false, alreadyApplied: false },
  pid: undefined,
  timing: { queueMs: 0, connectMs: 0, runMs: 0 },
  transaction: undefined,
};

export interface RecordedRows {
  target: string;
  recording: Iterable<Buffer>;
}

export interface RecordedTable {
  request: TableRequest;
  /** Set for a reduce, whose rows are then the only ones. */
  coverage: Coverage | undefined;
  /** Each target's rows, in the order of the request. `budget` counts what is held for them. It may throw a Refusal. */
  read(budget: AnswerBudget): Iterable<RecordedRows> | AsyncIterable<RecordedRows>;
}

/** Rejects unless the table is whole, having cut one that had begun. */
export async function writeRecordedTable(
  recorded: RecordedTable,
  budget: AnswerBudget,
  destination: CsvDestination,
  signal: AbortSignal,
): Promise<void> {
  const pace = new Pace(signal);
  // A first pass without the rows finds differing columns and truncation while they can still be refused.
  for (const withRows of [false, true]) {
    const table = new CsvTable(recorded.request, budget, destination);
    table.begin({ control: pace });
    try {
      for await (const { target, recording } of recorded.read(budget)) {
        const producer = { target: { name: target }, pause() {}, resume() {}, overflow() {} };
        const { coverage } = recorded;
        const output = coverage ? table.openReduced(producer, coverage) : table.open(producer);
        await playRecording(recording, output, { withRows, whenWanted: () => pace.whenWanted() });
        output.finish(SUCCESS);
        await pace.whenWanted();
      }
    } catch (error) {
      table.fail();
      throw error;
    }
    const failure = withRows ? table.end() : table.failure;
    if (failure) throw failure;
  }
}

/** Holds the playing back as a slow reader holds back a fan-out. */
class Pace implements FanOutControl {
  private readonly changed = new Wakeup();
  private isPaused = false;
  private canceled: Refusal | undefined;
  private turnBeganAt = performance.now();

  constructor(signal: AbortSignal) {
    const hangUp = (): void => this.cancel('the caller hung up');
    if (signal.aborted) hangUp();
    else signal.addEventListener('abort', hangUp);
  }

  pause(): void {
    this.isPaused = true;
  }

  resume(): void {
    this.isPaused = false;
    this.changed.fire();
  }

  cancel(why: string): void {
    this.canceled ??= new Refusal('incomplete_table', why);
    this.changed.fire();
  }

  async whenWanted(): Promise<void> {
    if (this.isPaused || performance.now() - this.turnBeganAt > TURN_MS) {
      await nextTurn();
      while (this.isPaused && !this.canceled) await this.nextChange();
      this.turnBeganAt = performance.now();
    }
    if (this.canceled) throw this.canceled;
  }

  private nextChange(): Promise<void> {
    return new Promise((resolve) => {
      const stop = this.changed.listen(() => {
        stop();
        resolve();
      });
    });
  }
}
