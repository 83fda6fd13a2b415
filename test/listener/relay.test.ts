import { describe, expect, test } from 'vitest';
import { servePooler } from '../support/pooler.js';
import { createDatabase } from '../support/postgres.js';
import { eventually } from '../support/service.js';
import {
  errorOf,
  fieldsOf,
  frame,
  int32,
  rowsOf,
  send,
  typesOf,
  type WireClient,
} from '../support/wire-client.js';

const TABLE = 'create table t (n int); create table words (word text)';
const SLEEPING = "wait_event = 'PgSleep'";
const MB = 1024 * 1024;
const run = (name = '', values: string[] = []) => [send.bind(name, values), send.execute(), send.sync];

describe('what follows a client', () => {
  test('startup parameters, which reach no other client and no HTTP caller', async () => {
    const pooler = await servePooler();
    const sql = `select current_setting('application_name'), current_setting('timezone'), current_setting('work_mem')`;
    const plain = await pooler.login();
    const before = await plain.rows(sql);
    const tokyo = await pooler.login({
      application_name: "it's",
      TimeZone: 'Asia/Tokyo',
      options: '-c work_mem=7MB',
    });
    expect(tokyo.parameters.TimeZone).toBe('Asia/Tokyo');
    for (let round = 0; round < 2; round++) {
      expect(await tokyo.rows(sql)).toEqual([["it's", 'Asia/Tokyo', '7MB']]);
      expect(await plain.rows(sql)).toEqual(before);
    }
    await tokyo.rows(sql);
    expect((await pooler.run("select current_setting('work_mem') as m")).rows).toEqual([[before[0]![2]]]);
    await expect(pooler.login({ TimeZone: 'Nowhere/Land' })).rejects.toMatchObject({ code: '22023' });
  });

  test.each(['select', "set lock_timeout = '1s'"])(
    'they are back after a reset that follows %j',
    async (first) => {
      const { login } = await servePooler();
      const client = await login({ TimeZone: 'Asia/Tokyo', options: '-c app.tenant=7 -c role=pg_monitor' });
      await client.rows(first);
      for (const reset of ['reset all', 'discard all', 'reset role']) {
        expect(typesOf(await client.ask(send.query(reset))).replaceAll('S', '')).toBe('CZ');
        const sql = "select current_setting('timezone'), current_setting('app.tenant'), current_user";
        expect(await client.rows(sql)).toEqual([['Asia/Tokyo', '7', 'pg_monitor']]);
        expect(client.parameters.TimeZone).toBe('Asia/Tokyo');
      }
    },
  );

  test("a skipped message does not let a client run the last client's unnamed statement", async () => {
    const { login } = await servePooler();
    const [first, second] = [await login(), await login()];
    for (const skipped of [send.query('select 1'), send.parse('', 'select 1')]) {
      await first.ask(send.parse('', "select 'secret'"), ...run());
      await second.ask(send.bind('missing'), skipped, send.sync, ...run());
      expect(errorOf(await second.until())?.C).toBe('26000');
    }
  });

  test('more statements than a backend keeps', async () => {
    const client = await (await servePooler()).login();
    const names = Array.from({ length: 600 }, (_, n) => String(n));
    await client.ask(...names.map((n) => send.parse(n, `select ${n}`)), send.sync);
    const replies = await client.ask(...names.flatMap((n) => [send.bind(n), send.execute()]), send.sync);
    expect(rowsOf(replies).flat()).toEqual(names);
    expect(await client.value('select count(*) from pg_prepared_statements')).toBe('500');
  });

  test('a statement prepared while no backend is free', async () => {
    const { login } = await servePooler();
    const [holder, client] = [await login(), await login()];
    await holder.rows('begin');
    expect(typesOf(await client.ask(send.parse('a', 'select $1::text'), send.sync))).toBe('1Z');
    await holder.rows('commit');
    expect(rowsOf(await client.ask(...run('a', ['x'])))).toEqual([['x']]);
  });
});

