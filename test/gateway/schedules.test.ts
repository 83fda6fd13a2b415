// What holds for schedules with and without a journal.
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { loadConfig } from '../../src/config/load.js';
import { createClient, createGateway } from '../../src/index.js';
import { gatesIn } from '../support/jobs.js';
import { newJournal, queryJournal } from '../support/journal.js';
import { createDatabase } from '../support/postgres.js';
import { copies, eventually, serve } from '../support/service.js';

const db = await createDatabase('create table t (n numeric)');
const connections = copies(2, db.dsn);

const SECONDLY = '* * * * * *';
const RARELY = '0 0 29 2 *';
const schedule = (name: string, cron: string, request: object = {}, as?: string) => ({
  name,
  cron,
  as,
  request: { targets: 't1', sql: 'select 1', ...request },
});
const token = (name: string, access: string, targets = ['*']) => ({ name, token: name, access, targets });

async function start(document: object) {
  const api = await serve({ connections, ...document });
  const clientOf = (token?: string) => createClient({ url: api.url, token });
  const reload = (changes: object) =>
    api.service.gateway.reconfigure(
      loadConfig({ document: { connections, ...document, ...changes }, env: {} }),
    );
  const missed = (reason: string) => api.metric('pgfan_schedule_times_missed_total', reason);
  return { ...api, client: clientOf(), clientOf, reload, missed };
}

describe.each(['memory', 'journal'])('in %s', (store) => {
  const serveSchedules = async (document: object) =>
    start({ journal: store === 'journal' ? await newJournal() : undefined, ...document });

  test('a time starts a job, and a refused one is counted and shown without holding up the others', async () => {
    const { client, missed, metric, service } = await serveSchedules({
      schedules: [
        schedule('wrong', SECONDLY, { targets: 'nope' }),
        schedule('big', SECONDLY, { sql: 'select $1::numeric', params: [12345678901234567890123n] }),
        schedule('rare', RARELY),
      ],
    });
    const logged = vi.spyOn(service.log, 'error');
    const [wrong, big, rare] = await eventually(async () => {
      const { schedules } = await client.schedules.list();
      expect(schedules[1].lastJob?.status).toBe('ok');
      return schedules;
    });
    expect(await client.jobs.get(big.lastJob!.id)).toMatchObject({ label: 'big' });
    expect((await client.jobs.results(big.lastJob!.id)).results[0].rows).toEqual([
      ['12345678901234567890123'],
    ]);
    expect(wrong.lastJob).toBeUndefined();
    expect(wrong.lastMiss).toMatchObject({ reason: 'refused', code: 'unknown_target' });
    expect(logged).toHaveBeenCalledWith(expect.objectContaining({ schedule: 'wrong' }), 'schedule refused');
    expect(rare).toEqual({
      name: 'rare',
      cron: RARELY,
      timezone: 'UTC',
      nextAt: expect.stringMatching(/-02-29T00:00:00.000Z$/),
    });
    expect(await missed('refused')).toBeGreaterThan(0);
    expect(await metric('pgfan_schedule_times_fired_total')).toBeGreaterThan(0);
  });

  test('while its last job runs, a schedule starts no other, even after a change', async () => {
    const gates = await gatesIn(db);
    const { client, missed, reload } = await serveSchedules({
      schedules: [schedule('slow', RARELY, { sql: gates.sql() })],
    });
    const runs = await Promise.allSettled([1, 2, 3].map(() => client.schedules.run('slow')));
    expect(runs.flatMap((run) => (run.status === 'rejected' ? run.reason.code : []))).toEqual([
      'job_running',
      'job_running',
    ]);
    await gates.reached();
    reload({ schedules: [schedule('slow', SECONDLY)] });
    await eventually(async () => expect(await missed('skipped')).toBeGreaterThan(0));
    const [{ lastJob, lastMiss }] = (await client.schedules.list()).schedules;
    expect(lastJob!.status).toBe('running');
    expect(lastMiss).toMatchObject({ reason: 'skipped', detail: expect.stringContaining(lastJob!.id) });
    expect((await client.jobs.list()).total).toBe(1);

    await gates.open();
    await eventually(async () => expect((await client.jobs.list()).total).toBeGreaterThan(1));
    reload({ schedules: [] });
    expect(await client.schedules.list()).toEqual({ schedules: [] });
  });

  test("a schedule is its token's, runs with that token's present rights, and admins oversee it", async () => {
    const others = [token('other', 'write'), token('root', 'admin'), token('local', 'admin', ['t2'])];
    const { clientOf, reload, service } = await serveSchedules({
      auth: { tokens: [token('owner', 'write'), ...others] },
      schedules: [
        schedule('one', RARELY, { sql: 'insert into t values (1)' }, 'owner'),
        schedule('two', RARELY, { targets: 't2' }, 'owner'),
      ],
    });
    const logged = vi.spyOn(service.log, 'info');
    const namesFor = async (name: string, all = false) =>
      (await clientOf(name).schedules.list({ all })).schedules.map((each) => each.name);
    expect(await namesFor('owner')).toEqual(['one', 'two']);
    expect(await namesFor('root')).toEqual([]);
    expect(await namesFor('root', true)).toEqual(['one', 'two']);
    expect(await namesFor('local', true)).toEqual(['two']);
    await expect(namesFor('other', true)).rejects.toMatchObject({ code: 'forbidden' });
    const unknown = { status: 404, code: 'unknown_schedule' };
    await expect(clientOf('other').schedules.run('one')).rejects.toMatchObject(unknown);
    await expect(clientOf('local').schedules.run('one', { all: true })).rejects.toMatchObject(unknown);

    const resultOfRun = async () => {
      const { id } = await clientOf('root').schedules.run('one', { all: true });
      await clientOf('owner').jobs.wait(id);
      return (await clientOf('owner').jobs.results(id)).results[0];
    };
    expect(await resultOfRun()).toMatchObject({ status: 'ok' });
    expect(logged).toHaveBeenCalledWith(
      expect.objectContaining({ audit: 'schedule', caller: 'root', schedule: 'one', owner: 'owner' }),
      expect.anything(),
    );
    reload({ auth: { tokens: [token('owner', 'read'), ...others] } });
    expect(await resultOfRun()).toMatchObject({ error: { code: '25006' } });
  });

  test('a time that meets a full queue is refused, and so is a run', async () => {
    const { client } = await serveSchedules({
      limits: { queuedTargets: 1 },
      schedules: [schedule('wide', SECONDLY, { targets: '*' })],
    });
    await expect(client.schedules.run('wide')).rejects.toMatchObject({ status: 429 });
    await eventually(async () =>
      expect((await client.schedules.list()).schedules[0].lastMiss).toMatchObject({ code: 'queue_full' }),
    );
    expect((await client.jobs.list()).total).toBe(0);
  });

  test('the first job waits for discovery', async () => {
    const gates = await gatesIn(db);
    const discover = { sql: `select current_database() from (${gates.sql()}) gate` };
    const { client, missed } = await serveSchedules({
      connections: [{ name: 'found', dsn: db.dsn, discover }],
      schedules: [schedule('all', SECONDLY, { targets: '*' })],
    });
    const nextAt = async () => (await client.schedules.list()).schedules[0].nextAt;
    const first = await nextAt();
    await eventually(async () => expect(await nextAt()).not.toBe(first));
    await gates.open();
    await eventually(async () =>
      expect((await client.jobs.list()).jobs.at(-1)?.targets).toMatchObject([{ status: 'ok' }]),
    );
    expect(await missed('refused')).toBe(0);
  });
});

