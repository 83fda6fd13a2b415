// Short ways to drive jobs and sessions over HTTP, and to hold SQL back until a test lets it go.
import pg from 'pg';
import { expect, onTestFinished } from 'vitest';
import type { apiAt, CallOptions } from './api.js';
import type { TestDatabase } from './postgres.js';
import { eventually } from './service.js';

type Api = ReturnType<typeof apiAt>;

export const LONG_WAIT_MS = 25_000;

/** What a refused call's answer matches. */
export const problem = (status: number, code: string) => ({ status, body: { code } });

export function jobsOf({ call }: Api) {
  const get = async (path: string) => (await call('GET', `/v1/jobs/${path}`)).body;
  const wait = async (ids: string[], mode = 'all', waitMs = LONG_WAIT_MS) =>
    (await call('POST', '/v1/jobs/wait', { ids, mode, waitMs })).body;

  async function submit(body: object, options?: CallOptions): Promise<string> {
    const targets = 'perTarget' in body || 'session' in body ? {} : { targets: '*' };
    const answer = await call('POST', '/v1/jobs', { ...targets, ...body }, options);
    expect(answer.status, answer.text).toBe(202);
    return answer.body.id;
  }

  return {
    get,
    wait,
    submit,
    /** Submits a job, and gives its id once it has finished. */
    async finish(body: object, options?: CallOptions) {
      const id = await submit(body, options);
      expect((await wait([id])).pending).toEqual([]);
      return id;
    },
    /** All results, once the job has finished. */
    async results(id: string): Promise<any[]> {
      await wait([id]);
      return (await get(`${id}/results`)).results;
    },
  };
}

export async function openSession({ call, run }: Api, body: object = {}) {
  const answer = await call('POST', '/v1/sessions', { targets: '*', ...body });
  expect(answer.status, answer.text).toBe(201);
  const id: string = answer.body.id;
  const path = `/v1/sessions/${id}`;
  return {
    id,
    path,
    opened: answer.body,
    /** The first target's result. */
    run: (sql: unknown, more: object = {}) => run(sql, { session: id, ...more }),
    view: async () => (await call('GET', path)).body,
    notifications: async (waitMs = LONG_WAIT_MS) =>
      (await call('GET', `${path}/notifications?waitMs=${waitMs}`)).body,
    close: () => call('DELETE', path),
  };
}

/** SQL that blocks until `open` is called with its number. Gates 1 to 9 start closed. */
export async function gatesIn(db: TestDatabase) {
  const client = new pg.Client(db.dsn);
  await client.connect();
  onTestFinished(() => client.end());
  await client.query('select pg_advisory_lock(n) from generate_series(1, 9) n');
  const blocked = async () =>
    (
      await client.query(`select pid, objid as gate from pg_locks where locktype = 'advisory' and not granted
        and database = (select oid from pg_database where datname = current_database())`)
    ).rows;
  return {
    sql: (gate = 1) => `select ${gate} from pg_advisory_xact_lock_shared(${gate})`,
    open: (gate = 1) => client.query('select pg_advisory_unlock($1)', [gate]),
    /** Waits until exactly this many statements stand at the gates. */
    reached: (count = 1) => eventually(async () => expect(await blocked()).toHaveLength(count)),
    /** The backends that stand at one gate now. */
    pidsAt: async (gate = 1): Promise<number[]> =>
      (await blocked()).filter((row) => row.gate === gate).map(({ pid }) => pid),
  };
}
