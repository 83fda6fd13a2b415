import { Refusal } from '../../errors.js';
import { forEachNewPlace, GlobMatches, setPlace, type Places } from './glob-matches.js';
import { isGlob, matchesAllAfter, MAX_GLOBS, mayMatchAfter } from '../../api/globs.js';
import { suggestion } from './suggestion.js';
import type { Target } from './target.js';

export type Selectors = string | readonly string[];

/** How a selector must relate to the names that an unloaded `discover` list might hold. */
type PrefixMatch = (selector: string, prefix: string) => boolean;

/** A fixed list of targets, searchable by name, group and glob. */
export class TargetIndex {
  private groups: Map<string, Target[]> | undefined;
  private globMatches: GlobMatches | undefined;
  private readonly unloaded: Target[] = [];
  private readonly unloadedPlaces: number[] = [];

  /** A map of tens of thousands of names is slow to build, so a caller that can find them already passes `find`. */
  constructor(
    readonly all: readonly Target[],
    readonly find: (name: string) => Target | undefined = finderOf(all),
  ) {
    all.forEach((target, place) => {
      if (!target.unavailable) return;
      this.unloaded.push(target);
      this.unloadedPlaces.push(place);
    });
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

  /** Whether a target or a group has exactly this name. */
  has(name: string): boolean {
    return this.find(name) !== undefined || this.byGroup.has(name);
  }

  /** The targets of one selector, which may be none. */
  matching(selector: string): Target[] {
    return this.union([selector], mayMatchAfter);
  }

  /** Gives each target once, in the order of the selectors and then of the configuration. */
  select(selectors: Selectors, field: string): Target[] {
    const distinct = this.distinct(selectors, field);
    return this.union(distinct, mayMatchAfter, (selector) => {
      throw this.matchesNothing(field, selector);
    });
  }

  /**
   * Returns a function that selects among `targets` again and again, without a pass over them all each time. It gives
   * their places, and may leave out those that it has given before. It gives undefined if none of `targets` matches.
   * Without a `field`, a selector may match nothing in the index.
   */
  selectorAmong(targets: readonly Target[]): (selectors: Selectors, field?: string) => number[] | undefined {
    const placeOf = new Map<Target, number>();
    targets.forEach((target, place) => placeOf.set(target, place));
    const matchesAny = new Map<string, boolean>();
    let bits: { wanted: Places; seen: Places } | undefined;

    const give = (selector: string, places: number[], field: string | undefined): boolean => {
      const listed = this.listed(selector, mayMatchAfter);
      if (listed) {
        if (field && listed.length === 0) throw this.matchesNothing(field, selector);
        const before = places.length;
        for (const target of listed) if (placeOf.has(target)) places.push(placeOf.get(target)!);
        return places.length > before;
      }
      const matched = this.placesOf(selector, mayMatchAfter);
      if (field && !matched.some(Boolean)) throw this.matchesNothing(field, selector);
      if (!bits) {
        const wanted = this.globs.none();
        this.all.forEach((target, place) => setPlace(wanted, place, placeOf.has(target)));
        bits = { wanted, seen: this.globs.none() };
      }
      const { wanted, seen } = bits;
      const found = matched.map((word, at) => word & wanted[at]!);
      forEachNewPlace(found, seen, (place) => places.push(placeOf.get(this.all[place]!)!));
      return found.some(Boolean);
    };

    return (selectors, field) => {
      const places: number[] = [];
      const list = field ? this.distinct(selectors, field) : [selectors].flat();
      for (const selector of list)
        if (!matchesAny.has(selector)) matchesAny.set(selector, give(selector, places, field));
      return list.some((selector) => matchesAny.get(selector)) ? places : undefined;
    };
  }

  /**
   * Does in slices the slow part of selecting by these selectors, which is then quick until the event loop turns again.
   * Returns undefined if it is quick anyway. Owners take turns.
   */
  matchAhead(lists: readonly (Selectors | undefined)[], owner: object): Promise<void> | undefined {
    // A list with more globs is refused before any is matched.
    const globs = lists.flatMap((list = []) =>
      [...new Set([list].flat().filter((each) => each !== '*' && isGlob(each) && !this.find(each)))].slice(
        0,
        MAX_GLOBS,
      ),
    );
    return globs.length > 0 ? this.globs.matchAhead(globs, owner) : undefined;
  }

  /** A mistyped name would run the SQL just where it was not wanted, so only a glob may match nothing. */
  without(targets: Target[], exclude: Selectors): Target[] {
    const distinct = this.distinct(exclude, 'exclude');
    const excluded = new Set(
      this.union(
        distinct,
        matchesAllAfter,
        (selector) => isGlob(selector) || this.select(selector, 'exclude'),
      ),
    );
    const left = targets.filter((target) => !excluded.has(target));
    if (left.length === 0) throw new Refusal('unknown_target', 'exclude: it leaves no target to run on');
    return left;
  }

  /** An index of the targets that any of `selectors` match. */
  within(selectors: readonly string[]): TargetIndex {
    if (selectors.includes('*')) return this;
    const allowed = new Set(this.union([...new Set(selectors)], mayMatchAfter));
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
    const add = (group: string, target: Target): void => {
      const members = groups.get(group);
      if (!members) groups.set(group, [target]);
      else if (members.at(-1) !== target) members.push(target);
    };
    for (const target of this.all) {
      const { config } = target;
      if (config.name !== target.name) add(config.name, target);
      for (const group of config.groups) add(group, target);
    }
    return (this.groups = groups);
  }

  private get globs(): GlobMatches {
    return (this.globMatches ??= new GlobMatches(this.names));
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

  /** What any of the selectors match, each target once. */
  private union(
    selectors: readonly string[],
    reaches: PrefixMatch,
    onUnmatched?: (selector: string) => void,
  ): Target[] {
    const lists: (readonly Target[])[] = [];
    // Globs can overlap a hundredfold, so their repeats are dropped while they are still bits.
    let seen: Places | undefined;
    for (const selector of selectors) {
      const listed = this.listed(selector, reaches);
      if (listed) {
        if (listed.length === 0) onUnmatched?.(selector);
        lists.push(listed);
        continue;
      }
      const places = this.placesOf(selector, reaches);
      if (!places.some(Boolean)) onUnmatched?.(selector);
      const fresh: Target[] = [];
      forEachNewPlace(places, (seen ??= this.globs.none()), (place) => fresh.push(this.all[place]!));
      lists.push(fresh);
    }
    if (lists.length === 1) return lists[0]!.slice();
    const union = new Set<Target>();
    for (const list of lists) for (const target of list) union.add(target);
    return [...union];
  }

  private placesOf(glob: string, reaches: PrefixMatch): Places {
    const places = this.globs.of(glob);
    for (const place of this.unloadedPlaces)
      setPlace(places, place, reaches(glob, `${this.all[place]!.name}.`));
    return places;
  }

  /** The targets of any selector but a glob that must be matched against every name. */
  private listed(selector: string, reaches: PrefixMatch): readonly Target[] | undefined {
    if (selector === '*') return this.all;
    const target = this.find(selector);
    const named = target ? [target] : this.byGroup.get(selector);
    if (named || isGlob(selector)) return named;
    return this.unloaded.filter((list) => reaches(selector, `${list.name}.`));
  }
}

function finderOf(targets: readonly Target[]): TargetIndex['find'] {
  const byName = new Map(targets.map((target) => [target.name, target]));
  return (name) => byName.get(name);
}
