import type { Limits } from '../config/types.js';
import { Refusal } from '../errors.js';
import type { NoticeLog } from '../notices/logger.js';
import type { Peers } from '../pool/registry.js';
import { Semaphore } from '../pool/semaphore.js';
import type { Transactions } from './atomic/transactions.js';
import { restrictToCaller, type Caller } from './caller.js';
import { FanOut, RUN_ALL_TARGETS, type Phase } from './fan-out.js';
import type { Ids } from './ids.js';
import { migrationProcedure } from './migrations/procedure.js';
import type { AnswerBudget } from './output/answer-budget.js';
import type { AnswerOutput } from './output/output.js';
import { ComparePhase } from './phases/compare.js';
import { formWaves } from './phases/form-waves.js';
import { ReducePhase } from './phases/reduce.js';
import type { WriteJournal } from './phases/reduce-write.js';
import { DiskBudget } from './phases/row-file.js';
import { targetFieldsOf, type PackedRequest, type TargetFields } from './plan/long-fields.js';
import { WavesPhase } from './phases/waves.js';
import { PlanStore, SESSION_ALLOWANCE_BYTES } from './plan/plan-store.js';
import { planTargets, selectTargets, type TargetPlan } from './plan/target-plan.js';
import { RequestMemory } from './request-memory.js';
import { isAtomic, migrateActionOf } from './request.js';
import type { Procedure } from './run/procedure.js';
import type { TargetTracker } from './run/tracker.js';
import type { Sessions } from './sessions/sessions.js';
import type { Fleet } from './targets/fleet.js';
import type { TargetIndex } from './targets/selection.js';
import type { Target } from './targets/target.js';

/** A request, with who sent it. */
export interface Submission {
  caller: Caller;
  request: PackedRequest;
  /** The request's packed fields, unpacked in this turn of the event loop. */
  targetFields?: TargetFields;
  /** The memory that `request` takes, as its front door measured it. */
  requestBytes?: number;
  /** Chooses the targets in place of the request's own fields. */
  choose?: (index: TargetIndex) => Target[];
  /** Stands in for `reduce.on`. */
  reduceTarget?: Target;
  /** Runs on each target in place of the request's SQL. */
  procedure?: Procedure;
  /** For a retry: the targets of the first job, all of which a `reduce` needs. */
  originalTargets?: string[];
}

/** What a job of the journal adds to its fan-out. */
export interface Journaling {
  id: string;
  epoch: number;
  /** No target starts before this resolves. */
  opened: Promise<void>;
  /** Set for a job that is taken over. It was admitted once, so no limit on waiting work refuses it. */
  resumed: { ageMs: number; waves: readonly number[][] | undefined } | undefined;
  trackerAt(place: number): TargetTracker;
  lastPhases: Phase[];
  reduceWrite: WriteJournal;
}

/** The bytes that a request holds without its plans, while it runs and while its job is kept. */
export function requestSizeOf({ requestBytes = 0, originalTargets }: Submission): number {
  return requestBytes + 8 * (originalTargets?.length ?? 0);
}

export interface DispatcherParts {
  limits: Limits;
  ids: Ids;
  fleet: Fleet;
  sessions: Sessions;
  transactions: Transactions;
  peers: Peers | undefined;
  noticeLog: NoticeLog;
  /** Told of every fan-out when it has started, except for the journal's jobs. */
  onStart: (fanOut: FanOut) => void;
  /** Told of every fan-out when it is done. */
  onDone: (fanOut: FanOut) => void;
  streamBudget: () => AnswerBudget;
  onInternalError: (error: unknown, queryId: string) => void;
}

/** Admits fan-outs, within the limits on waiting work, and knows which are running. */
export class Dispatcher {
  readonly running = new Set<FanOut>();
  readonly queues = new NamedQueues();
  readonly reduceDisk: DiskBudget;
  readonly requestMemory: RequestMemory;
  /** Targets that have no backend yet. */
  queuedTargets = 0;
  private admits = true;

  constructor(private readonly parts: DispatcherParts) {
    this.reduceDisk = new DiskBudget(parts.limits.reduceBytes);
    this.requestMemory = new RequestMemory(parts.limits);
  }

  get closing(): boolean {
    return !this.admits;
  }

