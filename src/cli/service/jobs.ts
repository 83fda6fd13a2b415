import type {
  Client,
  Column,
  FollowOptions,
  Job,
  JobFilter,
  JobList,
  JobResultPage,
  Jobs,
  JobSummaryList,
  ObjectRow,
  Raw,
  StreamEvent,
  Value,
} from '../../client/types.js';
import type { PgfanError } from '../../client/error.js';
import { isReplicaLost, throughOutages } from '../../client/outages.js';
import { SetupError } from '../../errors.js';
import { Exit, isClientError } from '../exit-status.js';
import { migrationPresenter } from '../migrate/presenter.js';
import { serviceClient } from '../open-client.js';
import { FanOutTracker } from '../query/fan-out-tracker.js';
import { NoticePrinter } from '../query/notice-printer.js';
import { Stragglers } from '../query/stragglers.js';
import { exitStatusOf, summaryLines, type SummaryInput } from '../query/summary.js';
import { safeJson, safeLine } from '../terminal/safe-text.js';
import { TextTable } from '../terminal/table.js';
import { Terminal } from '../terminal/terminal.js';
import { age, count, paragraph, shellWord } from '../terminal/text.js';
import { chooseView } from '../views/choose-view.js';
import { allResults } from './job-results.js';
import { countsOf, isUnderWay, lastKnownLines, statusLines } from './job-status.js';
import { withHistory } from './job-history.js';
import { JobWatcher } from './job-watcher.js';

interface JobFlags {
  url?: string;
  config?: string;
  all?: boolean;
  format?: 'table' | 'json' | 'csv';
  escapeFormulas?: boolean;
  bom?: boolean;
  quiet?: boolean;
}

/** An outage that is heard of again within this time is the same one. */
const SAME_OUTAGE_MS = 10_000;

export function list(flags: JobFlags & JobFilter): Promise<number> {
  return withHistory(flags, printList);
}

async function printList(jobs: Jobs, flags: JobFlags & JobFilter): Promise<number> {
  const { status, label, since, until, limit, all } = flags;
  const filter = { status, label, since, until, limit, all };
  const answer = await (flags.format === 'json' ? jobs.list(filter) : listSummaries(jobs, filter));
  const terminal = new Terminal();
  const headings = [
    { name: 'id' },
    ...(all ? [{ name: 'caller' }] : []),
    { name: 'status' },
    ...['done', 'failed', 'age'].map((name) => ({ name, numeric: true })),
    { name: 'label' },
  ];
  const rows = answer.jobs.map((job) => {
    const { done, total, failed } = countsOf(job);
    const caller = all ? [job.caller ?? ''] : [];
    return [
      job.id,
      ...caller,
      job.status,
      `${done}/${total}`,
      String(failed),
      age(job.createdAt),
      job.label ?? '',
    ];
  });
  if (flags.format === 'json') await terminal.print([safeJson(JSON.stringify(answer))]);
  else if (rows.length > 0) await terminal.print(new TextTable(headings, terminal.outStyle).lines(rows));
  else if ((status ?? label ?? since ?? until) !== undefined) terminal.printErr(['No job matches.']);
  else terminal.printErr(['There are no jobs. Submit one with pgfan query --detach.']);
  if (answer.total > rows.length)
    terminal.printErr([`The newest ${rows.length} of ${answer.total}; --limit shows more.`]);
  return Exit.ok;
}

/** An older service refuses `summary`, and is asked for the whole jobs. */
async function listSummaries(jobs: Jobs, filter: JobFilter): Promise<JobSummaryList | JobList> {
  try {
    return await jobs.list({ ...filter, summary: true });
  } catch (error) {
    if (!isClientError(error) || error.status !== 400) throw error;
    return jobs.list(filter);
  }
}

export function show(id: string, flags: JobFlags): Promise<number> {
  return withHistory(flags, (jobs, given) => printJob(jobs, id, given));
}

async function printJob(jobs: Jobs, id: string, flags: JobFlags): Promise<number> {
  const terminal = new Terminal();
  const job = await jobs.get(id, { all: flags.all });
  if (isUnderWay(job.status)) {
    await printStatuses(job, flags, terminal);
    return Exit.ok;
  }
  const reading = { all: flags.all, onOutage: outagePrinter(terminal) };
  if (!flags.quiet) await showNotices(jobs, job, terminal, reading);
  return report(jobs, job, flags, terminal, reading);
}

