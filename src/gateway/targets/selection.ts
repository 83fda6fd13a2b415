import { Refusal } from '../../errors.js';
import { suggestion } from './suggestion.js';
import type { Target } from './target.js';

export type Selectors = string | readonly string[];

/** Each glob costs a pass over every target. */
export const MAX_GLOBS = 100;

/** How a selector must relate to the names that an unloaded `discover` list might hold. */
type PrefixMatch = (selector: string, prefix: string) => boolean;

/** A fixed list of targets, searchable by name, group and glob. */
export class TargetIndex {
  private groups: Map<string, Target[]> | undefined;
  private readonly unloaded: Target[];

  /** A map of tens of thousands of names is slow to build, so a caller that can find them already passes `find`. */
  constructor(
    readonly all: readonly Target[],
    readonly find: (name: string) => Target | undefined = finderOf(all),
  ) {
    this.unloaded = all.filter((target) => target.unavailable);
  }

  get names(): string[] {
    return this.all.map(({ name }) => name);
  }

  /** The target of that name, or the unloaded list that might hold it. `field` says where the name came from. */
  named(name: string, field: string): Target {
    const target = this.find(name) ?? this.unloaded.find((list) => name.startsWith(`${list.name}.`));
    if (target) return target;
    throw new Refusal(
      'unknown_target',
      `${field}: there is no target ${JSON.stringify(name)}${suggestion(name, this.names)}`,
    );
  }

  /** Gives each target once, in the order of the selectors and then of the configuration. */
  select(selectors: Selectors, field: string): Target[] {
    const selected = new Set<Target>();
    for (const selector of this.distinct(selectors, field)) {
      const matches = this.matching(selector, mayMatchAfter);
      if (matches.length === 0) throw this.matchesNothing(field, selector);
      for (const target of matches) selected.add(target);
    }
    return [...selected];
  }

  /** A mistyped name would run the SQL just where it was not wanted, so only a glob may match nothing. */
  without(targets: Target[], exclude: Selectors): Target[] {
    const left = new Set(targets);
    for (const selector of this.distinct(exclude, 'exclude')) {
      if (!isGlob(selector)) this.select(selector, 'exclude');
      for (const target of this.matching(selector, matchesAllAfter)) left.delete(target);
    }
    if (left.size === 0) throw new Refusal('unknown_target', 'exclude: it leaves no target to run on');
    return [...left];
  }

  /** An index of the targets that any of `selectors` match. */
  within(selectors: readonly string[]): TargetIndex {
    if (selectors.includes('*')) return this;
    const allowed = new Set<Target>();
    for (const selector of selectors)
      for (const target of this.matching(selector, mayMatchAfter)) allowed.add(target);
    const find = (name: string): Target | undefined => {
      const target = this.find(name);
      return target && allowed.has(target) ? target : undefined;
    };
    return new TargetIndex(
      this.all.filter((target) => allowed.has(target)),
      find,
    );
  }

  /**
   * A test that passes, of a list of distinct names, those that can change what it selects or why it is refused. Names
   * that are not known differ only in the unloaded lists that might hold them, so the first of each sort is enough.
   */
  newNameFilter(): (name: string) => boolean {
    const prefixes = this.unloaded.map(({ name }) => `${name}.`);
    const sorts = new Set<string>();
    let globs = 0;
    return (name) => {
      if (this.find(name) || this.byGroup.has(name) || (isGlob(name) && globs++ <= MAX_GLOBS)) return true;
      const sort = prefixes.filter((prefix) => name.startsWith(prefix)).join() + prefixes.includes(name);
      return sorts.size < sorts.add(sort).size;
    };
  }

  /** A `discover` connection's name is a group of the targets it found. */
  private get byGroup(): Map<string, Target[]> {
    if (this.groups) return this.groups;
    const groups = new Map<string, Target[]>();
    const add = (group: string, target: Target): void =>
      void (groups.get(group)?.push(target) ?? groups.set(group, [target]));
    for (const target of this.all) {
      const { config } = target;
      if (config.name !== target.name) add(config.name, target);
      for (const group of config.groups) add(group, target);
    }
    return (this.groups = groups);
  }

  private matchesNothing(field: string, selector: string): Refusal {
    const nearest = suggestion(selector, this.byGroup.keys(), this.names);
    return new Refusal(
      'unknown_target',
      `${field}: ${JSON.stringify(selector)} matches no target or group${nearest}`,
    );
  }

  private distinct(selectors: Selectors, field: string): readonly string[] {
    if (typeof selectors === 'string') return [selectors];
    const distinct = [...new Set(selectors)];
    if (distinct.filter((selector) => isGlob(selector) && !this.find(selector)).length > MAX_GLOBS) {
      throw new Refusal('invalid_request', `${field}: may hold at most ${MAX_GLOBS} globs`);
    }
    return distinct;
  }

  private matching(selector: string, reaches: PrefixMatch): readonly Target[] {
    if (selector === '*') return this.all;
    const target = this.find(selector);
    const named = target ? [target] : this.byGroup.get(selector);
    if (named) return named;
    const mightHold = (list: Target): boolean => reaches(selector, `${list.name}.`);
    if (!isGlob(selector)) return this.unloaded.filter(mightHold);
    return this.all.filter((each) => (each.unavailable ? mightHold(each) : matchesGlob(selector, each.name)));
  }
}

function finderOf(targets: readonly Target[]): TargetIndex['find'] {
  const byName = new Map(targets.map((target) => [target.name, target]));
  return (name) => byName.get(name);
}

export function isGlob(pattern: string): boolean {
  return pattern.includes('*') || pattern.includes('?');
}

/** `*` is any run of characters and `?` any one. No regular expression: a caller's pattern must not backtrack for ever. */
export function matchesGlob(pattern: string, name: string): boolean {
  let inPattern = 0;
  let inName = 0;
  let afterStar = -1;
  let starCoversTo = 0;
  while (inName < name.length) {
    const wanted = pattern[inPattern];
    if (wanted === '*') {
      afterStar = ++inPattern;
      starCoversTo = inName;
    } else if (wanted === '?' || wanted === name[inName]) {
      inName += wanted === '?' && name.codePointAt(inName)! > 0xffff ? 2 : 1;
      inPattern++;
    } else if (afterStar >= 0) {
      inPattern = afterStar;
      inName = ++starCoversTo;
    } else {
      return false;
    }
  }
  while (pattern[inPattern] === '*') inPattern++;
  return inPattern === pattern.length;
}

/** Whether some name that is longer than `prefix` and starts with it would match. */
export function mayMatchAfter(pattern: string, prefix: string): boolean {
  for (let at = 0; at < prefix.length; at++) {
    if (pattern[at] === '*') return true;
    if (pattern[at] !== '?' && pattern[at] !== prefix[at]) return false;
  }
  return pattern.length > prefix.length;
}

/** Whether every name that starts with `prefix` matches. */
export function matchesAllAfter(pattern: string, prefix: string): boolean {
  return pattern.endsWith('*') && matchesGlob(pattern, prefix);
}
