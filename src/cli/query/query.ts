// `pgfan query`: runs one fan-out, from its flags to its exit status.
import type { Client, QueryRequest } from '../../client/types.js';
import { messageOf, SetupError } from '../../errors.js';
import { Exit, isClientError, isOutcomeUnknown } from '../exit-status.js';
import { gatewayInProcess, runsInProcess, serviceClient } from '../open-client.js';
import { onInterrupts, type StopSignal } from '../stop-signals.js';
import { safeLine } from '../terminal/safe-text.js';
import { Terminal } from '../terminal/terminal.js';
import { paragraph } from '../terminal/text.js';
import { chooseView } from '../views/choose-view.js';
import type { RawStreamEvent, ResultView } from '../views/view.js';
import { isCommittedEverywhere } from './atomic-summary.js';
import { noticeLines } from './error-lines.js';
import { FanOutTracker } from './fan-out-tracker.js';
import { NoticePrinter } from './notice-printer.js';
import { readRequestFile } from './request-file.js';
import { eachSqlOf, ignoredFlags, requestOf, selectorsOf, type QueryFlags } from './request.js';
import { readSql, type SqlSource } from './sql-source.js';
import { Stragglers } from './stragglers.js';
import { exitStatusOf, isAtomic, summaryLines, type Presenter, type SummaryInput } from './summary.js';

export async function query(sql: string | undefined, flags: QueryFlags): Promise<number> {
  if (flags.detach && (flags.config ?? flags.db) !== undefined)
    throw new SetupError('--detach needs a service to keep the job, so it cannot go with --config or --db');
  if (flags.detach && flags.failOnDrift)
    throw new SetupError(
      '--detach exits before any drift is known, so it cannot go with --fail-on-drift; use --compare',
    );
  if (flags.request === '-' && flags.file?.includes('-'))
    throw new SetupError('--request - and -f - are both given, but stdin can be read only once');
  const body = flags.request === undefined ? undefined : await readRequestFile(flags.request);
  const hasScript = !body || sql !== undefined || flags.file !== undefined;
  const source = hasScript ? await readSql(sql, flags.file, { ...body?.settings, ...flags.set }) : undefined;
  const request = requestOf(source?.text, flags, body);
  for (const warning of ignoredFlags(flags)) process.stderr.write(`pgfan: ${warning}\n`);
  const gateway = !flags.detach && runsInProcess(flags) ? await gatewayInProcess(flags) : undefined;
  const client = gateway ?? serviceClient(flags);
  try {
    if (request.reduce?.sql !== undefined && request.reduce.on === undefined && !request.reduce.write) {
      const { firstTarget } = await import('./reduce-target.js');
      request.reduce.on = await firstTarget(client, selectorsOf(request));
    }
    return await (flags.detach
      ? submit(client, request, flags)
      : new QueryRunner(client, request, source, flags).run());
  } catch (error) {
    throw explainUnreachable(error, flags);
  } finally {
    await gateway?.close({ drainMs: 0 });
  }
}

/** Adds the way to do without a service, where none answers at the default address. */
export function explainUnreachable(error: unknown, flags: QueryFlags): unknown {
  const usesDefaultUrl = !flags.detach && flags.url === undefined && !process.env.PGFAN_URL;
  return usesDefaultUrl && isClientError(error) && error.code === 'unreachable'
    ? new SetupError(`${error.detail} Without a service, give --config FILE or --db NAME=DSN.`)
    : error;
}

export async function submit(client: Client, request: QueryRequest, { quiet }: QueryFlags): Promise<number> {
  const id = safeLine((await client.jobs.submit(request)).id);
  const terminal = new Terminal();
  await terminal.print([id]);
  if (!quiet && terminal.outIsScreen) terminal.printErr([`To follow it: pgfan jobs wait ${id}`]);
  return Exit.ok;
}

/** A fan-out that another route starts, in place of the request's query. */
interface OtherFanOut {
  /** It writes, whatever its command tags are. */
  writes: boolean;
  events(options: { raw: boolean }): AsyncIterable<RawStreamEvent>;
}

export class QueryRunner {
  private readonly terminal = new Terminal();
  private readonly tracker = new FanOutTracker((line) => this.flags.quiet || this.terminal.printErr([line]));
  private view: ResultView;
  private summary: Omit<Presenter, 'view'> = { summaryLines, exitStatusOf };
  private readonly stragglers: Stragglers;
  private readonly isJson: boolean;
  private notices: NoticePrinter | undefined;
  private stoppedBy: StopSignal | 'SIGPIPE' | undefined;

  constructor(
    private readonly client: Client,
    private readonly request: QueryRequest,
    private readonly source: SqlSource | undefined,
    private readonly flags: QueryFlags,
    private readonly other?: OtherFanOut,
  ) {
    this.tracker.writes = other?.writes ?? false;
    this.stragglers = new Stragglers(client, this.tracker);
    this.isJson = flags.format === 'json' || flags.format === 'ndjson';
    this.view = chooseView(this.terminal, {
      format: flags.format,
      escapeFormulas: flags.escapeFormulas !== false && request.csv?.escapeFormulas !== false,
      bom: flags.bom ?? request.csv?.bom,
      progress: request.progress,
      compares: !!request.compare,
      reduces: !!request.reduce || eachSqlOf(request) !== undefined,
    });
  }

