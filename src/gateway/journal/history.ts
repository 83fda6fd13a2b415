// Reads jobs from the journal, whichever replica runs them, and waits for their changes.
import type { WaitResult } from '../../api/jobs.js';
import type { JobStatus } from '../../api/statuses.js';
import { Refusal } from '../../errors.js';
import type { Caller } from '../caller.js';
import { isId } from '../ids.js';
import { joinLines, RING_BYTES, startOfLine, type NoticePage } from '../jobs/job-notices.js';
import { evictedJob, noTableYet, unknownJob, type JobFilter, type ResultPage } from '../jobs/job-store.js';
import type { JobView } from '../jobs/job-view.js';
import type { RecordedTable } from '../output/recorded-table.js';
import { forEachInSlices } from '../targets/slices.js';
import { waitUntil, Wakeup, type WaitLimit } from '../wait-set.js';
import type { JournalDatabase } from './database.js';
import { totalOf } from './job-counts.js';
import { endTopic, progressTopic } from './job-writer.js';
import type { Replica } from './replica.js';
import type { Param } from './statement.js';
import { JOB_COLUMNS, STATES, StoredJob, type JobRow } from './stored-job.js';
import { touchedBy, type Selection } from './stored-request.js';
import { storedTable } from './stored-table.js';

/** A page of results ends past this size, or past twice `journal.resultBytes` if that is more. */
const PAGE_BYTES = 64 * 1024 * 1024;

const HEAD = `SELECT id, caller, scope, status, finished_at IS NOT NULL AS finished, deleted,
  result_count AS "resultCount", notice_count AS "noticeCount" FROM jobs`;
const IN_LIST = '= ANY (ARRAY (SELECT json_array_elements_text($1::json)))';

const RESULTS = `SELECT count(*) AS count, string_agg(result, ',' ORDER BY position) AS json
FROM (
  SELECT position, result, sum(octet_length(result)) OVER (ORDER BY position) - octet_length(result) AS before
  FROM job_targets WHERE job = $1 AND position >= $2 AND position < $3
) results
WHERE before < $4::int8 GROUP BY position / 256, before / 1048576 ORDER BY min(position)`;

const NOTICES = `SELECT first, count, lines FROM job_notices WHERE job = $1 AND first + count > $2::int8 ORDER BY first`;

/** The little of a job that says whose it is and how far it has come. */
export interface JobHead {
  id: string;
  caller: string;
  scope: string;
  status: JobStatus;
  finished: boolean;
  deleted: boolean;
  resultCount: number;
  noticeCount: number;
}

type Scoped = Pick<JobHead, 'id' | 'caller' | 'scope'>;

/** Every method rejects with a Refusal for a job that the caller cannot see, and while the journal is down. */
export class History {
  private readonly waitsEnded = new Wakeup();
  private mayWait = true;

  constructor(
    private readonly database: JournalDatabase,
    private readonly replica: Replica,
  ) {}

  async head(caller: Caller, id: string): Promise<JobHead> {
    const head = await this.headOf(id);
    if (head && !head.deleted && (await this.visible(caller, [head])).length > 0) return head;
    const pruned = 'SELECT FROM pruned_jobs WHERE id = $1 AND caller = $2';
    if (isId(id) && (await this.read(pruned, [id, caller.name])).length > 0)
      throw evictedJob(id, 'journal.keepMs');
    throw unknownJob(caller, id, 'it was deleted or pruned, or it is from another journal');
  }

  async get(caller: Caller, id: string): Promise<JobView> {
    for (;;) {
      await this.head(caller, id);
      const [job] = await this.views(
        await this.read(`SELECT ${JOB_COLUMNS}, ${STATES} AS states FROM jobs j WHERE id = $1`, [id]),
      );
      if (job) return job;
    }
  }

