import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { PGBOUNCER, startPgBouncer } from '../support/pgbouncer.js';
import { createDatabase, queryOnce } from '../support/postgres.js';
import { activeQueries, eventually, serve } from '../support/service.js';

if (!PGBOUNCER) console.warn('The PgBouncer tests are skipped: install pgbouncer to run them.');

describe.skipIf(!PGBOUNCER)('behind PgBouncer in transaction mode', () => {
  let bouncer: Awaited<ReturnType<typeof startPgBouncer>>;
  beforeAll(async () => void (bouncer = await startPgBouncer()));
  afterAll(() => bouncer?.stop());

  async function serveBehindPooler(connection: object = {}) {
    const db = await createDatabase('create table t (n int)');
    const dsn = bouncer.dsn(db.name);
    const service = await serve({ connections: [{ name: 'db', dsn, pooler: 'transaction', ...connection }] });
    /** What another client of PgBouncer finds on the one backend. */
    const neighbour = async () =>
      (
        await queryOnce(
          `${dsn}?application_name=neighbour`,
          `select pg_backend_pid() as pid, (select json_object_agg(name, setting) from pg_settings where name not like 'plpgsql.%') as settings,
             (select count(*) from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()) as locks`,
        )
      )[0];
    const rows = async () => (await db.query('select n from t order by n')).map(({ n }) => n);
    return { ...service, db, neighbour, rows };
  }

  const RAISE = `do $$ begin raise debug 'd'; raise notice 'n'; raise warning 'w'; end $$`;
  const messages = ({ notices }) => notices.map(({ message }) => message);

  test('pgfan filters notices itself, and leaves the backend as it found it', async () => {
    const { run, call, logged, neighbour } = await serveBehindPooler({
      notices: { log: 'warning', client: 'warning' },
    });
    const before = await neighbour();
    expect(messages(await run(RAISE))).toEqual(['w']);
    expect(messages(await run(RAISE, { notices: { client: 'notice' } }))).toEqual(['n', 'w']);
    await call('PATCH', '/v1/connections/db', { notices: { log: 'notice', client: 'off' } });
    expect(messages(await run(RAISE))).toEqual([]);
    // The server sends nothing below its own level, unless `settings` lowers that.
    const debug = { notices: { client: 'debug' }, settings: { client_min_messages: 'debug1' } };
    expect(messages(await run(RAISE, debug))).toEqual(['d', 'n', 'w']);

    expect((await logged()).map(({ msg }) => msg).join('')).toBe('wwnwnw');
    expect(await neighbour()).toEqual(before);
  });

  test('settings hold for the request and reach no other client, even after a failure', async () => {
    const { run, neighbour } = await serveBehindPooler();
    const before = await neighbour();
    const settings = { lock_timeout: '7s', search_path: 'pg_catalog' };
    for (const more of [{}, { readOnly: true }, { dryRun: true }]) {
      expect((await run('show lock_timeout', { settings, ...more })).rows).toEqual([['7s']]);
      expect((await run('select 1/0', { settings, ...more })).error.code).toBe('22012');
    }
    expect((await run(`set work_mem = '7MB'`, { readOnly: true })).status).toBe('ok');
    for (const [sql, more] of [
      ['select 1', { transaction: false }],
      ['commit; select 1', {}],
    ] as const) {
      expect(await run(sql, { settings, ...more })).toMatchObject({
        sent: false,
        error: { code: '0A000', message: expect.stringContaining('transaction pooler') },
      });
    }
    expect(await neighbour()).toEqual(before);
  });

  test('params, lists, readOnly and types of the database work, with other clients in between', async () => {
    const { run, rows, db } = await serveBehindPooler();
    await db.query(`create type mood as enum ('calm')`);
    const sums = await Promise.all(
      [1, 2, 3, 4, 5, 6].map((n) => run('select $1::int + ($2::int[])[2]', { params: [n, [0, 10 * n]] })),
    );
    expect(sums.map((result) => result.rows[0][0])).toEqual([11, 22, 33, 44, 55, 66]);
    expect(await run(`select array['calm'::mood]`)).toMatchObject({
      columns: [{ type: '_mood' }],
      rows: [[['calm']]],
    });

    const insert = (n: number) => ({ sql: 'insert into t values ($1)', params: [n] });
    expect((await run([insert(1), insert(2)])).status).toBe('ok');
    expect((await run([insert(3), 'select 1/0'])).error).toMatchObject({ code: '22012', statement: 1 });
    expect((await run([insert(4)], { readOnly: true })).error.code).toBe('25006');
    expect((await run('begin; insert into t values (5)')).error.code).toBe('25001');
    expect((await run('vacuum t; insert into t values (6)', { transaction: false })).status).toBe('ok');
    expect(await rows()).toEqual([1, 2, 6]);
  });

  test('a cancel reaches the server', async () => {
    const { call, run, db } = await serveBehindPooler();
    const { id } = (await call('POST', '/v1/jobs', { targets: 'db', sql: 'select pg_sleep(60)' })).body;
    await eventually(async () => expect(await activeQueries(db)).toEqual(['select pg_sleep(60)']));
    expect((await call('POST', `/v1/jobs/${id}/cancel`)).body.targets).toMatchObject([
      { status: 'canceled' },
    ]);
    expect(await activeQueries(db)).toEqual([]);
    expect((await run('select 1')).rows).toEqual([[1]]);
  });

  test('once applies once, and is refused where it would need a lock that outlasts a transaction', async () => {
    const { run, rows, neighbour } = await serveBehindPooler();
    const before = await neighbour();
    const twins = await Promise.all([1, 2, 3].map(() => run('insert into t values (1)', { once: 'v1' })));
    expect(twins.map(({ status }) => status)).toEqual(['ok', 'ok', 'ok']);
    expect(twins.filter(({ alreadyApplied }) => alreadyApplied)).toHaveLength(2);
    expect(await run('insert into t values (2)', { once: 'v2', transaction: false })).toMatchObject({
      sent: false,
      error: { code: '0A000', message: expect.stringContaining('transaction pooler') },
    });
    expect(await rows()).toEqual([1]);
    expect(await neighbour()).toEqual(before);
  });

  test('sessions are refused', async () => {
    const { call } = await serveBehindPooler();
    expect(await call('POST', '/v1/sessions', { targets: 'db' })).toMatchObject({
      status: 400,
      body: { detail: expect.stringContaining('db is behind a transaction pooler') },
    });
  });

  test('forgetting `pooler` gives an error that names it', async () => {
    const { run } = await serveBehindPooler({ pooler: 'none' });
    expect(await run('select 1')).toMatchObject({
      sent: false,
      error: { hint: 'Set "pooler: transaction" on this connection.' },
    });
  });
});
