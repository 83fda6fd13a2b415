// One run of a query: reads its stream, and publishes what is known of it a few times a second.
import { PgfanError } from '../../client/error.js';
import type {
  Client,
  Column,
  EndEvent,
  Group,
  JobNoticeEvent,
  NoticeEvent,
  QueryRequest,
  ReducedResult,
  StreamEvent,
  TargetOutcome,
} from '../../client/types.js';
import type { Status } from '../ui/badge.js';
import { RowMerger, type MergedTable } from '../ui/grid/merge.js';
import type { GridTable } from '../ui/grid/table.js';
import { Slices } from '../ui/slices.js';
import { Store } from '../ui/store.js';
import { commits } from './request.js';
import { jobEvents } from './write-job.js';

const PUBLISH_MS = 100;

/** pgfan closes a backend that has not confirmed a cancel in time, as when this page reads slowly. */
const CANCEL_CODES = new Set<string | undefined>(['57014', '08006']);

export const MAX_NOTICES = 2000;

/** Of each of a notice's fields that is kept. */
const NOTICE_CHARACTERS = 2000;

export interface TargetState {
  name: string;
  status: Status;
  outcome?: TargetOutcome;
  /** The console holds only some of its rows, or stopped it for want of room. */
  isCut?: boolean;
}

export interface RunState {
  phase: 'running' | 'canceling' | 'done';
  /** The id and the targets are known once the service has accepted the request. */
  id?: string;
  targets: TargetState[];
  /** The accepted rows, or those of the reduce once it has answered. */
  tables: MergedTable[];
  rowsReceived: number;
  /** The console has left out rows for want of room. */
  isCut: boolean;
  /** The latest ones. */
  notices: NoticeEvent[];
  noticeCount: number;
  elapsedMs: number;
  reduced?: ReducedResult;
  groups?: Group[];
  end?: EndEvent;
  /** Why the stream has no end. `isRefusal` means that nothing ran. */
  failure?: { message: string; isRefusal: boolean };
}

export class QueryRun {
  readonly state: Store<RunState>;
  /** Resolves when the run is over, however it ends. */
  readonly done: Promise<void>;
  /** The columns that a target last gave, which a reduce's table `results` has too. */
  targetColumns: Column[] = [];
  private readonly startedAt = performance.now();
  private readonly hangUp = new AbortController();
  private readonly targets = new Map<string, TargetState>();
  /** How many statements each running target has completed. */
  private readonly statements = new Map<string, number>();
  private merger = new RowMerger();
  private notices: NoticeEvent[] = [];
  private readonly facts: Omit<RunState, 'targets' | 'tables' | 'notices' | 'elapsedMs'> = {
    phase: 'running',
    rowsReceived: 0,
    noticeCount: 0,
    isCut: false,
  };
  private published: RunState | undefined;
  private haveTargetsChanged = false;
  private isStoppedForRoom = false;

  constructor(
    private readonly client: Client,
    readonly request: QueryRequest,
  ) {
    this.state = new Store(this.snapshot());
    this.done = this.read();
  }

  /** Asks the service to cancel, and reads on to learn what became of each target. It may be asked again. */
  cancel(): void {
    if (this.facts.phase === 'done') return;
    this.facts.phase = 'canceling';
    this.sendCancel();
    this.publish();
  }

  /** Stops reading, which leaves the outcomes of unfinished targets unknown. */
  abandon(): void {
    this.hangUp.abort(new Error('you stopped waiting for it'));
  }

  lastTableOf(target: string): GridTable | undefined {
    return this.merger.lastTableOf(target);
  }

  private sendCancel(): void {
    const { id } = this.facts;
    if (id === undefined) return;
    const canceled = commits(this.request) ? this.client.jobs.cancel(id) : this.client.cancel(id);
    // The query may just have ended. If the service is out of reach, the shell says so.
    canceled.catch(() => undefined);
  }

  private async read(): Promise<void> {
    const timer = setInterval(() => this.publish(), PUBLISH_MS);
    const slices = new Slices();
    const {
      client,
      request,
      hangUp: { signal },
    } = this;
    try {
      for await (const event of commits(request)
        ? jobEvents(client.jobs, request, signal)
        : client.stream(request, { signal })) {
        if (slices.isDue) await slices.pause();
        if (event.type === 'reduced') await this.takeReduced(event);
        else this.apply(event);
      }
    } catch (error) {
      this.fail(error as Error);
    }
    clearInterval(timer);
    this.facts.phase = 'done';
    this.publish();
  }

