import { beforeEach, expect, test } from 'vitest';
import { createClient } from '../../src/index.js';
import { eventsOf } from '../support/api.js';
import { eventually } from '../support/service.js';
import { HAPROXY, startBalanced } from './balancer.js';

beforeEach(({ skip }) => skip(!HAPROXY, 'haproxy is not installed'));

const INSTANCES = ['a', 'b'];
const SELECT = { targets: 'main', sql: 'select 1' };
const SLEEP = { targets: 'main', sql: 'select pg_sleep(600)' };
/** Larger than HAProxy's buffer. */
const LARGE_SQL = `select 1 -- ${'x'.repeat(300_000)}`;

const on = (instance: string) => ({ headers: { 'pgfan-instance': instance } });
const keyed = (key: string) => ({ headers: { 'idempotency-key': key } });
const otherThan = (instance: string) => (instance === 'a' ? 'b' : 'a');
const problem = (status: number, code: string, detail = '') => ({
  status,
  headers: { 'content-type': 'application/problem+json' },
  body: { status, code, detail: expect.stringContaining(detail) },
});

test('an id in a path or a body leads to its replica, and text that looks like one does not', async () => {
  const { call, url } = await startBalanced();
  for (const instance of INSTANCES) {
    const reached = { headers: { 'pgfan-instance': instance } };
    // The header names the wrong replica, so only the id can explain a right one.
    const astray = on(otherThan(instance));
    const job = (await call('POST', '/v1/jobs', SELECT, on(instance))).body.id;
    const session = (await call('POST', '/v1/sessions', { targets: 'main' }, on(instance))).body.id;
    expect([job[0], session[0]]).toEqual([instance, instance]);

    expect((await call('POST', '/v1/jobs/wait', { mode: 'all', ids: [job, job] }, astray)).body.done).toEqual(
      [job],
    );
    for (const path of [`/v1/jobs/${job}`, `/v1/jobs/${job}/results?after=0`, `/v1/sessions/${session}`])
      expect(await call('GET', path, undefined, astray)).toMatchObject({ status: 200, ...reached });

    const decoy = `${otherThan(instance)}-decoy`;
    const decoys = {
      sql: `select $1::jsonb, $2::jsonb /* é \\ "session": "${decoy}" */`,
      params: [{ session: decoy }, [{ ids: [decoy] }, 1e300, null]],
      label: 'session',
    };
    expect(await call('POST', '/v1/query', { ...decoys, session }, astray)).toMatchObject({
      body: { status: 'ok' },
      ...reached,
    });
    expect(await call('POST', '/v1/query', { ...decoys, targets: 'main' }, on(instance))).toMatchObject({
      body: { status: 'ok' },
      ...reached,
    });

    const large = [
      await call('POST', '/v1/query', { session, sql: LARGE_SQL }, astray),
      await call('POST', '/v1/query', { sql: LARGE_SQL, session }, on(instance)),
    ];
    for (const answer of large) expect(answer).toMatchObject({ body: { status: 'ok' }, ...reached });
    const client = createClient({ url });
    for (let i = 0; i < 4; i++) expect((await client.query({ sql: LARGE_SQL, session })).status).toBe('ok');

    expect(await call('POST', '/v1/jobs', { sql: 'select 1', session }, astray)).toMatchObject({
      status: 202,
      ...reached,
    });
  }
  expect((await call('POST', '/v1/query', { ...SELECT, sql: LARGE_SQL })).body.status).toBe('ok');
});

