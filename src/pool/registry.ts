// Commands such as ALTER DATABASE ... SET and DROP DATABASE concern every pool on their server, and not only their own.
import type { StatementObserver } from '../connection/backend.js';
import type { ClusterCommand } from '../sql/backend-effects.js';
import type { TransactionStatus } from '../wire/messages.js';
import { ConnectionLimits, shareServer, type LimitedPool } from './connection-limits.js';
import type { Release } from './semaphore.js';

/** What the registry needs of a pool. */
export interface RegisteredPool extends LimitedPool {
  readonly stats: { idle: number; waiting: number };
  closeIdle(): void;
  /** Closes idle backends now, and hands out none that is open or opening again. */
  retireBackends(): void;
}

/** A command, with the pool whose backend runs it. */
interface IssuedCommand extends ClusterCommand {
  origin: RegisteredPool;
}

const MAX_PREPARED_COMMANDS = 1000;

/** Every pool that is open or still has work, and what one pool's SQL means for the others. */
export class PoolRegistry {
  readonly pools = new Set<RegisteredPool>();
  readonly connectionLimits = new ConnectionLimits(this.pools);
  private readonly exclusive = new Set<IssuedCommand>();
  /** Changes of defaults that wait for a COMMIT PREPARED. */
  private prepared: IssuedCommand[] = [];

  defaultsChanged(command: IssuedCommand): void {
    for (const pool of this.pools) if (affects(command, pool)) pool.retireBackends();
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

  mustVacate(pool: RegisteredPool): boolean {
    return this.exclusive.size > 0 && [...this.exclusive].some((command) => affects(command, pool));
  }
}

function affects({ origin, database, role }: IssuedCommand, pool: RegisteredPool): boolean {
  const { conninfo } = pool;
  return (
    mayBeNamed(conninfo.database, database) && mayBeNamed(conninfo.user, role) && mayShareServer(origin, pool)
  );
}

function mayShareServer(one: RegisteredPool, other: RegisteredPool): boolean {
  return shareServer(one, other) ?? true;
}

/** Postgres cuts a name at 63 bytes, and what follows the ASCII in one depends on the client's encoding. */
function mayBeNamed(name: string, written: string | undefined): boolean {
  const start = (text: string): string => text.slice(0, 63).replace(/[^ -~].*/s, '');
  return written === undefined || start(name) === start(written);
}

/** Past this many, a command's names are dropped, and it counts for the whole server. */
const MAX_COMMANDS = 64;

/** Follows one backend's command tags, to learn whether the commands that its SQL showed have run and committed. */
export class CommandWatcher implements StatementObserver {
  private readonly expected = new Map<string, IssuedCommand>();
  private readonly uncommitted = new Set<IssuedCommand>();
  private readonly vacated = new Map<IssuedCommand, Release>();
  private rolledBack = false;

  constructor(
    private readonly origin: RegisteredPool,
    private readonly registry: PoolRegistry,
  ) {}

  /** Call it before the command is sent. */
  expect(written: ClusterCommand): void {
    const { kind, tag, commitsInside } = written;
    const kept = this.expected.size < MAX_COMMANDS ? written : { kind, tag, commitsInside };
    const key = JSON.stringify(kept);
    const command = this.expected.get(key) ?? { ...kept, origin: this.origin };
    this.expected.delete(key);
    this.expected.set(key, command);
    if (kind === 'exclusive' && !this.vacated.has(command))
      this.vacated.set(command, this.registry.vacateDatabase(command));
  }

  completed(tag: string): void {
    const commands = [...this.expected.values()].filter((command) => command.tag === tag);
    this.rolledBack = tag === 'ROLLBACK';
    for (const command of commands) {
      if (command.kind === 'defaults') this.uncommitted.add(command);
      if (command.kind === 'commitPrepared') this.registry.preparedCommitted(command);
    }
    const exclusive = commands.find((command) => this.vacated.has(command));
    if (exclusive) this.endVacating([exclusive]);
    if (tag === 'COMMIT') this.commit();
    if (tag !== 'PREPARE TRANSACTION') return;
    this.registry.defaultsPrepared(commands.length === 1 ? commands[0]!.gid : undefined, [
      ...this.uncommitted,
    ]);
    this.uncommitted.clear();
  }

  failed(): void {
    this.rolledBack = true;
    this.endVacating(this.vacated.keys());
    for (const command of this.expected.values())
      if (command.commitsInside) this.registry.defaultsChanged(command);
  }

  ready(status: TransactionStatus, answeredAll: boolean): void {
    if (status !== 'I') return;
    if (this.rolledBack) this.uncommitted.clear();
    else this.commit();
    if (answeredAll) this.end();
  }

  /** The backend is gone, and what it was sent may have committed. */
  lost(): void {
    for (const command of this.expected.values())
      if (command.kind === 'defaults') this.registry.defaultsChanged(command);
    this.end();
  }

  end(): void {
    this.endVacating(this.vacated.keys());
    this.expected.clear();
  }

  private commit(): void {
    for (const command of this.uncommitted) this.registry.defaultsChanged(command);
    this.uncommitted.clear();
  }

  private endVacating(commands: Iterable<IssuedCommand>): void {
    for (const command of commands) {
      this.vacated.get(command)!();
      this.vacated.delete(command);
    }
  }
}
