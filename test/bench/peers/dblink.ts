import assert from 'node:assert/strict';
import pg from 'pg';
import { SetupError } from '../../../src/errors.js';
import { Cluster } from '../../../src/local-postgres/cluster.js';
import type { OpenPeer, Workload } from '../peer.js';

/**
 * dblink in a server of its own, whose log file gets the remote notices. Its users consume rows in SQL, so
 * they are counted there and never sent on to the client: the cheapest use that it can be put to.
 */
export const openDblink: OpenPeer = async (stage, workload) => {
  const local = await Cluster.start(stage.remote);
  const client = new pg.Client(local.dsn());
  await client.connect();
  await client.query('create extension dblink').catch((error: Error) => {
    throw new SetupError(`dblink is needed, from Postgres's contrib package: ${error.message}`);
  });
  await client.query(fanOutFunction(workload));

  const names = Array.from({ length: workload.connections }, (_, index) => `shard${index + 1}`);
  await client.query('select dblink_connect(name, $2) from unnest($1::text[]) name', [
    names,
    stage.remote.dsn(),
  ]);

  const call = { name: 'fan_out', text: 'select fan_out($1, $2) as total', values: [names, workload.sql] };
  let rowsGathered: number;
  return {
    name: 'dblink',
    logFile: local.logFile,
    async fanOut() {
      rowsGathered = Number((await client.query(call)).rows[0].total);
    },
    async settle() {
      assert.equal(rowsGathered, workload.connections * workload.expectedRows.length, 'dblink lost rows');
    },
    async close() {
      await client.end();
      await local.destroy();
    },
  };
};

/** Static SQL, so that nothing is planned inside the loops. */
function fanOutFunction({ columns }: Workload) {
  return `
    create function fan_out(connections text[], remote_sql text) returns bigint language plpgsql as $$
    declare
      connection text;
      total bigint := 0;
    begin
      foreach connection in array connections loop
        perform dblink_send_query(connection, remote_sql);
      end loop;
      foreach connection in array connections loop
        total := total + (select count(*) from dblink_get_result(connection) as result(${columns}));
        -- A connection is free again only once it has given an empty result.
        perform from dblink_get_result(connection) as result(${columns});
      end loop;
      return total;
    end $$`;
}
