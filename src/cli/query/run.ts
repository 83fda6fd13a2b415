// One fan-out from its first event to its exit status.
import type { Client, QueryRequest } from '../../client/types.js';
import { messageOf } from '../../errors.js';
import { Exit } from '../exit-status.js';
import { isClientError, leavesDoubt } from '../failure.js';
import { Terminal } from '../terminal/terminal.js';
import { paragraph } from '../terminal/words.js';
import { chooseView } from '../views/choose-view.js';
import type { Event, View } from '../views/view.js';
import { noticeLines } from './error-lines.js';
import { onInterrupts, type StopSignal } from './interrupts.js';
import type { QueryFlags } from './request.js';
import type { SqlSource } from './sql-source.js';
import { exitStatusOf, summaryLines, type Ending } from './summary.js';
import { Tally } from './tally.js';

export class Run {
  private readonly terminal = new Terminal();
  private readonly tally = new Tally();
  private readonly view: View;
  private readonly isJson: boolean;
  private stoppedBy: StopSignal | 'SIGPIPE' | undefined;

  constructor(
    private readonly client: Client,
    private readonly request: QueryRequest,
    private readonly source: SqlSource,
    private readonly flags: QueryFlags,
  ) {
    this.isJson = request.values === 'json';
    this.view = chooseView(this.terminal, {
      ...flags,
      compares: !!request.compare,
      reduces: !!request.reduce,
    });
  }

  /** Throws if the request was refused, when nothing has run. */
  async toEnd(): Promise<number> {
    const { terminal, tally } = this;
    terminal.onOutFailure = () => this.cancel('SIGPIPE');
    const restoreSignals = onInterrupts(
      (signal) => this.interrupt(signal),
      () => this.leave(),
    );
    try {
      await this.readEvents();
    } catch (error) {
      if (!isClientError(error) || (tally.id === undefined && !leavesDoubt(error))) throw error;
      this.warn(`pgfan: ${error.detail}`);
      if (tally.id === undefined) this.warn('The outcome is unknown: the SQL may have run and committed.');
    } finally {
      terminal.hideProgress();
    }
    await this.view.finish();
    // A pager that reads no more must not keep back the summary of an interrupt.
    if (!this.stoppedBy) await terminal.delivered();
    restoreSignals();
    return this.conclude();
  }

  private async readEvents(): Promise<void> {
    const { terminal, tally, view } = this;
    for await (const event of this.client.stream({ ...this.request, progress: true }, { raw: this.isJson })) {
      tally.accept(event);
      if (event.type === 'start' && this.stoppedBy) this.sendCancel();
      if (event.type === 'start' && !this.flags.quiet) terminal.showProgress(() => tally.counts);
      this.showNotices(event);
      const printing = view.accept(event);
      if (printing) await printing;
      if (terminal.isBehind) await terminal.caughtUp();
    }
  }

  private showNotices(event: Event): void {
    const { terminal, flags } = this;
    // NDJSON on the screen already shows each as it arrives.
    if (flags.quiet || terminal.outFailure || (flags.format === 'ndjson' && terminal.outIsScreen)) return;
    if (event.type === 'notice') terminal.remark(noticeLines(event.target, event, terminal.errStyle));
    if (event.type === 'reduced')
      terminal.remark(
        event.notices.flatMap((notice) => noticeLines(event.target, notice, terminal.errStyle)),
      );
  }

  private conclude(): number {
    const { terminal, tally, stoppedBy } = this;
    const { pipeClosed } = terminal;
    const ending = this.ending();
    // A closed pipe is quiet, unless that would hide a write that reached only some targets.
    const isQuiet =
      pipeClosed && stoppedBy === 'SIGPIPE' && (tally.end?.status === 'ok' || !tally.keepsWrites);
    if (tally.id !== undefined && !isQuiet) this.summarize(ending);
    if (stoppedBy === undefined || (stoppedBy === 'SIGPIPE' && !pipeClosed)) return exitStatusOf(ending);
    return Exit[stoppedBy];
  }

  private ending(): Ending {
    const { tally, request, source, view, flags } = this;
    const rowsPrinted = (target: string): number => view.rowsPrinted(target);
    const shortfall = this.terminal.lostOutput ?? view.shortfall;
    return {
      tally,
      request,
      source,
      rowsPrinted,
      shortfall,
      quiet: flags.quiet,
      failOnDrift: flags.failOnDrift,
    };
  }

  private summarize(ending: Ending): void {
    const { terminal } = this;
    const lines = summaryLines(ending, terminal.errStyle);
    terminal.remark(terminal.outIsScreen && lines.length > 0 ? ['', ...lines] : lines);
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
    const { id, end } = this.tally;
    if (id === undefined || end) return;
    this.client.cancel(id).catch((error: unknown) => {
      // It is no longer found if it has just ended.
      if (isClientError(error) && (error.status === 404 || error.code === 'closed')) return;
      this.warn(`pgfan: the cancel was not delivered: ${messageOf(error)}`);
    });
  }

  private leave(): never {
    this.terminal.hideProgress();
    if (!this.tally.end) this.warn('Left without waiting. What became of the rest is unknown.');
    if (this.tally.id !== undefined) this.summarize(this.ending());
    process.exit(Exit[this.stoppedBy!]);
  }

  private warn(text: string): void {
    const { errStyle } = this.terminal;
    this.terminal.remark(paragraph(text, errStyle.width).map(errStyle.yellow));
  }
}
