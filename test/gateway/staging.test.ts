import { expect, test } from 'vitest';
import { loadConfig } from '../../src/config/load.js';
import { parseConninfo } from '../../src/conninfo/conninfo.js';
import { ANYONE } from '../../src/gateway/caller.js';
import { createDatabase } from '../support/postgres.js';
import { copies, eventually, serve } from '../support/service.js';

const [db, other] = [await createDatabase(), await createDatabase()];

function settingsOf(connections: object[]) {
  const config = loadConfig({ document: { connections, log: { level: 'silent' } }, env: {} });
  const definitions = config.connections.map((each) => ({ config: each, conninfo: parseConninfo(each.dsn) }));
  return { config, definitions };
}

test("a staged reload keeps unchanged backends, and an admin's change that was made meanwhile", async () => {
  const { service, run } = await serve({ connections: [{ name: 'kept', dsn: db.dsn, pool: { max: 1 } }] });
  const { fleet, connections, servers } = service.gateway;
  const valueOn = async (targets: string, sql: string) =>
    (await run(`select ${sql}`, { targets })).rows[0][0];
  const pid = await valueOn('kept', 'pg_backend_pid()');
  const { config, definitions } = settingsOf([
    { name: 'kept', dsn: db.dsn, pool: { max: 1 }, groups: ['renamed'] },
    ...copies(3, db.dsn),
  ]);
  await fleet.whenStaged(definitions, () => {
    expect(fleet.targets).toHaveLength(1);
    connections.put(ANYONE, 't2', { dsn: other.dsn });
    service.reload(config);
  });
  expect(await valueOn('renamed', 'pg_backend_pid()')).toBe(pid);
  expect(await valueOn('t1', 'current_database()')).toBe(db.name);
  expect(await valueOn('t2', 'current_database()')).toBe(other.name);
  await eventually(() => expect(servers.registry.pools.size).toBe(4));
});

test('a staged reload that is refused leaves nothing behind', async () => {
  const { service } = await serve({ connections: copies(1, db.dsn) });
  const { fleet, servers } = service.gateway;
  const { definitions } = settingsOf([
    { name: 'new', dsn: db.dsn.replace('127.0.0.1', 'localhost'), discover: { sql: 'select 1' } },
  ]);
  const refuse = () => {
    throw new Error('refused');
  };
  await expect(fleet.whenStaged(definitions, refuse)).rejects.toThrow('refused');
  expect([fleet.targets.map(({ name }) => name), servers.registry.pools.size, servers.all.length]).toEqual([
    ['t1'],
    1,
    1,
  ]);
});
