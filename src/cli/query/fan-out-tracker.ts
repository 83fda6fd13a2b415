import type { EndEvent, GroupsEvent, ReducedEvent, ResultEvent, StreamEvent } from '../../client/types.js';
import type { ProgressCounts } from '../terminal/terminal.js';
import type { UnfinishedTargets } from './stragglers.js';
import { WaveProgress } from './wave-progress.js';

const READ_TAGS = /^(SELECT|SHOW|EXPLAIN|FETCH|COPY|SET|RESET)$/;
const NON_COMMITTING_TAGS = /^(ROLLBACK|PREPARE TRANSACTION)/;

/** Tracks a fan-out's progress and outcomes from its events, without keeping its rows. */
export class FanOutTracker {
  id: string | undefined;
  targets: string[] = [];
  /** Whether the request, its session or its token made the fan-out read-only. */
  readOnly = false;
  /** Set where every statement is known to write, whatever its command tag. */
  writes = false;
  readonly outcomes = new Map<string, ResultEvent>();
  reduced: ReducedEvent | undefined;
  groups: GroupsEvent['groups'] | undefined;
  end: EndEvent | undefined;
  /** The number of rows from the targets that are ok. */
  rows = 0;

  private readonly running = new Set<string>();
  private readonly rowsSoFar = new Map<string, number>();
  private readonly completed = new Map<string, number>();
  private readonly commands = new Set<string>();
  private failed = 0;
  private waves: WaveProgress | undefined;

  /** `onWaveEnd` gets a line about each wave that has ended. */
  constructor(private readonly onWaveEnd?: (line: string) => void) {}

  /** Whether the command tags show a write, and no ROLLBACK or PREPARE TRANSACTION that kept it from committing. */
  get keepsWrites(): boolean {
    if (this.readOnly) return false;
    const commands = [...this.commands];
    return (
      commands.some((tag) => this.writes || !READ_TAGS.test(tag)) &&
      !commands.some((tag) => NON_COMMITTING_TAGS.test(tag))
    );
  }

  get counts(): ProgressCounts {
    const { targets, outcomes, running, failed, waves } = this;
    return { total: targets.length, done: outcomes.size, running: running.size, failed, stage: waves?.label };
  }

  get unfinished(): UnfinishedTargets {
    const { targets, outcomes, running } = this;
    const queued = targets.filter((target) => !outcomes.has(target) && !running.has(target));
    return { running: [...running], queued };
  }

  rowsOf(target: string): number {
    return this.rowsSoFar.get(target) ?? 0;
  }

  /** How many statements the target is known to have completed. */
  completedOn(target: string): number {
    return this.completed.get(target) ?? 0;
  }

  accept(event: StreamEvent): void {
    switch (event.type) {
      case 'start':
        this.id = event.id;
        this.targets = event.targets;
        this.readOnly = event.readOnly === true;
        this.waves = event.waves && new WaveProgress(event.waves);
        break;
      case 'running':
        this.running.add(event.target);
        break;
      case 'row':
        this.rowsSoFar.set(event.target, this.rowsOf(event.target) + 1);
        break;
      case 'complete':
        this.completed.set(event.target, this.completedOn(event.target) + 1);
        if (event.command !== null) this.commands.add(event.command);
        break;
      case 'result':
        this.finish(event);
        break;
      case 'reduced':
        this.reduced = event;
        break;
      case 'groups':
        this.groups = event.groups;
        break;
      case 'end':
        this.end = event;
        break;
      default:
    }
  }

  private finish(result: ResultEvent): void {
    const outcome = { ...result };
    // A long script on thousands of targets would otherwise be held once for each.
    delete outcome.earlier;
    this.outcomes.set(result.target, outcome);
    this.running.delete(result.target);
    if (result.status === 'ok') this.rows += this.rowsOf(result.target);
    else this.failed++;
    const line = this.waves?.accept(result);
    if (line) this.onWaveEnd?.(line);
  }
}
