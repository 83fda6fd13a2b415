// Commands such as ALTER DATABASE ... SET and DROP DATABASE concern every pool on their server, and not only their own.
import { randomUUID } from 'node:crypto';
import type { StatementObserver } from '../connection/backend.js';
import type { ClusterCommand } from '../sql/backend-effects.js';
import type { TransactionStatus } from '../wire/messages.js';
import {
  ConnectionLimits,
  identityOf,
  shareServer,
  type LimitedPool,
  type PeerLimits,
  type ServerIdentity,
} from './connection-limits.js';
import type { Release } from './semaphore.js';

/** What the registry needs of a pool. */
export interface RegisteredPool extends LimitedPool {
  readonly stats: { idle: number; waiting: number };
  closeIdle(): void;
  /** Closes idle backends now, and hands out none that is open or opening again. */
  retireBackends(): void;
}

/** A command, with the server that runs it. */
interface IssuedCommand extends ClusterCommand {
  origin: ServerIdentity;
}

/** What one pool's SQL means for other pools. It is plain data, since they may be in another process. */
export type PoolEvent =
  | { kind: 'defaultsChanged' | 'preparedCommitted'; command: IssuedCommand }
  | { kind: 'defaultsPrepared'; commands: IssuedCommand[] }
  | { kind: 'vacating'; id: string; command: IssuedCommand }
  | { kind: 'vacated'; id: string };

export type PeerEvent = PoolEvent | { kind: 'typesRenamed'; target: string };

/** The other processes of a service that has several. */
export interface Peers extends PeerLimits {
  publish(event: PeerEvent): void;
  /** Resolves when all of them have acted on the events published so far. Undefined if they have. */
  readonly unconfirmed: Promise<void> | undefined;
}

const MAX_PREPARED_COMMANDS = 1000;

/** Every pool that is open or still has work, and what one pool's SQL means for the others. */
export class PoolRegistry {
  readonly pools = new Set<RegisteredPool>();
  readonly connectionLimits: ConnectionLimits;
  private readonly exclusive = new Map<string, IssuedCommand>();
  /** Changes of defaults that wait for a COMMIT PREPARED. */
  private prepared: IssuedCommand[] = [];

  constructor(readonly peers?: Peers) {
    this.connectionLimits = new ConnectionLimits(this.pools, peers);
  }

  /** Acts on an event of this process, and has the other processes do the same. */
  publish(event: PoolEvent): void {
    this.apply(event);
    this.peers?.publish(event);
  }

  apply(event: PoolEvent): void {
    switch (event.kind) {
      case 'defaultsChanged':
        return this.retireBackends(event.command);
      case 'defaultsPrepared':
        return void (this.prepared = this.prepared.concat(event.commands).slice(-MAX_PREPARED_COMMANDS));
      case 'preparedCommitted':
        return this.commitPrepared(event.command);
      case 'vacating':
        this.exclusive.set(event.id, event.command);
        for (const pool of this.pools) if (affects(event.command, pool)) pool.closeIdle();
        return;
      case 'vacated':
        return void this.exclusive.delete(event.id);
    }
  }

  /**
   * Keeps no idle backend on the command's database until the release. The command need not wait for them to close,
   * since Postgres gives other backends five seconds to leave.
   */
  vacateDatabase(command: IssuedCommand): Release {
    const id = randomUUID();
    this.publish({ kind: 'vacating', id, command });
    return () => this.publish({ kind: 'vacated', id });
  }

  mustVacate(pool: RegisteredPool): boolean {
    return this.exclusive.size > 0 && [...this.exclusive.values()].some((command) => affects(command, pool));
  }

  private retireBackends(command: IssuedCommand): void {
    for (const pool of this.pools) if (affects(command, pool)) pool.retireBackends();
  }

  private commitPrepared({ origin, gid }: IssuedCommand): void {
    this.prepared = this.prepared.filter((command) => {
      const mayBeSame = command.gid === gid || command.gid === undefined || gid === undefined;
      if (!mayBeSame || !mayShareServer(command.origin, origin)) return true;
      this.retireBackends(command);
      // A fan-out prepares under one name on many servers.
      return command.origin.server.address !== origin.server.address;
    });
  }
}

function affects({ origin, database, role }: IssuedCommand, pool: RegisteredPool): boolean {
  const { conninfo } = pool;
  return (
    mayBeNamed(conninfo.database, database) && mayBeNamed(conninfo.user, role) && mayShareServer(origin, pool)
  );
}

function mayShareServer(one: ServerIdentity, other: ServerIdentity): boolean {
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
    const command = this.expected.get(key) ?? { ...kept, origin: identityOf(this.origin) };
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
      if (command.kind === 'commitPrepared') this.registry.publish({ kind: 'preparedCommitted', command });
    }
    const exclusive = commands.find((command) => this.vacated.has(command));
    if (exclusive) this.endVacating([exclusive]);
    if (tag === 'COMMIT') this.commit();
    if (tag !== 'PREPARE TRANSACTION' || this.uncommitted.size === 0) return;
    const gid = commands.length === 1 ? commands[0]!.gid : undefined;
    this.registry.publish({
      kind: 'defaultsPrepared',
      commands: [...this.uncommitted].map((each) => ({ ...each, gid })),
    });
    this.uncommitted.clear();
  }

  failed(): void {
    this.rolledBack = true;
    this.endVacating(this.vacated.keys());
    for (const command of this.expected.values())
      if (command.commitsInside) this.registry.publish({ kind: 'defaultsChanged', command });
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
      if (command.kind === 'defaults') this.registry.publish({ kind: 'defaultsChanged', command });
    this.end();
  }

  end(): void {
    this.endVacating(this.vacated.keys());
    this.expected.clear();
  }

  private commit(): void {
    for (const command of this.uncommitted) this.registry.publish({ kind: 'defaultsChanged', command });
    this.uncommitted.clear();
  }

  private endVacating(commands: Iterable<IssuedCommand>): void {
    for (const command of commands) {
      this.vacated.get(command)!();
      this.vacated.delete(command);
    }
  }
}