test('notices reach the client and the log, each by its own level', async () => {
  const pooler = await servePooler(undefined, {
    notices: { client: 'warning', log: 'notice', verbosity: 'terse' },
  });
  const client = await pooler.login({ application_name: 'loader' });
  const sql = `do $$ begin raise debug 'd'; raise notice 'n'; raise warning 'w' using hint = 'h'; end $$`;
  const notices = async () =>
    (await client.ask(send.query(sql))).filter(({ type }) => type === 'N').map(fieldsOf);
  expect(await notices()).toEqual([{ S: 'WARNING', V: 'WARNING', C: '01000', M: 'w' }]);
  expect((await pooler.logged()).map(({ msg, label }) => [msg, label])).toEqual([
    ['n', 'loader'],
    ['w', 'loader'],
  ]);

  pooler.reload({ notices: { client: 'debug', log: 'off', verbosity: 'verbose' } });
  expect(await notices()).toMatchObject([
    { M: 'd' },
    { M: 'n' },
    { H: 'h', W: expect.stringContaining('RAISE') },
  ]);
  expect(await pooler.logged()).toHaveLength(2);
});

describe('large messages', () => {
  test('a Bind and a row over every limit pass, and a query over the limit is refused', async () => {
    const { login } = await servePooler(
      undefined,
      {},
      {},
      { limits: { requestBytes: '1MB', messageBytes: '1MB' } },
    );
    const client = await login();
    const value = 'abcdefg'.repeat(MB);
    const replies = await client.ask(send.parse('a', 'select $1::text'), ...run('a', [value]));
    expect(rowsOf(replies)[0]![0] === value).toBe(true);
    expect(errorOf(await client.ask(send.query(`-- ${value}`)))?.M).toContain('limits.requestBytes');
  });

  test('a client that does not read makes the server wait', async () => {
    const pooler = await servePooler('create sequence made');
    const client = await pooler.login();
    client.socket.pause();
    client.write(send.query("select nextval('made'), repeat('x', 100000) from generate_series(1, 600)"));
    const made = async () => Number((await pooler.db.query('select last_value from made'))[0].last_value);
    await pooler.untilBackend("wait_event = 'ClientWrite'");
    await eventually(async () => expect(await made()).toBe(await made()));
    expect(await made()).toBeLessThan(400);
    client.socket.resume();
    expect(typesOf(await client.until())).toBe(`T${'D'.repeat(600)}CZ`);
  });

  test('a COPY that is sent while the client waits for a backend, and then for a lock, is not read ahead', async () => {
    const pooler = await servePooler(TABLE, { pool: { max: 2 } });
    const [locker, holder, client] = [await pooler.login(), await pooler.login(), await pooler.login()];
    await locker.rows('begin; lock words');
    await holder.rows('begin');
    const data = send.copyData(`${'x'.repeat(MB)}\n`);
    client.write(send.query('copy words from stdin'), ...Array(40).fill(data), send.copyDone);
    await pooler.untilWaiting(1);
    await holder.rows('commit');
    await pooler.untilBackend("wait_event_type = 'Lock'");
    expect(client.socket.writableLength).toBeGreaterThan(0);
    await locker.rows('commit');
    expect((await client.until()).at(-2)!.body.toString()).toBe('COPY 40\0');
  });

  test('the rest of a message for a COPY that has failed still reaches the backend', async () => {
    const { login } = await servePooler(TABLE);
    const [client, other] = [await login(), await login()];
    const late = send.copyData('123456\n');
    expect(
      typesOf(await client.ask(send.query('copy t from stdin'), send.copyData('bad\n'), late.subarray(0, 8))),
    ).toBe('GEZ');
    client.write(late.subarray(8), send.copyDone);
    expect(await other.value('select 1')).toBe('1');
  });
});