test('what one replica would answer wrongly is refused, with the way out', async () => {
  const { call } = await startBalanced();
  const session = (await call('POST', '/v1/sessions', { targets: 'main' }, on('a'))).body.id;
  // New work takes turns, so some of these meet the wrong replica.
  const hidden = [];
  for (let i = 0; i < 4; i++) hidden.push(await call('POST', '/v1/query', { sql: LARGE_SQL, session }));
  const refused = hidden.filter(({ status }) => status !== 200);
  expect(refused).not.toEqual([]);
  for (const answer of refused)
    expect(answer).toMatchObject(problem(400, 'invalid_request', 'Pgfan-Instance'));

  expect(await call('POST', '/v1/query', { sql: '', session: 'a-x' })).toMatchObject(
    problem(404, 'unknown_session'),
  );
  expect(await call('POST', '/v1/query', { ...SELECT, targets: 'x' })).toMatchObject(
    problem(404, 'unknown_target'),
  );
  expect(await call('GET', '/v1/jobs/c-x')).toMatchObject(problem(404, 'not_found', 'names no replica'));
  expect(await call('POST', '/v1/jobs/wait', { ids: ['a-x', 'a-b-y', 'b-z'] })).toMatchObject(
    problem(400, 'invalid_request', 'several replicas'),
  );

  const path = '/v1/connections/main';
  const quiet = { notices: { log: 'off' } };
  expect(await call('PATCH', path, quiet)).toMatchObject(problem(400, 'invalid_request', 'Pgfan-Instance'));
  await call('PATCH', path, quiet, on('b'));
  expect((await call('GET', path, undefined, on('a'))).body.notices.log).toBe('notice');
  expect((await call('GET', path, undefined, on('b'))).body.notices.log).toBe('off');
});

test("the client waits for several replicas' jobs at once", async () => {
  const { call, url } = await startBalanced();
  const { jobs } = createClient({ url });
  const submit = async (body: object, instance: string) =>
    (await call('POST', '/v1/jobs', body, on(instance))).body.id;
  const ids = [await submit(SLEEP, 'a'), await submit(SLEEP, 'b'), await submit(SLEEP, 'a')];
  const [first, second, third] = ids;
  expect(await jobs.wait(ids, { waitMs: 1 })).toEqual({ done: [], pending: ids, gone: [] });
  expect(await jobs.wait([first, 'b-x'])).toEqual({ done: [], pending: [first], gone: ['b-x'] });
  await expect(jobs.wait(ids, { signal: AbortSignal.timeout(20) })).rejects.toMatchObject({
    name: 'TimeoutError',
  });

  const [any, all] = [jobs.wait(ids), jobs.wait(ids, { mode: 'all' })];
  await jobs.cancel(second);
  expect(await any).toEqual({ done: [second], pending: [first, third], gone: [] });
  await Promise.all([jobs.cancel(first), jobs.cancel(third)]);
  expect(await all).toEqual({ done: ids, pending: [], gone: [] });
});

test('hang-ups and cancels reach the server, and a draining replica finishes its sessions', async () => {
  const { a, url, call, query, openStream, sleepers, markedDown, database } = await startBalanced();
  const caller = new AbortController();
  const abandoned = query(SLEEP, { signal: caller.signal }).catch(() => 'hung up');
  const stream = await openStream(SLEEP);
  await sleepers(2);
  caller.abort();
  stream.destroy();
  expect(await abandoned).toBe('hung up');
  await sleepers(0);

  const events = eventsOf(await openStream(SLEEP));
  const { id } = (await events.next()).value;
  const { activity } = createClient({ url });
  for (let i = 0; i < 4; i++) expect(JSON.stringify(await activity.list({ id }))).toContain(id);
  expect((await call('POST', `/v1/queries/${id}/cancel`, undefined, on(otherThan(id[0])))).status).toBe(204);
  const rest = [];
  for await (const event of events) rest.push(event);
  expect(rest.slice(-2)).toMatchObject([{ status: 'canceled' }, { type: 'end' }]);

  const session = (await call('POST', '/v1/sessions', { targets: 'main' }, on('a'))).body.id;
  await query({ session, sql: 'begin; insert into writes values (1)' });
  a.child.kill('SIGTERM');
  await markedDown('any_replica/a');
  for (let i = 0; i < 4; i++) expect((await query(SELECT)).id).toMatch(/^b-/);
  expect((await query({ session, sql: 'commit' })).status).toBe('ok');
  expect(await database.query('select n from writes')).toEqual([{ n: 1 }]);
});

