// Puts into words what a running target waits for. The text is not yet safe for a terminal.
import type { Blocker, RunningTarget } from '../client/types.js';
import { groupBy } from './group-by.js';

/** What keeps a target waiting: a cause, and a line for each session that blocks it. */
export interface Wait {
  cause: string;
  blockers: string[];
}

type TargetWait = Omit<RunningTarget, 'target' | 'pid'>;

/** Groups targets by what they wait for. The blocked come first, and then those that have run longest. */
export function groupByWait<Target extends TargetWait>(running: Target[]): (Wait & { targets: Target[] })[] {
  const longestFirst = running.toSorted((a, b) => b.runMs - a.runMs);
  return [...groupBy(longestFirst, (target) => JSON.stringify(waitOf(target))).values()]
    .map((targets) => ({ ...waitOf(targets[0]!), targets }))
    .sort((a, b) => Math.sign(b.blockers.length) - Math.sign(a.blockers.length));
}

function waitOf({ waitEvent, blockedBy = [], blockersError }: TargetWait): Wait {
  const blockers = blockedBy.map(describeBlocker);
  if (blockers.length > 0) return { cause: waitEvent ? `blocked on ${waitEvent}` : 'blocked', blockers };
  if (blockersError) return { cause: `running; blockers unknown: ${blockersError}`, blockers };
  return { cause: waitEvent ? `waiting on ${waitEvent}` : 'running', blockers };
}

function describeBlocker({ pid, user, applicationName, state, query }: Blocker): string {
  // pg_blocking_pids gives 0 for a prepared transaction, which has no session.
  if (pid === 0) return 'by a prepared transaction';
  const session = [user, applicationName, state].filter(Boolean).join(', ');
  return `by pid ${pid}${session && ` (${session})`}${query ? `: ${flatten(query)}` : ''}`;
}

/** Joins SQL's lines, for an excerpt. */
export function flatten(sql: string): string {
  return sql.trim().replace(/[ \t\r\n]+/g, ' ');
}
