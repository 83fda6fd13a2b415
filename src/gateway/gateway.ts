import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Logger } from 'pino';
import type { Config, Limits } from '../config/types.js';
import type { Conninfo } from '../conninfo/conninfo.js';
import { Refusal } from '../errors.js';
import type { NoticeLog } from '../notices/logger.js';
import type { Peers } from '../pool/registry.js';
import { Servers, type BudgetSharing } from '../pool/server.js';
import { Activity, workOfFanOut, type ChildrenWork, type WorkSource } from './activity/activity.js';
import type { HttpApi, ListenerApi, RunningQuery } from './api.js';
import { Transactions } from './atomic/transactions.js';
import { audit, logJobStart } from './audit.js';
import { ANYONE, requireAdmin, type Caller } from './caller.js';
import { Dispatcher, type Submission } from './dispatcher.js';
import type { FanOut } from './fan-out.js';
import { Ids } from './ids.js';
import type { JobStore } from './jobs/job-store.js';
import { MemoryJobs } from './jobs/memory-jobs.js';
import { JournalDatabase } from './journal/database.js';
import { JournalJobs } from './journal/journal-jobs.js';
import { JournalSchedules } from './journal/journal-schedules.js';
import { Replica } from './journal/replica.js';
import { SharedQueues } from './journal/shared-queues.js';
import { Uploads } from './load/upload.js';
import { AnswerBudget, AnswerMemory } from './output/answer-budget.js';
import type { AnswerOutput } from './output/output.js';
import { MemorySchedules } from './schedules/memory-schedules.js';
import { Scheduler } from './schedules/scheduler.js';
import { Schedules } from './schedules/schedules.js';
import { Sessions } from './sessions/sessions.js';
import { ConnectionAdmin, type FleetMirrors } from './targets/admin.js';
import { Fleet } from './targets/fleet.js';
import type { TargetIndex } from './targets/selection.js';
import { Target } from './targets/target.js';

/** The gateway's place among others. */
export interface GatewayRole {
  /** A gateway that runs in another program's process is no replica: it takes over no jobs. Nor is a child's. */
  isReplica: boolean;
  /** Set in each process of a service that has several. */
  peers?: Peers & BudgetSharing;
  /** Set in the primary. */
  children?: { mirrors: FleetMirrors & { listed(connection: string): void }; work: ChildrenWork };
}

/** Builds the parts that do pgfan's work, and offers them to the front doors through the interfaces of api.ts. */
export class Gateway implements HttpApi, ListenerApi {
  readonly servers: Servers;
  readonly fleet: Fleet;
  readonly sessions: Sessions;
  readonly dispatcher: Dispatcher;
  readonly jobs: JobStore;
  /** Set where there is a journal. */
  readonly journal: { database: JournalDatabase; replica: Replica; jobs: JournalJobs } | undefined;
  readonly schedules: Schedules;
  /** Only a replica starts it. */
  readonly scheduler: Scheduler;
  readonly transactions: Transactions;
  readonly connections: ConnectionAdmin;
  readonly activity: Activity;
  readonly uploads: Uploads;
  readonly limits: Limits;
  readonly answerMemory: AnswerMemory;
  /** Told of every fan-out when it is done. */
  readonly observers: ((fanOut: FanOut) => void)[];
  private readonly ids: Ids;

  constructor(
    public config: Config,
    private readonly noticeLog: NoticeLog,
    readonly log: Logger,
    private readonly role: GatewayRole,
  ) {
    const { isReplica, peers, children } = role;
    const { limits } = config;
    this.limits = limits;
    const ids = (this.ids = new Ids(config.instance));
    this.observers = [(fanOut) => audit(log, fanOut)];
    this.answerMemory = new AnswerMemory(limits.totalResponseBytes);
    this.uploads = new Uploads(limits);
    const servers = (this.servers = new Servers(peers));
    const isMirror = peers !== undefined && !children;
    const onListed = (connection: string): void => children?.mirrors.listed(connection);
    this.fleet = new Fleet({ noticeLog, servers, limits, log, isMirror, onListed });
    this.activity = new Activity(log, children?.work);
    this.connections = new ConnectionAdmin(
      this.fleet,
      this.activity,
      log,
      () => this.config.defaults,
      children?.mirrors,
    );
    this.sessions = new Sessions(ids, this.fleet, log);
    const database = config.journal && new JournalDatabase(config.journal);
    const journal = database && { database, replica: new Replica(ids.next(), isReplica, database, log) };
    const isClosing = (): boolean => this.dispatcher.closing;
    this.transactions = new Transactions({ journal, fleet: this.fleet, log, isClosing });
    // Observers are told after the answer has been written.
    const onDone = (fanOut: FanOut): void => void setImmediate(() => this.tellObservers(fanOut));
    this.dispatcher = new Dispatcher({
      limits,
      ids,
      fleet: this.fleet,
      sessions: this.sessions,
      transactions: this.transactions,
      peers,
      noticeLog,
      onStart: (fanOut) => fanOut.background && logJobStart(log, fanOut),
      onDone,
      streamBudget: () => this.streamBudget(),
      onInternalError: (err, queryId) => log.error({ err, queryId }, 'internal error in a fan-out'),
    });
    const jobParts = {
      fleet: this.fleet,
      dispatcher: this.dispatcher,
      log,
      newBudget: () => this.answerBudget(),
      callerNamed: (name: string) => this.callerNamed(name),
    };
    if (journal) {
      const { database, replica } = journal;
      const queues = new SharedQueues(database, replica, log);
      const jobs = new JournalJobs({
        ...jobParts,
        database,
        replica,
        queues,
        ids,
        transactions: this.transactions,
      });
      if (isReplica) replica.beaten.listen(() => this.servers.divideAmong(replica.others + 1));
      this.journal = { database, replica, jobs };
      this.activity.addSource(() => jobs.work());
      this.activity.remoteSource = () => jobs.remoteWork();
    }
    if (this.journal) {
      this.jobs = this.journal.jobs;
      this.schedules = new Schedules(new JournalSchedules(this.journal), jobParts);
    } else {
      const jobs = (this.jobs = new MemoryJobs(config.jobs, jobParts));
      this.schedules = new Schedules(new MemorySchedules(jobs, this.fleet), jobParts);
    }
    this.scheduler = new Scheduler(this.schedules, this.fleet, log);
    this.activity.addSource(() =>
      [...this.dispatcher.running]
        .filter(({ background }) => !(background && this.journal))
        .map(workOfFanOut),
    );
    this.activity.addSource(() => this.sessions.work());
    this.reconfigure(config);
  }