  async list(caller: Caller, filter: JobFilter): Promise<{ jobs: JobView[]; total: number }> {
    const { status, label, since, until, limit, summary } = filter;
    const params: Param[] = [];
    const conditions: string[] = [];
    const where = (value: Param, condition: (param: string) => string): void => {
      if (value !== undefined) conditions.push(condition(`$${params.push(value)}`));
    };
    where(caller.oversees ? undefined : caller.name, (name) => `caller = ${name}`);
    where(status, (status) => `status = ${status}`);
    const countedConditions = [...conditions];
    where(JSON.stringify(label), (label) => `left(label, 200) = left(${label}, 200) AND label = ${label}`);
    where(since, (ms) => `created_at >= to_timestamp(${ms}::float8 / 1000)`);
    where(until, (ms) => `created_at < to_timestamp(${ms}::float8 / 1000)`);
    const matches = (jobs = 'jobs'): string =>
      `${jobs} j WHERE ${['NOT deleted', ...conditions].join(' AND ')}`;
    const isScoped = caller.oversees && !caller.targets.includes('*');
    if (isScoped) {
      const samples = await this.read<Scoped>(
        `SELECT DISTINCT ON (scope) id, '' AS caller, scope FROM ${matches()}`,
        params,
      );
      const scopes = JSON.stringify((await this.visible(caller, samples)).map(({ scope }) => scope));
      const own = `caller = $${params.push(caller.name)}`;
      where(scopes, (scopes) => `(${own} OR scope IN (SELECT json_array_elements_text(${scopes}::json)))`);
    }

    const param = (value: Param): string => `$${params.push(value)}`;
    const total = isScoped
      ? `(SELECT count(*) FROM ${matches()})`
      : totalOf({
          conditions: countedConditions,
          label: JSON.stringify(label),
          since,
          until,
          matches,
          param,
        });
    const states = summary ? `CASE WHEN finished_at IS NULL THEN ${STATES} END` : STATES;
    const rows = await this.read<JobRow & { total: number }>(
      `SELECT ${JOB_COLUMNS}, ${states} AS states, ${total} AS total FROM ${matches()}
      ORDER BY created_at DESC LIMIT $${params.push(Math.min(limit, Number.MAX_SAFE_INTEGER))}::int8`,
      params,
    );
    const jobs = summary ? rows.map((row) => new StoredJob(row, [])) : await this.views(rows);
    return { jobs, total: rows[0]?.total ?? 0 };
  }

  async results(caller: Caller, id: string, after: number, limit: WaitLimit): Promise<ResultPage> {
    const hasMore = ({ finished, resultCount }: JobHead): boolean => finished || resultCount > after;
    const head = await this.watch([progressTopic(id)], () => this.head(caller, id), hasMore, limit);
    const pageBytes = Math.max(PAGE_BYTES, 2 * this.database.settings.resultBytes);
    const runs =
      head.resultCount > after
        ? await this.read<{ count: number; json: Buffer }>(RESULTS, [id, after, head.resultCount, pageBytes])
        : [];
    const next = runs.reduce((sum, { count }) => sum + count, after);
    const page = { results: runs.map(({ json }) => [json]), next, holder: runs };
    // A final status tells the reader that it has every result.
    if (!head.finished || next < head.resultCount)
      return { ...page, status: head.finished ? 'running' : head.status, extras: [] };
    const [end] = await this.read<{ extras: Buffer }>('SELECT extras FROM jobs WHERE id = $1', [id]);
    return end
      ? { ...page, status: head.status, extras: [end.extras] }
      : this.results(caller, id, after, limit);
  }

  async table(caller: Caller, id: string, limit: WaitLimit): Promise<RecordedTable> {
    const isFinished = ({ finished }: JobHead): boolean => finished;
    const head = await this.watch([endTopic(id)], () => this.head(caller, id), isFinished, limit);
    if (!head.finished) throw noTableYet();
    return storedTable((sql, params = []) => this.read(sql, params), id);
  }

  async notices(
    caller: Caller,
    id: string,
    after: number,
    limit: WaitLimit,
  ): Promise<NoticePage & { status: JobStatus }> {
    const hasMore = ({ finished, noticeCount }: JobHead): boolean => finished || noticeCount > after;
    const { status, noticeCount } = await this.watch(
      [progressTopic(id)],
      () => this.head(caller, id),
      hasMore,
      limit,
    );
    const batches =
      noticeCount > after
        ? await this.read<{ first: number; count: number; lines: Buffer }>(NOTICES, [id, after])
        : [];
    const pieces: Buffer[] = [];
    let next = after;
    let omitted = 0;
    // Batches overlap where a write was repeated.
    for (const { first, count, lines } of batches) {
      if (first + count <= next) continue;
      // A page has no gap, since `omitted` counts the notices before it.
      if (first > next) {
        pieces.length = 0;
        omitted = first - after;
      }
      pieces.push(lines.subarray(startOfLine(lines, next - first)));
      next = first + count;
    }
    if (noticeCount > next) {
      pieces.length = 0;
      omitted = noticeCount - after;
    }
    // The journal drops whole batches, and a page is to be no larger than that of a job in memory.
    let lines = Buffer.concat(pieces);
    for (; lines.length > RING_BYTES; omitted++) lines = lines.subarray(startOfLine(lines, 1));
    return { json: joinLines(lines), next: Math.max(next, noticeCount), omitted, status };
  }

