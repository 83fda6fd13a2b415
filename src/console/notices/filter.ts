// Which lines of the log a reader has asked for.
import { isGlob, matchesGlob } from '../../api/globs.js';
import type { NoticeLine } from '../api/client.js';
import type { TargetList } from '../query/selection.js';

export const LEVELS = ['debug', 'log', 'notice', 'warning'] as const;
export type Level = (typeof LEVELS)[number];

const LEVEL_OF: Record<NoticeLine['severity'], Level> = {
  DEBUG: 'debug',
  LOG: 'log',
  INFO: 'notice',
  NOTICE: 'notice',
  WARNING: 'warning',
};

/** What the service is asked to send. */
export interface Scope {
  /** Names, groups and globs. None means every target. */
  targets: string[];
  min: Level;
}

export const splitTargets = (text: string): string[] =>
  text
    .split(',')
    .map((selector) => selector.trim())
    .filter(Boolean);

/** A comma would divide the name in two, so a glob's `?` stands for it. */
export const selectorFor = (target: string): string => target.replaceAll(',', '?');

/** The scope applies here too, since the page has lines from before it was chosen. */
export class Filter {
  /** Finds the text in any case. Its one group lets `split` keep what it finds. */
  readonly pattern: RegExp | undefined;
  private readonly severities: Set<string>;
  private readonly listed: Set<string>;
  private readonly chosen: Set<string>;

  constructor(
    readonly scope: Scope,
    readonly text: string,
    list: TargetList | undefined,
  ) {
    this.pattern = text ? new RegExp(`(${text.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&')})`, 'i') : undefined;
    const levels: string[] = LEVELS.slice(LEVELS.indexOf(scope.min));
    this.severities = new Set(
      Object.entries(LEVEL_OF).flatMap(([severity, level]) => (levels.includes(level) ? [severity] : [])),
    );
    this.listed = new Set(list?.names);
    this.chosen = new Set(list?.resolve({ targets: scope.targets, exclude: [] }));
  }

  get isSet(): boolean {
    return this.text !== '' || this.scope.targets.length > 0 || this.scope.min !== 'debug';
  }

  matches(notice: NoticeLine): boolean {
    if (!this.severities.has(notice.severity) || !this.matchesTarget(notice.target)) return false;
    const { pattern } = this;
    return (
      !pattern || Object.values(notice).some((value) => typeof value === 'string' && pattern.test(value))
    );
  }

  matchesTarget(target: string): boolean {
    const { targets } = this.scope;
    if (targets.length === 0 || this.chosen.has(target)) return true;
    // Only the service knows the groups of a target that is newer than the list, so it may be in any.
    const mayHold = (selector: string): boolean =>
      isGlob(selector) ? matchesGlob(selector, target) : !this.listed.has(selector);
    return !this.listed.has(target) && targets.some(mayHold);
  }
}
