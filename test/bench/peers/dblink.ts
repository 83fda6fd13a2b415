import { basename, dirname } from 'node:path';
import { targetNames, type BenchPeer } from '../peer.js';
import type { BenchContext } from '../context.js';
import type { Workload } from '../workloads.js';
import { inServer } from './in-server.js';

/** Sends to all, then collects from all. Its server logs straight to a file, unless given a FIFO. */
export function openDblink(context: BenchContext, workload: Workload, fifo?: string): Promise<BenchPeer> {
  const names = targetNames(workload);
  // dblink takes no parameters, so its users write the values into the SQL.
  const sql = workload.sql.replace(/\$(\d+)/g, (_, number) => String(workload.params![number - 1]));
  return inServer(
    {
      name: 'dblink',
      installation: context.remote,
      installCommand: 'dnf install postgresql-contrib',
      settings: fifo === undefined ? {} : logInto(fifo),
      async setUp(client) {
        await client.query(fanOutFunction(workload));
        await client.query('select dblink_connect(name, $2) from unnest($1::text[]) name', [
          names,
          context.dsn,
        ]);
      },
      call: { text: 'select fan_out($1, $2) as total', values: [names, sql] },
    },
    workload,
  );
}

function logInto(fifo: string) {
  return {
    logging_collector: 'on',
    log_directory: dirname(fifo),
    log_filename: basename(fifo),
    log_rotation_age: '0',
    log_rotation_size: '0',
  };
}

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