  /** Whether more work would be admitted, if it is small. */
  get hasRoom(): boolean {
    return (
      this.admits && this.queuedTargets < this.parts.limits.queuedTargets && this.requestMemory.admits(0)
    );
  }

  /** Plans a request and starts its fan-out, or throws a Refusal with nothing run and nothing written to `output`. */
  start(submission: Submission, output: AnswerOutput, background: boolean, journaling?: Journaling): FanOut {
    const { fleet, sessions, ids, noticeLog, onDone, onInternalError } = this.parts;
    const { caller, request: asked } = submission;
    const requestBytes = requestSizeOf(submission);
    if (asked.atomic && !journaling?.resumed) this.parts.transactions.check(asked);
    if (asked.session !== undefined && migrateActionOf(asked))
      throw new Refusal('invalid_request', 'session: it cannot go with migrations');
    const session = asked.session === undefined ? undefined : sessions.get(caller, asked.session);
    // During the drain a session may still finish its transaction, and the journal may take a job for another replica.
    // The listener decides for itself how long it serves its clients.
    if (!session && !journaling && !caller.isWireUser) this.refuseIfClosing();

    const request = restrictToCaller(session?.readOnly ? { ...asked, readOnly: true } : asked, caller);
    const index = session?.indexFor(caller) ?? fleet.visibleTo(caller);
    const store = new PlanStore(request, this.requestMemory, caller);
    const procedure = submission.procedure ?? migrationProcedure(request, store);
    const fields = submission.targetFields ?? targetFieldsOf(request);
    const targets = submission.choose?.(index) ?? selectTargets(request, index, fields);
    const plans = planTargets(request, targets, caller, store, fields.overrides, procedure);
    const phases = this.phasesOf(submission, plans, index, output, journaling);
    if (isAtomic(request)) {
      const atomic = (phases[0] = this.parts.transactions.newPhase(output, journaling?.epoch ?? 1));
      for (const plan of plans) plan.participant = atomic.addParticipant();
    }
    const sourceOf = session?.sources();
    if (!journaling?.resumed) {
      if (!session) this.refuseIfQueueIsFull(plans.length);
      if (!session || requestBytes > SESSION_ALLOWANCE_BYTES) this.refuseIfMemoryIsFull(requestBytes);
    }
    if (journaling) plans.forEach((plan, place) => (plan.tracker = journaling.trackerAt(place)));

    this.queuedTargets += plans.length;
    this.requestMemory.addRequest(requestBytes);
    const queue = request.queue && this.queues.join(request.queue.name, request.queue.concurrency);
    const release = (): void => {
      this.requestMemory.removeRequest(requestBytes);
      store.close();
      if (request.queue) this.queues.leave(request.queue.name, request.queue.concurrency);
    };
    const id = journaling?.id ?? ids.next();
    const work = { id, journaling, caller, request, plans, phases, output, background, queue, sourceOf };
    let fanOut: FanOut;
    try {
      fanOut = new FanOut({ ...work, noticeLog, onDequeued: this.onDequeued, onInternalError });
    } catch (error) {
      this.queuedTargets -= plans.length;
      release();
      throw error;
    }
    this.running.add(fanOut);
    // A request in a named queue may itself wait for a slot that a waiter for room has taken.
    if (queue) store.mayAdvance = () => fanOut.runs.some(({ status }) => status === 'running');
    session?.occupy(fanOut);
    if (!journaling) this.parts.onStart(fanOut);
    fanOut.done
      .then(() => {
        this.running.delete(fanOut);
        release();
        if (!fanOut.isAbandoned) onDone(fanOut);
      })
      .catch((error: unknown) => fanOut.internalError(error));
    return fanOut;
  }

  /** Cancels one of the caller's own fan-outs, or throws a Refusal. */
  cancel(caller: Caller, id: string): void {
    const fanOut = [...this.running].find((each) => each.id === id);
    if (fanOut?.caller.name !== caller.name)
      throw new Refusal('unknown_query', `no query ${JSON.stringify(id)} is running; it may have finished`);
    fanOut.cancel('the query was canceled');
  }

  /** Takes no more work, except from sessions that are finishing a transaction. */
  stopAdmitting(): void {
    this.admits = false;
  }

