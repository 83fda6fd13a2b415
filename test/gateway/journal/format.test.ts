import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { jobsOf } from '../../support/jobs.js';
import { createDatabase, type TestDatabase } from '../../support/postgres.js';
import { copies, eventually, serve } from '../../support/service.js';
import { each } from './pair.js';

const V1 = readFileSync(new URL('fixtures/journal-v1.sql', import.meta.url), 'utf8');

test('a journal of format 1 opens whole, and its unfinished work is finished', async () => {
  const [store, db] = [await createDatabase(V1), await createDatabase('create table t (n numeric)')];
  const [{ id: undecided, gid }] = await store.query(
    "select id, participants -> 0 ->> 'gid' as gid from pgfan.transactions where outcome is null",
  );
  await db.query(`begin; insert into t values (1); prepare transaction '${gid}'`);
  const api = await serve({
    journal: { dsn: store.dsn, keepMs: '36500d' },
    connections: copies(3, db.dsn),
    schedules: [{ name: 'yearly', cron: '0 0 1 1 *', request: { targets: 't1', sql: 'select 1' } }],
  });
  const { get, submit, wait } = jobsOf(api);
  const jobOf = async (label: string) => (await api.call('GET', `/v1/jobs?label=${label}`)).body.jobs.at(-1);

  const { id, ...finished } = await jobOf('finished');
  expect(finished).toMatchObject({
    status: 'partial',
    targets: [{ status: 'ok' }, { status: 'error', safeToRetry: true }],
  });
  expect((await get(`${id}/results`)).results).toMatchObject([
    { rows: [['9007199254740993']] },
    { error: { code: '22012' } },
  ]);
  expect((await get(`${id}/notices`)).notices).toMatchObject([{ target: 't1', message: 'héllo' }]);
  const body = each("do $$ begin raise notice 'héllo'; end $$; select 9007199254740993 as n", 'select 1/0');
  expect(
    await submit({ ...body, label: 'finished', concurrency: 1 }, { headers: { 'idempotency-key': 'k' } }),
  ).toBe(id);

  const csv = { headers: { accept: 'text/csv' } };
  expect(
    (await api.call('GET', `/v1/jobs/${(await jobOf('reduced')).id}/results`, undefined, csv)).text,
  ).toBe('sum\r\n42\r\n');
  expect((await api.call('GET', `/v1/transactions/${(await jobOf('atomic')).id}`)).body.outcome).toBe(
    'committed',
  );
  expect(await jobOf('yearly')).toMatchObject({ status: 'ok' });

  const unfinished = (await jobOf('unfinished')).id;
  await wait([unfinished]);
  expect(await get(`${unfinished}/results`)).toMatchObject({
    status: 'ok',
    reduced: { rows: [['3.12345678901234567890123']] },
  });
  await eventually(async () =>
    expect((await api.call('GET', `/v1/transactions/${undecided}`)).body).toMatchObject({
      outcome: 'rolledBack',
      pending: [],
    }),
  );
  expect(
    await db.query('select from t union all select from pg_prepared_xacts where gid = $1', [gid]),
  ).toEqual([]);
});

test('a new journal has the columns of its format, which cannot change without a new number', async () => {
  const [old, fresh] = [await createDatabase(V1), await createDatabase()];
  await serve({ journal: { dsn: fresh.dsn }, connections: copies(1, fresh.dsn) });
  const shapeOf = (db: TestDatabase) =>
    db.query(`select version, table_name, column_name, udt_name, is_nullable from pgfan.format, information_schema.columns
      where table_schema = 'pgfan' order by table_name, ordinal_position`);
  expect(await shapeOf(fresh)).toEqual(await shapeOf(old));
});
