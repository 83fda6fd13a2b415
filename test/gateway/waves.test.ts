// Order is read from a table that the SQL writes to, never from a clock.
import { expect, test } from 'vitest';
import { pgfan } from '../cli/support.js';
import { gatesIn, jobsOf } from '../support/jobs.js';
import { createDatabase } from '../support/postgres.js';
import { copies, serve } from '../support/service.js';

async function setUp(count: number) {
  const db = await createDatabase(
    'create table turns (turn serial, who text); create table broken (who text)',
  );
  const connections = copies(count, db.dsn).map((each, index) => ({
    ...each,
    groups: [index % 3 === 2 ? 'eu' : 'us'],
  }));
  const api = await serve({ connections });
  const perTarget = Object.fromEntries(connections.map(({ name }) => [name, { params: [name] }]));
  const sql =
    'insert into turns (who) select $1 where 1 / (1 - (select count(*) from broken where who = $1)) = 1';
  return {
    ...api,
    ...jobsOf(api),
    db,
    note: { sql, perTarget, targets: '*' },
    turns: async () => (await db.query('select who from turns order by turn')).map(({ who }) => who),
    async wavesOf(waves: unknown[], more = {}) {
      const response = await fetch(`${api.url}/v1/query`, {
        method: 'POST',
        headers: { accept: 'application/x-ndjson' },
        body: JSON.stringify({ targets: '*', sql: 'select 1', waves, ...more }),
      });
      const first = JSON.parse((await response.text()).split('\n')[0]);
      return first.waves?.map((wave: string[]) => wave.join(' ')) ?? `${response.status} ${first.detail}`;
    },
  };
}

test('waves take a count, a share of all targets rounded up, and selectors; the rest come last', async () => {
  const { wavesOf } = await setUp(7);
  expect(await wavesOf([1, '20%', ['eu']])).toEqual(['t1', 't2 t3', 't6', 't4 t5 t7']);
  expect(await wavesOf(['eu', ['t3', 't7'], 100, 1])).toEqual(['t3 t6', 't7', 't1 t2 t4 t5']);
  expect(await wavesOf([['eu'], ['t3'], '0.01%'])).toEqual(['t3 t6', 't1', 't2 t4 t5 t7']);
  expect(await wavesOf(['100%'], { targets: ['t4', 't2'] })).toEqual(['t4 t2']);
  expect(await wavesOf([], { targets: 'eu' })).toEqual(['t3 t6']);
});

test('a wave that cannot be formed is refused', async () => {
  const { wavesOf } = await setUp(3);
  expect(await wavesOf([0])).toMatch(/^400 waves.0/);
  expect(await wavesOf([1.5])).toMatch(/^400 waves.0/);
  expect(await wavesOf([[]])).toMatch(/^400 waves.0/);
  for (const share of ['0%', '101%', 'ten%'])
    expect(await wavesOf([1, share])).toMatch(/^400 waves.1: a share/);
  expect(await wavesOf([['ue']])).toMatch(/waves.0: "ue" matches no target/);
  expect(await wavesOf([['eu']], { targets: 'us' })).toMatch(
    /waves.0: it matches none of the request's targets/,
  );
});

test('a wave waits for the one before, and a cancel reaches the waves that wait', async () => {
  const { db, submit, get, call, results } = await setUp(4);
  const gates = await gatesIn(db);
  const id = await submit({ sql: gates.sql(), waves: [2] });
  await gates.reached(2);
  const statuses = (await get(id)).targets.map(({ status }) => status);
  expect(statuses).toEqual(['running', 'running', 'queued', 'queued']);
  await call('POST', `/v1/jobs/${id}/cancel`);
  const outcomes = (await results(id))
    .map(({ target, status, sent }) => `${target} ${status} ${sent}`)
    .sort();
  expect(outcomes).toEqual([
    't1 canceled true',
    't2 canceled true',
    't3 canceled false',
    't4 canceled false',
  ]);
});

test('a failure skips the later waves but not its own, and a retry goes on in waves', async () => {
  const { db, note, submit, results, call, turns } = await setUp(6);
  await db.query("insert into broken values ('t2')");
  const id = await submit({ ...note, waves: [['t1'], 2, ['t6']], concurrency: 1 });
  const byName = Object.fromEntries((await results(id)).map((result) => [result.target, result]));
  expect(byName.t2).toMatchObject({ status: 'error', error: { code: '22012' } });
  const error = { message: 'not started, because t2 did not succeed in wave 2' };
  for (const name of ['t4', 't5', 't6'])
    expect(byName[name]).toMatchObject({ status: 'skipped', sent: false, safeToRetry: true, error });
  expect(await turns()).toEqual(['t1', 't3']);

  await db.query('delete from broken');
  await results((await call('POST', `/v1/jobs/${id}/retry`)).body.id);
  expect(await turns()).toEqual(['t1', 't3', 't2', 't4', 't6', 't5']);
});

test('a reduce gets the rows of every wave', async () => {
  const { query } = await setUp(3);
  const reduce = { on: 't1', sql: 'select sum(n)::int from results' };
  const body = await query({ targets: '*', sql: 'select 2 as n', waves: [['t3'], 1], reduce });
  expect(body.reduced.rows).toEqual([[6]]);
});

test('the command reports each wave, and refuses a list that it cannot read', async () => {
  const { url } = await setUp(6);
  const run = (waves: string, sql: string) => pgfan(['query', '--url', url, '--waves', waves, sql]);
  const good = await run('1,10%,eu+t4', 'select 1');
  expect(good.code).toBe(0);
  expect(good.stderr.match(/^Wave.*/gm)).toEqual([
    'Wave 1 of 4, 1 target: 1 ok.',
    'Wave 2 of 4, 1 target: 1 ok.',
    'Wave 3 of 4, 3 targets: 3 ok.',
    'Wave 4 of 4, 1 target: 1 ok.',
  ]);
  const bad = await run('1', 'select 1/0');
  expect(bad.code).toBe(1);
  expect(bad.stderr).toContain('Wave 2 of 2, 5 targets: 5 skipped.');
  for (const list of ['0', '1,,2', '-1', '1.5']) expect((await run(list, 'select 1')).code).toBe(2);
});
