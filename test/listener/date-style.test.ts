// A startup DateStyle of ISO takes its order of day and month from the server's file, and not from the database.
import { afterAll, describe, expect, test } from 'vitest';
import { queryOnce, startPostgres } from '../support/postgres.js';
import { serve } from '../support/service.js';
import { WireClient } from '../support/wire-client.js';

const JDBC = { DateStyle: 'ISO' };
const DATE = "select '01/02/2025'::date";

const cluster = await startPostgres({ settings: { datestyle: 'ISO, DMY' } });
afterAll(() => cluster.destroy());
const styles = { same: 'ISO, DMY', mdy: 'ISO, MDY', sql: 'SQL, MDY' };
for (const [name, style] of Object.entries(styles)) {
  await queryOnce(cluster.dsn(), `create database ${name}`);
  await queryOnce(cluster.dsn(), `alter database ${name} set datestyle = '${style}'`);
}

async function listen(database: string) {
  const { service } = await serve({
    connections: [{ name: 'db', dsn: cluster.dsn(database), groups: ['shards'], pool: { max: 1 } }],
    wire: { port: 0, auth: 'trust' },
  });
  return (name: string, parameters = {}) => WireClient.login(service.wirePort!, name, parameters);
}

describe.each(Object.keys(styles))('on the database %s', (database) => {
  const loginDirectly = (parameters = {}) => WireClient.login(cluster.port, database, parameters);

  test.each(['db', 'shards'])('clients of %s are told and read what they would directly', async (name) => {
    const login = await listen(database);
    for (const parameters of [JDBC, {}, JDBC, { DateStyle: 'SQL' }]) {
      const [client, direct] = [await login(name, parameters), await loginDirectly(parameters)];
      // A group always writes ISO dates for a client that asks for no style.
      if (name === 'shards' && !('DateStyle' in parameters)) continue;
      expect(client.parameters.DateStyle).toBe(direct.parameters.DateStyle);
      expect(await client.value(DATE)).toBe(await direct.value(DATE));
    }
  });

  test.each(['db', 'shards'])('so does one of %s that logs in while no backend is free', async (name) => {
    const login = await listen(database);
    const holder = await login('db');
    await holder.rows('begin');
    const [client, direct] = [await login(name, JDBC), await loginDirectly(JDBC)];
    await holder.rows('commit');
    expect(await client.value(DATE)).toBe(await direct.value(DATE));
    expect(client.parameters.DateStyle).toBe(direct.parameters.DateStyle);
  });
});

test('where ISO changes nothing, its clients share backends with the others', async () => {
  const login = await listen('same');
  const [driver, plain] = [await login('db', JDBC), await login('db')];
  expect(await driver.value('select pg_backend_pid()')).toBe(await plain.value('select pg_backend_pid()'));
});
