import { expect, test } from 'vitest';
import { eventsOf, readEvents } from '../support/api.js';
import { createDatabase } from '../support/postgres.js';
import { activeQueries, copies, eventually, serve, serveDatabase } from '../support/service.js';
import { holdDeadline } from '../support/held-deadline.js';

/** 200 MB, far more than the socket buffers between the server and a reader that is not reading. */
const MANY_ROWS = `select generate_series(1, 20000), repeat('x', 10000)`;

const blockedOnWrite = async (db) =>
  (
    await db.query(
      `select from pg_stat_activity where datname = current_database() and wait_event = 'ClientWrite'`,
    )
  ).length;

test('events come one a line, in order', async () => {
  const { stream } = await serveDatabase();
  const events = await stream({
    sql: `select E'{"a":\\n1}'::json as j; do $$ begin raise notice E'two\\nlines'; end $$; select 42::int8 as n`,
  });
  expect(events).toMatchObject([
    { type: 'start', targets: ['db'], id: expect.any(String) },
    { type: 'columns', target: 'db', columns: [{ name: 'j' }] },
    { type: 'row', target: 'db', row: [{ a: 1 }] },
    { type: 'notice', target: 'db', severity: 'NOTICE', code: '00000', message: 'two\nlines' },
    { type: 'columns', columns: [{ name: 'n', type: 'int8', oid: 20 }] },
    { type: 'row', row: ['42'] },
    {
      type: 'result',
      target: 'db',
      status: 'ok',
      sent: true,
      command: 'SELECT',
      rowCount: 1,
      noticesOmitted: 0,
      earlier: [{ command: 'SELECT' }, { command: 'DO' }],
    },
    { type: 'end', status: 'ok' },
  ]);
});

test('rows before an error are followed by a failed result', async () => {
  const { stream } = await serveDatabase();
  expect((await stream({ sql: 'select 1 / (2 - g) from generate_series(1, 3) g' })).slice(2)).toMatchObject([
    { row: [1] },
    { type: 'result', status: 'error', safeToRetry: true, command: null, error: { code: '22012' } },
    { type: 'end', status: 'error' },
  ]);
});

test('a notice and a finished target arrive while another still runs', async () => {
  const db = await createDatabase();
  const { openStream } = await serve({ connections: copies(2, db.dsn) });
  const perTarget = {
    t1: { sql: `do $$ begin raise notice 'begun'; perform pg_sleep(60); end $$` },
    t2: { sql: 'select 1' },
  };
  const response = await openStream({ perTarget });
  const seen = new Set();
  for await (const { type, target } of eventsOf(response)) {
    seen.add(`${type} ${target}`);
    if (seen.has('notice t1') && seen.has('result t2')) break;
  }
  expect([...seen]).toEqual(expect.arrayContaining(['notice t1', 'result t2']));
  expect(await activeQueries(db)).toEqual([perTarget.t1.sql]);
  response.destroy();
});

test('a slow reader holds back its own rows and nothing else, and then gets them all', async () => {
  const { openStream, run, db } = await serveDatabase(undefined, { pool: { max: 2 } });
  const response = await openStream({ sql: MANY_ROWS });
  await eventually(async () => expect(await blockedOnWrite(db)).toBe(1));
  expect((await run('select pg_sleep(1)')).status).toBe('ok');
  expect(await blockedOnWrite(db)).toBe(1);

  let rows = 0;
  let last;
  for await (const event of eventsOf(response)) {
    if (event.type === 'row' && event.row[0] === rows + 1) rows++;
    last = event;
  }
  expect(last).toMatchObject({ type: 'end', status: 'ok' });
  expect(rows).toBe(20_000);
});

test('a deadline frees a server that a slow reader holds', async () => {
  const { openStream, db, service } = await serveDatabase();
  const deadline = holdDeadline();
  const response = await openStream({ sql: MANY_ROWS, targetTimeoutMs: deadline.ms });
  await eventually(async () => {
    const [{ reader }] = service.gateway.answerMemory.answers;
    expect(performance.now() - reader!.unreadSince!).toBeGreaterThan(200);
    expect([reader!.jammed, await blockedOnWrite(db)]).toEqual([true, 1]);
  });
  deadline.expire();
  await eventually(async () => expect(await activeQueries(db)).toEqual([]));
  expect((await readEvents(response)).at(-2)).toMatchObject({ type: 'result', status: 'timeout' });
});

test('a reader that reads nothing makes no server wait on a notice, and is told what it missed', async () => {
  const db = await createDatabase('create table done (id int)');
  const { openStream } = await serve({
    connections: copies(2, db.dsn),
    defaults: { notices: { log: 'off' } },
  });
  const storm = `select pg_sleep(0.3);
    do $$ begin for i in 1..6000 loop raise notice '%', repeat('x', 10000); end loop; raise warning 'kept'; end $$;
    insert into done values (1)`;
  const response = await openStream({
    perTarget: { t1: { sql: storm }, t2: { sql: `select generate_series(1, 2000), repeat('x', 10000)` } },
  });
  await eventually(async () => expect(await db.query('table done')).toHaveLength(1));

  const events = (await readEvents(response)).filter(({ target }) => target === 't1');
  const notices = events.filter(({ type }) => type === 'notice');
  const { noticesOmitted } = events.at(-1);
  expect(noticesOmitted).toBeGreaterThan(0);
  expect([notices.length + noticesOmitted, notices.at(-1).message]).toEqual([6001, 'kept']);
});

test('notices have no default max in a stream', async () => {
  const { stream } = await serveDatabase();
  const sql = `do $$ begin for i in 1..130 loop raise notice 'tick'; end loop; end $$`;
  expect(await stream({ sql })).toHaveLength(133);
  expect((await stream({ sql, notices: { max: 5 } })).at(-2).noticesOmitted).toBe(125);
});