export async function wait(ids: string[], flags: JobFlags & { timeout?: number }): Promise<number> {
  const client = serviceClient(flags);
  const { jobs } = client;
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
  const reading = { all: flags.all, signal, onOutage: outagePrinter(terminal) };
  let watchers: JobWatcher[] | undefined;
  const statuses: number[] = [];
  try {
    const found = await throughOutages(jobs, () => getEach(jobs, ids, flags), reading);
    watchers = found.map((job) => new JobWatcher(jobs, job, flags.all));
    for (const watcher of watchers) {
      if (ids.length > 1 && !flags.quiet)
        terminal.printErr([terminal.errStyle.bold(`Job ${safeLine(watcher.job.id)}`)]);
      await follow(client, watcher, flags, terminal, reading);
      statuses.push(await report(jobs, watcher.job, flags, terminal, reading));
    }
  } catch (error) {
    if (signal?.aborted) giveUp();
    else if (watchers && isClientError(error))
      reportLoss(error, jobs, watchers.slice(statuses.length), flags, terminal);
    else throw error;
    return Exit.failed;
  }
  return statuses.includes(Exit.failed) ? Exit.failed : Math.max(...statuses);
}

export async function cancel(ids: string[], flags: JobFlags): Promise<number> {
  const { jobs } = serviceClient(flags);
  const terminal = new Terminal();
  await getEach(jobs, ids, flags);
  const canceled = await Promise.all(ids.map((id) => jobs.cancel(id, { all: flags.all })));
  for (const job of canceled) await printStatuses(job, flags, terminal);
  const inDoubt = canceled.some((job) => job.targets.some(({ status }) => status === 'unknown'));
  return inDoubt ? Exit.failed : Exit.ok;
}

export async function retry(id: string, flags: JobFlags & { target?: string[] }): Promise<number> {
  const job = await serviceClient(flags).jobs.retry(id, { targets: flags.target, all: flags.all });
  await new Terminal().print([safeLine(job.id)]);
  return Exit.ok;
}

export async function remove(ids: string[], flags: JobFlags): Promise<number> {
  const { jobs } = serviceClient(flags);
  await getEach(jobs, ids, flags);
  await Promise.all([...new Set(ids)].map((id) => jobs.delete(id, { all: flags.all })));
  return Exit.ok;
}

/** Fetches all the jobs, so that a mistyped id is found before anything is done to the others. */
function getEach(jobs: Jobs, ids: string[], { all }: JobFlags): Promise<Job[]> {
  return Promise.all(ids.map((id) => jobs.get(id, { all })));
}

async function follow(
  client: Client,
  watcher: JobWatcher,
  flags: JobFlags,
  terminal: Terminal,
  { signal: timeout, onOutage }: FollowOptions,
): Promise<void> {
  timeout?.throwIfAborted();
  const hangUp = new AbortController();
  const { signal } = hangUp;
  const stop = (): void => hangUp.abort();
  timeout?.addEventListener('abort', stop);
  const { quiet, all } = flags;
  const stragglers = new Stragglers(client, watcher, all);
  if (!quiet)
    terminal.showProgress(
      () => countsOf(watcher.job),
      (style) => stragglers.lines(style),
    );
  const reportSilence = (): void =>
    terminal.printErr([
      terminal.errStyle.yellow('The service has stopped answering. The wait goes on.'),
      ...lastKnownLines(watcher.job, watcher.ageMs, terminal.errStyle),
    ]);
  const reads = [
    watcher.untilEnded(signal, reportSilence, onOutage),
    ...(quiet ? [] : [showNotices(client.jobs, watcher.job, terminal, { all, signal, onOutage })]),
  ];
  try {
    await Promise.all(reads);
  } finally {
    // If one read failed, the other must end before the failure is reported.
    stop();
    await Promise.allSettled(reads);
    timeout?.removeEventListener('abort', stop);
    terminal.hideProgress();
    stragglers.close();
  }
}

async function showNotices(jobs: Jobs, job: Job, terminal: Terminal, reading: FollowOptions): Promise<void> {
  const notices = new NoticePrinter(terminal, job.targets.length);
  const flush = (): void => notices.flush();
  // The listener of `wait` ends the process, so this one must come first.
  if (reading.signal) process.prependListener('SIGINT', flush);
  try {
    for await (const event of jobs.followNotices(job.id, reading)) {
      if (event.type === 'gap') terminal.printErr([`${count(event.omitted, 'notice')} no longer kept.`]);
      else notices.print(event.target, event);
      if (terminal.needsDrain) await terminal.drained();
    }
  } catch (error) {
    if (!isEviction(error)) throw error;
  } finally {
    process.off('SIGINT', flush);
    flush();
  }
}

/** Tells of each outage once. */
function outagePrinter(terminal: Terminal): (error: Error) => void {
  let heardAt = -Infinity;
  return (error) => {
    const { width, yellow } = terminal.errStyle;
    const text = `pgfan: ${causeOf(error)}. The job is kept in the journal, and the wait goes on.`;
    if (performance.now() - heardAt > SAME_OUTAGE_MS) terminal.printErr(paragraph(text, width).map(yellow));
    heardAt = performance.now();
  };
}

