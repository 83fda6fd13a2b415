// A discovered database answers to its own name.
import { expect, test } from 'vitest';
import { createDatabase } from '../support/postgres.js';
import { serve } from '../support/service.js';
import { WireClient } from '../support/wire-client.js';

const [only, twice, hidden] = [await createDatabase(), await createDatabase(), await createDatabase()];

const discovering = (name: string, ...found: { name: string }[]) => ({
  name,
  dsn: only.dsn,
  discover: { sql: `select unnest(array['${found.map(({ name }) => name).join("', '")}'])` },
});

async function listen(...connections: object[]) {
  const users = [
    { name: 'postgres', admin: true },
    { name: 'blue', targets: ['blue'] },
    { name: 'two', targets: ['blue', 'green'] },
  ];
  const { service } = await serve({ connections, wire: { port: 0, auth: 'trust', users } });
  await service.gateway.fleet.whenReady();
  const login = (database: string, user = 'postgres') =>
    WireClient.login(service.wirePort!, database, { user });
  const reach = async (database: string, user?: string) =>
    (await login(database, user)).rows('select current_database()');
  return { login, reach };
}

test("the name must be that of one database among the user's own", async () => {
  const { reach, login } = await listen(
    discovering('blue', only, twice),
    discovering('green', twice),
    discovering('secret', twice, hidden),
  );
  expect(await reach(only.name)).toEqual([[only.name]]);
  expect(await reach(twice.name, 'blue')).toEqual([[twice.name]]);
  await expect(reach(twice.name, 'two')).rejects.toMatchObject({
    code: '3D000',
    message: `several databases are named "${twice.name}": blue.${twice.name}, green.${twice.name}`,
  });
  await expect(reach(hidden.name, 'two')).rejects.toThrow(`database "${hidden.name}" does not exist`);

  const admin = await login('pgfan');
  await admin.rows(`pause ${hidden.name}`);
  const paused = (await admin.rows('show databases')).filter((row) => row[11] === '1');
  expect(paused.map(([name]) => name)).toEqual([`secret.${hidden.name}`]);
});

test('a connection or a group wins the name', async () => {
  const { reach } = await listen(discovering('blue', only, twice), {
    name: only.name,
    dsn: hidden.dsn,
    groups: [twice.name],
  });
  expect(await reach(only.name)).toEqual([[hidden.name]]);
  expect(await reach(twice.name)).toEqual([[hidden.name, only.name]]);
});

test('a list that has not loaded is given as the cause, to those who may see it', async () => {
  const { reach } = await listen(discovering('blue', only), {
    name: 'broken',
    dsn: only.dsn,
    discover: { sql: 'select 1 / 0' },
  });
  expect(await reach(only.name)).toEqual([[only.name]]);
  await expect(reach(twice.name)).rejects.toThrow('the databases of broken could not be listed');
  await expect(reach(twice.name, 'blue')).rejects.toThrow(`database "${twice.name}" does not exist`);
});