test('when a replica is killed under load, the other goes on and no write is applied twice', async () => {
  const { a, call, query, sleepers, markedDown, database } = await startBalanced();
  const insert = (n: number) => ({ targets: 'main', sql: `insert into writes values (${n})` });

  const keyedJobs = [];
  for (let n = -1; n >= -12; n--) {
    const submit = () => call('POST', '/v1/jobs', insert(n), keyed(`key, ${n}`));
    const ids = (await Promise.all([submit(), submit(), submit()])).map(({ body }) => body.id);
    expect(new Set(ids).size).toBe(1);
    await call('POST', '/v1/jobs/wait', { ids });
    keyedJobs.push({ n, id: ids[0], submit });
  }
  expect(new Set(keyedJobs.map(({ id }) => id[0]))).toEqual(new Set(INSTANCES));

  const open = async (instance: string) =>
    (await call('POST', '/v1/sessions', { targets: 'main' }, on(instance))).body.id;
  const [lostSession, session] = [await open('a'), await open('b')];
  await query({ session, sql: 'begin; select pg_advisory_xact_lock(1); insert into writes values (-100)' });
  const blocked = { targets: 'main', sql: 'select pg_advisory_xact_lock(1)' };
  const job = (await call('POST', '/v1/jobs', blocked, on('b'))).body.id;

  // It has committed when its replica dies, so sending it again would show.
  const committed = { targets: 'main', sql: [insert(-200).sql, 'select pg_sleep(60)'], transaction: false };
  const cutOff = call('POST', '/v1/query', committed, on('a'));
  await sleepers(1);

  const outcomes = new Map<number, number>();
  let [next, last] = [0, 5000];
  const writers = Array.from({ length: 4 }, async () => {
    while (next < last) {
      const n = next++;
      const { status, body } = await call('POST', '/v1/query', insert(n));
      if (status === 200) expect(body.status).toBe('ok');
      outcomes.set(n, status);
    }
  });
  await eventually(() => expect(outcomes.size).toBeGreaterThan(50));
  a.child.kill('SIGKILL');
  await a.exited;
  const firstAfterKill = next;
  last = next + 100;
  await Promise.all(writers);

  expect(await cutOff).toMatchObject(problem(502, 'connection_lost', 'may have run'));
  const failed = [...outcomes].filter(([, status]) => status !== 200);
  expect(failed.filter(([n, status]) => n >= firstAfterKill || status !== 502)).toEqual([]);

  const expectDown = (answer: unknown) => {
    expect(answer).toMatchObject(problem(503, 'unreachable'));
    expect(answer).toMatchObject({ headers: { 'retry-after': '1' } });
  };
  expectDown(await call('POST', '/v1/query', { session: lostSession, sql: 'select 1' }));
  await markedDown('replica_a/a');
  for (const { id, submit } of keyedJobs) {
    const answers = [await submit(), await call('GET', `/v1/jobs/${id}`)];
    if (id.startsWith('a-')) answers.forEach(expectDown);
    else expect(answers.map(({ body }) => body.id)).toEqual([id, id]);
  }

  expect((await query({ session, sql: 'commit' })).status).toBe('ok');
  expect((await call('GET', `/v1/jobs/${job}/results`)).body.results).toMatchObject([{ status: 'ok' }]);
  expect((await call('POST', '/v1/jobs', SELECT)).body.id).toMatch(/^b-/);

  const written = (await database.query('select n from writes')).map(({ n }) => n);
  expect(written).toHaveLength(new Set(written).size);
  const acknowledged = [...outcomes].filter(([, status]) => status === 200).map(([n]) => n);
  expect(written).toEqual(
    expect.arrayContaining([...acknowledged, ...keyedJobs.map(({ n }) => n), -100, -200]),
  );
}, 60_000);
