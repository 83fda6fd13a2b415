import type { JobStatus } from '../../api/statuses.js';
import { Refusal } from '../../errors.js';
import { startOfSql } from '../activity/activity.js';
import { requestSizeOf, type Submission } from '../dispatcher.js';
import type { FanOut } from '../fan-out.js';
import type { CollectedOutput, NoticeListener } from '../output/collected.js';
import { refuseUnlessTable, tableRequestOf } from '../output/csv-table.js';
import { memoryOf, type JsonParts } from '../output/json.js';
import type { RecordedTable } from '../output/recorded-table.js';
import { ReducePhase } from '../phases/reduce.js';
import { migrateActionOf } from '../request.js';
import { Wakeup, waitUntil, type WaitLimit } from '../wait-set.js';
import { JobNotices, type NoticePage } from './job-notices.js';
import type { JobRecordings } from './job-recordings.js';
import { JobResults } from './job-results.js';
import { noTableYet, type ResultPage } from './job-store.js';
import { JobTargets } from './job-targets.js';
import { JobView, type JobFields } from './job-view.js';
import type { RetriedJob } from './retry.js';

/** An estimate of the memory for a job's record, apart from its request and its targets. */
const JOB_BYTES = 1024;

interface RunningJob {
  kind: 'running';
  fanOut: FanOut;
  output: CollectedOutput;
}

interface FinishedJob {
  kind: 'finished';
  status: JobStatus;
  durationMs: number;
  targets: JobTargets;
  /** The results in finishing order. Undefined once they have been evicted. */
  results: JobResults | undefined;
  extras: JsonParts;
}

/** A fan-out whose results are kept in memory for whoever asks later. */
export class Job extends JobView {
  readonly id: string;
  readonly caller: string;
  readonly createdAt = Date.now();
  /** Fires when the job finishes, is deleted or is evicted, and for nothing less. */
  readonly ended = new Wakeup();
  /** Resolves once the job has finished. */
  readonly done: Promise<void>;
  /** The ids of its retries, by the targets they were asked for. */
  retries: Map<string, string> | undefined;
  /** How its reduce ended, once the job has finished. */
  reduced: RetriedJob['reduced'];
  deleted = false;
  /** The bytes that a finished job takes without its results. */
  recordBytes = 0;
  /** The bytes that a finished job's results and notices take. */
  resultBytes = 0;

  private readonly gotResult = new Wakeup();
  private readonly gotNotice = new Wakeup();
  private notices: JobNotices | undefined;
  private state: RunningJob | FinishedJob;

  constructor(
    public submission: Submission,
    readonly recordings: JobRecordings,
    start: (onNotice: NoticeListener) => Pick<RunningJob, 'fanOut' | 'output'>,
  ) {
    super();
    this.caller = submission.caller.name;
    const { fanOut, output } = start((target, bytes, from, to, severity, verbosity) => {
      this.notices!.add(target, bytes, from, to, severity, verbosity);
      this.gotNotice.fire();
    });
    this.id = fanOut.id;
    this.notices = new JobNotices(output.budget.shared);
    this.state = { kind: 'running', fanOut, output };
    // The last result is announced with the job's end, so that it comes with the final status.
    fanOut.waitSet.anyFinished.listen(() => fanOut.waitSet.done || this.gotResult.fire());
    this.done = fanOut.done.then(() => this.finish()).catch((error: unknown) => fanOut.internalError(error));
  }

  get sqlHead(): string {
    return startOfSql(this.submission.request) ?? '';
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

  /** Resolves once every target has its true status. */
  cancel(why: string): Promise<void> {
    if (this.state.kind === 'running') this.state.fanOut.cancel(why);
    return this.done;
  }

  async results(after: number, limit: WaitLimit): Promise<ResultPage> {
    // A job whose results are being compacted is about to have its final status, which the last page must carry.
    const hasMore = (): boolean =>
      this.state.kind === 'finished' ||
      (this.state.fanOut.durationMs === undefined && this.state.fanOut.waitSet.finished.length > after);
    await waitUntil(hasMore, this.gotResult, limit);
    const { state, status } = this;
    if (state.kind === 'running') {
      const results = resultsOf(state, after).map(({ json }) => json);
      return { status, results, next: after + results.length, extras: [], holder: this };
    }
    const { results, extras } = state;
    if (!results) throw this.evicted();
    const next = Math.max(after, results.count);
    return { status, results: results.after(after), next, extras, holder: this };
  }

  async table(limit: WaitLimit): Promise<RecordedTable> {
    refuseUnlessTable(tableRequestOf(this.submission.request));
    await waitUntil(() => this.finished, this.ended, limit);
    if (!this.finished) throw noTableYet();
    if (this.resultsEvicted) throw this.evicted();
    return this.recordings.table();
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
    this.recordings.drop('the job was evicted or deleted');
  }

  protected fields(): JobFields {
    const { id, status, state } = this;
    const { request } = this.submission;
    const migrate = migrateActionOf(request);
    return {
      id,
      status,
      label: request.label,
      migrate,
      dryRun: migrate && request.dryRun ? true : undefined,
      createdAt: new Date(this.createdAt).toISOString(),
      durationMs: state.kind === 'finished' ? state.durationMs : undefined,
      resultsEvicted: this.resultsEvicted || undefined,
    };
  }

  protected targetStates(): JobTargets {
    const { state } = this;
    return state.kind === 'finished' ? state.targets : JobTargets.ofRuns(state.fanOut.runs);
  }

  private evicted(): Refusal {
    const kept = `its targets' statuses are still at /v1/jobs/${this.id}`;
    return new Refusal(
      'results_evicted',
      `the job's results were evicted to stay within jobs.keepBytes; ${kept}`,
    );
  }

  private async finish(): Promise<void> {
    const running = this.state as RunningJob;
    const { fanOut, output } = running;
    let results: JobResults | undefined;
    try {
      results = await JobResults.compact(resultsOf(running, 0));
      this.recordings.finish();
      this.notices!.finish();
      this.resultBytes = results.bytes + memoryOf(output.extras) + this.notices!.bytes;
    } catch (error) {
      // The copies can fail for lack of memory, and the statuses must still tell what committed.
      fanOut.internalError(error);
      output.budget.shared.forgetRing(this.notices!);
      results = undefined;
    }
    this.reduced = fanOut.phases.find((phase) => phase instanceof ReducePhase)?.verdict;
    const status = finalStatusOf(fanOut);
    const targets = this.targetStates();
    this.state = {
      kind: 'finished',
      status,
      durationMs: fanOut.durationMs!,
      targets,
      results,
      extras: output.extras,
    };
    if (!results) this.evictResults();
    this.submission = keptForRetry(this.submission);
    this.recordBytes = JOB_BYTES + requestSizeOf(this.submission) + targets.bytes;
    output.budget.close();
    for (const wakeup of [this.ended, this.gotResult, this.gotNotice]) wakeup.fire();
  }
}

export function finalStatusOf({ stopped, status }: FanOut): JobStatus {
  return stopped?.status === 'canceled' && status !== 'ok' ? 'canceled' : status;
}

function resultsOf({ fanOut, output }: RunningJob, after: number): { json: JsonParts }[] {
  return fanOut.waitSet.finished.slice(after).map(({ index }) => output.results[index]!);
}

/** Leaves out `choose`, which holds the job that was retried. The request is copied, since plans are cached under it. */
function keptForRetry(submission: Submission): Submission {
  return { ...submission, request: { ...submission.request }, choose: undefined, targetFields: undefined };
}
