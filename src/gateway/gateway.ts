import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Logger } from 'pino';
import type { Config } from '../config/types.js';
import type { NoticePipeline } from '../notices/pipeline.js';
import { Servers } from '../pool/servers.js';
import { audit } from './audit.js';
import { ANYONE } from './caller.js';
import { Dispatcher, type Order } from './dispatcher.js';
import type { FanOut } from './fan-out.js';
import { Ids } from './ids.js';
import { Jobs } from './jobs/jobs.js';
import { AnswerBudget, AnswerMemory } from './output/answer-budget.js';
import { CollectedOutput, type NoticeListener } from './output/collected.js';
import type { AnswerOutput } from './output/output.js';
import { Sessions } from './sessions/sessions.js';
import { Fleet } from './targets/fleet.js';

/** All that pgfan does, behind whichever front door. */
export class Gateway {
  readonly servers = new Servers();
  readonly fleet: Fleet;
  readonly sessions: Sessions;
  readonly dispatcher: Dispatcher;
  readonly jobs: Jobs;
  readonly answerMemory: AnswerMemory;
  /** Told of every fan-out when it is done. */
  readonly observers: ((fanOut: FanOut) => void)[];

  constructor(
    public config: Config,
    readonly pipeline: NoticePipeline,
    readonly log: Logger,
  ) {
    const { limits } = config;
    const ids = new Ids(config.instance);
    this.observers = [(fanOut) => audit(log, fanOut)];
    this.answerMemory = new AnswerMemory(limits.totalResponseBytes);
    this.fleet = new Fleet({ pipeline, servers: this.servers, limits, log });
    this.sessions = new Sessions(ids, this.fleet, log);
    // After the answer has been written.
    const onDone = (fanOut: FanOut): void => void setImmediate(() => this.tellObservers(fanOut));
    this.dispatcher = new Dispatcher({
      limits,
      ids,
      fleet: this.fleet,
      sessions: this.sessions,
      pipeline,
      onDone,
      streamBudget: () => this.streamBudget(),
      onInternalError: (err, queryId) => log.error({ err, queryId }, 'internal error in a fan-out'),
    });
    this.jobs = new Jobs(config.jobs, this.dispatcher, (order, onNotice) => this.collector(order, onNotice));
    this.reconfigure(config);
  }

  /** Starts a fan-out that its caller waits for, or throws a Refusal with nothing written to `output`. */
  query(order: Order, output: AnswerOutput): FanOut {
    return this.dispatcher.start(order, output, false);
  }

  /** An output that holds the whole answer. Close its budget once the answer has been read. */
  collector({ request }: Order, onNotice?: NoticeListener): CollectedOutput {
    return new CollectedOutput(
      request,
      new AnswerBudget(this.config.limits.responseBytes, this.answerMemory),
      onNotice,
    );
  }

  /** A stream's budget: it has no limit of its own, but shares the memory of all answers. */
  streamBudget(): AnswerBudget {
    return new AnswerBudget(Infinity, this.answerMemory);
  }

  /** Takes on new connections, server budgets and tokens without disturbing running work. */
  reconfigure({ connections, servers, defaults, auth }: Config): void {
    this.fleet.configure(connections);
    this.servers.configure(servers);
    this.config = { ...this.config, connections, servers, defaults, auth };
    const callers = auth.tokens.length > 0 ? auth.tokens : [ANYONE];
    this.sessions.closeAllBut((owner) => callers.some(({ name }) => name === owner));
  }

  /** Ends the drain early. */
  cancelAll(): void {
    for (const fanOut of this.dispatcher.running) fanOut.cancel('pgfan is shutting down');
    this.sessions.closeAll();
  }

  /** Takes no more work, gives what is under way `drainMs` to finish, cancels the rest, and closes every backend. */
  async close(drainMs: number): Promise<void> {
    const { dispatcher, sessions } = this;
    dispatcher.closing = true;
    const timer = setTimeout(() => this.cancelAll(), drainMs);
    // Sessions first: a job may be waiting for a backend that an idle one holds.
    await sessions.drain();
    await Promise.all([...dispatcher.running].map(({ done }) => done));
    clearTimeout(timer);
    await Promise.all([this.fleet.close(), nextTurn()]);
    this.jobs.retention.close();
  }

  private tellObservers(fanOut: FanOut): void {
    for (const observe of this.observers) {
      try {
        observe(fanOut);
      } catch (error) {
        fanOut.internalError(error);
      }
    }
  }
}