  private apply(event: Exclude<StreamEvent, { type: 'reduced' }> | JobNoticeEvent): void {
    const { facts, merger } = this;
    switch (event.type) {
      case 'start':
        facts.id = event.id;
        this.merger = new RowMerger(event.targets);
        for (const name of event.targets) this.setTarget({ name, status: 'queued' });
        if (facts.phase === 'canceling') this.sendCancel();
        break;
      case 'running':
        this.setTarget({ name: event.target, status: 'running' });
        break;
      case 'columns':
        this.targetColumns = event.columns;
        merger.columns(event.target, this.statements.get(event.target) ?? 0, event.columns);
        break;
      case 'row':
        facts.rowsReceived++;
        merger.row(event.target, event.row);
        if (merger.isFull) this.stopForRoom();
        break;
      case 'complete':
        this.statements.set(event.target, (this.statements.get(event.target) ?? 0) + 1);
        break;
      case 'notice':
        this.keepNotice(event);
        break;
      case 'gap':
        facts.noticeCount += event.omitted;
        break;
      case 'result':
        this.finishTarget(event);
        break;
      case 'groups':
        facts.groups = event.groups;
        break;
      case 'end':
        facts.end = event;
    }
  }

  private async takeReduced(reduced: ReducedResult): Promise<void> {
    const { target, notices } = reduced;
    const merger = new RowMerger([], false);
    await merger.add(reduced);
    this.merger = merger;
    this.facts.isCut = merger.isCut(target);
    this.facts.reduced = { ...reduced, rows: [], earlier: undefined };
    for (const notice of notices) this.keepNotice({ type: 'notice', target, ...notice });
  }

  /** Only a plain read is stopped. A write must finish, and a comparison needs every row. */
  private stopForRoom(): void {
    const { readOnly, compare } = this.request;
    if (!readOnly || compare || this.isStoppedForRoom || this.facts.phase !== 'running') return;
    this.isStoppedForRoom = true;
    this.sendCancel();
  }

  private finishTarget(outcome: TargetOutcome): void {
    const { target: name, status } = outcome;
    const wasStopped = this.isStoppedForRoom && CANCEL_CODES.has(outcome.error?.code);
    const hasRows = status === 'ok' || wasStopped;
    const isCut = wasStopped || (hasRows && this.merger.isCut(name));
    if (hasRows) this.merger.accept(name);
    else this.merger.discard(name);
    this.facts.isCut ||= isCut;
    this.setTarget({ name, status: wasStopped ? 'canceled' : status, outcome, isCut });
  }

  private keepNotice({ type, target, severity, code, message, detail, hint }: NoticeEvent): void {
    this.facts.noticeCount++;
    this.notices.push({
      type,
      target,
      severity,
      code,
      message: shortened(message),
      detail: detail && shortened(detail),
      hint: hint && shortened(hint),
    });
    if (this.notices.length >= 2 * MAX_NOTICES) this.notices = this.notices.slice(-MAX_NOTICES);
  }

  private fail(error: Error): void {
    const isRefusal = this.facts.id === undefined && isRefusalOfPgfan(error);
    this.facts.failure = { message: error.message, isRefusal };
    if (isRefusal) return;
    const mayHaveCommitted = commits(this.request);
    const names =
      this.facts.id === undefined && mayHaveCommitted
        ? [this.request.targets ?? []].flat()
        : [...this.targets.keys()];
    for (const name of names) {
      if (!this.targets.get(name)?.outcome)
        this.setTarget({ name, status: mayHaveCommitted ? 'unknown' : 'error' });
    }
  }

  private setTarget(target: TargetState): void {
    this.targets.set(target.name, target);
    this.haveTargetsChanged = true;
  }

  private publish(): void {
    this.state.set(this.snapshot());
  }

  /** A list that has not changed stays the same array, so that its component need not draw again. */
  private snapshot(): RunState {
    const { published: last, facts, haveTargetsChanged } = this;
    this.haveTargetsChanged = false;
    return (this.published = {
      ...facts,
      targets: last && !haveTargetsChanged ? last.targets : [...this.targets.values()],
      tables: this.merger.tables,
      notices: last?.noticeCount === facts.noticeCount ? last.notices : this.notices.slice(-MAX_NOTICES),
      elapsedMs: facts.end?.durationMs ?? performance.now() - this.startedAt,
    });
  }
}

/** A proxy's error page, a fault of pgfan's or a lost journal does not tell whether the request ran. */
function isRefusalOfPgfan(error: Error): boolean {
  return (
    error instanceof PgfanError &&
    error.status !== undefined &&
    !['bad_answer', 'internal_error', 'journal_unavailable'].includes(error.code)
  );
}

/** The start is copied, since a slice would keep the whole of a long text alive. */
function shortened(text: string): string {
  return text.length > NOTICE_CHARACTERS ? structuredClone(`${text.slice(0, NOTICE_CHARACTERS)}…`) : text;
}
