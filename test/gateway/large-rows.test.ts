import { Piscina } from 'piscina';
import { afterEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { LineEncoder } from '../../src/values/delimited.js';
import { RowEncoder } from '../../src/values/row-encoder.js';
import { createDatabase } from '../support/postgres.js';
import { copies, eventually, serve, serveForFile } from '../support/service.js';
import { holdDeadline } from '../support/held-deadline.js';

const db = await createDatabase(`create type mood as enum ('calm')`);
const api = await serveForFile({ connections: copies(1, db.dsn) });

const COUNT = 300_000;
const TEXT = 'é"\\\n\x01😀'.repeat(COUNT);
const LARGE = `repeat(E'é"\\\\\\n\\001😀', ${COUNT})`;
const ROWS = `select n, case n % 2 when 0 then ${LARGE} else 'small' end t from generate_series(1, 5) n`;
const EXPECTED = [1, 2, 3, 4, 5].map((n) => [n, n % 2 === 0 ? TEXT : 'small']);

afterEach(() => void vi.restoreAllMocks());

/** Returns a function that counts the large rows which this thread has encoded since. */
function watchEncoders() {
  const spies = [vi.spyOn(RowEncoder.prototype, 'write'), vi.spyOn(LineEncoder.prototype, 'write')];
  return () =>
    spies.flatMap(({ mock }) => mock.calls).filter(([, , start, end]) => end - start > COUNT).length;
}

/** Keeps large rows from their thread until `letGo` is called. */
function holdThread() {
  const { run } = Piscina.prototype;
  let letGo!: () => void;
  const released = new Promise<void>((resolve) => (letGo = resolve));
  const spy = vi.spyOn(Piscina.prototype, 'run').mockImplementation(async function (this: Piscina, ...task) {
    await released;
    return run.apply(this, task);
  });
  return { letGo, hasRow: () => eventually(() => expect(spy).toHaveBeenCalled()) };
}

// A failed `toEqual` would print megabytes.
const same = (actual: unknown, expected: unknown) =>
  expect(JSON.stringify(actual) === JSON.stringify(expected)).toBe(true);

test('JSON has large rows in their places, encoded off the main thread', async () => {
  const encodedHere = watchEncoders();
  const { text } = await api.call('POST', '/v1/query', { targets: '*', sql: `${ROWS}; ${ROWS}` });
  expect(text.split(`"rows":${JSON.stringify(EXPECTED)}`).length).toBe(3);
  expect(encodedHere()).toBe(0);
});

test("a large row follows the request's format", async () => {
  const sql = `select 1::int8 n, array_fill(7, array[1100000]) a, '{"k": [1]}'::jsonb j, null z`;
  const { rows } = await api.run(sql, { rowFormat: 'object', bigNumbers: 'number' });
  same(rows, [{ n: 1, a: Array(1_100_000).fill(7), j: { k: [1] }, z: null }]);
});

test('NDJSON keeps a large row ahead of the notice and the error that follow it', async () => {
  const encodedHere = watchEncoders();
  const sql = `${ROWS} limit 2; do $$ begin raise notice 'after'; raise 'failed'; end $$`;
  const events = await api.stream({ sql });
  expect(events.map(({ type }) => type).join()).toBe('start,columns,row,row,notice,result,end');
  same(events[3], { type: 'row', target: 't1', row: EXPECTED[1] });
  expect(encodedHere()).toBe(0);
});

test('CSV quotes and guards a large row like any other', async () => {
  const encodedHere = watchEncoders();
  const body = { targets: '*', sql: `select n, '=' || t t from (${ROWS}) s` };
  const { text } = await api.call('POST', '/v1/query', body, { headers: { accept: 'text/csv' } });
  const lines = EXPECTED.map(
    ([n, t]) => `t1,${n},${t === TEXT ? `"'=${TEXT.replaceAll('"', '""')}"` : "'=small"}\r\n`,
  );
  same(text, `pgfan_target,n,t\r\n${lines.join('')}`);
  expect(encodedHere()).toBe(0);
});

test('a large line of COPY is encoded off the main thread', async () => {
  const encodedHere = watchEncoders();
  const { rows } = await api.run(`copy (values (repeat('abcdefg', 400000)), ('b')) to stdout`);
  same(rows, [['abcdefg'.repeat(400_000)], ['b']]);
  expect(encodedHere()).toBe(0);
});

test.each([2, 1])('a large row waits for its types, with a pool of %i', async (max) => {
  const fresh = await serve({ connections: copies(1, db.dsn, { pool: { max } }) });
  const encodedHere = watchEncoders();
  const { rows } = await fresh.run(`select *, array['calm'::mood] from (${ROWS}) s`);
  same(
    rows,
    EXPECTED.map((row) => [...row, ['calm']]),
  );
  expect(encodedHere()).toBe(0);
});

describe('rows of a type that no second backend can see', () => {
  const hidden = (sql: string) =>
    `create type pg_temp.hidden as enum ('h'); select *, array['h'::pg_temp.hidden] from (${sql}) s`;

  test('are encoded off the main thread if they are large', async () => {
    const encodedHere = watchEncoders();
    same(
      (await api.run(hidden(ROWS))).rows,
      EXPECTED.map((row) => [...row, ['h']]),
    );
    expect(encodedHere()).toBe(0);
  });

  test('are encoded over several turns if they are many', async () => {
    const { write } = RowEncoder.prototype;
    let [written, atNextTurn] = [0, 0];
    RowEncoder.prototype.write = function (...args) {
      if (written++ === 0) setImmediate(() => (atNextTurn = written));
      write.apply(this, args);
    };
    onTestFinished(() => void (RowEncoder.prototype.write = write));
    same(
      (await api.run(hidden('select generate_series(1, 50000)'))).rows,
      Array.from({ length: 50_000 }, (_, index) => [index + 1, ['h']]),
    );
    expect(atNextTurn).toBeLessThan(25_000);
  });

  test('stay charged while they are encoded, and a cancel does not wait for the thread', async () => {
    const { letGo, hasRow } = holdThread();
    onTestFinished(letGo);
    const { body: job } = await api.call('POST', '/v1/jobs', {
      targets: '*',
      sql: hidden(ROWS),
      dryRun: true,
    });
    await hasRow();
    expect(await api.metric('pgfan_answer_bytes')).toBeGreaterThan(2 * Buffer.byteLength(TEXT));
    await api.call('POST', `/v1/jobs/${job.id}/cancel`);
    await eventually(async () => expect(await api.metric('pgfan_answer_bytes')).toBe(0));
  });
});

test('what arrives while held rows are encoded follows them, with its own types', async () => {
  await db.query(`create type shade as enum ('dark')`);
  const fresh = await serve({ connections: copies(1, db.dsn) });
  const sql = `select *, array['calm'::mood] from (${ROWS}) s; select array['dark'::shade], ${LARGE}; select 1`;
  const { earlier, rows } = await fresh.run(sql);
  same(
    [...earlier.map((each: any) => each.rows), rows],
    [EXPECTED.map((row) => [...row, ['calm']]), [[['dark'], TEXT]], [[1]]],
  );
});

test('compare tells large rows apart by their last byte, and leaves them to the row thread', async () => {
  const three = await serve({ connections: copies(3, db.dsn) });
  const encodedHere = watchEncoders();
  const sql = (last: string) => `select ${LARGE} || '${last}' t`;
  const request = { targets: '*', sql: sql('a'), perTarget: { t2: { sql: sql('b') } }, compare: true };
  const { body } = await three.call('POST', '/v1/query', request);
  expect(body.groups).toEqual([{ targets: ['t1', 't3'] }, { targets: ['t2'] }]);
  same(body.results[1].rows, [[`${TEXT}b`]]);
  expect(encodedHere()).toBe(0);
});

describe('reduce', () => {
  const reduce = async (sql: string, more = {}) => {
    const request = { targets: '*', sql, reduce: { on: 't1', sql: 'select n, t from results' }, ...more };
    return (await api.call('POST', '/v1/query', request)).body.reduced;
  };

  test.each([{}, { compare: true }])(
    'takes and gives large rows off the main thread, with %j',
    async (more) => {
      const encodedHere = watchEncoders();
      same((await reduce(ROWS, more)).rows, EXPECTED);
      expect(encodedHere()).toBe(0);
    },
  );

  test('refuses a large row with a date that is not in ISO style', async () => {
    const { error } = await reduce(
      `set local datestyle = 'SQL, DMY'; select date '2024-02-01' n, ${LARGE} t`,
    );
    expect(error.message).toContain('column "n" came in a DateStyle other than ISO');
  });

  test('encodes on the main thread if the other cannot start', async () => {
    vi.spyOn(Piscina.prototype, 'run').mockRejectedValue(new Error('EMFILE'));
    same((await reduce(ROWS)).rows, EXPECTED);
  });
});

test("a large row of pgfan's own query is not taken for the caller's", async () => {
  const settings = { 'app.large': 'x'.repeat(3_000_000) };
  const { rows } = await api.run(`select length(current_setting('app.large'))`, { settings });
  expect(rows).toEqual([[3_000_000]]);
});

test('a large row is encoded on the main thread if the other cannot start', async () => {
  vi.spyOn(Piscina.prototype, 'run').mockRejectedValue(new Error('EMFILE'));
  same((await api.run(ROWS)).rows, EXPECTED);
});

test('an answer that was read whole survives the end of its connection during the encoding', async () => {
  const { letGo, hasRow } = holdThread();
  const answer = api.run(`select ${LARGE} as doomed`);
  await hasRow();
  const doomed = `from pg_stat_activity where query like '% as doomed' and state = 'idle'`;
  await eventually(async () =>
    expect(await db.query(`select pg_terminate_backend(pid) ${doomed}`)).toHaveLength(1),
  );
  await eventually(async () => expect(await db.query(`select ${doomed}`)).toEqual([]));
  letGo();
  const { status, rows } = await answer;
  expect(status).toBe('ok');
  same(rows, [[TEXT]]);
});

test('a timeout does not wait for the thread, and frees the row', async () => {
  const { letGo, hasRow } = holdThread();
  const deadline = holdDeadline();
  const answer = api.run(`select ${LARGE}; select repeat('x', 10000); select pg_sleep(60)`, {
    timeoutMs: deadline.ms,
  });
  await hasRow().finally(() => (deadline.expire(), answer.finally(letGo)));
  expect((await answer).status).toBe('timeout');
  await eventually(async () => expect(await api.metric('pgfan_answer_bytes')).toBe(0));
  same((await api.run(ROWS)).rows, EXPECTED);
});
