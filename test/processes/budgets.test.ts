import { afterAll, expect, test } from 'vitest';
import { gatesIn, openSession } from '../support/jobs.js';
import { createDatabase, sharedPostgres } from '../support/postgres.js';
import { callerOnEach } from '../support/processes.js';
import { startServiceProcess } from '../support/service-process.js';
import { copies, eventually } from '../support/service.js';
import { WireClient } from '../support/wire-client.js';

const db = await createDatabase();
const { host, port } = sharedPostgres();
const budgetOf = (maxConnections: number) => ({ servers: [{ host, port, maxConnections }] });
const service = await startServiceProcess({ processes: 3, connections: copies(6, db.dsn), ...budgetOf(5) });
afterAll(() => service.stop());
const callers = await callerOnEach(service, 't1', 3);

const BACKENDS = `select count(*)::int, pg_sleep(0.002) from pg_stat_activity where datname = current_database() and application_name = 'pgfan'`;
const server = async () => (await service.admin.call('GET', '/v1/servers')).body.servers[0];

async function mostBackendsUnderLoad(): Promise<number> {
  const counts = await Promise.all(
    callers.map(async (api) => {
      const results = [];
      for (let round = 0; round < 2; round++) results.push(...(await api.query({ sql: BACKENDS })).results);
      expect(results.filter(({ status }) => status !== 'ok')).toEqual([]);
      return results.map(({ rows }) => rows[0][0]);
    }),
  );
  return Math.max(...counts.flat());
}

test('maxConnections holds for all children together', async () => {
  expect(await mostBackendsUnderLoad()).toBeLessThanOrEqual(5);
});

test('one fan-out gets its full share wherever it runs, and leaves the rest to others', async () => {
  const gates = await gatesIn(db);
  for (const [index, api] of callers.entries()) {
    const answer = api.query({ sql: gates.sql(index + 1) });
    await gates.reached(4);
    expect((await callers[(index + 1) % 3].run('select 1', { targets: 't1' })).status).toBe('ok');
    await gates.open(index + 1);
    expect((await answer).status).toBe('ok');
  }
});

test("a session takes the children's idle backends, and the children take turns with the last", async () => {
  const session = await openSession(callers[0], { targets: ['t1', 't2', 't3', 't4'] });
  expect(await mostBackendsUnderLoad()).toBe(5);
  const client = await WireClient.login(service.wirePort, 't5');
  await client.rows('begin');
  await eventually(async () =>
    expect(await server()).toMatchObject({ maxConnections: 5, open: 5, busy: 5, full: true }),
  );
  expect(await service.admin.metric('pgfan_servers_full')).toBe(1);
  await client.rows('commit');
  await session.close();
});

test('a budget of one, set by a reload, serves three children', async () => {
  service.reload(budgetOf(1));
  await eventually(async () =>
    expect(await server()).toMatchObject({ maxConnections: 1, open: expect.toBeOneOf([0, 1]) }),
  );
  expect(await mostBackendsUnderLoad()).toBe(1);
});

test('the slots of a child that dies go to the others', async () => {
  const gates = await gatesIn(db);
  const lost = callers[0].query({ targets: 't1', sql: gates.sql() }).catch(() => 'cut');
  await gates.reached();
  const waiting = callers[1].query({ targets: 't1', sql: 'select 1' });
  await eventually(async () => expect(await service.admin.metric('pgfan_pool_waiting')).toBe(1));
  process.kill(callers[0].pid, 'SIGKILL');
  expect([await lost, (await waiting).status]).toEqual(['cut', 'ok']);
});
