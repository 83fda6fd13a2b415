import { once } from 'node:events';
import { expect, test } from 'vitest';
import { nothingHeld } from '../faults/support.js';
import { readEvents } from '../support/api.js';
import { gatesIn, jobsOf } from '../support/jobs.js';
import { createDatabase } from '../support/postgres.js';
import { copies, eventually, serve } from '../support/service.js';
import { holdDeadline } from '../support/held-deadline.js';

const MB = 1024 * 1024;
const db = await createDatabase();
const quiet = { defaults: { notices: { log: 'off' } } };
const storm = (count: number) =>
  `do $$ begin for i in 1..${count} loop raise notice '% %', i, repeat('x', 4000); end loop; end $$`;
const ofType = (events: any[], wanted: string) => events.filter(({ type }) => type === wanted);

/** Forty targets with a 500 kB row each, four at a time, whose reader takes nothing until the rest hold no backend. */
async function jam(accept: string, more: object = {}, limits: object = {}) {
  const own = await createDatabase('create table ran (n int)');
  const pgfan = await serve({ connections: copies(40, own.dsn), limits });
  const sql = `with w as (insert into ran values (1)) select repeat('x', 500000) as x`;
  const body = { targets: '*', sql, queue: { name: 'q', concurrency: 4 }, ...more };
  const response = await pgfan.open('POST', '/v1/query', body, { headers: { accept } });
  // The same queue, which is free only once the jammed stream's targets have left it.
  const other = await pgfan.run('select 1', {
    targets: 't1',
    queue: { name: 'q', concurrency: 4 },
    priority: -1,
  });
  expect(other.status).toBe('ok');
  return { pgfan, response, ran: async () => (await own.query('table ran')).length };
}

test.each(['application/x-ndjson', 'text/csv'])(
  'a jammed stream starts no more targets and holds no slot, and then goes on: %s',
  async (accept) => {
    const { pgfan, response, ran } = await jam(accept);
    expect(await ran()).toBeLessThan(40);
    expect(await pgfan.metric('pgfan_answer_bytes')).toBeLessThan(5 * MB);
    const lines = Buffer.concat(await response.toArray())
      .toString()
      .split('\n');
    expect([lines.filter(({ length }) => length > 500_000).length, await ran()]).toEqual([40, 40]);
    await nothingHeld(pgfan);
  },
);

test('a cancel and a deadline end the targets that a jam holds back', async () => {
  const deadline = holdDeadline();
  for (const status of ['canceled', 'timeout']) {
    const { pgfan, response, ran } = await jam(
      'application/x-ndjson',
      status === 'timeout' ? { timeoutMs: deadline.ms } : {},
    );
    const { running } = pgfan.service.gateway.dispatcher;
    if (status === 'canceled') await pgfan.call('POST', `/v1/queries/${[...running][0]!.id}/cancel`);
    else deadline.expire();
    await eventually(() => expect(running.size).toBe(0));
    const results = ofType(await readEvents(response), 'result');
    expect(results.filter((result) => result.status === 'ok')).toHaveLength(await ran());
    expect(results.at(-1)).toMatchObject({ status, sent: false });
    await nothingHeld(pgfan);
  }
});

/** Asks for nearly all of 4 MB until the stream is cut. The rows that it was sending stay, and the rest is free. */
async function needMemory(pgfan) {
  const ask = (rows: number) =>
    pgfan.run(`select repeat('y', 1000) from generate_series(1, ${rows})`, { targets: 't1' });
  await eventually(async () => {
    await ask(4000);
    expect(await pgfan.metric('pgfan_queued_targets')).toBe(0);
  });
  expect((await ask(2900)).status).toBe('ok');
}

test('a stream whose memory others need is cut, and tells what it lost and why', async () => {
  const { pgfan, response, ran } = await jam('application/x-ndjson', {}, { totalResponseBytes: '4MB' });
  await needMemory(pgfan);
  const events = await readEvents(response);
  const why = expect.stringContaining('its reader took nothing');
  expect(events.at(-1)).toMatchObject({
    type: 'end',
    status: 'partial',
    error: { code: '54000', message: why },
  });
  const results = ofType(events, 'result');
  const ok = results.filter(({ status }) => status === 'ok');
  expect([results.length, ok.length]).toEqual([40, await ran()]);
  expect(ok.some(({ truncated }) => truncated)).toBe(true);
  expect(
    ok
      .filter(({ truncated }) => !truncated)
      .map(({ target }) => target)
      .sort(),
  ).toEqual(
    ofType(events, 'row')
      .map(({ target }) => target)
      .sort(),
  );
  expect(results.at(-1)).toMatchObject({ status: 'canceled', sent: false, error: { message: why } });
  await nothingHeld(pgfan);
});

