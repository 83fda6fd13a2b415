import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { createDatabase } from '../support/postgres.js';
import { serveProcess, tempFolder } from '../support/process.js';
import { copies, eventually, jsonLines, serve, serveDatabase } from '../support/service.js';

const EVERY_LEVEL = `do $$ begin raise debug 'd'; raise log 'l'; raise info 'i'; raise notice 'n'; raise warning 'w'; end $$`;
const messages = (notices) =>
  notices
    .map((notice) => notice.message ?? notice.msg)
    .filter((text) => text.length === 1)
    .join('');

test('the caller gets what `client` allows, and INFO ranks with NOTICE', async () => {
  const { run } = await serveDatabase();
  expect((await run(EVERY_LEVEL)).notices).toEqual([
    { severity: 'INFO', code: '00000', message: 'i' },
    { severity: 'NOTICE', code: '00000', message: 'n' },
    { severity: 'WARNING', code: '01000', message: 'w' },
  ]);
  for (const [client, expected] of Object.entries({
    debug: 'dlinw',
    log: 'linw',
    warning: 'w',
    OFF: '',
    Notice: 'inw',
  })) {
    const result = await run(EVERY_LEVEL, { notices: { client } });
    expect([messages(result.notices), result.noticesOmitted]).toEqual([expected, 0]);
  }
});

test("the log gets what `log` allows: the request's, else the connection's, else the default", async () => {
  const { dsn } = await createDatabase();
  const { query, logged } = await serve({
    defaults: { notices: { log: 'log' } },
    connections: [
      { name: 'plain', dsn },
      { name: 'quiet', dsn, notices: { log: 'warning' } },
    ],
  });
  const first = await query({ sql: EVERY_LEVEL, label: 'nightly "run"' });
  const second = await query({ sql: EVERY_LEVEL, notices: { log: 'notice' } });
  const lines = await logged();
  const of = ({ id }, name) => lines.filter(({ queryId, target }) => queryId === id && target === name);
  expect(
    [of(first, 'plain'), of(first, 'quiet'), of(second, 'plain'), of(second, 'quiet')].map(messages),
  ).toEqual(['linw', 'w', 'inw', 'inw']);
  expect(of(first, 'quiet')[0]).toMatchObject({ level: 40, severity: 'WARNING', label: 'nightly "run"' });
});

test.each(['discard', 'none'])(
  'the lower level is pushed down to the server, with reset: %s',
  async (reset) => {
    const { run, metric } = await serveDatabase(undefined, {
      pool: { max: 1, reset },
      notices: { log: 'warning', client: 'off' },
    });
    const level = async (notices?: object) => (await run('show client_min_messages', { notices })).rows[0][0];
    expect([
      await level(),
      await level({ client: 'log' }),
      await level(),
      await level({ log: 'off' }),
      await level(),
    ]).toEqual(['warning', 'log', 'warning', 'error', 'warning']);

    await run(EVERY_LEVEL);
    // The server sends INFO whatever the setting says.
    expect([
      await metric('pgfan_notices_received_total'),
      await metric('pgfan_notices_filtered_total'),
    ]).toEqual([2, 1]);
  },
);

test('pushing a level down leaves a procedure free to commit', async () => {
  const { run } = await serveDatabase(
    `create procedure p() language plpgsql as $$ begin commit; raise log 'l'; end $$`,
  );
  expect(await run('call p()', { notices: { client: 'log' } })).toMatchObject({
    status: 'ok',
    notices: [{ message: 'l' }],
  });
});

test('verbosity chooses the fields, and text arrives unchanged', async () => {
  const { run } = await serveDatabase();
  const sql = `do $$ begin raise notice 'שלום 世界 🐘' using detail = 'naïve', hint = 'ещё раз', errcode = 'ZN001', table = 't'; end $$`;
  const terse = { severity: 'NOTICE', code: 'ZN001', message: 'שלום 世界 🐘' };
  const at = async (verbosity) => (await run(sql, { notices: { verbosity } })).notices[0];
  expect(await at('terse')).toEqual(terse);
  expect(await at(undefined)).toEqual({ ...terse, detail: 'naïve', hint: 'ещё раз' });
  expect(await at('verbose')).toMatchObject({
    ...terse,
    table: 't',
    routine: 'exec_stmt_raise',
    line: expect.any(Number),
  });
});

