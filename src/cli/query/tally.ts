import type { EndEvent, GroupsEvent, ReducedEvent, ResultEvent, StreamEvent } from '../../client/types.js';
import type { Counts } from '../terminal/progress.js';

const READS = /^(SELECT|SHOW|EXPLAIN|FETCH|COPY|SET|RESET)$/;
const WITHHOLDS = /^(ROLLBACK|PREPARE TRANSACTION)/;

/** What the events so far say of a fan-out, without its rows. */
export class Tally {
  id: string | undefined;
  targets: string[] = [];
  /** By the request, its session or its token. */
  readOnly = false;
  readonly outcomes = new Map<string, ResultEvent>();
  reduced: ReducedEvent | undefined;
  groups: GroupsEvent['groups'] | undefined;
  end: EndEvent | undefined;
  /** Of the targets that are ok. */
  rows = 0;

  private readonly running = new Set<string>();
  private readonly rowsSoFar = new Map<string, number>();
  private readonly completed = new Map<string, number>();
  private readonly commands = new Set<string>();
  private failed = 0;

  /** The tags show more than reads, and no transaction that the SQL itself kept from committing. */
  get keepsWrites(): boolean {
    if (this.readOnly) return false;
    const commands = [...this.commands];
    return commands.some((tag) => !READS.test(tag)) && !commands.some((tag) => WITHHOLDS.test(tag));
  }

  get counts(): Counts {
    const { targets, outcomes, running, failed } = this;
    return { total: targets.length, done: outcomes.size, running: running.size, failed };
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
  }
}
