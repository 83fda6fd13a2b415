import pg from 'pg';
import { expect, onTestFinished, test, vi } from 'vitest';
import { problem } from '../../support/jobs.js';
import { newJournal, queryJournal, serveReplica, type Journal } from '../../support/journal.js';
import { createDatabase } from '../../support/postgres.js';
import { copies, eventually } from '../../support/service.js';

const db = await createDatabase();
const SECONDLY = '* * * * * *';
const YEARLY = '0 0 1 1 *';
const schedule = (name: string, cron: string, sql = 'select 1') => ({
  name,
  cron,
  request: { targets: '*', sql },
});

async function replicaOf(journal: Journal, schedules: object[]) {
  const replica = await serveReplica(journal, { connections: copies(1, db.dsn), schedules });
  const spies = [vi.spyOn(replica.service.log, 'info'), vi.spyOn(replica.service.log, 'warn')];
  return {
    ...replica,
    list: async () => (await replica.call('GET', '/v1/schedules')).body.schedules,
    /** The log's lines for the times that it fired or skipped. */
    settled: (): any[] =>
      spies.flatMap(({ mock }) => mock.calls.map(([line]: any) => line)).filter(({ dueAt }) => dueAt),
  };
}

const labelsIn = async (journal: Journal) =>
  (await queryJournal(journal, 'select label::json from jobs order by created_at')).map(({ label }) => label);

test("replicas settle each time once between them, by the journal's clock", async () => {
  vi.useFakeTimers({ toFake: ['Date'], now: Date.now() + 400 * 864e5, shouldAdvanceTime: true });
  onTestFinished(() => void vi.useRealTimers());
  const journal = await newJournal();
  const schedules = [...['a', 'b', 'c', 'd'].map((name) => schedule(name, SECONDLY)), schedule('no', YEARLY)];
  const replicas = await Promise.all([1, 2, 3].map(() => replicaOf(journal, schedules)));
  const settled = () => replicas.flatMap((replica) => replica.settled());
  await eventually(() => expect(settled().length).toBeGreaterThanOrEqual(12));
  await Promise.all(replicas.map(({ service }) => service.close(5000)));

  const keys = settled().map(({ schedule, dueAt }) => `${schedule} ${dueAt}`);
  expect(keys).toEqual([...new Set(keys)]);
  const jobs = await queryJournal(journal, 'select id, created_at, label::json from jobs');
  expect(new Set(jobs.map(({ label }) => label))).toEqual(new Set('abcd'));
  for (const { queryId, dueAt } of settled().filter(({ queryId }) => queryId))
    expect(+jobs.find(({ id }) => id === queryId).created_at).toBeGreaterThanOrEqual(Date.parse(dueAt));
});

test('after a long stop the latest time runs, but not for a new, changed or returned schedule', async () => {
  const journal = await newJournal();
  const [kept, changed, returned, added] = ['kept', 'changed', 'returned', 'added'].map((name) =>
    schedule(name, YEARLY),
  );
  for (const schedules of [
    [kept, changed, returned],
    [kept, changed],
  ]) {
    const { list, service } = await replicaOf(journal, schedules);
    await list();
    await service.close(0);
  }
  await queryJournal(journal, `update schedules set defined_at = defined_at - interval '3 years'`);

  const schedules = [schedule('changed', YEARLY, 'select 2'), returned, added, kept];
  const replica = await replicaOf(journal, schedules);
  await eventually(async () => expect((await replica.list())[3].lastJob?.status).toBe('ok'));
  expect(await labelsIn(journal)).toEqual(['kept']);
  expect(
    await queryJournal(
      journal,
      `select name from schedules where settled_at = date_trunc('year', now(), 'UTC')`,
    ),
  ).toEqual([{ name: 'kept' }]);
  expect(await replica.metric('pgfan_schedule_times_missed_total', 'superseded')).toBe(2);
  await replica.service.close(0);

  const next = await replicaOf(journal, [...schedules, schedule('witness', SECONDLY)]);
  await eventually(() => expect(next.settled()).not.toEqual([]));
  expect((await labelsIn(journal)).filter((label) => label !== 'witness')).toEqual(['kept']);
  expect((await next.list())[3].lastJob.status).toBe('ok');
});

test('of the times that pass while the journal is down, the latest is settled when it is back', async () => {
  const journal = await newJournal();
  const replica = await replicaOf(journal, [schedule('a', SECONDLY)]);
  await replica.list();
  replica.link.stall();
  await eventually(async () => expect(await replica.metric('pgfan_journal_up')).toBe(0));
  const downAt = Date.now();
  expect(await replica.call('GET', '/v1/schedules')).toMatchObject(problem(503, 'journal_unavailable'));
  expect(await replica.call('POST', '/v1/schedules/a/run')).toMatchObject(
    problem(503, 'journal_unavailable'),
  );
  const second = Math.ceil(downAt / 1000) * 1000 + 1000;
  await eventually(() => expect(Date.now()).toBeGreaterThan(second));
  replica.link.heal();

  const sinceOutage = () =>
    replica
      .settled()
      .map(({ dueAt }) => Date.parse(dueAt))
      .filter((time) => time > downAt);
  await eventually(() => expect(sinceOutage()).not.toEqual([]));
  expect(Math.min(...sinceOutage())).toBeGreaterThanOrEqual(second);
  expect(await replica.metric('pgfan_schedule_times_missed_total', 'superseded')).toBeGreaterThan(0);
  expect(await replica.metric('pgfan_schedule_times_missed_total', 'refused')).toBe(0);
});

test('a schedule that a frozen replica has locked holds up no other, and fires once the lock is gone', async () => {
  const journal = await newJournal();
  const replica = await replicaOf(journal, [schedule('locked', SECONDLY), schedule('free', SECONDLY)]);
  await replica.list();
  const frozen = new pg.Client(journal.dsn);
  await frozen.connect();
  onTestFinished(() => frozen.end());
  await frozen.query(`begin; select from ${journal.schema}.schedules where name = 'locked' for update`);
  const lockedAt = Date.now();
  const names = () =>
    replica.settled().flatMap(({ schedule, dueAt }) => (Date.parse(dueAt) > lockedAt ? schedule : []));
  await eventually(() => expect(names()).toContain('free'));
  expect(names()).not.toContain('locked');
  await frozen.query('rollback');
  await eventually(() => expect(names()).toContain('locked'));
});

test('a journal that has forgotten a schedule fires none of its past times again', async () => {
  const journal = await newJournal();
  const first = await replicaOf(journal, [schedule('a', YEARLY)]);
  await first.list();
  await first.service.close(0);
  await queryJournal(journal, `update schedules set defined_at = defined_at - interval '1 year'`);
  const replica = await replicaOf(journal, [schedule('a', YEARLY), schedule('witness', SECONDLY)]);
  await eventually(async () => expect((await replica.list())[0].lastJob?.status).toBe('ok'));

  await queryJournal(journal, 'delete from schedules');
  await eventually(async () => expect((await replica.list())[1].lastJob).toBeDefined());
  expect((await labelsIn(journal)).filter((label) => label === 'a')).toEqual(['a']);
});
