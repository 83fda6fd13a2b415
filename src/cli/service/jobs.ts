import type { Job, JobResultPage, Jobs, JobStatus, Raw } from '../../client/types.js';
import { serviceAt } from '../connect.js';
import { Exit } from '../exit-status.js';
import { isClientError } from '../failure.js';
import { noticeLines } from '../query/error-lines.js';
import { exitStatusOf, summaryLines, type Ending } from '../query/summary.js';
import { Tally } from '../query/tally.js';
import { Table } from '../table/table.js';
import type { Counts } from '../terminal/progress.js';
import { safeJson, safeLine } from '../terminal/safe-text.js';
import { Terminal } from '../terminal/terminal.js';
import { count, duration } from '../terminal/words.js';
import { chooseView } from '../views/choose-view.js';
import { eventsOf } from './job-events.js';

interface JobFlags {
  url?: string;
  format?: 'table' | 'json' | 'csv';
  escapeFormulas?: boolean;
  quiet?: boolean;
}

/** How often the progress line learns how many targets are running. */
const REFRESH_MS = 500;

const isUnderWay = (status: string): boolean => status === 'queued' || status === 'running';

export async function list(flags: JobFlags & { status?: JobStatus; limit: number }): Promise<number> {
  const answer = await serviceAt(flags).jobs.list({ status: flags.status, limit: flags.limit });
  const terminal = new Terminal();
  const headings = [
    { name: 'id' },
    { name: 'status' },
    ...['done', 'failed', 'age'].map((name) => ({ name, numeric: true })),
    { name: 'label' },
  ];
  const rows = answer.jobs.map((job) => {
    const { done, total, failed } = countsOf(job);
    const age = duration(Math.max(0, Date.now() - Date.parse(job.createdAt)));
    return [job.id, job.status, `${done}/${total}`, String(failed), age, job.label ?? ''];
  });
  if (flags.format === 'json') await terminal.print([safeJson(JSON.stringify(answer))]);
  else if (rows.length > 0) await terminal.print(new Table(headings, terminal.outStyle).lines(rows));
  else terminal.remark(['There are no jobs. Submit one with pgfan query --detach.']);
  if (answer.total > rows.length)
    terminal.remark([`The newest ${rows.length} of ${answer.total}; --limit shows more.`]);
  return Exit.ok;
}

export async function show(id: string, flags: JobFlags): Promise<number> {
  const { jobs } = serviceAt(flags);
  const terminal = new Terminal();
  const job = await jobs.get(id);
  if (isUnderWay(job.status)) {
    await printStatuses(job, flags, terminal);
    return Exit.ok;
  }
  if (!flags.quiet) await showNotices(jobs, id, terminal);
  return report(jobs, job, flags, terminal);
}

export async function wait(ids: string[], flags: JobFlags & { timeout?: number }): Promise<number> {
  const { jobs } = serviceAt(flags);
  const terminal = new Terminal();
  const signal = flags.timeout === undefined ? undefined : AbortSignal.timeout(flags.timeout);
  const giveUp = (): void => {
    terminal.hideProgress();
    terminal.remark(['Stopped waiting. The job runs on; pgfan jobs cancel stops it.']);
  };
  process.once('SIGINT', () => {
    giveUp();
    process.exit(Exit.SIGINT);
  });
  const statuses: number[] = [];
  try {
    for (const first of await getAll(jobs, ids)) {
      if (ids.length > 1 && !flags.quiet)
        terminal.remark([terminal.errStyle.bold(`Job ${safeLine(first.id)}`)]);
      statuses.push(await report(jobs, await follow(jobs, first, flags, terminal, signal), flags, terminal));
    }
  } catch (error) {
    if (!signal?.aborted) throw error;
    giveUp();
    return Exit.failed;
  }
  return statuses.includes(Exit.failed) ? Exit.failed : Math.max(...statuses);
}

export async function cancel(ids: string[], flags: JobFlags): Promise<number> {
  const { jobs } = serviceAt(flags);
  const terminal = new Terminal();
  await getAll(jobs, ids);
  const canceled = await Promise.all(ids.map((id) => jobs.cancel(id)));
  for (const job of canceled) await printStatuses(job, flags, terminal);
  const inDoubt = canceled.some((job) => job.targets.some(({ status }) => status === 'unknown'));
  return inDoubt ? Exit.failed : Exit.ok;
}

