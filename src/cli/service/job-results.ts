import { throughOutages } from '../../client/outages.js';
import type { FollowOptions, JobResultPage, Jobs, Raw } from '../../client/types.js';
import { isUnderWay } from './job-status.js';

const RESULTS_OPENING = '"results":[';

/** A finished job's results as one page, though the journal gives large ones in several. `signal` ends only an outage. */
export async function allResults(
  jobs: Jobs,
  id: string,
  options: FollowOptions & { raw: boolean },
): Promise<JobResultPage & Raw> {
  const { raw, all } = options;
  const pages: (JobResultPage & Raw)[] = [];
  do {
    const after = pages.at(-1)?.next;
    pages.push(await throughOutages(jobs, () => jobs.results(id, { raw, all, after }), options));
  } while (isUnderWay(pages.at(-1)!.status));
  const last = pages.at(-1)!;
  if (pages.length === 1) return last;
  const results = pages.flatMap((page) => page.results);
  return { ...last, results, ...(raw && { raw: joinRaw(pages.map((page) => page.raw!)) }) };
}

/** Joins the service's own text, so that no digit is lost. Only the last page has more after its results than `next`. */
function joinRaw(pages: string[]): string {
  const startOf = (page: string): number => page.indexOf(RESULTS_OPENING) + RESULTS_OPENING.length;
  const last = pages.at(-1)!;
  const earlier = pages.slice(0, -1).map((page) => page.slice(startOf(page), page.lastIndexOf(']')));
  const items = earlier.filter((text) => text !== '').join(',');
  const rest = last.slice(startOf(last));
  return last.slice(0, startOf(last)) + items + (items === '' || rest.startsWith(']') ? '' : ',') + rest;
}
