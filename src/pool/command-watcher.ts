import type { StatementObserver } from '../connection/backend.js';
import type { ClusterCommand } from '../sql/backend-effects.js';
import type { TransactionStatus } from '../wire/messages.js';
import type { Pool } from './pool.js';
import type { IssuedCommand, PoolRegistry } from './registry.js';
import type { Release } from './slots.js';

/** Past this many, a command's names are dropped, and it counts for the whole server. */
const MAX_COMMANDS = 64;

/** Follows one backend's command tags, to learn whether the commands that its SQL showed have run and committed. */
export class CommandWatcher implements StatementObserver {
  private readonly expected = new Map<string, IssuedCommand>();
  private readonly uncommitted = new Set<IssuedCommand>();
  private readonly vacated = new Map<IssuedCommand, Release>();
  private rolledBack = false;

  constructor(
    private readonly origin: Pool,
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