test('a table that is cut ends in whole lines and its mark', async () => {
  const { pgfan, response } = await jam('text/csv', {}, { totalResponseBytes: '4MB' });
  await needMemory(pgfan);
  let text = '';
  await once(
    response.on('data', (chunk) => (text += chunk)),
    'error',
  );
  const lines = text.split(/\r?\n/);
  expect(lines.at(-1)).toBe('"pgfan: this table is incomplete');
  expect(lines.slice(1, -1).every((line) => /^t\d+,x{500000}$/.test(line))).toBe(true);
  await nothingHeld(pgfan);
});

test('unread notices share one bound, and the stream unread longest gives way', async () => {
  const pgfan = await serve({
    connections: copies(1, db.dsn),
    limits: { totalResponseBytes: '8MB' },
    ...quiet,
  });
  const { answerMemory, dispatcher } = pgfan.service.gateway;
  const responses = [];
  for (let count = 0; count < 3; count++) {
    responses.push(await pgfan.openStream({ sql: storm(4000) }));
    await eventually(() => {
      const stalledFor = [...answerMemory.answers].map(
        ({ reader }) => performance.now() - reader!.unreadSince!,
      );
      expect([dispatcher.running.size, Math.min(...stalledFor) > 1000]).toEqual([0, true]);
    });
    expect(answerMemory.used).toBeLessThan(5.5 * MB);
  }
  const streams = await Promise.all(responses.map(readEvents));
  expect(streams.map((events) => events.at(-1).error?.code)).toEqual(['54000', '54000', undefined]);
  for (const events of streams) {
    expect(events.at(-2)).toMatchObject({
      status: 'ok',
      noticesOmitted: 4000 - ofType(events, 'notice').length,
    });
  }
  await nothingHeld(pgfan);
});

test('the reader of a JSON answer is disconnected when it stalls and others need the memory', async () => {
  const pgfan = await serve({ connections: copies(1, db.dsn), limits: { totalResponseBytes: '16MB' } });
  const sql = `select repeat('x', 1000) from generate_series(1, 14000)`;
  const response = await pgfan.open('POST', '/v1/query', { targets: '*', sql });
  await eventually(async () => expect((await pgfan.run(sql)).status).toBe('ok'));
  await expect(response.toArray()).rejects.toThrow('aborted');
  await nothingHeld(pgfan);
});

test('large rows that do not fit together take turns', async () => {
  const pgfan = await serve({ connections: copies(6, db.dsn), limits: { totalResponseBytes: '8MB' } });
  const events = await pgfan.stream({ sql: `select repeat('x', ${3 * MB})` });
  expect(ofType(events, 'row').map(({ row }) => row[0].length)).toEqual(Array(6).fill(3 * MB));
  expect(events.at(-1).status).toBe('ok');
  const { error } = (await pgfan.stream({ targets: 't1', sql: `select repeat('x', ${9 * MB})` })).at(-2);
  expect(error.message).toMatch(/totalResponseBytes.*raise the limit$/);
  await nothingHeld(pgfan);
});

test('a deadline ends large rows that wait for room', async () => {
  const pgfan = await serve({ connections: copies(6, db.dsn), limits: { totalResponseBytes: '16MB' } });
  const response = await pgfan.openStream({ sql: `select repeat('x', ${8 * MB})`, timeoutMs: 2000 });
  await eventually(() => expect(pgfan.service.gateway.dispatcher.running.size).toBe(0));
  const events = await readEvents(response);
  const statuses = ofType(events, 'result').map(({ status }) => status);
  expect(statuses.filter((status) => status !== 'timeout')).toEqual(ofType(events, 'row').map(() => 'ok'));
  expect(statuses).toContain('timeout');
  await nothingHeld(pgfan);
});

test("running jobs' rings are counted, and shrink under pressure", async () => {
  const connections = copies(1, db.dsn, { pool: { max: 12 } });
  const pgfan = await serve({ connections, limits: { totalResponseBytes: '4MB' }, ...quiet });
  const jobs = jobsOf(pgfan);
  const gates = await gatesIn(db);
  const ids = [];
  for (let count = 0; count < 6; count++)
    ids.push(await jobs.submit({ sql: `${storm(200)}; ${gates.sql()}`, notices: { max: 0 } }));
  await gates.reached(6);
  for (const id of ids) {
    await eventually(async () => expect((await jobs.get(`${id}/notices?after=199`)).next).toBe(200));
  }
  const held = await pgfan.metric('pgfan_answer_bytes');
  expect([held > MB, held < 2.1 * MB]).toEqual([true, true]);
  for (const id of ids) {
    const { notices, omitted } = await jobs.get(`${id}/notices`);
    expect([omitted > 0, omitted + notices.length]).toEqual([true, 200]);
    expect(notices[0].message).toMatch(new RegExp(`^${omitted + 1} `));
  }
  await gates.open();
  await nothingHeld(pgfan);
});
