import { expect, test } from 'vitest';
import { countJobs } from '../../../src/gateway/journal/job-counts.js';
import { queryJournal } from '../../support/journal.js';
import { Random } from '../../support/soak/random.js';
import { twoReplicas } from './pair.js';

const STEP_MS = 10 * 60_000;

test("a list's total is the number of jobs that match, whichever hours its filters cut", async () => {
  const { a, gates, journal } = await twoReplicas(1, { journal: { takeoverMs: '1min' } });
  const now = Math.floor(Date.now() / STEP_MS) * STEP_MS;
  await a.submit({ sql: gates.sql(), label: 'x' });
  await gates.reached();
  await a.finish({ sql: 'select', label: 'x' });
  await a.call('DELETE', `/v1/jobs/${await a.finish({ sql: 'select', label: 'y' })}`);
  await queryJournal(
    journal,
    `insert into jobs (id, caller, label, status, created_at, finished_at, duration_ms, counts, dry_run, sql_head, target_count, scope)
    select 'old-' || n, (array['anonymous', 'other'])[1 + n / 90], (array['"x"', '"y"', null])[1 + n % 3],
      (array['ok', 'error'])[1 + n % 2], to_timestamp(${now / 1000} - n % 40 * ${STEP_MS / 1000}), now(), 1, '{}', false, '""', 1, ''
    from generate_series(1, 100) n;
    ${countJobs("jobs where id like 'old-%'", 1)}`,
  );

  const random = new Random('totals');
  const time = () => new Date(now + random.between(-45, 15) * STEP_MS + random.between(-1, 1)).toISOString();
  let listed = 0;
  for (let round = 0; round < 200; round++) {
    const filters = {
      label: random.pick(['x', 'y']),
      status: random.pick(['ok', 'running']),
      since: time(),
      until: time(),
    };
    const query = new URLSearchParams(Object.entries(filters).filter(() => random.oneIn(2)));
    const { jobs, total } = (await a.call('GET', `/v1/jobs?summary=true&${query}`)).body;
    expect(total, String(query)).toBe(jobs.length);
    listed += total;
  }
  expect(listed).toBeGreaterThan(1000);
  await gates.open();
});
