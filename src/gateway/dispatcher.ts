import type { Limits } from '../config/types.js';
import { Refusal } from '../errors.js';
import type { NoticePipeline } from '../notices/pipeline.js';
import { assign, selectTargets, type Task } from './assign.js';
import { confine, type Caller } from './caller.js';
import { FanOut } from './fan-out.js';
import type { Ids } from './ids.js';
import { NamedQueues } from './named-queues.js';
import type { AnswerBudget } from './output/answer-budget.js';
import { Comparing } from './output/compare.js';
import type { AnswerOutput, FanOutput } from './output/output.js';
import { Reducing } from './reduce/reducing.js';
import { SpoolSpace } from './reduce/spool.js';
import type { QueryRequest } from './request.js';
import type { Sessions } from './sessions/sessions.js';
import type { Fleet } from './targets/fleet.js';
import type { TargetIndex } from './targets/selection.js';
import type { Target } from './targets/target.js';

export interface Order {
  caller: Caller;
  request: QueryRequest;
  /** The size of the request as it arrived, which is held until the fan-out ends. */
  requestBytes?: number;
  /** Chooses the targets in place of the request's own fields. */
  choose?: (index: TargetIndex) => Target[];
  /** For a retry: the targets of the first job, all of which a `reduce` needs. */
  whole?: string[];
}

export interface DispatcherParts {
  limits: Limits;
  ids: Ids;
  fleet: Fleet;
  sessions: Sessions;
  pipeline: NoticePipeline;
  /** Told of every fan-out when it is done. */
  onDone: (fanOut: FanOut) => void;
  streamBudget: () => AnswerBudget;
  onInternalError: (error: unknown, queryId: string) => void;
}

/** Admits fan-outs, within the limits on waiting work, and knows which are running. */
export class Dispatcher {
  readonly running = new Set<FanOut>();
  readonly queues = new NamedQueues();
  readonly spoolSpace: SpoolSpace;
  /** Targets that have no backend yet. */
  queuedTargets = 0;
  closing = false;
  private heldRequestBytes = 0;

  constructor(private readonly parts: DispatcherParts) {
    this.spoolSpace = new SpoolSpace(parts.limits.reduceBytes);
  }

  /** Starts a fan-out, or throws a Refusal with nothing run and nothing written to `answer`. */
  start(order: Order, answer: AnswerOutput, background: boolean): FanOut {
    const { fleet, sessions, ids, pipeline, onDone, onInternalError } = this.parts;
    const { caller, requestBytes = 0 } = order;
    const session =
      order.request.session === undefined ? undefined : sessions.get(caller, order.request.session);
    // During the drain a session may still finish its transaction.
    if (!session) this.refuseIfClosing();

    const request = confine(session?.readOnly ? { ...order.request, readOnly: true } : order.request, caller);
    const index = session?.indexFor(caller) ?? fleet.visibleTo(caller);
    const tasks = assign(request, order.choose?.(index) ?? selectTargets(request, index), caller);
    const gathering = this.withReduce(order, tasks, session ? index.all : [], answer);
    const output = request.compare ? new Comparing(gathering, answer) : gathering;
    if (session) session.lend(tasks);
    else this.refuseIfFull(tasks.length, requestBytes);

    this.queuedTargets += tasks.length;
    this.heldRequestBytes += requestBytes;
    const queue = request.queue && this.queues.join(request.queue.name, request.queue.concurrency);
    const release = (): void => {
      this.heldRequestBytes -= requestBytes;
      if (request.queue) this.queues.leave(request.queue.name, request.queue.concurrency);
    };
    const { dequeued } = this;
    let fanOut: FanOut;
    try {
      fanOut = new FanOut({
        id: ids.next(),
        caller,
        request,
        tasks,
        output,
        pipeline,
        background,
        queue,
        dequeued,
        onInternalError,
      });
    } catch (error) {
      this.queuedTargets -= tasks.length;
      release();
      throw error;
    }
    this.running.add(fanOut);
    session?.occupy(fanOut);
    fanOut.done
      .then(() => {
        this.running.delete(fanOut);
        release();
        onDone(fanOut);
      })
      .catch((error: unknown) => fanOut.internalError(error));
    return fanOut;
  }

  refuseIfClosing(): void {
    if (this.closing) throw new Refusal('shutting_down', 'pgfan is shutting down and takes no new work');
  }

  private readonly dequeued = (): void => {
    this.queuedTargets--;
  };

  /** `pinned` are the targets of the request's session. */
  private withReduce(
    { caller, request, whole = [] }: Order,
    tasks: Task[],
    pinned: readonly Target[],
    answer: AnswerOutput,
  ): FanOutput {
    const { reduce } = request;
    if (!reduce) return answer;
    const on = this.parts.fleet.visibleTo(caller).named(reduce.on, 'reduce.on');
    const running = new Set(tasks.map(({ target }) => target.name));
    return new Reducing(answer, {
      caller,
      request,
      reduce,
      on,
      needsSpare: pinned.some(({ pool }) => pool.server === on.pool.server),
      leftOut: whole.filter((name) => !running.has(name)),
      space: this.spoolSpace,
      budget: this.parts.streamBudget(),
    });
  }

  private refuseIfFull(targets: number, requestBytes: number): void {
    const { queuedTargets, totalRequestBytes } = this.parts.limits;
    if (this.queuedTargets + targets > queuedTargets) {
      const limit = `limits.queuedTargets (${queuedTargets})`;
      throw new Refusal(
        'queue_full',
        targets > queuedTargets
          ? `this request's ${targets} targets can never fit ${limit}, so a retry will not help: split it, or raise the limit`
          : `${this.queuedTargets} targets are waiting and this request has ${targets}, which is over ${limit}`,
      );
    }
    if (this.heldRequestBytes > 0 && this.heldRequestBytes + requestBytes > totalRequestBytes) {
      const limit = `limits.totalRequestBytes (${totalRequestBytes} bytes)`;
      throw new Refusal('queue_full', `with this one, the unfinished requests would be over ${limit}`);
    }
  }
}
