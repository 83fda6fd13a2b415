import { SqlError } from '../../errors.js';
import type { ListenerApi } from '../../gateway/api.js';
import type { Caller } from '../../gateway/caller.js';
import type { TargetIndex } from '../../gateway/targets/selection.js';
import type { Target } from '../../gateway/targets/target.js';
import type { LoggedInClient } from '../client-context.js';
import { EVERY_TARGET } from '../login/users.js';
import { fullNameOf } from '../resolve-database.js';
import { UNKNOWN_DATABASE } from '../sql-states.js';

/** What one admin may see and act on, for the length of one command. */
export class AdminScope {
  private readonly index: TargetIndex;
  /** The `discover` connections all of whose targets are the admin's. */
  private readonly discovering: Target[];
  private readonly seen = new Map<string, boolean>();

  constructor(
    private readonly gateway: ListenerApi,
    private readonly admin: Caller,
  ) {
    this.index = gateway.targetsOf(admin);
    this.discovering = gateway.fleet.discoveringFor(admin);
  }

  get isWholeFleet(): boolean {
    return this.admin.targets.includes('*');
  }

  /** The admin's targets, and the databases that its `discover` connections ask. */
  get targets(): Target[] {
    return this.discovering.concat(this.index.all.filter(({ unavailable }) => !unavailable));
  }

  find(name: string): Target | undefined {
    return this.index.find(name);
  }

  /** Whether all that a database name stands for is among the admin's targets. */
  sees(name: string): boolean {
    if (this.isWholeFleet || this.has(name)) return true;
    let sees = this.seen.get(name);
    if (sees === undefined) {
      const members = this.gateway.targetsOf(EVERY_TARGET).matching(name);
      this.seen.set(name, (sees = members.length > 0 && members.every((member) => this.has(member.name))));
    }
    return sees;
  }

  seesClient({ kind, context }: LoggedInClient): boolean {
    if (kind !== 'admin') return this.sees(context.database);
    return this.isWholeFleet || context.identity.name === this.admin.name;
  }

  /**
   * The connections and targets that an action on `name` reaches, or all of them without a name. A whole `discover`
   * connection stands for its targets, so that a pause holds for those that it finds later.
   */
  namesFor(name: string | undefined): string[] {
    const whole = this.discovering.filter(
      ({ config }) => name === undefined || name === '*' || [config.name, ...config.groups].includes(name),
    );
    const wholeNames = new Set(whole.map((target) => target.name));
    const members = this.index.matching(
      name === undefined || whole.length > 0 ? (name ?? '*') : fullNameOf(this.index, name),
    );
    const single = members.filter(({ config, unavailable }) => !unavailable && !wholeNames.has(config.name));
    const names = [...wholeNames, ...single.map((target) => target.name)];
    if (names.length > 0 || name === undefined) return names;
    throw members[0]?.unavailable ?? new SqlError(UNKNOWN_DATABASE, `database "${name}" does not exist`);
  }

  private has(name: string): boolean {
    const target = this.index.find(name);
    return target && !target.unavailable ? true : this.discovering.some((own) => own.name === name);
  }
}
