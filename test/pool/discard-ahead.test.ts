// A reset that goes in the same write as the next request. The pool's wait for that request is stretched, so that it always does.
import { afterEach, beforeEach, describe, expect, test, vi } from 'vitest';
import { sharedPostgres } from '../support/postgres.js';
import { eventually, serveDatabase } from '../support/service.js';

const SETUP = `create table tally (n int);
  create function hide(name text, value text) returns text language sql as 'select set_config(name, value, false)';
  create function litter() returns void language plpgsql as $$
    begin create temp table scrap as select 1; perform pg_advisory_lock(7); end $$`;

const NEXT_REQUEST_MS = 3;
const { setTimeout: realTimeout } = globalThis;
beforeEach(() => {
  vi.stubGlobal('setTimeout', (run: () => void, ms: number, ...args: unknown[]) =>
    realTimeout(run, ms === NEXT_REQUEST_MS ? 20_000 : ms, ...args).unref(),
  );
});
afterEach(() => void vi.unstubAllGlobals());

async function serveWarm() {
  const pgfan = await serveDatabase(SETUP, { pool: { max: 2 } });
  const { pool } = pgfan.service.gateway.fleet.targets[0]!;
  const untilIdle = () => eventually(() => expect(pool.stats).toMatchObject({ open: 1, idle: 1 }));
  // The first reset also asks what the database has.
  const { pid } = await pgfan.run('reset all');
  await untilIdle();
  return { ...pgfan, pid, untilIdle };
}

describe.skipIf(parseInt(sharedPostgres().version) < 15)('on Postgres 15 and later', () => {
  test('the next request finds nothing that a function left, in either protocol', async () => {
    const { run, db, pid } = await serveWarm();
    const STATE = `select current_setting('work_mem'), to_regclass('scrap'), count(*)::int from pg_locks where locktype = 'advisory' and pid = `;
    for (const [sql, params] of [[`${STATE} pg_backend_pid()`], [`${STATE} $1`, [pid]]]) {
      await run("select hide('work_mem', '77MB'), litter()");
      expect(
        await db.query("select from pg_locks where locktype = 'advisory' and pid = $1", [pid]),
      ).toHaveLength(1);
      expect(await run(sql, { params })).toMatchObject({ pid, rows: [['4MB', null, 0]] });
      await run('reset all');
      await eventually(async () =>
        expect(
          await db.query(
            "select from pg_stat_activity where pid = $1 and query = 'DISCARD ALL' and state = 'idle'",
            [pid],
          ),
        ).toHaveLength(1),
      );
    }
  });

  test('the request has a transaction of its own, which its error does not share with the reset', async () => {
    const { run, pid } = await serveWarm();
    await run("select hide('default_transaction_isolation', 'serializable')");
    expect(await run('show transaction_isolation')).toMatchObject({ pid, rows: [['read committed']] });
    expect(await run('vacuum tally')).toMatchObject({ pid, status: 'ok' });
    expect(await run('select 1 / 0')).toMatchObject({ pid, sent: true, error: { code: '22012' } });
    expect(await run('copy tally from stdin;\n1\n\\.\n')).toMatchObject({ pid, status: 'ok', rowCount: 1 });
  });

  test('SQL that shows a lock, or has changed a reported setting, is reset at once', async () => {
    const { run, untilIdle } = await serveWarm();
    for (const sql of ['select pg_advisory_lock(7)', "select hide('DateStyle', 'German')"]) {
      await run(sql);
      await untilIdle();
    }
  });

  test('if the reset fails, the request runs once, on another backend', async () => {
    const { run, db, pid } = await serveWarm();
    await run("select litter(), hide('statement_timeout', '200ms')");
    const [{ nspname }] = await db.query(
      "select nspname from pg_class, pg_namespace n where relname = 'scrap' and n.oid = relnamespace",
    );
    const blocking = db.query(`begin; lock ${nspname}.scrap; select pg_sleep(30)`).catch(() => {});
    const blocker = await eventually(
      async () =>
        (
          await db.query(
            "select pid from pg_stat_activity where wait_event = 'PgSleep' and datname = current_database()",
          )
        )[0].pid,
    );
    const result = await run('insert into tally values (1)');
    await db.query('select pg_terminate_backend($1)', [blocker]);
    await blocking;
    expect(result.status).toBe('ok');
    expect(result.pid).not.toBe(pid);
    expect(await db.query('select from tally')).toHaveLength(1);
  });
});
