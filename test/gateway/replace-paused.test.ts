import { expect, test } from 'vitest';
import { createDatabase } from '../support/postgres.js';
import { eventually, serve } from '../support/service.js';

const [before, after] = [await createDatabase(), await createDatabase()];
const discover = { sql: `select '${before.name}' union select '${after.name}'` };
const tenant = `db.${before.name}`;

/** Pauses `paused`, and starts a query on `target` that waits there. */
async function waitingAt(connection: object, paused: string, target: string) {
  const pgfan = await serve({ connections: [{ name: 'db', dsn: before.dsn, ...connection }] });
  await pgfan.service.gateway.fleet.whenReady();
  const admin = (method: string, path: string, body?: object) =>
    pgfan.call(method, `/v1/connections/${path}`, body);
  expect((await admin('POST', `${paused}/pause`)).status).toBe(200);
  const waiting = pgfan.run("select current_database(), current_setting('application_name')", {
    targets: target,
  });
  await eventually(async () => expect(await pgfan.metric('pgfan_pool_waiting')).toBe(1));
  return { pgfan, admin, waiting };
}

test('a replaced connection stays paused, and its waiting callers run on the new server', async () => {
  const { admin, waiting } = await waitingAt({}, 'db', 'db');
  for (const dsn of [`${before.dsn}?application_name=between`, after.dsn])
    expect((await admin('PUT', 'db', { dsn })).body.paused).toBe(true);
  await admin('POST', 'db/resume');
  expect((await waiting).rows).toEqual([[after.name, 'pgfan']]);
});

test.each(['db', tenant])(
  'so does a discovered target, whichever of the two was paused (%#)',
  async (paused) => {
    const { admin, waiting } = await waitingAt({ discover }, paused, tenant);
    await admin('PUT', 'db', { dsn: `${before.dsn}?application_name=new`, discover });
    await eventually(async () => expect((await admin('GET', paused)).body.paused).toBe(true));
    await admin('POST', `${paused}/resume`);
    expect((await waiting).rows).toEqual([[before.name, 'new']]);
  },
);

test('a request that comes after a paused discovery was replaced waits as well', async () => {
  const { pgfan, admin, waiting } = await waitingAt({ discover }, 'db', tenant);
  await admin('PUT', 'db', { dsn: `${before.dsn}?application_name=new`, discover });
  const later = pgfan.run("select current_setting('application_name')", { targets: tenant });
  await eventually(async () => expect(await pgfan.metric('pgfan_queued_targets')).toBe(2));
  await admin('POST', 'db/resume');
  expect([(await waiting).status, (await later).rows]).toEqual(['ok', [['new']]]);
});

test.each([
  ['DELETE', undefined, 'removed'],
  ['PUT', { dsn: before.dsn, pooler: 'transaction' }, 'changed'],
])('after a %s that leaves no like target, its waiting callers fail unsent', async (method, body, change) => {
  const { admin, waiting } = await waitingAt({}, 'db', 'db');
  await admin(method, 'db', body);
  expect(await waiting).toMatchObject({
    sent: false,
    error: { code: '55000', message: expect.stringContaining(change) },
  });
});
