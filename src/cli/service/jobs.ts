import type {
  Column,
  Job,
  JobResultPage,
  Jobs,
  JobStatus,
  ObjectRow,
  Raw,
  StreamEvent,
  Value,
} from '../../client/types.js';
import { Exit, isClientError } from '../exit-status.js';
import { serviceClient } from '../open-client.js';
import { noticeLines } from '../query/error-lines.js';
import { FanOutTracker } from '../query/fan-out-tracker.js';
import { exitStatusOf, summaryLines, type SummaryInput } from '../query/summary.js';
import { safeJson, safeLine } from '../terminal/safe-text.js';
import { TextTable } from '../terminal/table.js';
import { Terminal, type ProgressCounts } from '../terminal/terminal.js';
import { count, duration } from '../terminal/text.js';
import { chooseView } from '../views/choose-view.js';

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
  const answer = await serviceClient(flags).jobs.list({ status: flags.status, limit: flags.limit });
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
  else if (rows.length > 0) await terminal.print(new TextTable(headings, terminal.outStyle).lines(rows));
  else terminal.printErr(['There are no jobs. Submit one with pgfan query --detach.']);
  if (answer.total > rows.length)
    terminal.printErr([`The newest ${rows.length} of ${answer.total}; --limit shows more.`]);
  return Exit.ok;
}

export async function show(id: string, flags: JobFlags): Promise<number> {
  const { jobs } = serviceClient(flags);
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
  const { jobs } = serviceClient(flags);
  const terminal = new Terminal();
  const signal = flags.timeout === undefined ? undefined : AbortSignal.timeout(flags.timeout);
  const giveUp = (): void => {
    terminal.hideProgress();
    terminal.printErr(['Stopped waiting. The job runs on; pgfan jobs cancel stops it.']);
  };
  process.once('SIGINT', () => {
    giveUp();
    process.exit(Exit.SIGINT);
  });
  const statuses: number[] = [];
  try {
    for (const first of await getAll(jobs, ids)) {
      if (ids.length > 1 && !flags.quiet)
        terminal.printErr([terminal.errStyle.bold(`Job ${safeLine(first.id)}`)]);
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
  const { jobs } = serviceClient(flags);
  const terminal = new Terminal();
  await getAll(jobs, ids);
  const canceled = await Promise.all(ids.map((id) => jobs.cancel(id)));
  for (const job of canceled) await printStatuses(job, flags, terminal);
  const inDoubt = canceled.some((job) => job.targets.some(({ status }) => status === 'unknown'));
  return inDoubt ? Exit.failed : Exit.ok;
}

export async function retry(id: string, flags: JobFlags & { target?: string[] }): Promise<number> {
  const job = await serviceClient(flags).jobs.retry(id, { targets: flags.target });
  await new Terminal().print([safeLine(job.id)]);
  return Exit.ok;
}

export async function remove(ids: string[], flags: JobFlags): Promise<number> {
  const { jobs } = serviceClient(flags);
  await getAll(jobs, ids);
  await Promise.all([...new Set(ids)].map((id) => jobs.delete(id)));
  return Exit.ok;
}

/** Fetches all the jobs, so that a mistyped id is found before anything is done to the others. */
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
      if (event.type === 'gap') terminal.printErr([`${count(event.omitted, 'notice')} no longer kept.`]);
      else terminal.printErr(noticeLines(event.target, event, terminal.errStyle));
      if (terminal.needsDrain) await terminal.drained();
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
    terminal.printErr(["The job's results are no longer kept, only its statuses."]);
    return job.status === 'ok' ? Exit.ok : Exit.failed;
  }
  const tracker = new FanOutTracker();
  const view = isJson
    ? undefined
    : chooseView(terminal, { ...flags, compares: !!page.groups, reduces: !!page.reduced });
  for (const event of eventsOf(job, page)) {
    tracker.accept(event);
    await view?.accept(event);
  }
  await (view ? view.finish() : terminal.print([safeJson(page.raw!)]));
  await terminal.flushed();
  const summaryInput: SummaryInput = {
    tracker,
    rowsPrinted: () => 0,
    missingOutput: view?.missingOutput ?? terminal.lostOutput,
    quiet: flags.quiet,
  };
  if (!terminal.pipeClosed) terminal.printErr(summaryLines(summaryInput, terminal.errStyle));
  return exitStatusOf(summaryInput);
}

async function printStatuses(job: Job, { format }: JobFlags, terminal: Terminal): Promise<void> {
  const rows = job.targets.map(({ target, status, safeToRetry }) => {
    const retry = safeToRetry ? 'safe: nothing committed' : 'check first: may have committed';
    return [target, status, safeToRetry === undefined ? '' : retry];
  });
  const table = new TextTable([{ name: 'target' }, { name: 'status' }, { name: 'retry' }], terminal.outStyle);
  if (format === 'json') await terminal.print([safeJson(JSON.stringify(job))]);
  else if (format !== 'csv') await terminal.print(table.lines(rows));
  const { done, total } = countsOf(job);
  terminal.printErr([safeLine(`Job ${job.id} is ${job.status}: ${done} of ${count(total, 'target')} done.`)]);
}

function countsOf({ targets }: Job): ProgressCounts {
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

/** Turns a finished job's results into the events of a stream, so that both are printed alike. */
function* eventsOf(job: Job, { results, reduced, groups }: JobResultPage): Generator<StreamEvent> {
  yield { type: 'start', id: job.id, targets: job.targets.map(({ target }) => target) };
  for (const result of results) {
    const { target } = result;
    for (const { columns, rows = [], command, rowCount } of [...(result.earlier ?? []), result]) {
      if (columns.length > 0) yield { type: 'columns', target, columns };
      if (columns.length > 0)
        for (const row of rows) yield { type: 'row', target, row: asList(row, columns) };
      yield { type: 'complete', target, command, rowCount };
    }
    // The notices were read from the job's own log, which has no limit for each target.
    yield { ...result, type: 'result', noticesOmitted: 0 };
  }
  if (reduced)
    yield { ...reduced, type: 'reduced', rows: reduced.rows.map((row) => asList(row, reduced.columns)) };
  if (groups) yield { type: 'groups', groups };
  yield { type: 'end', status: job.status === 'ok' ? 'ok' : 'error', durationMs: job.durationMs ?? 0 };
}

/**
 * Converts an object row, which another program may have asked for. Its repeated names have suffixes, and
 * JavaScript reorders its numeric ones.
 */
function asList(row: Value[] | ObjectRow, columns: Column[]): Value[] {
  if (Array.isArray(row)) return row;
  const names = new Set(columns.map(({ name }) => name));
  return names.size < columns.length ? Object.values(row) : columns.map(({ name }) => row[name] ?? null);
}
