import { expect, test } from 'vitest';
import { loadConfig } from '../../src/config/load.js';
import { eventsOf, readEvents } from '../support/api.js';
import { createDatabase } from '../support/postgres.js';
import { copies, serve } from '../support/service.js';
import { callerAt, token } from './tokens.js';

const db = await createDatabase();
const connections = copies(3, db.dsn);
const raise = (text: string) => `do $$ begin raise notice '${text}'; raise warning '${text}!'; end $$`;
const summary = async (tail) => (await readEvents(tail)).map(({ target, msg }) => `${target} ${msg}`);

test('targets and min narrow the tail, a target added later joins it, and a shutdown ends it', async () => {
  const { open, call, query, service } = await serve({ connections });
  const follow = (filters: string) => open('GET', `/v1/notices${filters}`);
  const tails = await Promise.all(
    ['?targets=t1,t3', '?targets=t2&targets=t1&min=WARNING', '?targets=t*&min=warning'].map(follow),
  );
  expect(tails[0].headers['content-type']).toBe('application/x-ndjson');
  await call('PUT', '/v1/connections/t4', { dsn: db.dsn });
  await query({ sql: raise('a'), concurrency: 1 });
  for (const filters of ['?min=loud', '?target=t1', '?min=log&min=log'])
    expect((await call('GET', `/v1/notices${filters}`)).body.code).toBe('invalid_request');
  await service.close();
  expect(await Promise.all(tails.map(summary))).toEqual([
    ['t1 a', 't1 a!', 't3 a', 't3 a!'],
    ['t1 a!', 't2 a!'],
    ['t1 a!', 't2 a!', 't3 a!', 't4 a!'],
  ]);
});

test("a follower sees its own notices, an admin all of its targets', and a reload narrows or ends a tail", async () => {
  const settings = (...tokens: object[]) => ({ connections, auth: { tokens }, log: { level: 'silent' } });
  const bob = token('bob', 'write');
  const { url, service } = await serve(
    settings(token('ann', 'read'), bob, token('warden', 'admin', ['t1', 't2'])),
  );
  const [ann, warden] = await Promise.all(
    ['ann', 'warden'].map((name) => callerAt(url, name).open('GET', '/v1/notices?min=warning')),
  );
  const run = (name: string, text: string) => callerAt(url, name).query({ sql: raise(text), concurrency: 1 });
  await run('ann', 'a');
  await run('bob', 'b');

  const rotated = { ...token('ann', 'read'), token: 'another' };
  service.reload(loadConfig({ document: settings(rotated, bob, token('warden', 'admin', ['t2'])), env: {} }));
  expect(await summary(ann)).toEqual(['t1 a!', 't2 a!', 't3 a!']);
  await run('bob', 'c');
  await service.close();
  expect(await summary(warden)).toEqual(['t1 a!', 't2 a!', 't1 b!', 't2 b!', 't2 c!']);
});

test('a follower that reads nothing makes no server wait, and is told what it lost', async () => {
  const { open, run } = await serve({ connections });
  const tail = await open('GET', '/v1/notices');
  const storm = `do $$ begin for i in 1..4000 loop raise notice '%', repeat('x', 10000); end loop; end $$`;
  expect((await run(storm, { targets: 't1', notices: { client: 'off' } })).status).toBe('ok');

  let [lines, lost] = [0, 0];
  for await (const { dropped } of eventsOf(tail)) {
    if (dropped) lost += dropped;
    else lines++;
    if (lines + lost >= 4000) break;
  }
  expect(lines + lost).toBe(4000);
  expect(lost).toBeGreaterThan(0);
});

test('a token with too many followers shuts out only itself', async () => {
  const { url } = await serve({
    connections,
    auth: { tokens: [token('ann', 'read'), token('bob', 'read')] },
  });
  const follow = async (name: string) =>
    (await callerAt(url, name).open('GET', '/v1/notices')).resume().statusCode;
  for (let count = 0; count < 32; count++) expect(await follow('ann')).toBe(200);
  expect([await follow('ann'), await follow('bob')]).toEqual([429, 200]);
});
