import { describe, expect, test } from 'vitest';
import { apiAt } from '../support/api.js';
import { gatesIn, jobsOf, LONG_WAIT_MS, problem } from '../support/jobs.js';
import { newJournal } from '../support/journal.js';
import { createDatabase } from '../support/postgres.js';
import { activeQueries, copies, eventually, serve } from '../support/service.js';

async function setUpWith(targets: number, document: object) {
  const db = await createDatabase('create table t (id int)');
  const api = await serve({ connections: copies(targets, db.dsn), ...document });
  const gates = await gatesIn(db);
  const count = async () => (await db.query('select count(*)::int from t'))[0].count;
  const { jobs, journal } = api.service.gateway as any;
  const wakeupsOf = (id: string) => {
    if (journal) return ['end', 'progress'].map((topic) => journal.replica.topics.get(`${topic} ${id}`));
    const job = jobs.get({ name: 'anonymous', access: 'admin', targets: ['*'] }, id);
    return [job.ended, job.gotResult, job.gotNotice];
  };
  const waiters = (id: string) => wakeupsOf(id).reduce((sum, wakeup) => sum + (wakeup?.waiters ?? 0), 0);
  return { db, gates, count, waiters, ...api, ...jobsOf(api) };
}

describe.each(['memory', 'a journal'])('jobs in %s', (store) => {
  const storeSettings = async () => (store === 'memory' ? {} : { journal: await newJournal() });
  const setUp = async (targets = 1, document: object = {}) =>
    setUpWith(targets, { ...(await storeSettings()), ...document });

  test('several jobs are sent before any is collected, and outlive their requests', async () => {
    const { call, get, submit, results, gates } = await setUp(1, { instance: 'north' });
    const accepted = await call('POST', '/v1/jobs', { targets: 't1', sql: gates.sql(1), label: 'first' });
    const { id } = accepted.body;
    expect(accepted).toMatchObject({ status: 202, headers: { location: `/v1/jobs/${id}` } });
    expect(id).toMatch(/^north-[\w-]{20}$/);
    const second = await submit({ sql: gates.sql(2) });
    await gates.reached(2);
    expect(await get(id)).toMatchObject({
      status: 'running',
      label: 'first',
      targets: [{ status: 'running' }],
    });

    await gates.open(2);
    expect(await results(second)).toMatchObject([{ status: 'ok', rows: [[2]] }]);
    const list = async (query = '') => (await call('GET', `/v1/jobs${query}`)).body;
    expect(await list()).toMatchObject({ jobs: [{ id: second, status: 'ok' }, { id }], total: 2 });
    expect(await list('?status=running')).toMatchObject({ jobs: [{ id }], total: 1 });
    expect(await list('?limit=1')).toMatchObject({ jobs: [{ id: second }], total: 2 });
    await gates.open(1);
    expect(await results(id)).toMatchObject([{ rows: [[1]] }]);
  });

  test("a job's result is the same as a query's", async () => {
    const { run, submit, results } = await setUp();
    const sql = "do $$ begin raise warning 'é'; end $$; select 1::int8 as n, 'ü' from generate_series(1, 3)";
    const options = { rowFormat: 'object', maxRows: 2 };
    const varying = { pid: expect.any(Number), timing: expect.any(Object) };
    expect(await results(await submit({ sql, ...options }))).toEqual([
      { ...(await run(sql, options)), ...varying },
    ]);
  });

  test('a refused job leaves nothing behind, not even its key', async () => {
    const { call, submit, metric } = await setUp();
    const options = { headers: { 'idempotency-key': 'k' } };
    const refused = await call('POST', '/v1/jobs', { targets: 'nowhere', sql: '' }, options);
    expect(refused).toMatchObject(problem(404, 'unknown_target'));
    expect(await metric('pgfan_jobs')).toBe(0);
    const id = await submit({ sql: '' }, options);
    for (const query of ['after=-1', 'after=x', 'waitMs=1.5', 'wait=1']) {
      expect(await call('GET', `/v1/jobs/${id}/results?${query}`)).toMatchObject(
        problem(400, 'invalid_request'),
      );
    }
  });

  test('simultaneous repeats of an Idempotency-Key run once, and another body is refused', async () => {
    const { call, submit, wait, count } = await setUp();
    const options = { headers: { 'idempotency-key': 'once-only' } };
    const sql = 'insert into t values (1)';
    const ids = await Promise.all(Array.from({ length: 30 }, () => submit({ sql }, options)));
    expect(new Set(ids).size).toBe(1);
    await wait(ids);
    const post = (body: unknown) => call('POST', '/v1/jobs', body, options);
    expect((await post(`{ "sql": "${sql}",\n "targets": "*" }`)).body).toEqual({ id: ids[0], status: 'ok' });
    expect(await post({ targets: '*', sql: 'select 1' })).toMatchObject(problem(422, 'idempotency_mismatch'));
    expect(await count()).toBe(1);
  });

  test('bodies that differ only in digits past a double differ', async () => {
    const { call } = await setUp();
    const post = (number: string) =>
      call('POST', '/v1/jobs', `{"targets":"*","sql":"select $1::int8","params":[${number}]}`, {
        headers: { 'idempotency-key': 'k' },
      });
    expect((await post('9007199254740992')).status).toBe(202);
    expect((await post('9007199254740993')).status).toBe(422);
  });

  test('results come in finishing order as they arrive, the last with the final status', async () => {
    const { get, submit, gates } = await setUp(3);
    const id = await submit({
      perTarget: {
        t1: { sql: gates.sql(1) },
        t2: { sql: gates.sql(2) },
        t3: { sql: `${gates.sql(3)}; select 1/0` },
      },
    });
    await gates.reached(3);
    expect(await get(`${id}/results?waitMs=20`)).toEqual({ id, status: 'running', results: [], next: 0 });
    for (const [after, gate] of [3, 1, 2].entries()) {
      const page = get(`${id}/results?after=${after}`);
      await gates.open(gate);
      const status = after === 2 ? 'partial' : 'running';
      expect(await page).toMatchObject({ status, results: [{ target: `t${gate}` }], next: after + 1 });
    }
    expect((await get(`${id}/results?after=1`)).results).toMatchObject([{ rows: [[1]] }, { rows: [[2]] }]);
    expect(await get(`${id}/results?after=3`)).toMatchObject({ results: [], next: 3 });
  });

  test('notices are read while the job runs, whatever max is', async () => {
    const { get, submit, results, gates } = await setUp();
    const steps = [1, 2].map(
      (gate) => `perform pg_advisory_xact_lock_shared(${gate}); raise notice 'step\n${gate}';`,
    );
    const id = await submit({ sql: `do $$ begin ${steps.join(' ')} end $$`, notices: { max: 0 } });
    const first = get(`${id}/notices?waitMs=${LONG_WAIT_MS}`);
    await gates.open(1);
    const notice = { target: 't1', severity: 'NOTICE', code: '00000', message: 'step\n1' };
    expect(await first).toEqual({ notices: [notice], next: 1, omitted: 0, status: 'running' });
    await gates.open(2);
    expect(await results(id)).toMatchObject([{ notices: [], noticesOmitted: 2 }]);
    expect(await get(`${id}/notices?after=1`)).toMatchObject({ notices: [{ message: 'step\n2' }], next: 2 });
    expect(await get(`${id}/notices?after=2&waitMs=60000`)).toMatchObject({ notices: [], status: 'ok' });
  });

  test('the ring keeps the newest notices and counts the rest', async () => {
    const { get, finish } = await setUp();
    const id = await finish({
      sql: "do $$ begin for n in 0..2999 loop raise notice '% %', n, repeat('x', 1000); end loop; end $$",
    });
    const { notices, next, omitted } = await get(`${id}/notices`);
    expect(next).toBe(3000);
    expect(notices.length).toBeGreaterThan(900);
    expect(notices.length).toBeLessThan(1024);
    expect(notices.map(({ message }: any) => parseInt(message))).toEqual(
      Array.from({ length: 3000 - omitted }, (_, index) => omitted + index),
    );
    expect((await get(`${id}/notices?after=100`)).omitted).toBe(omitted - 100);
    expect(await get(`${id}/notices?after=2950`)).toMatchObject({ notices: notices.slice(-50), omitted: 0 });
  });

  test('a cancel interrupts what runs, starts nothing more, and keeps what finished', async () => {
    const { db, call, submit, gates, count, finish } = await setUp(3);
    const id = await submit({
      targets: '*',
      sql: `insert into t ${gates.sql()}`,
      perTarget: { t1: { sql: 'select 1' } },
      concurrency: 1,
    });
    await gates.reached();
    expect((await call('POST', `/v1/jobs/${id}/cancel`)).body).toMatchObject({
      status: 'canceled',
      targets: [{ status: 'ok' }, ...Array(2).fill({ status: 'canceled', safeToRetry: true })],
    });
    await gates.reached(0);
    await eventually(async () => expect(await activeQueries(db)).toEqual([]));
    expect(await count()).toBe(0);
    const finished = await finish({ sql: 'select 1' });
    expect((await call('POST', `/v1/jobs/${finished}/cancel`)).body.status).toBe('ok');
  });

  test('DELETE cancels and forgets, and wakes those who wait', async () => {
    const { call, submit, finish, wait, gates, metric, waiters } = await setUp();
    const [id, other] = [await submit({ sql: gates.sql() }), await submit({ sql: gates.sql() })];
    await gates.reached(2);
    const before = waiters(id);
    const waiting = wait([id, other], 'all');
    await eventually(() => expect(waiters(id)).toBe(before + 1));
    expect((await call('DELETE', `/v1/jobs/${id}`)).status).toBe(204);
    expect(await waiting).toEqual({ done: [], pending: [other], gone: [id] });
    await gates.reached(1);
    expect(await call('GET', `/v1/jobs/${id}`)).toMatchObject(problem(404, 'unknown_job'));

    for (const each of [other, await finish({ sql: 'select 1' })]) await call('DELETE', `/v1/jobs/${each}`);
    // Another connection can see a job's end in the journal before the job has the answer to that write.
    if (store !== 'memory') await eventually(async () => expect(await metric('pgfan_jobs')).toBe(0));
    for (const name of ['jobs', 'jobs_kept_bytes', 'answer_bytes', 'fanouts_running', 'queued_targets']) {
      expect(await metric(`pgfan_${name}`), name).toBe(0);
    }
  });

  test('retry runs only what is safe, once however often it is asked, and others by name', async () => {
    const { db, call, finish, results, count } = await setUp(3);
    const id = await finish({
      perTarget: {
        t1: { sql: 'insert into t values (1)' },
        t2: { sql: 'insert into later values (2)' },
        t3: { sql: 'begin; insert into t values (3); commit; table later' },
      },
    });
    await db.query('create table later (id int)');
    const retry = (job: string, body?: object) => call('POST', `/v1/jobs/${job}/retry`, body);
    const [first, again] = await Promise.all([retry(id), retry(id, {})]);
    expect(first.status).toBe(202);
    expect(again.body.id).toBe(first.body.id);
    expect(await results(first.body.id)).toMatchObject([{ target: 't2', status: 'ok' }]);
    expect(await retry(first.body.id)).toMatchObject(problem(409, 'nothing_to_retry'));
    expect(await retry(first.body.id, { targets: 't1' })).toMatchObject(problem(404, 'unknown_target'));

    const forced = (await retry(id, { targets: 't3' })).body.id;
    expect((await retry(id, { targets: ['t3'] })).body.id).toBe(forced);
    expect(await results(forced)).toMatchObject([{ target: 't3', status: 'ok' }]);
    expect(await count()).toBe(3);

    await call('DELETE', `/v1/jobs/${first.body.id}`);
    expect(await retry(id)).toMatchObject(problem(404, 'unknown_job'));
    expect(await db.query('table later')).toEqual([{ id: 2 }]);
  });

  test('a running job cannot be retried', async () => {
    const { call, submit, gates } = await setUp();
    const id = await submit({ sql: gates.sql() });
    expect(await call('POST', `/v1/jobs/${id}/retry`)).toMatchObject(problem(409, 'job_running'));
  });

  test('a retry reaches the databases of a list that has loaded since, except the excluded', async () => {
    const [db, other] = [await createDatabase(), await createDatabase()];
    const api = await serve({
      ...(await storeSettings()),
      connections: [{ name: 'tenant', dsn: db.dsn, discover: { sql: 'table tenants' } }],
    });
    const { finish, get, results } = jobsOf(api);
    const id = await finish({ sql: 'select current_database()::text', exclude: `tenant.${db.name}` });
    expect((await get(id)).targets).toEqual([{ target: 'tenant', status: 'error', safeToRetry: true }]);
    await db.query(`create table tenants as values ('${db.name}'), ('${other.name}')`);
    await eventually(async () => expect(await api.metric('pgfan_targets')).toBe(2));
    const retry = await api.call('POST', `/v1/jobs/${id}/retry`);
    expect(await results(retry.body.id)).toMatchObject([
      { target: `tenant.${other.name}`, rows: [[other.name]] },
    ]);
  });

  test('wait ends for any, for all, for one that is gone, or with its time', async () => {
    const { submit, wait, gates, waiters } = await setUp();
    const ids = await Promise.all([1, 2, 3].map((gate) => submit({ sql: gates.sql(gate) })));
    const [a, b, c] = ids as [string, string, string];
    expect(await wait(ids, 'any', 20)).toEqual({ done: [], pending: ids, gone: [] });
    expect(await wait([a, 'nope'], 'all', 60_000)).toEqual({ done: [], pending: [a], gone: ['nope'] });

    const before = waiters(a);
    const [any, all] = [wait(ids, 'any', 60_000), wait([...ids, a], 'all', 60_000)];
    await eventually(() => expect(waiters(a)).toBe(before + 2));
    await gates.open(2);
    expect(await any).toEqual({ done: [b], pending: [a, c], gone: [] });
    const rest = wait(ids, 'all', 60_000);
    await gates.open(1);
    await wait([a]);
    await gates.open(3);
    for (const answer of [all, rest]) expect(await answer).toEqual({ done: ids, pending: [], gone: [] });
  });

  test('waiters that hang up leave nothing behind, and the job runs on', async () => {
    const { open, submit, results, gates, waiters } = await setUp();
    const id = await submit({ sql: gates.sql() });
    const listeners = () => waiters(id);
    const before = listeners();
    const hangUp = new AbortController();
    const calls = Array.from({ length: 10 }).flatMap(() => [
      open(
        'POST',
        '/v1/jobs/wait',
        { ids: [id], waitMs: 60_000 },
        { signal: AbortSignal.any([hangUp.signal]) },
      ),
      ...['results', 'notices'].map((part) =>
        open('GET', `/v1/jobs/${id}/${part}?waitMs=60000`, undefined, {
          signal: AbortSignal.any([hangUp.signal]),
        }),
      ),
    ]);
    await eventually(() => expect(listeners()).toBe(before + 30));
    hangUp.abort();
    await Promise.allSettled(calls);
    await eventually(() => expect(listeners()).toBe(before));
    await gates.open();
    expect(await results(id)).toMatchObject([{ status: 'ok' }]);
  });

  test("jobs and keys are their token's alone", async () => {
    const tokens = ['ann', 'bob'].map((name) => ({ name, token: name.repeat(10), access: 'admin' }));
    const { url } = await setUp(1, { auth: { tokens } });
    const [ann, bob] = tokens.map(({ token }) => apiAt(url, { authorization: `Bearer ${token}` }));
    const options = { headers: { 'idempotency-key': 'k' } };
    const id = await jobsOf(ann!).finish({ sql: 'select 1' }, options);
    for (const route of ['GET ', 'GET /results', 'GET /notices', 'POST /cancel', 'POST /retry', 'DELETE ']) {
      const [method, path] = route.split(' ');
      expect(await bob!.call(method!, `/v1/jobs/${id}${path}`)).toMatchObject(problem(404, 'unknown_job'));
    }
    expect((await bob!.call('GET', '/v1/jobs')).body.jobs).toEqual([]);
    expect((await jobsOf(bob!).wait([id])).gone).toEqual([id]);
    expect(await jobsOf(bob!).submit({ sql: 'select 1' }, options)).not.toBe(id);
  });

  test('the list is filtered by label, status and time, and its total counts past the limit', async () => {
    const { call, finish, get } = await setUp();
    const label = 'é\u0000 "x"';
    const ids = [await finish({ sql: 'select 1/0', label })];
    const { createdAt } = await get(ids[0]!);
    await eventually(() => expect(Date.now()).toBeGreaterThan(Date.parse(createdAt) + 2));
    ids.unshift(await finish({ sql: 'select 1', label }));
    ids.unshift(await finish({ sql: 'select 1', label: 'other' }));
    const between = (await get(ids[1]!)).createdAt;
    const list = async (query: Record<string, string>) => {
      const { jobs, total } = (await call('GET', `/v1/jobs?${new URLSearchParams(query)}`)).body;
      return { ids: jobs.map(({ id }: any) => id), total };
    };
    expect(await list({ label })).toEqual({ ids: ids.slice(1), total: 2 });
    expect(await list({ label, status: 'ok' })).toEqual({ ids: [ids[1]], total: 1 });
    expect(await list({ status: 'ok', limit: '1' })).toEqual({ ids: [ids[0]], total: 2 });
    expect(await list({ since: between })).toEqual({ ids: ids.slice(0, 2), total: 2 });
    expect(await list({ until: between, summary: 'true' })).toEqual({ ids: [ids[2]], total: 1 });
    expect((await call('GET', '/v1/jobs?summary=true&status=error')).body.jobs).toMatchObject([
      { label, counts: { error: 1 } },
    ]);
    await call('DELETE', `/v1/jobs/${ids[0]}`);
    expect(await list({})).toEqual({ ids: ids.slice(1), total: 2 });
    expect(await call('GET', '/v1/jobs?since=2026-02-30')).toMatchObject(problem(400, 'invalid_request'));
    expect(await call('GET', '/v1/jobs/a%00b')).toMatchObject(problem(404, 'unknown_job'));
  });

  test('a job gives the start of its SQL on request, without a password', async () => {
    const { call, finish, get } = await setUp();
    const id = await finish({ sql: "alter role nobody password 'hunter2'" });
    const sql = 'alter role nobody password ***';
    expect(await get(id)).not.toHaveProperty('sql');
    expect(await get(`${id}?sql=true`)).toMatchObject({ sql });
    for (const query of ['sql=true', 'sql=true&summary=true'])
      expect((await call('GET', `/v1/jobs?${query}`)).body.jobs).toMatchObject([{ sql }]);
  });
});

test('without a journal, a drain takes no new job, and lets running and queued ones finish', async () => {
  const { call, submit, gates, count, service } = await setUpWith(2, {});
  await submit({ sql: `insert into t ${gates.sql()}`, concurrency: 1 });
  await gates.reached();
  const closed = service.close(LONG_WAIT_MS);
  expect(await call('POST', '/v1/jobs', { targets: '*', sql: '' })).toMatchObject(
    problem(503, 'shutting_down'),
  );
  await gates.open();
  await closed;
  expect(await count()).toBe(2);
});
