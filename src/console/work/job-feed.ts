// Follows a job's results and notices, page by page, within bounds.
import { useRef, useState } from 'react';
import {
  client,
  PgfanError,
  type Job,
  type JobNoticePage,
  type JobResultPage,
  type JobStatus,
  type Reports,
  type TargetResult,
} from '../api/client.js';
import { usePoll, type Poll } from '../api/use-poll.js';
import { RowMerger, type MergedTable } from '../ui/grid/merge.js';
import { Slices } from '../ui/slices.js';
import { hasEnded } from './common.js';

const POLL_MS = 500;
const MAX_NOTICES = 5000;

export interface JobResults extends Reports {
  /** In finishing order, without their rows and notices. */
  results: TargetResult[];
  /** The targets' rows, or those of the reduce. */
  tables: MergedTable[];
  /** The targets whose rows did not all fit in the tables. */
  cut: string[];
  /** The last page has been read. */
  isFinal: boolean;
}

export interface JobNotices {
  /** The newest MAX_NOTICES, each with its place among all. */
  notices: (JobNoticePage['notices'][number] & { place: number })[];
  /** Earlier notices, which either the service or this page has dropped. */
  omitted: number;
}

/** It follows one job, so its component needs the job's id as its key. */
function usePages<Page extends { next: number; status: JobStatus }, Sum>(
  read: (after: number, signal: AbortSignal) => Promise<Page>,
  add: (sum: Sum, page: Page) => Sum | Promise<Sum>,
  empty: Sum,
): Poll<Sum> {
  // The sum is kept while it is still being made, so that a poll that starts meanwhile adds no page twice.
  const progress = useRef<{ after: number; sum: Sum | Promise<Sum>; gone?: Error }>({ after: 0, sum: empty });
  const [isComplete, setComplete] = useState(false);
  return usePoll(
    async (signal) => {
      const { after, gone } = progress.current;
      const sum = await progress.current.sum;
      if (gone) throw gone;
      if (isComplete) return sum;
      const page = await read(after, signal).catch((error: unknown) => {
        // What has been evicted or deleted is not asked for again.
        if (error instanceof PgfanError && error.status === 404) progress.current.gone = error;
        throw error;
      });
      signal.throwIfAborted();
      const isNews = page.next > after || hasEnded(page.status);
      progress.current = { after: page.next, sum: isNews ? add(sum, page) : sum };
      setComplete(hasEnded(page.status));
      return progress.current.sum;
    },
    isComplete ? Infinity : POLL_MS,
  );
}

export function useJobResults({ id, targets }: Job, all: boolean): Poll<JobResults> {
  const [ofTargets] = useState(() => new RowMerger(targets.map(({ target }) => target)));
  return usePages<JobResultPage, JobResults>(
    (after, signal) => client.jobs.results(id, { after, waitMs: 0, all, signal }),
    async (sum, { results, atomic, reduced, groups, status }): Promise<JobResults> => {
      const merger = reduced ? new RowMerger([], false) : ofTargets;
      const added = reduced ? [reduced] : results;
      const slices = new Slices();
      for (const result of added) await merger.add(result, slices);
      return {
        results: sum.results.concat(results.map(withoutRows)),
        tables: merger.tables,
        cut: sum.cut.concat(added.flatMap(({ target }) => (merger.isCut(target) ? target : []))),
        reduced: reduced && withoutRows(reduced),
        atomic,
        groups,
        isFinal: hasEnded(status),
      };
    },
    { results: [], tables: [], cut: [], isFinal: false },
  );
}

function withoutRows<Result extends TargetResult>(result: Result): Result {
  const earlier = result.earlier?.filter(({ truncated }) => truncated).map((each) => ({ ...each, rows: [] }));
  return { ...result, rows: [], notices: [], earlier };
}

export function useJobNotices(id: string, all: boolean): Poll<JobNotices> {
  return usePages(
    (after, signal) => client.jobs.notices(id, { after, waitMs: 0, all, signal }),
    (sum, page): JobNotices => {
      const first = page.next - page.notices.length;
      const added = page.notices.map((notice, index) => ({ ...notice, place: first + index }));
      // A gap drops what came before it, so that the notices shown follow each other.
      const notices = (page.omitted > 0 ? added : sum.notices.concat(added)).slice(-MAX_NOTICES);
      return { notices, omitted: page.next - notices.length };
    },
    { notices: [], omitted: 0 },
  );
}
