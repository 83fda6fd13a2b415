import { beforeEach, expect, onTestFinished, test } from 'vitest';
import { createClient } from '../../src/index.js';
import { eventsOf } from '../support/api.js';
import { startFaultProxy } from '../support/fault-proxy.js';
import { gatesIn, jobsOf, problem } from '../support/jobs.js';
import { newJournal, queryJournal } from '../support/journal.js';
import { sharedPostgres } from '../support/postgres.js';
import { eventually } from '../support/service.js';
import { HAPROXY, startBalanced } from './balancer.js';

beforeEach(({ skip }) => skip(!HAPROXY, 'haproxy is not installed'));

const SELECT = { targets: 'main', sql: 'select 1' };
const SLEEP = { targets: 'main', sql: 'select pg_sleep(600)' };

const on = (instance: string) => ({ headers: { 'pgfan-instance': instance } });
const insert = (n: number) => ({ targets: 'main', sql: `insert into writes values (${n})` });

/** `link` is the way from replica a to the journal. */
async function start() {
  const journal = await newJournal({ takeoverMs: 2000 });
  const link = await startFaultProxy(sharedPostgres());
  onTestFinished(() => link.close());
  const dsn = link.dsn(journal.dsn.split('/').at(-1));
  const balanced = await startBalanced('haproxy-journal.cfg', (instance) => ({
    journal: instance === 'a' ? { ...journal, dsn } : journal,
  }));
  return { ...balanced, ...jobsOf(balanced), journal, link };
}

test.each(['SIGKILL', 'SIGTERM'] as const)(
  'after %s of a replica, jobs get no 503, reads no error, and each write is applied once',
  async (signal) => {
    const { a, url, call, submit, wait, results, database } = await start();
    const gates = await gatesIn(database);
    const running = await submit({ sql: [gates.sql(), insert(-1).sql] }, on('a'));
    const endless = await submit(SLEEP, on('a'));
    await gates.reached();
    const waiting = call('POST', '/v1/jobs/wait', { ids: [running], waitMs: 1500 }, on('a'));

    const ids: string[] = [];
    let [next, last] = [0, Infinity];
    const callers = Array.from({ length: 4 }, async () => {
      while (next < last) {
        const n = next++;
        const post = () => call('POST', '/v1/jobs', insert(n), { headers: { 'idempotency-key': `${n}` } });
        let answer = await post();
        if (answer.status === 502) answer = await post();
        expect(answer.status, answer.text).toBe(202);
        const { id } = answer.body;
        ids.push(id);
        for (const path of [`/${id}`, `/${running}/results?waitMs=0`, '?limit=1'])
          expect(await call('GET', `/v1/jobs${path}`)).toMatchObject({ status: 200 });
      }
    });
    const load = Promise.all(callers);
    await Promise.race([load, eventually(() => expect(ids.length).toBeGreaterThan(20))]);
    a.child.kill(signal);
    await a.exited;
    last = next + 20;
    await load;
    expect(new Set(ids.map((id) => id[0]))).toEqual(new Set(['a', 'b']));
    expect(await waiting).toMatchObject({ status: 200, body: { pending: [running] } });

    const { activity } = createClient({ url });
    expect(JSON.stringify(await activity.list({ id: endless }))).toContain(endless);
    await activity.cancel(endless);
    await gates.open();
    expect(await results(running)).toMatchObject([{ status: 'ok' }]);
    expect(await results(endless)).toMatchObject([{ status: 'canceled' }]);
    expect((await wait(ids)).done).toHaveLength(last);
    const written = (await database.query('select n from writes order by n')).map(({ n }) => n);
    expect(written).toEqual(Array.from({ length: last + 1 }, (_, index) => index - 1));
  },
  60_000,
);

