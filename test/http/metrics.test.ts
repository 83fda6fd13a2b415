import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { newJournal } from '../support/journal.js';
import { createDatabase, sharedPostgres } from '../support/postgres.js';
import { copies, eventually, serve } from '../support/service.js';

const db = await createDatabase();

function samplesOf(page: string): Map<string, number> {
  const lines = page.split('\n').filter((line) => /^\w/.test(line));
  return new Map(lines.map((line) => [line.replace(/ \S+$/, ''), Number(line.split(' ').at(-1))]));
}

test('docs/operations.md lists every metric, with its type and labels', async () => {
  const { call, run } = await serve({ connections: copies(1, db.dsn), journal: await newJournal() });
  await run('select 1');
  const page = (await call('GET', '/metrics')).text;
  const served = [...page.matchAll(/^# TYPE (\w+) (\w+)/gm)].map(([, name, type]) => {
    const labels = new RegExp(`^${name}(?:_sum)?\\{(.*)\\} `, 'm').exec(page)?.[1] ?? '';
    return [name, type, ...(labels.match(/\w+(?==")/g) ?? [])].join(' ');
  });
  const docs = readFileSync(new URL('../../docs/operations.md', import.meta.url), 'utf8');
  const documented = [...docs.matchAll(/^\| `(\w+)` +\| (counter|gauge|histogram) +\|([^|]*)\|/gm)].map(
    ([, name, type, labels]) => [name, type, ...(labels.match(/\w+/g) ?? [])].join(' '),
  );
  expect(documented.sort()).toEqual(served.sort());
});

test('every page accounts for every notice, even in a storm', async () => {
  const { call, query, logged } = await serve({
    connections: copies(2, db.dsn, { notices: { log: 'warning' } }),
  });
  let over = false;
  const sql = `do $$ begin for i in 1..10000 loop raise notice 'n'; raise warning 'w'; end loop; end $$`;
  const storm = query({ sql }).finally(() => (over = true));
  const balance = async () => {
    const page = samplesOf((await call('GET', '/metrics')).text);
    const [received, filtered] = ['received', 'filtered'].map((name) =>
      page.get(`pgfan_notices_${name}_total`)!,
    );
    const [written, dropped, pending] = ['written_total', 'dropped_total', 'pending'].map((name) =>
      page.get(`pgfan_notices_${name}{sink="file"}`)!,
    );
    expect(filtered + written + dropped + pending).toBe(received);
    return { received, filtered, written };
  };
  while (!over) await Promise.all([balance(), balance()]);
  await storm;
  await logged();
  expect(await balance()).toEqual({ received: 40_000, filtered: 20_000, written: 20_000 });
});

test('requests, fan-outs and targets are counted, in as many series for 2,000 targets as for 2', async () => {
  const seriesFor = async (count: number) => {
    const missing = copies(count, `${db.dsn}_missing`).slice(1);
    const { call, query } = await serve({ connections: [{ name: 'real', dsn: db.dsn }, ...missing] });
    await query({
      sql: 'select 1',
      onError: 'stop',
      concurrency: 1,
      queue: { name: `q${count}`, concurrency: 1 },
    });
    await call('GET', `/v1/connections/t${count}`);
    await call('GET', `/nowhere/${count}`);
    const page = samplesOf((await call('GET', '/metrics')).text);
    expect(Object.fromEntries(page)).toMatchObject({
      pgfan_targets: count,
      pgfan_queued_targets: 0,
      pgfan_target_run_seconds_count: 1,
      'pgfan_fanouts_total{kind="query",status="partial"}': 1,
      'pgfan_fanouts_total{kind="job",status="error"}': 0,
      'pgfan_http_problems_total{code="not_found"}': 1,
      'pgfan_http_problems_total{code="internal_error"}': 0,
      'pgfan_target_outcomes_total{status="ok"}': 1,
      'pgfan_target_outcomes_total{status="error"}': 1,
      'pgfan_target_outcomes_total{status="skipped"}': count - 2,
      'pgfan_http_requests_total{route="POST /v1/query",status="200"}': 1,
      'pgfan_http_requests_total{route="unknown",status="404"}': 1,
    });
    expect([...page.values()].every((value) => value >= 0)).toBe(true);
    return [...page.keys()];
  };
  expect(await seriesFor(2000)).toEqual(await seriesFor(2));
});

test('the gauges follow the backends that are open and idle, and the servers that are full', async () => {
  const { host, port } = sharedPostgres();
  const pgfan = await serve({ connections: copies(2, db.dsn), servers: [{ host, port, maxConnections: 2 }] });
  const gauges = () =>
    Promise.all(
      ['pool_backends', 'pool_idle_backends', 'servers_full'].map((name) => pgfan.metric(`pgfan_${name}`)),
    );
  expect(await gauges()).toEqual([0, 0, 0]);
  await pgfan.run('select 1', { targets: 't1' });
  await eventually(async () => expect(await gauges()).toEqual([1, 1, 0]));
  await db.query('create table go ()');
  const sql = 'do $$ begin while not exists (table go) loop perform pg_sleep(0.01); end loop; end $$';
  const held = Promise.all(['t1', 't2'].map((targets) => pgfan.query({ sql, targets })));
  await eventually(async () => expect(await gauges()).toEqual([2, 0, 1]));
  await db.query('insert into go default values');
  await held;
  await eventually(async () => expect(await gauges()).toEqual([2, 2, 0]));
});

test('a wait is timed for each target, and a duration for each request', async () => {
  const { query, metric } = await serve({ connections: copies(3, db.dsn) });
  await query({ sql: 'select 1' });
  await query({ sql: 'select 1' });
  const route = 'route="POST /v1/query"';
  expect(await metric('pgfan_target_wait_seconds_count')).toBe(6);
  expect(await metric('pgfan_target_wait_seconds_sum')).toBeGreaterThan(0);
  expect(await metric('pgfan_http_request_duration_seconds_count', route)).toBe(2);
  expect(await metric('pgfan_http_request_duration_seconds_sum', route)).toBeGreaterThan(0);
});

test('a blocked event loop shows as delay, which a peek does not use up', async () => {
  const { run, call, metric } = await serve({ connections: copies(1, db.dsn) });
  // A delay is the gap between two samples, so the first block may only bring on the first sample.
  for (let round = 0; round < 2; round++) {
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 300);
    await run('select 1');
  }
  expect((await call('GET', '/metrics?peek=true')).text).not.toMatch(/^pgfan_event_loop_delay/m);
  expect(await metric('pgfan_event_loop_delay_seconds', 'quantile="1"')).toBeGreaterThan(0.25);
});
