import { expect, test } from 'vitest';
import { nothingHeld } from '../faults/support.js';
import { createDatabase } from '../support/postgres.js';
import { copies, eventually, serve } from '../support/service.js';
import { errorOf, rowsOf, send, WireClient } from '../support/wire-client.js';

const db = await createDatabase();

/** A client that has asked sixty targets for a 500 kB row each, and reads nothing until the rest have left the queues. */
async function jam(limits: object) {
  const { hostname, port } = new URL(db.dsn);
  const pgfan = await serve({
    connections: copies(60, db.dsn, { groups: ['shards'] }),
    servers: [{ host: hostname, port: Number(port), maxConnections: 4 }],
    wire: { port: 0, auth: 'trust' },
    limits,
  });
  const client = await WireClient.login(pgfan.service.wirePort!, 'shards');
  await client.rows('select 1');
  client.socket.pause();
  client.write(send.query(`select repeat('x', 500000)`));
  await eventually(async () => {
    const held = [await pgfan.metric('pgfan_answer_bytes'), await pgfan.metric('pgfan_queued_targets')];
    expect([held[0]! > 500_000, held[1]! > 0, await pgfan.metric('pgfan_pool_waiting')]).toEqual([
      true,
      true,
      0,
    ]);
  });
  return { pgfan, client };
}

test('a group whose client pauses starts no more targets, and then gives every row', async () => {
  const { pgfan, client } = await jam({});
  client.socket.resume();
  const replies = await client.until();
  expect([rowsOf(replies).length, errorOf(replies)]).toEqual([60, undefined]);
  await nothingHeld(pgfan);
});

test('a group whose memory others need fails its statement, and the connection goes on', async () => {
  const { pgfan, client } = await jam({ totalResponseBytes: '4MB' });
  const ask = (rows: number) =>
    pgfan.run(`select repeat('y', 1000) from generate_series(1, ${rows})`, { targets: 't1' });
  await eventually(async () => {
    await ask(4000);
    expect(await pgfan.metric('pgfan_queued_targets')).toBe(0);
  });
  expect((await ask(2900)).status).toBe('ok');
  client.socket.resume();
  expect(errorOf(await client.until())).toMatchObject({ C: '54000', M: expect.stringContaining('was cut') });
  expect(await client.rows('select 1')).toHaveLength(60);
  await nothingHeld(pgfan);
});