  refuseIfClosing(): void {
    if (this.closing) throw new Refusal('shutting_down', 'pgfan is shutting down and takes no new work');
  }

  private readonly onDequeued = (): void => {
    this.queuedTargets--;
  };

  /** The phases of a request, in the order in which they run. `index` has the targets of its session, if it has one. */
  private phasesOf(
    { caller, request, reduceTarget, originalTargets = [] }: Submission,
    plans: TargetPlan[],
    index: TargetIndex,
    output: AnswerOutput,
    journaling: Journaling | undefined,
  ): Phase[] {
    const { reduce, compare } = request;
    const ofSession = request.session === undefined ? [] : index.all;
    const isRetry = originalTargets.length > 0;
    const targetOf = ({ target }: TargetPlan): Target => target;
    const waves = journaling?.resumed
      ? journaling.resumed.waves
      : request.waves && formWaves(request.waves, plans.map(targetOf), index, isRetry);
    const phases = [waves ? new WavesPhase(waves) : RUN_ALL_TARGETS];
    if (reduce) {
      const name = reduce.on ?? plans[0]!.target.name;
      const on = reduceTarget ?? this.parts.fleet.visibleTo(caller).named(name, 'reduce.on');
      const planned = new Set(isRetry ? plans.map(({ target }) => target.name) : []);
      phases.push(
        new ReducePhase(output, {
          caller,
          request,
          reduce,
          on,
          needsSpare: ofSession.some(({ pool }) => pool.server === on.pool.server),
          leftOut: originalTargets.filter((name) => !planned.has(name)),
          disk: this.reduceDisk,
          requestMemory: this.requestMemory,
          budget: this.parts.streamBudget(),
          journal: journaling?.reduceWrite,
        }),
      );
    }
    if (compare) phases.push(new ComparePhase(output));
    const { peers } = this.parts;
    // The caller's next request may go to another process, which must know by then what this one has changed.
    if (peers) phases.push({ run: () => Promise.resolve(peers.unconfirmed).then(() => true) });
    return journaling ? phases.concat(journaling.lastPhases) : phases;
  }

  private refuseIfQueueIsFull(targets: number): void {
    const { queuedTargets } = this.parts.limits;
    if (this.queuedTargets + targets > queuedTargets) {
      const limit = `limits.queuedTargets (${queuedTargets})`;
      throw new Refusal(
        'queue_full',
        targets > queuedTargets
          ? `this request's ${targets} targets can never fit ${limit}, so a retry will not help: split it, or raise the limit`
          : `${this.queuedTargets} targets are waiting and this request has ${targets}, which is over ${limit}`,
      );
    }
  }

  private refuseIfMemoryIsFull(requestBytes: number): void {
    if (this.requestMemory.admits(requestBytes)) return;
    const limit = `limits.totalRequestBytes (${this.parts.limits.totalRequestBytes} bytes)`;
    throw new Refusal(
      'queue_full',
      `with this one, the unfinished requests and their plans would be over ${limit}`,
    );
  }
}

interface NamedQueue {
  slots: Semaphore;
  /** How many unfinished requests ask for each concurrency. */
  requested: Map<number, number>;
}

/** Limits shared by name. Where requests disagree, the lowest holds, so that none runs beside more than it allowed. */
class NamedQueues {
  private readonly queues = new Map<string, NamedQueue>();

  get size(): number {
    return this.queues.size;
  }

  join(name: string, concurrency: number): Semaphore {
    const queue = this.queues.get(name) ?? {
      slots: new Semaphore(concurrency),
      requested: new Map<number, number>(),
    };
    this.queues.set(name, queue);
    queue.requested.set(concurrency, (queue.requested.get(concurrency) ?? 0) + 1);
    if (concurrency < queue.slots.limit) queue.slots.limit = concurrency;
    return queue.slots;
  }

  leave(name: string, concurrency: number): void {
    const { slots, requested } = this.queues.get(name)!;
    const left = requested.get(concurrency)! - 1;
    if (left > 0) return void requested.set(concurrency, left);
    requested.delete(concurrency);
    if (requested.size === 0) this.queues.delete(name);
    else if (concurrency === slots.limit)
      slots.limit = [...requested.keys()].reduce((a, b) => Math.min(a, b));
  }
}