test('a submission that may have been recorded is not sent again', async () => {
  const { a, call, link, journal, wait, database } = await start();
  const count = async () => (await queryJournal(journal, 'select id from jobs')).map(({ id }) => id);
  // A deferred trigger holds the submission in its COMMIT, which goes on without the replica.
  const gates = await gatesIn({ ...database, dsn: journal.dsn });
  await queryJournal(
    journal,
    `create function hold() returns trigger language plpgsql as 'begin perform pg_advisory_xact_lock_shared(1); return null; end';
    create constraint trigger hold after insert on jobs initially deferred for each row execute function hold()`,
  );
  const cutOff = call('POST', '/v1/jobs', insert(1), on('a'));
  await gates.reached();
  link.stall('toServer');
  a.child.kill('SIGKILL');
  await a.exited;
  await gates.open();
  expect(await cutOff).toMatchObject(problem(502, 'connection_lost'));
  await eventually(async () => expect(await count()).toHaveLength(1));
  await wait(await count());
  expect(await database.query('select n from writes')).toEqual([{ n: 1 }]);
});

test('sessions and queries go by their ids, and jobs avoid a replica that has lost the journal', async () => {
  const { a, b, url, call, query, openStream, submit, link, markedDown, database } = await start();
  for (const [instance, other] of ['ab', 'ba']) {
    const reached = { headers: { 'pgfan-instance': instance } };
    const session = (await call('POST', '/v1/sessions', { targets: 'main' }, on(instance))).body.id;
    const inSession = { session, sql: 'select 1' };
    expect(await call('POST', '/v1/query', inSession, on(other))).toMatchObject({ status: 200, ...reached });
    expect(await call('POST', '/v1/jobs', inSession, on(other))).toMatchObject({ status: 202, ...reached });
    const large = { sql: `select 1 -- ${'x'.repeat(300_000)}`, session };
    expect(await call('POST', '/v1/jobs', large, on(instance))).toMatchObject({ status: 202, ...reached });
    expect(await call('DELETE', `/v1/sessions/${session}`, undefined, on(other))).toMatchObject(reached);
  }
  for (const route of ['queries', 'activity', 'queries', 'activity']) {
    const events = eventsOf(await openStream(SLEEP));
    const { id } = (await events.next()).value;
    expect(JSON.stringify(await createClient({ url }).activity.list({ id }))).toContain(id);
    const astray = on(id[0] === 'a' ? 'b' : 'a');
    expect((await call('POST', `/v1/${route}/${id}/cancel`, undefined, astray)).status).toBe(204);
    const rest = [];
    for await (const event of events) rest.push(event);
    expect(rest.slice(-2)).toMatchObject([{ status: 'canceled' }, { type: 'end' }]);
  }
  expect(await call('GET', '/v1/jobs/c-x')).toMatchObject(problem(404, 'unknown_job'));

  const job = await submit(SELECT, on('a'));
  await link.close();
  for (let i = 0; i < 4; i++) expect((await call('GET', `/v1/jobs/${job}`)).status).toBe(200);
  await markedDown('job_replica/a');
  for (let i = 0; i < 4; i++) expect(await submit(SELECT)).toMatch(/^b-/);
  expect((await query(SELECT, on('a'))).id).toMatch(/^a-/);

  // With one replica cut off and the other draining, no replica is fit for jobs, and yet one answers.
  const session = (await call('POST', '/v1/sessions', { targets: 'main' }, on('b'))).body.id;
  await query({ session, sql: 'begin; insert into writes values (1)' });
  b.child.kill('SIGTERM');
  await markedDown('job_replica/b');
  for (let i = 0; i < 4; i++) expect((await call('GET', `/v1/jobs/${job}`)).status).toBe(200);
  expect((await query({ session, sql: 'commit' })).status).toBe('ok');
  expect(await database.query('select n from writes')).toEqual([{ n: 1 }]);
  await markedDown('replica_b/b');
  expect(await call('POST', '/v1/jobs', SELECT)).toMatchObject(problem(503, 'journal_unavailable'));
  a.child.kill('SIGKILL');
  await markedDown('replica_a/a');
  expect(await call('POST', '/v1/jobs', SELECT)).toMatchObject(problem(503, 'unreachable'));
}, 60_000);
