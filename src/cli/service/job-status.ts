// What a job's statuses say: its progress, its table of targets, and the report of a wait that lost its service.
import { groupBy } from '../../analysis/group-by.js';
import type { Job, JobSummary } from '../../client/types.js';
import { outcomeLines } from '../terminal/collapse.js';
import type { TerminalStyle } from '../terminal/style.js';
import type { ProgressCounts } from '../terminal/terminal.js';
import { count, duration, paragraph, targetList } from '../terminal/text.js';

type JobTarget = Job['targets'][number];

const MAX_NAMES = 20;

export function isUnderWay(status: string): boolean {
  return status === 'queued' || status === 'running';
}

export function targetsThatAre(status: JobTarget['status'], { targets }: Job): string[] {
  return targets.filter((target) => target.status === status).map(({ target }) => target);
}

export function countsOf(job: Job | JobSummary): ProgressCounts {
  const byStatus =
    'counts' in job ? Object.entries(job.counts) : job.targets.map(({ status }) => [status, 1] as const);
  const sum = (holds: (status: string) => boolean): number =>
    byStatus.reduce((total, [status, amount]) => total + (holds(status) ? amount : 0), 0);
  return {
    total: sum(() => true),
    done: sum((status) => !isUnderWay(status)),
    running: sum((status) => status === 'running'),
    failed: sum((status) => !isUnderWay(status) && status !== 'ok'),
  };
}

export function statusLines({ targets }: Job, style: TerminalStyle): Iterable<string> {
  const rows = targets.map(({ target, status, safeToRetry }) => {
    const retry = safeToRetry ? 'safe: nothing committed' : 'check first: may have committed';
    return [target, status, safeToRetry === undefined ? '' : retry];
  });
  return outcomeLines(['status', 'retry'], rows, style);
}

/** Reports a job as it was `ageMs` ago. This may be its last record, so only a screen gets a list that is cut. */
export function lastKnownLines(job: Job, ageMs: number, style: TerminalStyle): string[] {
  const { done, total } = countsOf(job);
  const all = job.targets.map(({ target }) => target);
  const rank = ({ status }: JobTarget): number => ['ok', 'running', 'queued'].indexOf(status);
  const groups = groupBy(
    job.targets.toSorted((a, b) => rank(a) - rank(b)),
    lastKnownState,
  );
  return [
    ...paragraph(
      `Job ${job.id} was ${job.status} ${duration(ageMs)} ago, with ${done} of ${count(total, 'target')} done.`,
      style.width,
    ).map(style.bold),
    ...[...groups].flatMap(([state, group]) => {
      const names = group.map(({ target }) => target);
      const most = style.isScreen && group[0]!.status === 'ok' ? MAX_NAMES : Infinity;
      return paragraph(`${state} (${names.length}): ${targetList(names, all, style, most)}`, style.width);
    }),
  ];
}

function lastKnownState({ status, safeToRetry }: JobTarget): string {
  if (status === 'ok') return 'Succeeded';
  if (status === 'running') return 'Running, may have committed since';
  if (status === 'queued') return 'Queued, may have started since';
  return `Ended as ${status}, ${safeToRetry ? 'nothing committed' : 'may have committed'}`;
}
