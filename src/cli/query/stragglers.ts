// The lines under the progress bar: the targets that keep a fan-out waiting, and what they wait for.
import { groupByWait } from '../../analysis/waits.js';
import type { Client, RunningTarget } from '../../client/types.js';
import { isClientError } from '../exit-status.js';
import type { TerminalStyle } from '../terminal/style.js';
import { duration, excerpt, namesWithin } from '../terminal/text.js';

/** The targets that have not finished. */
export type UnfinishedTargets = Record<'running' | 'queued', string[]>;

interface WatchedWork {
  readonly id: string | undefined;
  readonly unfinished: UnfinishedTargets;
}

const STRAGGLER_MS = 2000;
/** Each question costs a query on every server that runs a target. */
const ASK_INTERVAL_MS = 3000;
const MAX_GROUPS = 3;
const MAX_BLOCKERS = 2;
const INDENT = '  ';

export class Stragglers {
  private runningSince = new Map<string, number>();
  private waits = new Map<string, RunningTarget>();
  /** The number of queued targets while none runs, and when that began. */
  private stall: { queued: number; since: number } | undefined;
  private nextAskAt = 0;
  private readonly hangUp = new AbortController();

  constructor(
    private readonly client: Pick<Client, 'activity'>,
    private readonly work: WatchedWork,
    private readonly all?: boolean,
  ) {}

  /** Call this at each redraw: it times the targets, and asks the service when that is due. */
  lines(style: TerminalStyle): string[] {
    const now = performance.now();
    const { running, queued } = this.work.unfinished;
    this.runningSince = new Map(running.map((target) => [target, this.runningSince.get(target) ?? now]));
    if (running.length > 0) this.stall = undefined;
    else if (this.stall?.queued !== queued.length) this.stall = { queued: queued.length, since: now };

    const slow = [...this.runningSince]
      .map(([target, since]) => ({ ...this.waits.get(target), target, runMs: now - since }))
      .filter(({ runMs }) => runMs >= STRAGGLER_MS);
    if (slow.length > 0 && now >= this.nextAskAt) void this.refresh();

    const fit = (text: string): string => excerpt(INDENT + text, style.width - 1);
    const names = (targets: string[]): string => namesWithin(targets, style.width / 3);
    if (this.stall && queued.length > 0 && now - this.stall.since >= STRAGGLER_MS)
      return [fit(`${names(queued)}: queued, waiting for a turn, a backend or a resume`)];

    const groups = groupByWait(slow);
    const others = groups.slice(MAX_GROUPS).flatMap(({ targets }) => targets.map(({ target }) => target));
    return [
      ...groups.slice(0, MAX_GROUPS).flatMap(({ targets, cause, blockers }) => {
        const who = names(targets.map(({ target }) => target));
        const line = fit(`${who} (${duration(targets[0]!.runMs)}): ${cause}`);
        if (blockers.length === 0) return [line];
        return [style.yellow(line), ...blockers.slice(0, MAX_BLOCKERS).map((text) => fit(INDENT + text))];
      }),
      ...(others.length > 0 ? [fit(`Also slow: ${names(others)}`)] : []),
    ];
  }

  close(): void {
    this.hangUp.abort();
  }

  private async refresh(): Promise<void> {
    this.nextAskAt = Infinity;
    try {
      const filter = { id: this.work.id, all: this.all, blockers: true };
      const { activity } = await this.client.activity.list(filter, { signal: this.hangUp.signal });
      const running = activity.flatMap((work) => work.running);
      this.waits = new Map(running.map((each) => [each.target, each]));
      // A job's target may have started long before the wait did.
      for (const { target, runMs } of running) {
        const since = this.runningSince.get(target);
        if (since !== undefined) this.runningSince.set(target, Math.min(since, performance.now() - runMs));
      }
    } catch (error) {
      this.waits.clear();
      // A service that lacks the route, or refuses the caller, is not asked again.
      if (isClientError(error) && [400, 401, 403, 404].includes(error.status ?? 0)) return;
    }
    this.nextAskAt = performance.now() + ASK_INTERVAL_MS;
  }
}
