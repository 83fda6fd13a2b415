import { expect, test } from 'vitest';
import { createDatabase } from '../support/postgres.js';
import { copies, eventually, serve } from '../support/service.js';

test('the activity counts a reduce that waits for a paused target as queued', async () => {
  const { call, query } = await serve({ connections: copies(3, (await createDatabase()).dsn) });
  await call('POST', '/v1/connections/t3/pause');
  const reduce = { on: 't3', sql: 'select count(*)::int from results' };
  const answer = query({ targets: ['t1', 't2'], sql: 'select 1', reduce });
  await eventually(async () =>
    expect((await call('GET', '/v1/activity')).body.activity).toMatchObject([
      { counts: { ok: 2, queued: 1 } },
    ]),
  );
  await call('POST', '/v1/connections/t3/resume');
  expect((await answer).reduced.rows).toEqual([[2]]);
});
