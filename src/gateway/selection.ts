import { Refusal } from '../errors.js';
import { isGlob, matchesGlob } from './glob.js';
import type { Target } from './target.js';

export type Selectors = string | string[];

/** A fixed list of targets, searchable by name, group and glob. */
export class TargetIndex {
  private readonly byName = new Map<string, Target>();
  private readonly byGroup = new Map<string, Target[]>();

  constructor(readonly all: readonly Target[]) {
    for (const target of all) {
      this.byName.set(target.name, target);
      for (const group of target.config.groups) {
        const members = this.byGroup.get(group) ?? [];
        members.push(target);
        this.byGroup.set(group, members);
      }
    }
  }

  find(name: string): Target | undefined {
    return this.byName.get(name);
  }

  /** `field` says where the name came from, for the refusal. */
  named(name: string, field: string): Target {
    const target = this.byName.get(name);
    if (!target) throw new Refusal('unknown_target', `${field}: there is no target ${JSON.stringify(name)}`);
    return target;
  }

  /** Each target once, in the order of the selectors, and in the configuration's order within one. */
  select(selectors: Selectors, field: string): Target[] {
    const selected = new Set<Target>();
    for (const selector of new Set([selectors].flat())) {
      const matches = this.matching(selector);
      if (matches.length === 0) throw matchesNothing(field, selector);
      for (const target of matches) selected.add(target);
    }
    return [...selected];
  }

  /** A mistyped name would run the SQL just where it was not wanted, so only a glob may match nothing. */
  without(targets: Target[], exclude: Selectors): Target[] {
    const left = new Set(targets);
    for (const selector of new Set([exclude].flat())) {
      const matches = this.matching(selector);
      if (matches.length === 0 && !isGlob(selector)) throw matchesNothing('exclude', selector);
      for (const target of matches) left.delete(target);
    }
    if (left.size === 0) throw new Refusal('unknown_target', 'exclude: it leaves no target to run on');
    return [...left];
  }

  private matching(selector: string): readonly Target[] {
    const target = this.byName.get(selector);
    if (target) return [target];
    if (isGlob(selector)) return this.all.filter(({ name }) => matchesGlob(selector, name));
    return this.byGroup.get(selector) ?? [];
  }
}

function matchesNothing(field: string, selector: string): Refusal {
  return new Refusal('unknown_target', `${field}: ${JSON.stringify(selector)} matches no target or group`);
}