/** The client warns that a request may have run, which means nothing for a wait. */
function causeOf({ message }: Error): string {
  return message.replace(/; the request may have run.*/, '');
}

/** Tells what was last known of the jobs that the service can no longer be asked about. */
function reportLoss(
  error: PgfanError,
  { hasJournal }: Jobs,
  watchers: JobWatcher[],
  { url, all }: JobFlags,
  terminal: Terminal,
): void {
  const style = terminal.errStyle;
  const advice = hasJournal
    ? isReplicaLost(error) &&
      'The job is kept in the journal, and any replica goes on with it. Do not submit it again.'
    : 'A service that has restarted has forgotten its jobs. In that case, check the unfinished targets before you run the SQL again.';
  const words = [
    ...watchers.map(({ job }) => job.id),
    ...(all ? ['--all'] : []),
    ...(url === undefined ? [] : ['--url', url]),
  ];
  terminal.printErr([
    ...paragraph(`pgfan: ${causeOf(error)}`, style.width).map(style.yellow),
    ...watchers.flatMap(({ job, ageMs }) => ['', ...lastKnownLines(job, ageMs, style)]),
    '',
    safeLine(`To ask again: pgfan jobs wait ${words.map(shellWord).join(' ')}`),
    ...(advice ? paragraph(advice, style.width) : []),
  ]);
}

/** Prints a finished job as `pgfan query` or `pgfan migrate` would have, and gives the same exit status. */
async function report(
  jobs: Jobs,
  job: Job,
  flags: JobFlags,
  terminal: Terminal,
  reading: FollowOptions,
): Promise<number> {
  if (job.migrate && flags.format === 'csv')
    throw new SetupError('a migration has no rows for CSV; give --format table or json');
  const isJson = flags.format === 'json';
  let page: JobResultPage & Raw;
  try {
    page = await allResults(jobs, job.id, { ...reading, raw: isJson });
  } catch (error) {
    if (!isEviction(error)) throw error;
    await printStatuses(job, flags, terminal);
    terminal.printErr(["The job's results are no longer kept, only its statuses."]);
    // Without its results, a status cannot say that the targets are up to date.
    return job.status === 'ok' && job.migrate !== 'status' ? Exit.ok : Exit.failed;
  }
  const tracker = new FanOutTracker();
  const presenter =
    job.migrate && migrationPresenter({ action: job.migrate, dryRun: job.dryRun }, flags.format, terminal);
  // The page is the JSON of every command but `migrate status`.
  const view =
    isJson && job.migrate !== 'status'
      ? undefined
      : (presenter?.view ??
        chooseView(terminal, { ...flags, compares: !!page.groups, reduces: !!page.reduced }));
  for (const event of eventsOf(job, page)) {
    tracker.accept(event);
    await view?.accept(event);
  }
  await (view ? view.finish() : terminal.print([safeJson(page.raw!)]));
  await terminal.flushed();
  const summaryInput: SummaryInput = {
    tracker,
    rowsPrinted: () => 0,
    // Without either flag the job came from a service, whatever PGFAN_CONFIG says.
    clientFlags: flags.config === undefined && flags.url === undefined ? undefined : flags,
    missingOutput: view?.missingOutput ?? terminal.lostOutput,
    quiet: flags.quiet,
  };
  const summary = presenter ?? { summaryLines, exitStatusOf };
  if (!terminal.pipeClosed) terminal.printErr(summary.summaryLines(summaryInput, terminal.errStyle));
  return summary.exitStatusOf(summaryInput);
}

async function printStatuses(job: Job, { format }: JobFlags, terminal: Terminal): Promise<void> {
  if (format === 'json') await terminal.print([safeJson(JSON.stringify(job))]);
  else if (format !== 'csv') await terminal.print(statusLines(job, terminal.outStyle));
  const { done, total } = countsOf(job);
  terminal.printErr([safeLine(`Job ${job.id} is ${job.status}: ${done} of ${count(total, 'target')} done.`)]);
}

function isEviction(error: unknown): boolean {
  return isClientError(error) && error.code === 'results_evicted';
}

/** Turns a finished job's results into the events of a stream, so that both are printed alike. */
function* eventsOf(job: Job, { results, reduced, groups, atomic }: JobResultPage): Generator<StreamEvent> {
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
  yield {
    type: 'end',
    status: job.status === 'ok' ? 'ok' : 'error',
    durationMs: job.durationMs ?? 0,
    atomic,
  };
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