test('a time that is months away fires then and no sooner, and only the latest after a jump of the clock', async () => {
  vi.useFakeTimers({ toFake: ['Date'], now: Date.parse('2030-01-02T00:00Z'), shouldAdvanceTime: true });
  onTestFinished(() => void vi.useRealTimers());
  const { client, missed, reload, service } = await start({
    schedules: [schedule('quarterly', '0 0 1 */3 *')],
  });
  const [logged, timers] = [vi.spyOn(service.log, 'info'), vi.spyOn(globalThis, 'setTimeout')];
  onTestFinished(() => timers.mockRestore());
  const firedAt = () => logged.mock.calls.flatMap(([line]: any) => line.dueAt ?? []);
  reload({});
  expect((await client.schedules.list()).schedules[0].nextAt).toBe('2030-04-01T00:00:00.000Z');
  expect(Math.max(...timers.mock.calls.map(([, ms]) => ms ?? 0))).toBeLessThan(2 ** 31);

  vi.setSystemTime('2030-03-31T23:59:59.800Z');
  reload({});
  await eventually(() => expect(firedAt()).toEqual(['2030-04-01T00:00:00.000Z']));
  const [job] = (await client.jobs.list()).jobs;
  expect(job.createdAt).toMatch(/^2030-04-01/);
  await client.jobs.wait(job.id);

  vi.setSystemTime('2031-02-01T00:00Z');
  reload({});
  await eventually(async () => expect(await missed('superseded')).toBe(2));
  expect(firedAt().slice(1)).toEqual(['2031-01-01T00:00:00.000Z']);
});

test('an embedded gateway has no schedules, and leaves those of the journal alone', async () => {
  const journal = await newJournal();
  const { client } = await start({ journal, schedules: [schedule('served', RARELY)] });
  await client.schedules.list();
  const settings = { connections, journal, log: { level: 'silent' }, schedules: [schedule('own', SECONDLY)] };
  const gateway = await createGateway(settings as any);
  onTestFinished(() => gateway.close());
  await gateway.jobs.list();
  expect(await gateway.schedules.list()).toEqual({ schedules: [] });
  await expect(gateway.schedules.run('own')).rejects.toMatchObject({ code: 'unknown_schedule' });
  expect(await queryJournal(journal, 'select name from schedules where digest is not null')).toEqual([
    { name: 'served' },
  ]);
});
