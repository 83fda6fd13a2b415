// What the summary says of an atomic fan-out, whose targets share one outcome.
import type { TargetOutcome } from '../../client/types.js';
import { SqlState } from '../../errors.js';
import { runsInProcess, type ClientFlags } from '../open-client.js';
import { count, nameList, shellWord } from '../terminal/text.js';
import type { FanOutTracker } from './fan-out-tracker.js';

const BECAUSE = 'rolled back, because ';
const COMMIT_LOST = '40003';

export interface AtomicInput {
  tracker: FanOutTracker;
  /** The flags that chose the service or the settings, which a command to paste must repeat. */
  clientFlags?: ClientFlags;
}

/** Whether a target was rolled back without failing itself. */
export function isBystander({ error }: TargetOutcome): boolean {
  return error?.code === SqlState.rolledBack && !error.severity && error.message.startsWith(BECAUSE);
}

/** The failures whose errors say more than the outcome does. */
export function ownFailures({ end }: FanOutTracker, failed: TargetOutcome[]): TargetOutcome[] {
  return failed.filter(
    (outcome) =>
      !isBystander(outcome) && !(end?.atomic?.outcome === 'inDoubt' && outcome.status === 'unknown'),
  );
}

export function isCommittedEverywhere({ end }: FanOutTracker): boolean {
  return end?.atomic?.outcome === 'committed' && end.atomic.pending.length === 0;
}

export function atomicLines(input: AtomicInput, outcomes: TargetOutcome[]): string[] {
  const { end, id } = input.tracker;
  const pending = end?.atomic?.pending ?? [];
  const lines = [outcomeLine(input.tracker, outcomes)].filter((line) => line !== undefined);
  // A target that has lost its transaction holds no lock, and the line above has named it.
  const holding = pending.filter((target) => input.tracker.outcomes.get(target)?.error?.code !== COMMIT_LOST);
  if (holding.length > 0)
    lines.push(`Still pending when it ended, with locks held until it is finished: ${nameList(holding)}`);
  if (end?.atomic && end.atomic.outcome !== 'inDoubt' && pending.length === 0) return lines;

  const { url, config, db } = input.clientFlags ?? {};
  const where = url ? ` --url ${shellWord(url)}` : config ? ` --config ${shellWord(config)}` : '';
  lines.push(`To ask again: pgfan transactions show ${shellWord(id!)}${where}`);
  if (input.clientFlags && runsInProcess(input.clientFlags))
    lines.push(
      `If no replica shares the journal, finish it with: pgfan transactions recover${where}${db ? ', with the same --db' : ''}`,
    );
  return lines;
}

function outcomeLine({ end, targets }: FanOutTracker, outcomes: TargetOutcome[]): string | undefined {
  const every = targets.length === 1 ? 'its one target' : `all ${count(targets.length, 'target')}`;
  const unsafe = outcomes.filter(({ safeToRetry }) => safeToRetry === false).map(({ target }) => target);
  switch (end?.atomic?.outcome) {
    case 'committed': {
      if (unsafe.length > 0)
        return `The decision was to commit, but it may not have been carried out on ${nameList(unsafe)}. Check there, and do not run it again elsewhere.`;
      const ran = outcomes.filter(({ alreadyApplied }) => !alreadyApplied).length;
      if (ran === 0) return undefined;
      return `Committed on ${ran === targets.length ? every : 'every target that had not applied it'}.`;
    }
    case 'rolledBack': {
      const cause = outcomes.find(isBystander)?.error!.message.slice(BECAUSE.length).replace(/\.$/, '');
      const retry =
        unsafe.length > 0
          ? `Check ${nameList(unsafe)} before a retry.`
          : 'Nothing committed, so it is safe to retry.';
      return `Rolled back on ${every}${cause ? `, because ${cause}` : ''}. ${retry}`;
    }
    case 'inDoubt':
      return 'In doubt: the journal was lost while it recorded the decision. Every target will commit, or none. Do not retry until you know which.';
    case undefined:
      return 'The outcome is unknown. Every target commits, or none. Do not retry until you know which.';
  }
}
