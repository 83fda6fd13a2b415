// A cancel that arrives while a transaction is being flushed stops nothing, but a server that logs durations raises it afterwards.
import { afterAll, expect, test } from 'vitest';
import { newJournal } from '../support/journal.js';
import { queryOnce, startPostgres } from '../support/postgres.js';
import { copies, serve } from '../support/service.js';

const SLOW_FLUSH = { fsync: 'on', commit_delay: '100000', commit_siblings: '0' };
const WHOLE_QUERIES = { log_min_duration_statement: '0', track_activity_query_size: '16kB' };
const server = await startPostgres({
  settings: { ...SLOW_FLUSH, ...WHOLE_QUERIES, max_prepared_transactions: '10' },
});
afterAll(() => server.destroy());
const direct = (sql: string) => queryOnce(server.dsn(), sql);

/** A cancel may miss its moment, and the answer must be true either way. */
const ROUNDS = [1, 2, 3];

/** SQL that waits until another backend is well into a statement that matches `pattern`, or `isOver`, and then runs `then`. */
const during = (pattern: string, isOver: string, then: string) => `do $$ declare other int; begin
  while other is null and not exists (${isOver}) loop
    perform pg_stat_clear_snapshot(), pg_sleep(0.002);
    select pid into other from pg_stat_activity where pid <> pg_backend_pid() and state = 'active' and query ~ '${pattern}';
  end loop;
  perform pg_sleep(0.02);
  ${then};
end $$`;

test('a PREPARE that is canceled too late is rolled back', async () => {
  const { query } = await serve({ journal: await newJournal(), connections: copies(2, server.dsn()) });
  const prepared = 'select gid from pg_prepared_xacts';
  const perTarget = { t1: { sql: 'select 1' }, t2: { sql: during('PREPARE TRANS', prepared, "raise 'no'") } };
  for (const round of ROUNDS) {
    const { atomic } = await query({ atomic: true, perTarget });
    expect([atomic, await direct(prepared)], `round ${round}`).toEqual([
      { outcome: 'rolledBack', pending: [] },
      [],
    ]);
  }
});

test.each(['load', 'migration'])('a %s whose COMMIT is canceled too late is ok', async (kind) => {
  const { call, query } = await serve({ connections: copies(1, server.dsn()) });
  await direct(`create table ${kind}s (n int)`);
  // The first file creates the history, which is slow enough to take the cancel before its COMMIT.
  const migrations = [{ version: '0', name: 'n', sql: 'select' }];
  if (kind === 'migration') await query({ migrations });
  for (const round of ROUNDS) {
    const written = `select from ${kind}s where n = ${round}`;
    const canceling = direct(during('COMMIT$', written, 'perform pg_cancel_backend(other)'));
    migrations.push({ version: `${round}`, name: 'n', sql: `insert into migrations values (${round})` });
    const { status } =
      kind === 'load'
        ? (await call('POST', '/v1/load?targets=t1&table=loads', `n\n${round}\n`)).body
        : await query({ migrations });
    await canceling;
    expect(await direct(written)).toHaveLength(status === 'ok' ? 1 : 0);
  }
});
