// Prints a migration run, whether it comes as a stream or from a finished job.
import { isRefused, standingOf } from '../../analysis/migrations/standings.js';
import type { TargetOutcome } from '../../client/types.js';
import type { ResultFormat } from '../query/request.js';
import type { Presenter } from '../query/summary.js';
import { safeJson } from '../terminal/safe-text.js';
import type { Terminal } from '../terminal/terminal.js';
import { JsonView } from '../views/json-views.js';
import type { RawStreamEvent, ResultView } from '../views/view.js';
import { problemText, type MigrationRun } from './outcomes.js';
import { migrationExitStatus, migrationSummary } from './summary.js';
import { versionTable } from './version-table.js';

export function migrationPresenter(
  run: MigrationRun,
  format: ResultFormat | undefined,
  terminal: Terminal,
): Presenter {
  return {
    view: viewOf(run, format, terminal),
    summaryLines: (input, style) => migrationSummary(run, input, style),
    exitStatusOf: (input) => migrationExitStatus(run, input),
  };
}

function viewOf(run: MigrationRun, format: ResultFormat | undefined, terminal: Terminal): ResultView {
  if (format !== 'json')
    return new OutcomesView((outcomes) => terminal.print(versionTable(run, outcomes, terminal.outStyle)));
  if (run.action !== 'status') return new JsonView(terminal);
  return new OutcomesView((outcomes) => {
    const targets = outcomes.map((outcome) => statusEntry(run, outcome));
    return terminal.print([safeJson(JSON.stringify({ targets }))]);
  });
}

/** A target that could not be read has its error among its problems, so that it never looks up to date. */
function statusEntry(run: MigrationRun, outcome: TargetOutcome): object {
  const { target, status, error } = outcome;
  const { version = null, pending = [], problems = [] } = standingOf(outcome) ?? {};
  const texts = problems.map((problem) => problemText(run, problem));
  if (status === 'ok' || isRefused(outcome)) return { target, version, pending, problems: texts };
  return {
    target,
    version,
    pending,
    problems: [...texts, error?.message ?? 'it did not answer'],
    status,
    error,
  };
}

/** Prints all outcomes at the end, in the targets' order. One that never came is unknown. */
class OutcomesView implements ResultView {
  private readonly outcomes = new Map<string, TargetOutcome>();

  constructor(private readonly print: (outcomes: TargetOutcome[]) => Promise<void>) {}

  accept(event: RawStreamEvent): void {
    if (event.type === 'result') this.outcomes.set(event.target, event);
    if (event.type !== 'start') return;
    for (const target of event.targets)
      this.outcomes.set(target, { target, status: 'unknown' } as TargetOutcome);
  }

  async finish(): Promise<void> {
    if (this.outcomes.size > 0) await this.print([...this.outcomes.values()]);
  }

  rowsPrinted(): number {
    return 0;
  }
}
