import type { ClusterCommand } from '../sql/backend-effects.js';
import { ConnectionLimits } from './connection-limits.js';
import type { Pool } from './pool.js';
import type { Release } from './slots.js';

/** A command, with the pool whose backend runs it. */
export interface IssuedCommand extends ClusterCommand {
  origin: Pool;
}

const MAX_PREPARED_COMMANDS = 1000;

/** Every pool that is open or still has work, and what one pool's SQL means for the others. */
export class PoolRegistry {
  readonly pools = new Set<Pool>();
  readonly connectionLimits = new ConnectionLimits(this.pools);
  private readonly exclusive = new Set<IssuedCommand>();
  /** Changes of defaults that wait for a COMMIT PREPARED. */
  private prepared: IssuedCommand[] = [];

  defaultsChanged(command: IssuedCommand): void {
    for (const pool of this.pools) if (affects(command, pool)) pool.outdateBackends();
  }

  defaultsPrepared(gid: string | undefined, commands: IssuedCommand[]): void {
    this.prepared.push(...commands.map((command) => ({ ...command, gid })));
    this.prepared = this.prepared.slice(-MAX_PREPARED_COMMANDS);
  }

  preparedCommitted({ origin, gid }: IssuedCommand): void {
    this.prepared = this.prepared.filter((command) => {
      const mayBeSame = command.gid === gid || command.gid === undefined || gid === undefined;
      if (!mayBeSame || !mayShareServer(command.origin, origin)) return true;
      this.defaultsChanged(command);
      // A fan-out prepares under one name on many servers.
      return command.origin.server !== origin.server;
    });
  }

  /**
   * Keeps no idle backend on the command's database until the release. The command need not wait for them to close,
   * since Postgres gives other backends five seconds to leave.
   */
  vacateDatabase(command: IssuedCommand): Release {
    this.exclusive.add(command);
    for (const pool of this.pools) if (affects(command, pool)) pool.closeIdle();
    return () => this.exclusive.delete(command);
  }

  mustVacate(pool: Pool): boolean {
    return this.exclusive.size > 0 && [...this.exclusive].some((command) => affects(command, pool));
  }
}

function affects({ origin, database, role }: IssuedCommand, pool: Pool): boolean {
  const { conninfo } = pool;
  return (
    mayBeNamed(conninfo.database, database) && mayBeNamed(conninfo.user, role) && mayShareServer(origin, pool)
  );
}

function mayShareServer(one: Pool, other: Pool): boolean {
  return one.sharesServerWith(other) ?? true;
}

/** Postgres cuts a name at 63 bytes, and what follows the ASCII in one depends on the client's encoding. */
function mayBeNamed(name: string, written: string | undefined): boolean {
  const start = (text: string): string => text.slice(0, 63).replace(/[^ -~].*/s, '');
  return written === undefined || start(name) === start(written);
}