export async function retry(id: string, flags: JobFlags & { target?: string[] }): Promise<number> {
  const job = await serviceAt(flags).jobs.retry(id, { targets: flags.target });
  await new Terminal().print([safeLine(job.id)]);
  return Exit.ok;
}

export async function remove(ids: string[], flags: JobFlags): Promise<number> {
  const { jobs } = serviceAt(flags);
  await getAll(jobs, ids);
  await Promise.all([...new Set(ids)].map((id) => jobs.delete(id)));
  return Exit.ok;
}

/** Also finds a mistyped id before anything is done to the others. */
function getAll(jobs: Jobs, ids: string[]): Promise<Job[]> {
  return Promise.all(ids.map((id) => jobs.get(id)));
}

async function follow(
  jobs: Jobs,
  first: Job,
  { quiet }: JobFlags,
  terminal: Terminal,
  signal?: AbortSignal,
): Promise<Job> {
  let job = first;
  const untilEnded = async (): Promise<void> => {
    const waitMs = process.stderr.isTTY && !quiet ? REFRESH_MS : undefined;
    while (isUnderWay(job.status)) {
      await jobs.wait(job.id, { waitMs, signal });
      job = await jobs.get(job.id, { signal });
    }
  };
  if (!quiet) terminal.showProgress(() => countsOf(job));
  try {
    await Promise.all([untilEnded(), quiet || showNotices(jobs, job.id, terminal, signal)]);
  } finally {
    terminal.hideProgress();
  }
  return job;
}

async function showNotices(jobs: Jobs, id: string, terminal: Terminal, signal?: AbortSignal): Promise<void> {
  try {
    for await (const event of jobs.followNotices(id, { signal })) {
      if (event.type === 'gap') terminal.remark([`${count(event.omitted, 'notice')} no longer kept.`]);
      else terminal.remark(noticeLines(event.target, event, terminal.errStyle));
      if (terminal.isBehind) await terminal.caughtUp();
    }
  } catch (error) {
    if (!isEviction(error)) throw error;
  }
}

/** Prints a finished job as `pgfan query` would have, and gives the same exit status. */
async function report(jobs: Jobs, job: Job, flags: JobFlags, terminal: Terminal): Promise<number> {
  const isJson = flags.format === 'json';
  let page: JobResultPage & Raw;
  try {
    page = await jobs.results(job.id, { raw: isJson });
  } catch (error) {
    if (!isEviction(error)) throw error;
    await printStatuses(job, flags, terminal);
    terminal.remark(["The job's results are no longer kept, only its statuses."]);
    return job.status === 'ok' ? Exit.ok : Exit.failed;
  }
  const tally = new Tally();
  const view = isJson
    ? undefined
    : chooseView(terminal, { ...flags, compares: !!page.groups, reduces: !!page.reduced });
  for (const event of eventsOf(job, page)) {
    tally.accept(event);
    await view?.accept(event);
  }
  await (view ? view.finish() : terminal.print([safeJson(page.raw!)]));
  await terminal.delivered();
  const ending: Ending = {
    tally,
    rowsPrinted: () => 0,
    shortfall: view?.shortfall ?? terminal.lostOutput,
    quiet: flags.quiet,
  };
  if (!terminal.pipeClosed) terminal.remark(summaryLines(ending, terminal.errStyle));
  return exitStatusOf(ending);
}

async function printStatuses(job: Job, { format }: JobFlags, terminal: Terminal): Promise<void> {
  const rows = job.targets.map(({ target, status, safeToRetry }) => {
    const retry = safeToRetry ? 'safe: nothing committed' : 'check first: may have committed';
    return [target, status, safeToRetry === undefined ? '' : retry];
  });
  const table = new Table([{ name: 'target' }, { name: 'status' }, { name: 'retry' }], terminal.outStyle);
  if (format === 'json') await terminal.print([safeJson(JSON.stringify(job))]);
  else if (format !== 'csv') await terminal.print(table.lines(rows));
  const { done, total } = countsOf(job);
  terminal.remark([safeLine(`Job ${job.id} is ${job.status}: ${done} of ${count(total, 'target')} done.`)]);
}

function countsOf({ targets }: Job): Counts {
  const done = targets.filter(({ status }) => !isUnderWay(status));
  return {
    total: targets.length,
    done: done.length,
    running: targets.filter(({ status }) => status === 'running').length,
    failed: done.filter(({ status }) => status !== 'ok').length,
  };
}

function isEviction(error: unknown): boolean {
  return isClientError(error) && error.code === 'results_evicted';
}