describe('waiting and cancelling', () => {
  test('a cancel stops the running query, or the wait, of its own client alone', async () => {
    const pooler = await servePooler();
    const [running, waiting, idle] = [await pooler.login(), await pooler.login(), await pooler.login()];
    await idle.rows('select 1');
    running.write(send.query('select pg_sleep(60)'));
    await pooler.untilBackend(SLEEPING);
    waiting.write(send.parse('', 'select 1'), ...run());
    await pooler.untilWaiting(1);
    await idle.cancel();
    await waiting.cancel();
    expect(errorOf(await waiting.until())?.C).toBe('57014');
    await pooler.untilBackend(SLEEPING);
    await running.cancel();
    expect(errorOf(await running.until())?.C).toBe('57014');
    expect(await waiting.value('select 2')).toBe('2');
  });

  test('a cancel that races with the end of its query never hits the next client', async () => {
    const { login } = await servePooler();
    const [hasty, next] = [await login(), await login()];
    for (let round = 0; round < 20; round++) {
      await Promise.all([
        hasty.ask(send.query(`select pg_sleep(${round / 5000})`)),
        hasty.cancel(),
        next.rows('select pg_sleep(0.01)'),
      ]);
    }
    expect(await hasty.value('select 1')).toBe('1');
  });

  test('past waitTimeoutMs each request fails once, and the client can go on', async () => {
    const { login } = await servePooler(undefined, {}, { waitTimeoutMs: 1000 });
    const [holder, client] = [await login(), await login()];
    await holder.rows('begin');
    const replies = await client.ask(send.query('select 1'), send.parse('', 'select 1'), send.bind());
    expect(errorOf(replies)).toMatchObject({ C: '53300', M: expect.stringContaining('wire.waitTimeoutMs') });
    expect(typesOf(await client.ask(send.execute(), send.sync))).toBe('EZ');
    await holder.rows('commit');
    expect(await client.value('select 1')).toBe('1');
  });

  test('a wait has all of waitTimeoutMs, however soon after an earlier one it begins', async () => {
    const { login, untilWaiting } = await servePooler(undefined, {}, { waitTimeoutMs: 1000 });
    const [holder, client] = [await login(), await login()];
    await holder.rows('begin');
    const served = client.value('select 1');
    await untilWaiting(1);
    await Promise.all([holder.rows('commit'), served]);
    await holder.rows('begin; select pg_sleep(0.2)');
    const start = performance.now();
    expect(errorOf(await client.ask(send.query('select 1')))).toMatchObject({ C: '53300' });
    expect(performance.now() - start).toBeGreaterThan(990);
  });

  test('HTTP callers and clients take turns on one pool', async () => {
    const pooler = await servePooler(TABLE);
    const client = await pooler.login();
    await client.ask(send.parse('a', 'select pg_backend_pid()'), send.sync);
    await client.rows('begin; insert into t values (1)');
    const answer = pooler.run(
      'select pg_backend_pid() as pid, (select count(*)::int from pg_prepared_statements) as n from t',
    );
    await pooler.untilWaiting(1);
    await client.rows('commit');
    const [[pid, prepared]] = (await answer).rows;
    expect(prepared).toBe(0);
    expect(rowsOf(await client.ask(...run('a')))).toEqual([[String(pid)]]);
  });
});

describe('a client that leaves', () => {
  const states: Record<string, Buffer[]> = {
    'idle in its transaction': [],
    'in a query': [send.query('select pg_sleep(60)')],
    'before a Sync': [send.parse('', 'select 1'), send.bind(), send.execute()],
    'inside a Bind': [send.bind('', ['x'.repeat(5000)]).subarray(0, 3000)],
    'inside a COPY': [send.query('copy t from stdin'), send.copyData('1\n2\n').subarray(0, 7)],
    'with rows unread': [send.query("select repeat('x', 100000) from generate_series(1, 100000)")],
    'after Terminate inside a COPY': [send.query('copy t from stdin'), send.terminate],
    'after an unknown message': [frame('?')],
    'after an impossible length': [Buffer.from('Q'), int32(-5)],
    'after a string without an end': [frame('P', Buffer.from('abc'))],
  };
  test.each(Object.keys(states))('%s is rolled back, and frees its backend', async (state) => {
    const pooler = await servePooler(TABLE);
    const [client, next] = [await pooler.login(), await pooler.login()];
    await client.rows('begin; insert into t values (1)');
    client.socket.pause();
    client.write(...states[state]!);
    if (state === 'in a query') await pooler.untilBackend(SLEEPING);
    if (state === 'with rows unread') await pooler.untilBackend("wait_event = 'ClientWrite'");
    await pooler.metric('pgfan_wire_clients');
    client.socket.destroy();
    expect(await next.value('begin; lock t; select count(*) from t')).toBe('0');
    await eventually(async () => expect(await pooler.metric('pgfan_wire_clients')).toBe(1));
  });

  test('while it waits runs nothing, unless it sent Terminate', async () => {
    const pooler = await servePooler(TABLE);
    const [holder, vanishing, polite] = [await pooler.login(), await pooler.login(), await pooler.login()];
    await holder.rows('begin');
    vanishing.write(send.query('insert into t values (1)'));
    polite.write(
      send.query('reset all; insert into t values (2)'),
      send.parse('', 'select 1'),
      send.terminate,
    );
    await pooler.untilWaiting(2);
    polite.socket.destroy();
    vanishing.socket.destroy();
    await pooler.untilWaiting(1);
    await holder.rows('commit');
    expect(await holder.rows('select n from t')).toEqual([['2']]);
  });

  test('while its settings are being restored is no longer counted as pinned', async () => {
    const pooler = await servePooler();
    const client = await pooler.login({ TimeZone: 'Asia/Tokyo' });
    client.socket.end(Buffer.concat([send.query("set work_mem = '7MB'; reset timezone"), send.terminate]));
    await eventually(async () => expect(await pooler.metric('pgfan_wire_clients')).toBe(0));
    expect(await pooler.metric('pgfan_wire_pinned_clients')).toBe(0);
    expect(await (await pooler.login()).value('show work_mem')).not.toBe('7MB');
  });
});

