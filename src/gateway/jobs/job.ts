import { Refusal } from '../../errors.js';
import type { Submission } from '../dispatcher.js';
import type { FanOut } from '../fan-out.js';
import type { FanOutStatus, TargetProgress } from '../outcome.js';
import type { CollectedOutput, NoticeListener } from '../output/collected.js';
import { byteLengthOf, toChunks, type JsonParts } from '../output/json.js';
import type { TargetRun } from '../run/target-run.js';
import { Wakeup, waitUntil, type WaitLimit } from '../wait-set.js';
import { JobNotices, ownCopy, type NoticePage } from './job-notices.js';

export type JobStatus = FanOutStatus | 'queued' | 'running' | 'canceled';

interface JobTarget {
  target: string;
  status: TargetProgress;
  safeToRetry?: boolean;
}

interface JobView {
  id: string;
  status: JobStatus;
  label?: string;
  createdAt: string;
  durationMs?: number;
  resultsEvicted?: true;
  targets: JobTarget[];
}

interface ResultPage {
  status: JobStatus;
  results: JsonParts[];
  next: number;
  /** Further members of the answer, each with its leading comma, once the job has finished. */
  extras: JsonParts;
}

/** Estimates of the memory for a job's record and for each of its targets, apart from their text. */
const JOB_BYTES = 1024;
const TARGET_BYTES = 96;

/** Larger results already sit in large chunks, and copying them would hold up the event loop. */
const WORTH_COMPACTING_BYTES = 16 * 1024 * 1024;

interface RunningJob {
  kind: 'running';
  fanOut: FanOut;
  output: CollectedOutput;
}

interface FinishedJob {
  kind: 'finished';
  status: JobStatus;
  durationMs: number;
  targets: JobTarget[];
  /** The results in finishing order. Undefined once they have been evicted. */
  results: JsonParts[] | undefined;
  extras: JsonParts;
}

/** A fan-out whose results are kept for whoever asks later. */
export class Job {
  readonly id: string;
  /** Fires when the job finishes, is deleted or is evicted, and for nothing less. */
  readonly ended = new Wakeup();
  /** Resolves once the job has finished. */
  readonly done: Promise<void>;
  /** The ids of its retries, by the targets they were asked for. */
  retries: Map<string, string> | undefined;
  deleted = false;
  /** The bytes that a finished job's results and notices take. */
  resultBytes = 0;

  private readonly createdAt = Date.now();
  private readonly gotResult = new Wakeup();
  private readonly gotNotice = new Wakeup();
  private notices: JobNotices | undefined = new JobNotices();
  private state: RunningJob | FinishedJob;

  constructor(
    readonly submission: Submission,
    start: (onNotice: NoticeListener) => Pick<RunningJob, 'fanOut' | 'output'>,
  ) {
    const { fanOut, output } = start((target, bytes, from, to, severity, verbosity) => {
      this.notices!.add(target, bytes, from, to, severity, verbosity);
      this.gotNotice.fire();
    });
    this.id = fanOut.id;
    this.state = { kind: 'running', fanOut, output };
    // The last result is announced with the job's end, so that it comes with the final status.
    fanOut.waitSet.anyFinished.listen(() => fanOut.waitSet.done || this.gotResult.fire());
    this.done = fanOut.done.then(() => this.finish()).catch((error: unknown) => fanOut.internalError(error));
  }

  get finished(): boolean {
    return this.state.kind === 'finished';
  }

  get resultsEvicted(): boolean {
    return this.state.kind === 'finished' && !this.state.results;
  }

  get status(): JobStatus {
    const { state } = this;
    if (state.kind === 'finished') return state.status;
    return state.fanOut.runs.every((run) => run.status === 'queued') ? 'queued' : 'running';
  }

  get targets(): JobTarget[] {
    return this.state.kind === 'finished' ? this.state.targets : this.state.fanOut.runs.map(toJobTarget);
  }

