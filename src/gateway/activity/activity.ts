// What is running now, through any door, and the way to stop it.
import type { Logger } from 'pino';
import type { ActivityList, WorkKind } from '../../api/activity.js';
import { messageOf, Refusal } from '../../errors.js';
import { auditAction } from '../audit.js';
import { foreignWorkCause, mayActOn, type Caller } from '../caller.js';
import { sqlHeadOf } from '../compact-request.js';
import type { FanOut } from '../fan-out.js';
import { someOverrideSql } from '../plan/long-fields.js';
import type { QueryRequest } from '../request.js';
import type { Target } from '../targets/target.js';
import { BlockerLookup, type BackendWait } from './blockers.js';

const MAX_SQL_CHARACTERS = 200;

/** A password in ALTER ROLE, in a user mapping, or in a DSN of either form. */
const SECRETS = [
  /(\bpassword\b["'\s]*?\s*(?:e|u&)?)(?:'|\$\w*\$)[^]*/gi,
  /(\bpassword\s*=\s*)[^]*/gi,
  /(:\/\/[^\s:/@]*:)[^\s@]*/g,
];

/** A backend that some work is using. */
export interface RunningBackend {
  target: Target;
  pid: number;
  runMs: number;
}

/** One piece of work: a query, a job, a session, or a client of the listener. */
export interface Work {
  id: string;
  kind: WorkKind;
  /** The name of the caller that the work belongs to. */
  caller: string;
  label: string | undefined;
  sql: string | undefined;
  /** When the work began, by `performance.now`. */
  startedAt: number;
  /** The names of all the targets that the work touches. */
  targets(): string[];
  counts(): Record<string, number>;
  running(): RunningBackend[];
  cancel(why: string): Promise<unknown> | void;
}

export type WorkSource = () => Iterable<Work>;

export interface ActivityFilter {
  /** Narrows the list to one piece of work. */
  id?: string;
  blockers?: boolean;
}

/** The work of a primary's children. A cancel resolves to whether one of them had that work. */
export interface ChildrenWork {
  list(caller: Caller, filter: ActivityFilter): Promise<ActivityList['activity']>;
  cancel(caller: Caller, id: string): Promise<boolean>;
  cancelQuery(caller: Caller, id: string): Promise<boolean>;
}

export class Activity {
  /** Gives the jobs that other replicas run. */
  remoteSource: (() => Promise<Work[]>) | undefined;
  private readonly sources: WorkSource[] = [];
  private readonly blockers = new BlockerLookup();

  constructor(
    private readonly log: Logger,
    private readonly children: ChildrenWork | undefined,
  ) {}

  addSource(source: WorkSource): void {
    this.sources.push(source);
  }

  /** The caller's work, the oldest first. */
  async list(caller: Caller, { id, blockers }: ActivityFilter): Promise<ActivityList> {
    const filter = { id, blockers };
    const [own, ofChildren] = await Promise.all([
      this.listOwn(caller, filter),
      this.children?.list(caller, filter),
    ]);
    if (!ofChildren) return own;
    const activity = own.activity
      .concat(ofChildren)
      .sort((a, b) => Date.parse(a.startedAt) - Date.parse(b.startedAt));
    return { ...own, activity };
  }

  /** Throws a Refusal if the caller has no such work. */
  async cancel(caller: Caller, id: string): Promise<void> {
    const find = (remote: Work[] = []): Work | undefined => this.of(caller, id, this.all().concat(remote))[0];
    if (!find() && (await this.children?.cancel(caller, id))) return;
    // This replica may take the job over while the journal is being asked.
    const work = find() ?? find(await this.remoteSource?.());
    if (!work) {
      const causes = `it may have ended, or ${foreignWorkCause(caller)}`;
      throw new Refusal('unknown_query', `nothing with the id ${JSON.stringify(id)} is running: ${causes}`);
    }
    if (caller.access === 'admin')
      auditAction(this.log, caller, 'canceled', { id, kind: work.kind, owner: work.caller });
    await work.cancel(`the ${work.kind} was canceled${work.caller === caller.name ? '' : ' by an admin'}`);
  }

  /** Everyone's work that holds a backend of one of these targets. */
  runningOn(names: ReadonlySet<string>): Work[] {
    return this.all().filter((work) => work.running().some(({ target }) => names.has(target.name)));
  }

  private async listOwn(caller: Caller, { id, blockers }: ActivityFilter): Promise<ActivityList> {
    let journalError: string | undefined;
    const remote = await this.remoteSource?.().catch(
      (error: unknown) => void (journalError = messageOf(error)),
    );
    const works = this.of(caller, id, this.all().concat(remote ?? [])).sort(
      (a, b) => a.startedAt - b.startedAt,
    );
    const snapshots = works.map((work) => ({ work, counts: work.counts(), running: work.running() }));
    const waits = blockers
      ? await this.blockers.find(snapshots.flatMap(({ running }) => running))
      : undefined;
    const waitOf = (backend: RunningBackend): BackendWait | undefined => {
      const wait = waits?.get(backend);
      if (!wait) return undefined;
      const blockedBy = wait.blockedBy.map(({ query, ...blocker }) =>
        caller.access === 'admin' ? { ...blocker, query: query && excerptOf(query) } : blocker,
      );
      return { ...wait, blockedBy };
    };
    const activity = snapshots.map(({ work, counts, running }) => ({
      id: work.id,
      kind: work.kind,
      caller: work.caller,
      label: work.label,
      sql: excerptOf(work.sql ?? ''),
      startedAt: new Date(Date.now() - (performance.now() - work.startedAt)).toISOString(),
      counts,
      running: running.map((each) => ({
        target: each.target.name,
        pid: each.pid,
        runMs: each.runMs,
        ...waitOf(each),
      })),
    }));
    return { activity, journalError };
  }

  private all(): Work[] {
    return this.sources.flatMap((source) => [...source()]);
  }

  private of(caller: Caller, id: string | undefined, works: Work[]): Work[] {
    return works.filter(
      (work) => (id ?? work.id) === work.id && mayActOn(caller, work.caller, () => work.targets()),
    );
  }
}

export function workOfFanOut(fanOut: FanOut): Work {
  const { id, caller, request, runs, startedAt, background } = fanOut;
  return {
    id,
    kind: background ? 'job' : caller.isWireUser ? 'client' : 'query',
    caller: caller.name,
    label: request.label,
    get sql() {
      // A group's fan-out sets up the client's session before the client's one statement.
      const { sql } = request;
      return startOfSql(
        caller.isWireUser && Array.isArray(sql) ? { ...request, sql: sql.slice(-1) } : request,
      );
    },
    startedAt,
    targets: () => [
      ...runs.map(({ target }) => target.name),
      ...(request.reduce?.on ? [request.reduce.on] : []),
    ],
    counts: () => countBy(fanOut.allRuns, ({ status }) => status),
    running: () => fanOut.allRuns.flatMap(({ target, running }) => (running ? [{ target, ...running }] : [])),
    cancel: (why) => fanOut.cancel(why),
  };
}

export function countBy<Item>(items: Iterable<Item>, keyOf: (item: Item) => string): Record<string, number> {
  const counts: Record<string, number> = {};
  for (const item of items) counts[keyOf(item)] = (counts[keyOf(item)] ?? 0) + 1;
  return counts;
}

/** Enough of a request's SQL for an excerpt, without its parameters. */
export function startOfSql(request: QueryRequest): string | undefined {
  const each = request.reduce?.each;
  const sql = each ? each.cte + each.closing : (request.sql ?? someOverrideSql(request));
  if (sql === undefined) return undefined;
  // The text is copied through a Buffer, since a slice would keep the whole script alive.
  return Buffer.from(sqlHeadOf(sql, 2 * MAX_SQL_CHARACTERS)).toString();
}

/** The start of some SQL, with any password left out. */
export function excerptOf(sql: string): string {
  const characters = [...sql.slice(0, 2 * MAX_SQL_CHARACTERS).trim()];
  const cut =
    characters.slice(0, MAX_SQL_CHARACTERS).join('') + (characters.length > MAX_SQL_CHARACTERS ? '...' : '');
  return SECRETS.reduce((text, secret) => text.replace(secret, '$1***'), cut);
}