const closingErrorCode = async (client: WireClient) => errorOf(await client.untilClosed())?.C;

test('a killed backend ends only the client that had it', async () => {
  const { db, login } = await servePooler();
  const [client, other] = [await login(), await login()];
  await db.query('select pg_terminate_backend($1)', [await client.value('begin; select pg_backend_pid()')]);
  expect(await closingErrorCode(client)).toBe('57P01');
  expect(await other.value('select 1')).toBe('1');
});

test('a reload takes effect at the next transaction', async () => {
  const { db, login, reload } = await servePooler();
  const moved = await createDatabase();
  const client = await login();
  await client.ask(send.parse('a', 'select current_database()'), send.sync);
  await client.rows('begin');
  reload({ dsn: moved.dsn });
  expect(rowsOf(await client.ask(...run('a')))).toEqual([[db.name]]);
  await client.rows('commit');
  expect(rowsOf(await client.ask(...run('a')))).toEqual([[moved.name]]);
  reload({ name: 'other' });
  client.write(send.query('select 1'));
  expect(await closingErrorCode(client)).toBe('3D000');
});

describe('a shutdown', () => {
  test('ends idle clients at once, and lets a transaction finish', async () => {
    const { db, login, service } = await servePooler(TABLE, { pool: { max: 2 } });
    const [idle, pinned, busy] = [await login(), await login(), await login()];
    await pinned.rows('listen news');
    await busy.rows('begin; insert into t values (1)');
    const closed = service.close(20_000);
    expect([await closingErrorCode(idle), await closingErrorCode(pinned)]).toEqual(['57P01', '57P01']);
    await busy.rows('commit');
    expect(await closingErrorCode(busy)).toBe('57P01');
    await closed;
    expect(await db.query('select n from t')).toEqual([{ n: 1 }]);
  });

  test('past the drain, stops the query of a client that sent Terminate and left', async () => {
    const pooler = await servePooler();
    const client = await pooler.login();
    client.socket.end(Buffer.concat([send.query('select pg_sleep(60)'), send.terminate]));
    await pooler.untilBackend(SLEEPING);
    await pooler.service.close(0);
    const sql = `select from pg_stat_activity where datname = current_database() and ${SLEEPING}`;
    await eventually(async () => expect(await pooler.db.query(sql)).toEqual([]));
  });

  test('never writes its error into the middle of a row', async () => {
    const pooler = await servePooler();
    const client = await pooler.login();
    client.socket.pause();
    client.write(send.query(`select repeat('x', ${40 * MB})`));
    await pooler.untilBackend("wait_event = 'ClientWrite'");
    let tail = '';
    client.socket.on('data', (chunk) => (tail = (tail + chunk.toString('latin1')).slice(-200)));
    const closed = pooler.service.close(0);
    await closed;
    client.socket.resume();
    await client.untilClosed();
    expect(tail).toMatch(/^x+$/);
  });
});