  /** Prints the fan-out in another command's way. */
  presentWith(presenterFor: (terminal: Terminal) => Presenter): this {
    const presenter = presenterFor(this.terminal);
    this.view = presenter.view;
    this.summary = presenter;
    return this;
  }

  /** Returns the exit status. Throws if the request was refused, in which case nothing has run. */
  async run(): Promise<number> {
    const { terminal, tracker } = this;
    terminal.onOutFailure = () => this.cancel('SIGPIPE');
    const restoreSignals = onInterrupts(
      (signal) => this.interrupt(signal),
      () => this.exitNow(),
    );
    try {
      await this.readEvents();
    } catch (error) {
      if (!isClientError(error) || (tracker.id === undefined && !isOutcomeUnknown(error))) throw error;
      this.warn(`pgfan: ${error.detail}`);
      if (tracker.id === undefined) this.warn('The outcome is unknown: the SQL may have run and committed.');
    } finally {
      terminal.hideProgress();
      this.stragglers.close();
      this.notices?.flush();
    }
    await this.view.finish();
    // After an interrupt, a pager that has stopped reading must not delay the summary.
    if (!this.stoppedBy) await terminal.flushed();
    restoreSignals();
    return this.finish();
  }

  private async readEvents(): Promise<void> {
    const { terminal, tracker, view } = this;
    const options = { raw: this.isJson };
    const events =
      this.other?.events(options) ?? this.client.stream({ ...this.request, progress: true }, options);
    for await (const event of events) {
      tracker.accept(event);
      if (event.type === 'start' && this.stoppedBy) this.sendCancel();
      if (event.type === 'start' && !this.flags.quiet)
        terminal.showProgress(
          () => tracker.counts,
          (style) => this.stragglers.lines(style),
        );
      this.showNotices(event);
      const printing = view.accept(event);
      if (printing) await printing;
      if (terminal.needsDrain) await terminal.drained();
    }
  }

  private showNotices(event: RawStreamEvent): void {
    const { terminal, flags } = this;
    // NDJSON on the screen already shows each notice as it arrives.
    if (flags.quiet || terminal.outFailure || (flags.format === 'ndjson' && terminal.outIsScreen)) return;
    if (event.type === 'start') this.notices = new NoticePrinter(terminal, event.targets.length);
    if (event.type === 'notice') this.notices?.print(event.target, event);
    if (event.type === 'reduced')
      terminal.printErr(
        event.notices.flatMap((notice) => noticeLines(event.target, notice, terminal.errStyle)),
      );
  }

  private finish(): number {
    const { terminal, tracker, stoppedBy } = this;
    const { pipeClosed } = terminal;
    const summaryInput = this.summaryInput();
    // A closed pipe gets no summary, unless that would hide a write that reached only some targets.
    const writes = tracker.keepsWrites || this.request.reduce?.write || this.request.migrations !== undefined;
    const hidesNothing = isAtomic(summaryInput)
      ? isCommittedEverywhere(tracker)
      : tracker.end?.status === 'ok' || !writes;
    const isQuiet = pipeClosed && stoppedBy === 'SIGPIPE' && hidesNothing;
    if (tracker.id !== undefined && !isQuiet) this.summarize(summaryInput);
    if (stoppedBy === undefined || (stoppedBy === 'SIGPIPE' && !pipeClosed))
      return this.summary.exitStatusOf(summaryInput);
    return Exit[stoppedBy];
  }

  private summaryInput(): SummaryInput {
    const { tracker, request, source, view, flags } = this;
    const rowsPrinted = (target: string): number => view.rowsPrinted(target);
    const missingOutput = this.terminal.lostOutput ?? view.missingOutput;
    return {
      tracker,
      request,
      source,
      rowsPrinted,
      missingOutput,
      clientFlags: flags,
      quiet: flags.quiet,
      failOnDrift: flags.failOnDrift,
    };
  }

  private summarize(summaryInput: SummaryInput): void {
    const { terminal } = this;
    const lines = this.summary.summaryLines(summaryInput, terminal.errStyle);
    terminal.printErr(terminal.outIsScreen && lines.length > 0 ? ['', ...lines] : lines);
  }

  private interrupt(signal: StopSignal): void {
    this.terminal.stopWaitingForReaders();
    this.cancel(signal);
    this.stoppedBy = signal;
    this.warn('Canceling on the servers. Press Ctrl-C again to leave without waiting.');
  }

  private cancel(cause: StopSignal | 'SIGPIPE'): void {
    if (this.stoppedBy) return;
    this.stoppedBy = cause;
    this.sendCancel();
  }

  private sendCancel(): void {
    const { id, end } = this.tracker;
    if (id === undefined || end) return;
    this.client.cancel(id).catch((error: unknown) => {
      // A fan-out that has just ended is no longer found.
      if (isClientError(error) && (error.status === 404 || error.code === 'closed')) return;
      this.warn(`pgfan: the cancel was not delivered: ${messageOf(error)}`);
    });
  }

  private exitNow(): never {
    this.terminal.hideProgress();
    this.notices?.flush();
    if (!this.tracker.end) this.warn('Left without waiting. What became of the rest is unknown.');
    if (this.tracker.id !== undefined) this.summarize(this.summaryInput());
    process.exit(Exit[this.stoppedBy!]);
  }

  private warn(text: string): void {
    const { errStyle } = this.terminal;
    this.terminal.printErr(paragraph(text, errStyle.width).map(errStyle.yellow));
  }
}
