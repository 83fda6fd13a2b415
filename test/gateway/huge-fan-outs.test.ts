// Fan-outs with more targets than may wait in the queues at once.
import { expect, test } from 'vitest';
import { HUGE_RUNS, WINDOW_RUNS } from '../../src/gateway/run/start-window.js';
import { CollectedOutput } from '../../src/gateway/output/collected.js';
import { ANYONE } from '../../src/gateway/caller.js';
import { jobsOf } from '../support/jobs.js';
import { createDatabase } from '../support/postgres.js';
import { eventually, serve } from '../support/service.js';

const COUNT = HUGE_RUNS + 200;
const SCHEMAS = Array.from({ length: COUNT }, (_, index) => `s${index + 1}`);
const NAMES = SCHEMAS.map((schema) => `shop.${schema}`);
const GAUGES = ['queued_targets', 'pool_waiting', 'fanouts_running', 'request_bytes', 'answer_bytes'];

const db = await createDatabase(`create unlogged table public.turns (turn serial, who text);
  do $$ begin for n in 1..${COUNT} loop execute 'create schema s' || n; end loop; end $$`);

async function setUp() {
  const discover = { kind: 'schemas', sql: `select 's' || n from generate_series(1, ${COUNT}) n order by n` };
  const api = await serve({
    connections: [
      { name: 'shop', dsn: db.dsn, discover, pool: { max: 2 } },
      { name: 'other', dsn: db.dsn },
    ],
  });
  await api.service.gateway.fleet.whenReady();
  return {
    ...api,
    ...jobsOf(api),
    atRest: () =>
      eventually(async () => {
        for (const name of GAUGES) expect(await api.metric(`pgfan_${name}`), name).toBe(0);
      }),
  };
}

const statusesOf = (results: any[]) => results.map(({ status }) => status);
const times = (count: number, status: string) => Array(count).fill(status);

test('under a concurrency of one, the targets run and answer in the order of the request', async () => {
  const { query, metric, atRest } = await setUp();
  const targets = [NAMES[7], 'other', 'shop'];
  const sql = 'insert into public.turns (who) values (current_schema())';
  const { results } = await query({ targets, sql, concurrency: 1 });
  const rest = (list: string[]) => list.toSpliced(7, 1);
  expect(results.map(({ target }: any) => target)).toEqual([NAMES[7], 'other', ...rest(NAMES)]);
  const turns = await db.query('select who from public.turns order by turn');
  expect(turns.map(({ who }) => who)).toEqual(['s8', 'public', ...rest(SCHEMAS)]);
  await atRest();
  await eventually(async () => expect(await metric('pgfan_target_run_seconds_count')).toBe(COUNT + 1));
});

test('a stuck connection queues only some of its targets, holds up no other, and a cancel ends them all', async () => {
  const { submit, get, call, wait, metric, atRest } = await setUp();
  const id = await submit({
    targets: ['shop', 'other'],
    sql: 'select pg_sleep(600)',
    perTarget: { other: { sql: 'select 1' } },
  });
  await eventually(async () => {
    const { targets } = await get(id);
    expect(statusesOf(targets)).toEqual([...times(2, 'running'), ...times(COUNT - 2, 'queued'), 'ok']);
    expect(await metric('pgfan_pool_waiting')).toBe(WINDOW_RUNS / 2 - 2);
  });
  expect(await metric('pgfan_queued_targets')).toBe(COUNT - 2);
  await call('POST', `/v1/jobs/${id}/cancel`);
  await wait([id]);
  expect(statusesOf((await get(id)).targets)).toEqual([...times(COUNT, 'canceled'), 'ok']);
  await atRest();
});

test('a cancel before any target has started gives each its result, and sends nothing', async () => {
  const { service, atRest } = await setUp();
  const { gateway } = service;
  const request = { targets: 'shop', sql: 'select 1' };
  const output = new CollectedOutput(request, gateway.answerBudget());
  const fanOut = gateway.query({ caller: ANYONE, request }, output);
  fanOut.cancel('no longer wanted');
  await fanOut.done;
  expect(output.results.map(({ json }) => JSON.parse(json.join('')))).toMatchObject(
    NAMES.map((target) => ({ target, status: 'canceled', sent: false })),
  );
  output.budget.close();
  await atRest();
});

test.each([
  ['a deadline', { sql: 'select pg_sleep(600)', timeoutMs: 200 }, times(COUNT, 'timeout')],
  [
    'onError: stop',
    { sql: 'select 1 / 0', onError: 'stop', concurrency: 1 },
    ['error', ...times(COUNT - 1, 'skipped')],
  ],
  [
    'a failed wave',
    { sql: 'select 1 / 0', waves: [NAMES.at(-1)] },
    [...times(COUNT - 1, 'skipped'), 'error'],
  ],
])('%s ends the targets that have not queued yet', async (_name, body, statuses) => {
  const { query, atRest } = await setUp();
  expect(statusesOf((await query({ targets: 'shop', ...body })).results)).toEqual(statuses);
  await atRest();
});

test('schemas that are paused singly do not hold up those behind them', async () => {
  const { service, submit, get, call } = await setUp();
  for (const target of service.gateway.fleet.targets.slice(0, COUNT - 1)) target.setPaused(true);
  const id = await submit({ targets: 'shop', sql: 'select 1' });
  await eventually(async () =>
    expect(statusesOf((await get(id)).targets)).toEqual([...times(COUNT - 1, 'queued'), 'ok']),
  );
  await call('POST', `/v1/jobs/${id}/cancel`);
});

test('many globs select the right targets, in a small body and in a large one', async () => {
  const { query, call } = await setUp();
  const targets = Array.from({ length: 50 }, (_, index) => `shop.s*${50 + index}`);
  const expected = targets
    .flatMap((glob) => NAMES.filter((name) => name.endsWith(glob.slice(-2))))
    .filter((name) => !name.startsWith('shop.s1'));
  for (const padding of [0, 100_000]) {
    const sql = `select 1${' '.repeat(padding)}`;
    const { results } = await query({ targets, exclude: 'shop.s1*', sql, timeoutMs: 1 });
    expect(results.map(({ target }: any) => target)).toEqual(expected);
    targets.unshift(...targets.splice(0).map((glob) => `?${glob.slice(1)}`));
  }
  const { status, text } = await call('POST', '/v1/query', { targets: [...targets, 'x*'], sql: 'select' });
  expect([status, text]).toEqual([404, expect.stringContaining('x*')]);
});

test('the list of connections has every target', async () => {
  const { call } = await setUp();
  const { body } = await call('GET', '/v1/connections');
  expect(body.connections.map(({ name }: any) => name)).toEqual([...NAMES, 'other']);
  expect(body.discovery).toMatchObject([{ name: 'shop' }]);
});
