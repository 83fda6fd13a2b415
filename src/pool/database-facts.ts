import type { Backend } from '../connection/backend.js';
import { command } from '../connection/command.js';

const KEEP_MS = 60_000;

const DBLINK_LIST = 'dblink_get_connections';
const FDW_DISCONNECT = 'postgres_fdw_disconnect_all';

/** Only a superuser can create a function in C (language 13), so no one else's can pass for these. */
const LOOKUP = `/* pgfan reset */ SELECT 'started', pg_catalog.encode(pg_catalog.timestamptz_send(pg_catalog.pg_postmaster_start_time()), 'hex');
SELECT proname, pronamespace::pg_catalog.regnamespace FROM pg_catalog.pg_proc
WHERE proname IN ('${DBLINK_LIST}', '${FDW_DISCONNECT}') AND pronargs = 0 AND prolang = 13
AND pg_catalog.has_function_privilege(oid, 'execute') AND pg_catalog.has_schema_privilege(pronamespace, 'usage')`;

/** What a pool knows of its database. It is asked in the same write as a reset, at most once a minute. */
export class DatabaseFacts {
  /** Tells one running server from another, however their addresses are spelled. */
  serverStartedAt: string | undefined;
  /** Set if the database has dblink or postgres_fdw. Its first column is null unless a connection stays open. */
  private disconnectSql: string | undefined;
  private askedAt = -Infinity;

  /**
   * Ends a backend's connections to other servers, which a function may have opened unseen. Resolves to false if one
   * stays open. Undefined if there is nothing to send, as is usual.
   */
  disconnectRemotes(backend: Backend, mayHaveChanged: boolean): Promise<boolean> | undefined {
    const now = performance.now();
    if (!mayHaveChanged && now - this.askedAt < KEEP_MS) return this.disconnect(backend);
    return this.lookUp(backend).then(() => this.disconnect(backend) ?? true);
  }

  private disconnect(backend: Backend): Promise<boolean> | undefined {
    if (this.disconnectSql === undefined) return undefined;
    return command(backend, this.disconnectSql).then(
      ([row]) => row?.[0] === null,
      () => {
        this.askedAt = -Infinity;
        return false;
      },
    );
  }

  private async lookUp(backend: Backend): Promise<void> {
    const rows = await command(backend, LOOKUP).catch(() => []);
    if (backend.closedBy) return;
    const found = new Map(rows.map(([name, value]) => [name, value ?? undefined]));
    const call = (name: string): string | undefined => found.get(name) && `${found.get(name)}.${name}()`;
    const [dblink, fdw] = [call(DBLINK_LIST), call(FDW_DISCONNECT)];
    this.askedAt = performance.now();
    this.serverStartedAt = found.get('started');
    this.disconnectSql = (dblink ?? fdw) && `/* pgfan reset */ SELECT ${dblink ?? 'NULL'}, ${fdw ?? 'NULL'}`;
  }
}
