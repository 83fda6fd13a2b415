// Which targets are chosen, kept as a request names them so that a group follows its members.
import { isGlob, matchesGlob } from '../../api/globs.js';
import type { Connection, ConnectionList } from '../../client/types.js';

export interface Selection {
  targets: string[];
  exclude: string[];
}

export const ALL: Selection = { targets: ['*'], exclude: [] };

/** The targets that the caller may use, by name and by group. */
export class TargetList {
  readonly names: string[];
  /** A `discover` connection's name is a group of the targets that it found. */
  readonly groups = new Map<string, string[]>();
  /** `discover` connections without a list yet. Each stands for an unknown number of targets. */
  readonly unloaded: Set<string>;
  private readonly byName: Map<string, Connection>;

  constructor({ connections, discovery }: ConnectionList) {
    this.names = connections.map(({ name }) => name);
    this.byName = new Map(connections.map((each) => [each.name, each]));
    this.unloaded = new Set(discovery.map(({ name }) => name).filter((name) => this.byName.has(name)));
    for (const name of this.names) {
      for (const group of this.groupsOf(name)) {
        if (!this.groups.has(group)) this.groups.set(group, []);
        this.groups.get(group)!.push(name);
      }
    }
  }

  groupsOf(name: string): string[] {
    const { groups = [], discoveredBy = name } = this.byName.get(name) ?? {};
    return [...new Set(discoveredBy === name ? groups : [discoveredBy, ...groups])];
  }

  /** The selected names, in the service's order. */
  resolve({ targets, exclude }: Selection): string[] {
    const [chosen, excluded] = [this.matchingAny(targets), this.matchingAny(exclude)];
    return this.names.filter((name) => chosen.has(name) && !excluded.has(name));
  }

  /** The selectors that match nothing, for which the service would refuse a request. */
  unmatched({ targets }: Selection): string[] {
    return targets.filter((selector) => selector !== '*' && this.matching(selector).length === 0);
  }

  /** The targets whose name or group holds the text, or whose name matches it as a glob. */
  search(text: string): string[] {
    const wanted = text.trim().toLowerCase();
    if (isGlob(wanted)) return this.names.filter((name) => matchesGlob(wanted, name.toLowerCase()));
    return this.names.filter((name) =>
      [name, ...this.groupsOf(name)].some((each) => each.toLowerCase().includes(wanted)),
    );
  }

  /** Adds targets to a selection, or takes them out. */
  withTargets(selection: Selection, names: readonly string[], isChosen: boolean): Selection {
    const wanted = new Set(this.resolve(selection));
    for (const name of names) wanted[isChosen ? 'add' : 'delete'](name);
    if (wanted.size === 0) return { targets: [], exclude: [] };
    const wide = selection.targets.filter((selector) => !this.byName.has(selector));
    const covered = this.matchingAny(wide);
    return {
      targets: [...wide, ...[...wanted].filter((name) => !covered.has(name))],
      exclude: [...covered].filter((name) => !wanted.has(name)),
    };
  }

  /** Leaves out exclusions of targets that are gone, which the service would refuse. */
  selectorsOf({ targets, exclude }: Selection): Selection {
    return { targets, exclude: exclude.filter((selector) => this.matching(selector).length > 0) };
  }

  private matching(selector: string): readonly string[] {
    if (this.byName.has(selector)) return [selector];
    return (
      this.groups.get(selector) ??
      (isGlob(selector) ? this.names.filter((name) => matchesGlob(selector, name)) : [])
    );
  }

  private matchingAny(selectors: readonly string[]): Set<string> {
    return new Set(selectors.flatMap((selector) => this.matching(selector)));
  }
}

/** Choosing a group while all targets are chosen narrows the selection to it. */
export function toggleGroup({ targets }: Selection, group: string): Selection {
  const others = targets.filter((selector) => selector !== group && selector !== '*');
  return { targets: targets.includes(group) ? others : [...others, group], exclude: [] };
}

export function describeSelection({ targets, exclude }: Selection): string {
  const chosen = targets.includes('*')
    ? 'all targets'
    : targets.length > 3
      ? `${targets.slice(0, 2).join(', ')}, …`
      : targets.join(', ');
  return exclude.length > 0 ? `${chosen} but ${exclude.length}` : chosen;
}