  /** The bytes that the job takes without its results. */
  get recordBytes(): number {
    return JOB_BYTES + (this.submission.requestBytes ?? 0) + this.targets.length * TARGET_BYTES;
  }

  view(): JobView {
    const { id, status, state, targets } = this;
    return {
      id,
      status,
      label: this.submission.request.label,
      createdAt: new Date(this.createdAt).toISOString(),
      durationMs: state.kind === 'finished' ? state.durationMs : undefined,
      resultsEvicted: this.resultsEvicted || undefined,
      targets,
    };
  }

  /** Resolves once every target has its true status. */
  cancel(why: string): Promise<void> {
    if (this.state.kind === 'running') this.state.fanOut.cancel(why);
    return this.done;
  }

  async results(after: number, limit: WaitLimit): Promise<ResultPage> {
    const hasMore = (): boolean =>
      this.state.kind === 'finished' || this.state.fanOut.waitSet.finished.length > after;
    await waitUntil(hasMore, this.gotResult, limit);
    const { state, status } = this;
    const results = state.kind === 'running' ? resultsOf(state, after) : state.results?.slice(after);
    if (!results) throw this.evicted();
    return {
      status,
      results,
      next: after + results.length,
      extras: state.kind === 'finished' ? state.extras : [],
    };
  }

  async noticesAfter(after: number, limit: WaitLimit): Promise<NoticePage> {
    await waitUntil(() => this.finished || this.notices!.next > after, this.gotNotice, limit);
    if (!this.notices) throw this.evicted();
    return this.notices.read(after);
  }

  /** The targets' statuses stay, since they tell what committed. */
  evictResults(): void {
    if (this.state.kind === 'finished') this.state = { ...this.state, results: undefined, extras: [] };
    this.notices = undefined;
    this.resultBytes = 0;
  }

  private evicted(): Refusal {
    const kept = `its targets' statuses are still at /v1/jobs/${this.id}`;
    return new Refusal(
      'results_evicted',
      `the job's results were evicted to stay within jobs.keepBytes; ${kept}`,
    );
  }

  private finish(): void {
    const running = this.state as RunningJob;
    const { fanOut, output } = running;
    const canceled = fanOut.stopped?.status === 'canceled' && fanOut.status !== 'ok';
    const finished: FinishedJob = {
      kind: 'finished',
      status: canceled ? 'canceled' : fanOut.status,
      durationMs: fanOut.durationMs!,
      targets: this.targets,
      results: undefined,
      extras: output.extras,
    };
    this.state = finished;
    try {
      const results = resultsOf(running, 0);
      const bytes = results.reduce((sum, result) => sum + byteLengthOf(result), 0);
      finished.results = bytes > WORTH_COMPACTING_BYTES ? results : compact(results);
      this.notices!.finish();
      this.resultBytes =
        bytes + byteLengthOf(output.extras) + this.notices!.bytes + results.length * TARGET_BYTES;
    } catch (error) {
      // The copies can fail for lack of memory, and the statuses must still tell what committed.
      fanOut.internalError(error);
      this.evictResults();
    }
    output.budget.close();
    for (const wakeup of [this.ended, this.gotResult, this.gotNotice]) wakeup.fire();
  }
}

function resultsOf({ fanOut, output }: RunningJob, after: number): JsonParts[] {
  return fanOut.waitSet.finished.slice(after).map(({ index }) => output.results[index]!.json);
}

function toJobTarget({ target, status, outcome }: TargetRun): JobTarget {
  const verdict = outcome?.verdict;
  if (!verdict || verdict.status === 'ok') return { target: target.name, status };
  return { target: target.name, status, safeToRetry: verdict.safeToRetry };
}

/** Copies the results into one block of their own, so that what is counted is what is held. */
function compact(results: JsonParts[]): JsonParts[] {
  const block = ownCopy(toChunks(results.flat()));
  let at = 0;
  return results.map((result) => [block.subarray(at, (at += byteLengthOf(result)))]);
}
