import { expect, onTestFinished, test } from 'vitest';
import { createGateway } from '../../src/index.js';
import { gatesIn } from '../support/jobs.js';
import { createDatabase } from '../support/postgres.js';

const db = await createDatabase();

async function open(connection: object = {}, more: object = {}) {
  const gateway = await createGateway({
    connections: [{ name: 'a', dsn: db.dsn, ...connection }],
    log: { level: 'silent' },
    ...more,
  });
  onTestFinished(() => gateway.close({ drainMs: 0 }));
  return gateway;
}

test('names each mistake in the settings', async () => {
  await expect(open({ dsn: 'hots=x', pool: { maxx: 1 } })).rejects.toThrow(/(?=.*hots)(?=.*maxx)/s);
});

test('has its discovered targets at once', async () => {
  const gateway = await open({ discover: { sql: 'select current_database() from pg_sleep(0.2)' } });
  expect((await gateway.connections.list()).connections).toMatchObject([{ name: `a.${db.name}` }]);
});

test('calls as an admin, whatever tokens the settings have', async () => {
  const gateway = await open({}, { auth: { tokens: [{ name: 'r', token: 'a-token-that-may-only-read' }] } });
  expect((await gateway.connections.setNotices('a', { log: 'off' })).notices.log).toBe('off');
});

test('takes a large body, and refuses one over the limit', async () => {
  const gateway = await open({}, { limits: { requestBytes: '2MB' } });
  const send = (size: number) =>
    gateway.query({ targets: 'a', sql: 'select length($1)', params: ['x'.repeat(size)] });
  expect((await send(1e6)).results[0].rows).toEqual([[1e6]]);
  await expect(send(3e6)).rejects.toMatchObject({ status: 413 });
});

test('close lets running work answer, ends the live log, and then refuses calls', async () => {
  const gateway = await open();
  const tail = gateway.notices()[Symbol.asyncIterator]().next();
  const gates = await gatesIn(db);
  // The sleep gives a close that wrongly cancels the time to do so.
  const sql = `${gates.sql()}; select repeat('x', 3000000) from pg_sleep(0.3)`;
  const query = gateway.query({ targets: 'a', sql });
  await gates.reached();
  await Promise.all([gateway.close(), gates.open()]);
  expect((await query).results[0].rows[0][0]).toHaveLength(3_000_000);
  expect(await tail).toEqual({ done: true, value: undefined });
  await expect(gateway.jobs.list()).rejects.toMatchObject({ code: 'closed' });
});

test('close does not wait for a reader that has stopped, whose stream then throws', async () => {
  const gateway = await open();
  const sql = `select repeat('x', 10000) from generate_series(1, 5000)`;
  const read = async () => {
    for await (const { type } of gateway.stream({ targets: 'a', sql })) {
      if (type === 'row') await gateway.close({ drainMs: 0 });
    }
  };
  await expect(read()).rejects.toMatchObject({ code: 'connection_lost' });
});