test('notices before an error come back with it, and only with it', async () => {
  const { run } = await serveDatabase();
  expect(
    await run(`do $$ begin raise notice 'step 1'; raise warning 'step 2'; raise exception 'gave up'; end $$`),
  ).toMatchObject({
    status: 'error',
    notices: [{ message: 'step 1' }, { message: 'step 2' }],
    error: { code: 'P0001', message: 'gave up' },
  });
  expect(await run('select 1')).toMatchObject({ notices: [], noticesOmitted: 0 });
});

test('a flood is capped by severity and counted, while the log gets all of it', async () => {
  const { run, logged } = await serveDatabase();
  const sql = `do $$ begin for i in 1..130 loop raise notice 'tick'; end loop; raise warning 'last'; end $$`;
  const result = await run(sql);
  expect([result.notices.length, result.notices.at(-1).message, result.noticesOmitted]).toEqual([
    101,
    'last',
    30,
  ]);
  expect(await run(sql, { notices: { max: 0 } })).toMatchObject({ notices: [], noticesOmitted: 131 });
  expect(await logged()).toHaveLength(262);
});

test('a storm is logged whole and in order, each 1 kB notice with at most 160 bytes beside it', async () => {
  const { dsn } = await createDatabase();
  const { query, logged, metric } = await serve({ connections: copies(10, dsn) });
  await query({
    sql: `do $$ begin for i in 1..100 loop raise notice '%', rpad(i::text, 1024); end loop; end $$`,
    notices: { client: 'off' },
  });
  const lines = await logged();
  const expected = Array.from({ length: 100 }, (_, index) => index + 1);
  for (let number = 1; number <= 10; number++) {
    expect(lines.filter(({ target }) => target === `t${number}`).map(({ msg }) => Number(msg))).toEqual(
      expected,
    );
  }
  expect(Math.max(...lines.map((line) => JSON.stringify(line).length + 1))).toBeLessThanOrEqual(1024 + 160);
  expect([await metric('pgfan_notices_written_total'), await metric('pgfan_notices_dropped_total')]).toEqual([
    1000, 0,
  ]);
});

test('a notice over limits.messageBytes is cut and marked, and its statement succeeds', async () => {
  const { run } = await serveDatabase(undefined, {}, { limits: { messageBytes: '64kB' } });
  const result = await run(`do $$ begin raise notice '%', repeat('x', 200000); end $$; select 1`);
  expect(result).toMatchObject({
    status: 'ok',
    rows: [[1]],
    notices: [{ message: expect.stringMatching(/^x{60000,} \[cut by pgfan/) }],
  });
});

test('all four kinds of sink get the same notices at once', async () => {
  const [db, logs] = await Promise.all([createDatabase(), createDatabase()]);
  const [path, destination] = ['file', 'transport'].map((name) => join(tempFolder(), name));
  const sinks = [
    { type: 'stdout' },
    { type: 'file', path },
    { type: 'postgres', dsn: logs.dsn },
    { type: 'transport', target: 'pino/file', options: { destination } },
  ];
  const { query, output } = await serveProcess({ connections: copies(1, db.dsn), notices: { sinks } });
  const { id } = await query({ sql: EVERY_LEVEL, notices: { log: 'notice' } });
  const expected = ['i', 'n', 'w'].map((msg) => ({ target: 't1', queryId: id, msg }));
  await eventually(async () => {
    expect(jsonLines(output.stdout)).toMatchObject(expected);
    expect(jsonLines(readFileSync(path, 'utf8'))).toMatchObject(expected);
    expect(jsonLines(readFileSync(destination, 'utf8'))).toMatchObject(expected);
    const rows = 'select target, query_id as "queryId", message as msg from pgfan_notices order by msg';
    expect(await logs.query(rows)).toEqual(expected);
  });
});
