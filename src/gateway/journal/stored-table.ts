// A finished job's table, from the recordings in the journal.
import { Refusal } from '../../errors.js';
import type { AnswerBudget } from '../output/answer-budget.js';
import { incompleteTable, refuseUnlessTable } from '../output/csv-table.js';
import { causeOfMissingRows, type MissingRows } from '../output/missing-rows.js';
import type { RecordedRows, RecordedTable } from '../output/recorded-table.js';
import { forEachInSlices } from '../targets/slices.js';
import type { Query } from './statement.js';
import { restoreVerdict, type RecordedOutcome, type ReducedOutcome } from './stored-outcome.js';
import type { Selection } from './stored-request.js';

/** Recordings are read this much at a time, or one alone if it is larger. */
const BATCH_BYTES = 1024 * 1024;

const JOB = `SELECT selection, reduced_outcome AS reduced, octet_length(reduced_recording) AS bytes
FROM jobs JOIN job_requests ON job = id WHERE id = $1`;

const OUTCOMES =
  'SELECT outcome, octet_length(recording) AS bytes FROM job_targets WHERE job = $1 ORDER BY place';

const RECORDINGS =
  'SELECT recording FROM job_targets WHERE job = $1 AND place >= $2 AND place < $3 ORDER BY place';

const REDUCED_RECORDING = 'SELECT reduced_recording AS recording FROM jobs WHERE id = $1';

interface TablePart {
  outcome: RecordedOutcome | null;
  /** The size of its recording, if it has one. */
  bytes: number | null;
}

type RecordingRow = { recording: Buffer | null };

/** Rejects with a Refusal if the job has no whole table. */
export async function storedTable(read: Query, id: string): Promise<RecordedTable> {
  type JobRow = { selection: Selection; reduced: ReducedOutcome | null; bytes: number | null };
  const [job] = await read<JobRow>(JOB, [id]);
  if (!job) throw removed();
  const { table: request, targets, reduceOn } = job.selection;
  refuseUnlessTable(request);
  const names = reduceOn === undefined ? targets : [reduceOn];
  const parts = request.reduces
    ? [{ outcome: job.reduced, bytes: job.bytes }]
    : await read<TablePart>(OUTCOMES, [id]);
  if (parts.length !== names.length) throw removed();

  const missing: MissingRows[] = [];
  await forEachInSlices(parts.entries(), ([place, part]) => {
    const cause = causeOf(part);
    if (cause !== undefined) missing.push({ target: names[place]!, cause });
  });
  if (missing.length > 0) throw incompleteTable(request, missing, names.length);

  const sizes = parts.map(({ bytes }) => bytes ?? 0);
  const readBatch = (from: number, to: number): Promise<RecordingRow[]> =>
    request.reduces ? read(REDUCED_RECORDING, [id]) : read(RECORDINGS, [id, from, to]);
  return {
    request,
    coverage: job.reduced?.coverage,
    read: (budget) => inBatches(names, sizes, readBatch, budget),
  };
}

function causeOf({ outcome, bytes }: TablePart): string | undefined {
  if (!outcome) return 'it has no result';
  const verdict = restoreVerdict(outcome.verdict);
  if (verdict.status === 'ok') verdict.rowsDropped ||= bytes === null && !verdict.alreadyApplied;
  return causeOfMissingRows({ verdict, details: outcome.unrecorded }, false);
}

async function* inBatches(
  names: string[],
  sizes: number[],
  readBatch: (from: number, to: number) => Promise<RecordingRow[]>,
  budget: AnswerBudget,
): AsyncGenerator<RecordedRows> {
  for (let from = 0, to = 0; from < names.length; from = to) {
    let bytes = sizes[to++]!;
    while (to < names.length && bytes + sizes[to]! <= BATCH_BYTES) bytes += sizes[to++]!;
    const rows = await readBatch(from, to);
    if (rows.length !== to - from) throw removed();
    budget.track(bytes);
    try {
      budget.shared.makeRoomForStream(budget);
      for (const [index, { recording }] of rows.entries())
        yield { target: names[from + index]!, recording: recording ? [recording] : [] };
    } finally {
      budget.track(-bytes);
    }
  }
}

function removed(): Refusal {
  return new Refusal('unknown_job', 'the job was deleted or pruned while its table was being read');
}