  wait(caller: Caller, asked: string[], mode: 'any' | 'all', limit: WaitLimit): Promise<WaitResult> {
    const ids = [...new Set(asked)];
    const list = JSON.stringify(ids.filter((id) => isId(id)));
    const tally = async (): Promise<WaitResult> => {
      const heads = await this.visible(
        caller,
        await this.read<JobHead>(`${HEAD} WHERE NOT deleted AND id ${IN_LIST}`, [list]),
      );
      const finished = new Map(heads.map((head) => [head.id, head.finished]));
      const result: WaitResult = { done: [], pending: [], gone: [] };
      for (const id of ids)
        result[!finished.has(id) ? 'gone' : finished.get(id) ? 'done' : 'pending'].push(id);
      return result;
    };
    const isOver = ({ done, pending, gone }: WaitResult): boolean =>
      pending.length === 0 || gone.length > 0 || (mode === 'any' && done.length > 0);
    return this.watch(ids.map(endTopic), tally, isOver, limit);
  }

  /** Resolves to whether the job has finished or is gone. It counts a deleted job that still runs as running. */
  whenEnded(id: string, limit: WaitLimit): Promise<boolean> {
    const hasEnded = async (): Promise<boolean> => (await this.headOf(id))?.finished ?? true;
    return this.watch([endTopic(id)], hasEnded, Boolean, limit);
  }

  /** The selections of these jobs, by scope. One that has been pruned meanwhile is missing. */
  async selections(jobs: readonly Omit<Scoped, 'caller'>[]): Promise<Map<string, Selection>> {
    const samples = new Map(jobs.map(({ scope, id }) => [scope, id]));
    if (samples.size === 0) return new Map();
    const rows = await this.read<{ scope: string; selection: Selection }>(
      `SELECT scope, selection FROM jobs JOIN job_requests ON job = id WHERE id ${IN_LIST}`,
      [JSON.stringify([...samples.values()])],
    );
    const found = new Map(rows.map(({ scope, selection }) => [scope, selection]));
    const others = jobs.filter(({ scope, id }) => !found.has(scope) && samples.get(scope) !== id);
    return others.length === 0 ? found : new Map([...found, ...(await this.selections(others))]);
  }

  /** Answers every wait now and from now on, so that callers ask another replica. */
  endWaits(): void {
    this.mayWait = false;
    this.waitsEnded.fire();
  }

  private async read<Row>(sql: string, params: Param[]): Promise<Row[]> {
    await this.replica.ready();
    return this.database.read<Row>(sql, params);
  }

  private async headOf(id: string): Promise<JobHead | undefined> {
    return isId(id) ? (await this.read<JobHead>(`${HEAD} WHERE id = $1`, [id]))[0] : undefined;
  }

  private async views(rows: JobRow[]): Promise<JobView[]> {
    const selections = await this.selections(rows);
    return rows.flatMap((row) => {
      const selection = selections.get(row.scope);
      return selection ? [new StoredJob(row, selection.targets)] : [];
    });
  }

  private async visible<Job extends Scoped>(
    { name, oversees, targets }: Caller,
    jobs: Job[],
  ): Promise<Job[]> {
    if (oversees && targets.includes('*')) return jobs;
    const scopes = new Set<string>();
    if (oversees) {
      await forEachInSlices(
        await this.selections(jobs.filter(({ caller }) => caller !== name)),
        ([scope, selection]) => {
          if (oversees(() => touchedBy(selection))) scopes.add(scope);
        },
      );
    }
    return jobs.filter(({ caller, scope }) => caller === name || scopes.has(scope));
  }

  /** Reads again after each notification, until the value `isEnough`. A journal that fails meanwhile leaves the last value. */
  private async watch<Value>(
    topics: string[],
    read: () => Promise<Value>,
    isEnough: (value: Value) => boolean,
    { waitMs, signal }: WaitLimit,
  ): Promise<Value> {
    const endsAt = performance.now() + waitMs;
    const changed = new Wakeup();
    let isStale = false;
    const markStale = (): void => {
      isStale = true;
      changed.fire();
    };
    const stops = waitMs > 0 ? topics.map((topic) => this.replica.listen(topic, markStale)) : [];
    stops.push(this.waitsEnded.listen(markStale));
    try {
      let value = await read();
      while (!isEnough(value) && this.mayWait && performance.now() < endsAt && !signal?.aborted) {
        await waitUntil(() => isStale, changed, { waitMs: endsAt - performance.now(), signal });
        if (!isStale) break;
        isStale = false;
        value = await read().catch((error: unknown) => {
          if (error instanceof Refusal && error.code === 'journal_unavailable') return value;
          throw error;
        });
      }
      return value;
    } finally {
      for (const stop of stops) stop();
    }
  }
}
