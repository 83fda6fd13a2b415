import { expect, onTestFinished, test } from 'vitest';
import { newJournal, queryJournal, serveReplica } from '../../support/journal.js';
import { createDatabase, startPostgres } from '../../support/postgres.js';
import { copies, eventually } from '../../support/service.js';

type Replica = Awaited<ReturnType<typeof serveReplica>>;

const budgetOf = ({ service }: Replica) => service.gateway.servers.all[0]!.slots.limit;
const nextBeat = ({ service }: Replica) =>
  new Promise<void>((resolve) => service.gateway.journal!.replica.beaten.listen(resolve));

test('live replicas divide the default budget, down to two backends, and leave a set one alone', async () => {
  const cluster = await startPostgres({ settings: { max_connections: '14' } });
  onTestFinished(() => cluster.destroy());
  const journal = await newJournal();
  const connections = copies(8, cluster.dsn());
  const start = async (more = {}) => {
    const replica = await serveReplica(journal, { connections, ...more });
    await replica.query({ targets: 't1', sql: 'select 1' });
    return replica;
  };
  const a = await start();
  expect(budgetOf(a)).toBe(7);
  await a.query({ sql: 'select pg_sleep(0.05)' });

  const b = await start();
  expect(budgetOf(b)).toBe(3);
  await eventually(async () => expect(await a.metric('pgfan_pool_backends')).toBe(3));

  const c = await start({ servers: [{ host: cluster.host, port: cluster.port, maxConnections: 5 }] });
  const d = await start();
  await eventually(() => expect([a, b, c, d].map(budgetOf)).toEqual([2, 2, 5, 2]));
  expect(await d.results(await d.submit({ sql: 'select 1' }))).toMatchObject(Array(8).fill({ status: 'ok' }));

  await Promise.all([b, c, d].map((replica) => replica.close()));
  await eventually(() => expect(budgetOf(a)).toBe(7));
});

test('a replica keeps its part through an outage, and gains that of one which stays silent', async () => {
  const [db, journal] = await Promise.all([createDatabase(), newJournal({ takeoverMs: 1000 })]);
  const connections = copies(1, db.dsn);
  const a = await serveReplica(journal, { connections });
  await a.query({ sql: 'select 1' });
  const whole = budgetOf(a);
  const b = await serveReplica(journal, { connections });
  await eventually(() => expect(budgetOf(a)).toBe(whole >> 1));

  for (const { link } of [a, b]) {
    link.stall();
    link.cut();
  }
  await eventually(async () =>
    expect(await queryJournal(journal, 'select from replicas where expires_at > now()')).toEqual([]),
  );
  expect(budgetOf(a)).toBe(whole >> 1);
  a.link.resume();
  await nextBeat(a);
  expect(budgetOf(a)).toBe(whole >> 1);
  await eventually(() => expect(budgetOf(a)).toBe(whole));
});