  get instance(): string {
    return this.ids.instance;
  }

  targetsOf(caller: Caller): TargetIndex {
    return this.fleet.visibleTo(caller);
  }

  overseer(caller: Caller): Caller {
    requireAdmin(caller, "act on other tokens' work");
    const index = this.fleet.visibleTo(caller);
    const { name, access, targets } = caller;
    return {
      name,
      access,
      targets,
      oversees: (touched) => targets.includes('*') || touched().every((each) => index.find(each)),
    };
  }

  addWorkSource(source: WorkSource): void {
    this.activity.addSource(source);
  }

  newId(): string {
    return this.ids.next();
  }

  query(submission: Submission, output: AnswerOutput): RunningQuery {
    return this.dispatcher.start(submission, output, false);
  }

  async cancelQuery(caller: Caller, id: string): Promise<void> {
    if (await this.role.children?.work.cancelQuery(caller, id)) return;
    this.dispatcher.cancel(caller, id);
  }

  answerBudget(): AnswerBudget {
    return new AnswerBudget(this.limits.responseBytes, this.answerMemory);
  }

  streamBudget(): AnswerBudget {
    return new AnswerBudget(Infinity, this.answerMemory);
  }

  refuseUnlessReady(): void {
    this.dispatcher.refuseIfClosing();
    if (!this.fleet.ready) throw new Refusal('not_ready', 'discovery has not finished its first attempt');
  }

  async refuseUnlessJournalIsUp(): Promise<void> {
    if (!this.journal) throw new Refusal('journal_unavailable', 'the settings have no journal');
    await this.journal.replica.ready();
  }

  readonly openNoticeLogger: NoticeLog['open'] = (source) => this.noticeLog.open(source);

  targetWithLogin(target: Target, conninfo: Conninfo): Target {
    return target.withLogin(conninfo);
  }

  /** Takes on new connections, server budgets, tokens and schedules without disturbing running work. */
  reconfigure({ connections, servers, defaults, auth, schedules }: Config): void {
    this.fleet.configure(connections);
    this.servers.configure(servers);
    this.config = { ...this.config, connections, servers, defaults, auth, schedules };
    this.schedules.configure(schedules);
    this.sessions.closeAllBut((owner) => this.callerNamed(owner) !== undefined);
  }

  /** Ends the drain early. */
  cancelAll(): void {
    this.jobs.cancelAll?.();
    for (const fanOut of this.dispatcher.running) fanOut.cancel('pgfan is shutting down');
    this.sessions.closeAll();
  }

  /**
   * Takes no more work, gives what is under way `drainMs` to finish, cancels the rest, and closes every backend.
   * `afterJobs` is called when the jobs have ended, and is waited for.
   */
  async close(drainMs: number, afterJobs?: () => Promise<void> | undefined): Promise<void> {
    const { dispatcher, sessions } = this;
    this.scheduler.stop();
    dispatcher.stopAdmitting();
    const timer = setTimeout(() => this.cancelAll(), drainMs);
    // Sessions first: a job may be waiting for a backend that an idle one holds.
    const [sessionsEnded, jobsEnded] = [sessions.drain(), this.jobs.drain()];
    const after = jobsEnded.then(afterJobs);
    await Promise.all([sessionsEnded, jobsEnded]);
    await Promise.all([...dispatcher.running].map(({ done }) => done));
    clearTimeout(timer);
    await Promise.all([this.fleet.close(), nextTurn(), after]);
  }

  private callerNamed(name: string): Caller | undefined {
    const { tokens } = this.config.auth;
    return (tokens.length > 0 ? tokens : [ANYONE]).find((token) => token.name === name);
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
