import { expect, onTestFinished, test, vi } from 'vitest';
import { JobWatcher } from '../../src/cli/service/job-watcher.js';
import { gatesIn, jobsOf } from '../support/jobs.js';
import { createDatabase } from '../support/postgres.js';
import { copies, eventually, serve } from '../support/service.js';
import { proxyTo, start } from './support.js';

test.each(['goes away', 'answers 502'])('a wait whose service %s says what it last knew', async (fault) => {
  const db = await createDatabase();
  const gate = await gatesIn(db);
  const service = await serve({ connections: copies(4, db.dsn) });
  let isBadGateway = false;
  const proxy = await proxyTo(service.service.url, () => (isBadGateway ? 502 : undefined));
  const reads = () => proxy.paths.filter((path) => path === `/v1/jobs/${id}`).length;
  const perTarget = {
    t1: { sql: gate.sql(1) },
    t2: { sql: 'select 1/0' },
    t3: { sql: gate.sql(2) },
    t4: { sql: 'select 1' },
  };
  const id = await jobsOf(service).submit({ perTarget, concurrency: 1 });
  const { exited } = start(['jobs', 'wait', id, '--format', 'json', '--url', proxy.url]);
  await eventually(() => expect(reads()).toBeGreaterThan(1));

  await gate.open(1);
  await eventually(async () => expect((await jobsOf(service).get(id)).targets[2].status).toBe('running'));
  const before = reads();
  await eventually(() => expect(reads()).toBeGreaterThan(before + 1));
  if (fault === 'goes away') proxy.close();
  else isBadGateway = true;

  const { code, stdout, stderr } = await exited;
  expect([code, stdout]).toEqual([1, '']);
  expect(stderr).not.toContain('the request may have run');
  expect(stderr.split('\n').slice(2, 9)).toEqual([
    expect.stringMatching(new RegExp(`^Job ${id} was running .* ago, with 2 of 4 targets done.$`)),
    'Ended as error, nothing committed (1): t2',
    'Succeeded (1): t1',
    'Running, may have committed since (1): t3',
    'Queued, may have started since (1): t4',
    '',
    `To ask again: pgfan jobs wait ${id} --url ${proxy.url}`,
  ]);
});

test('a silent service is reported once, and its late answer still counts', async () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const jobs = {
    wait: () => new Promise((resolve) => setTimeout(resolve, 60_000)),
    get: async () => ({ id: 'j', status: 'ok' }),
  };
  const watcher = new JobWatcher(jobs as any, { id: 'j', status: 'running' } as any, false);
  const onSilence = vi.fn();
  await Promise.all([watcher.untilEnded(new AbortController().signal, onSilence), vi.runAllTimersAsync()]);
  expect([onSilence.mock.calls.length, watcher.job.status]).toEqual([1, 'ok']);
});
