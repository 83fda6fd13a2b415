// The soak's databases and settings. Pools and budgets are small, so that callers wait for each other.
import { randomBytes } from 'node:crypto';
import pg from 'pg';
import { startFaultProxy, type FaultProxy } from '../fault-proxy.js';

export const TARGETS = ['near1', 'near2', 'far1', 'far2'];
export const GROUP = 'shards';

/** The table has no unique key, so that a write which is applied twice shows. */
const schemaOf = (target: string) => `
  create table writes (id int);
  create function target() returns text language sql as $$ select '${target}' $$;
  create function chatter(total int) returns void language plpgsql as $$ begin
    for i in 1..total loop raise notice '%', repeat('n', 500); end loop;
  end $$;
  create procedure write_and_commit(id int, seconds float8) language plpgsql as $$ begin
    insert into writes values (id);
    commit;
    perform pg_sleep(seconds);
  end $$`;

export interface ServerAddress {
  host: string;
  port: number;
}

/** Each target has a database of its own. pgfan reaches the `far` ones through the fault proxy. */
export class SoakFleet {
  private readonly prefix = `soak_${randomBytes(4).toString('hex')}_`;

  static async create(server: ServerAddress): Promise<SoakFleet> {
    const fleet = new SoakFleet(server, await startFaultProxy(server));
    for (const target of TARGETS) {
      await fleet.query('postgres', `create database ${fleet.prefix}${target} template template0`);
      await fleet.queryTarget(target, schemaOf(target));
    }
    return fleet;
  }

  private constructor(
    private readonly server: ServerAddress,
    readonly proxy: FaultProxy,
  ) {}

  /** Another `revision` changes every DSN. */
  settings({ poolMax = 4, budget = 7, revision = 0 } = {}) {
    return {
      connections: TARGETS.map((name) => {
        const { host, port } = name.startsWith('far') ? this.proxy : this.server;
        const options = `sslmode=disable&application_name=soak${revision}`;
        return {
          name,
          groups: [GROUP],
          dsn: `postgres://postgres@${host}:${port}/${this.prefix}${name}?${options}`,
        };
      }),
      servers: [this.server, this.proxy].map(({ host, port }) => ({ host, port, maxConnections: budget })),
      defaults: { pool: { max: poolMax, idleMs: 500, maxLifetimeMs: 3000, connectTimeoutMs: 2000 } },
    };
  }

  /** Selects `columns` for each backend that a client has on the fleet's databases. */
  backends(columns: string, condition = 'true') {
    return this.query(
      'postgres',
      `select ${columns} from pg_stat_activity
       where starts_with(datname, '${this.prefix}') and backend_type = 'client backend' and ${condition}`,
    );
  }

  queryTarget(target: string, sql: string) {
    return this.query(this.prefix + target, sql);
  }

  private async query(database: string, sql: string): Promise<any[]> {
    const { host, port } = this.server;
    const client = new pg.Client({ host, port, user: 'postgres', database });
    await client.connect();
    try {
      return [await client.query(sql)].flat().at(-1).rows;
    } finally {
      await client.end();
    }
  }
}
