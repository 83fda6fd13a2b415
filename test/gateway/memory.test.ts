import { expect, test } from 'vitest';
import { directly, nothingHeld } from '../faults/support.js';
import { readEvents } from '../support/api.js';
import { createDatabase } from '../support/postgres.js';
import { copies, eventually, serve } from '../support/service.js';

const db = await createDatabase('create table t (n int)');
const MB = 1024 * 1024;
const field = (megabytes: number) => `repeat('x', ${megabytes * MB})`;
const rows = (megabytes: number) => `select repeat('x', 1020) from generate_series(1, ${megabytes * 1024})`;
const overLimit = (limit: string) => ({
  status: 'error',
  error: { code: '54000', message: expect.stringContaining(limit) },
});

test.each([
  ['field', `select ${field(12)}`],
  ['row', `select ${field(5)}, ${field(4)}, ${field(3)}`],
  ['COPY line', `copy (select ${field(12)}) to stdout`],
])('one huge %s fails its target alone', async (_name, sql) => {
  const pgfan = await serve({ connections: copies(2, db.dsn), limits: { messageBytes: '8MB' } });
  const request = { perTarget: { t1: { sql }, t2: { sql: 'select 1' } } };
  const expected = [overLimit('limits.messageBytes'), { status: 'ok' }];
  expect((await pgfan.query(request)).results).toMatchObject(expected);
  const events = (await pgfan.stream(request)).filter(({ type }) => type === 'result');
  expect(events.sort((a, b) => a.target.localeCompare(b.target))).toMatchObject(expected);
  expect(await pgfan.run(sql, { maxRows: 0 })).toMatchObject({ status: 'ok', truncated: true, rowCount: 1 });
  await nothingHeld(pgfan);
});

test('a row that fits a message but not the answer fails, and streams', async () => {
  const pgfan = await serve({ connections: copies(1, db.dsn), limits: { responseBytes: '4MB' } });
  const sql = `select ${field(6)}`;
  expect(await pgfan.run(sql)).toMatchObject(overLimit('NDJSON'));
  expect((await pgfan.stream({ sql })).find(({ type }) => type === 'row').row[0]).toHaveLength(6 * MB);
  await nothingHeld(pgfan);
});

test('a write that returns a huge row has the status of its commit', async () => {
  const pgfan = await serve({ connections: copies(1, db.dsn), limits: { messageBytes: '1MB' } });
  const result = await pgfan.run(`insert into t values (1) returning ${field(3)}`);
  const committed = (await db.query('select from t')).length === 1;
  expect(result).toMatchObject(
    committed
      ? { status: 'ok', truncated: true, rows: [] }
      : { ...overLimit('messageBytes'), safeToRetry: true },
  );
});

test('errors that quote a huge value are cut only when many would not fit', async () => {
  const pgfan = await serve({ connections: copies(32, db.dsn) });
  const request = { sql: `select (${field(1)})::int`, settings: { log_min_messages: 'fatal' } };
  expect((await pgfan.run(undefined, { ...request, targets: 't1' })).error.message.length).toBeGreaterThan(
    MB,
  );
  const { results } = await pgfan.query(request);
  expect(results.map(({ error }) => [error.code, error.message.slice(MB / 2)])).toEqual(
    Array(32).fill(['22P02', '... (cut by pgfan)']),
  );
});

test('many large answers at once share one bound, which small ones do not feel', async () => {
  const limits = { responseBytes: '8MB', totalResponseBytes: '12MB' };
  const pgfan = await serve({ connections: copies(1, db.dsn), limits });
  const { answerMemory } = pgfan.service.gateway;
  const holder = await directly(db.dsn);
  await holder.query('select pg_advisory_lock(1)');
  // The notice makes the server send the rows that it still holds.
  const sql = `${rows(5)}; do $$ begin raise notice 'sent'; perform pg_advisory_xact_lock_shared(1); end $$`;
  const failed: any[] = [];
  const answers = Array.from({ length: 8 }, async () => {
    const result = await pgfan.run(sql);
    if (result.status !== 'ok') failed.push(result);
    return result;
  });
  let peak = 0;
  await eventually(() => {
    peak = Math.max(peak, answerMemory.used);
    expect(failed.length).toBeGreaterThanOrEqual(6);
  });
  expect(await pgfan.run('select 1')).toMatchObject({ status: 'ok', rows: [[1]] });
  await holder.query('select pg_advisory_unlock(1)');

  const whole = (await Promise.all(answers)).filter(({ status }) => status === 'ok');
  expect(whole.map(({ earlier }) => earlier[0].rows.length)).toEqual([5 * 1024, 5 * 1024]);
  expect(failed).toMatchObject(Array(6).fill(overLimit('limits.totalResponseBytes')));
  expect(peak).toBeLessThan(14 * MB);
  await nothingHeld(pgfan);
});

test.each(['application/json', 'application/x-ndjson'])(
  'an unread answer is counted until its caller leaves: %s',
  async (accept) => {
    const pgfan = await serve({ connections: copies(1, db.dsn) });
    const response = await pgfan.open(
      'POST',
      '/v1/query',
      { targets: '*', sql: rows(40) },
      { headers: { accept } },
    );
    await eventually(async () => expect(await pgfan.metric('pgfan_answer_bytes')).toBeGreaterThan(MB / 2));
    response.destroy();
    await nothingHeld(pgfan);
  },
);

test('a stream far larger than the bound goes through it', async () => {
  const limits = { responseBytes: '4MB', totalResponseBytes: '4MB' };
  const pgfan = await serve({ connections: copies(4, db.dsn), limits });
  const events = await readEvents(await pgfan.openStream({ sql: rows(6) }));
  expect([events.filter(({ type }) => type === 'row').length, events.at(-1).status]).toEqual([
    24 * 1024,
    'ok',
  ]);
  await nothingHeld(pgfan);
});
