// One process's part of a budget that the whole service shares. While its part is enough, a process sends no message.
import type { SharedBudget } from '../pool/server.js';
import type { BudgetUsage } from './budget-arbiter.js';

/** A process repeats its report this often while it lacks slots, or has yet to give some up. */
const REPORT_MS = 10;

export class BudgetPart {
  /** The number of the latest allowance that the arbiter has sent. */
  private version = 0;
  /** The slots that the arbiter may not give to another process. */
  private held = 0;
  private hasJoined = false;
  private isDue = false;
  private timer: NodeJS.Timeout | undefined;
  private progress = { grants: 0, at: 0 };

  constructor(
    private readonly budget: SharedBudget,
    private readonly send: (usage: BudgetUsage | undefined) => void,
  ) {
    budget.allow(0);
    budget.slots.onWait = () => {
      if (budget.slots.waiting === 1) this.progress = { grants: budget.slots.grants, at: performance.now() };
      if (!this.timer) this.reportSoon();
    };
  }

  allow(allowance: number, version: number): void {
    if (!this.hasJoined) return;
    this.version = version;
    this.held = Math.max(this.held, allowance);
    this.budget.allow(allowance);
    this.reportSoon();
  }

  limitChanged(): void {
    if (this.hasJoined) this.reportSoon();
  }

  /** Gives everything back. It keeps its part if some is still in use. */
  leave(): void {
    const { slots, open } = this.budget;
    if (slots.taken + slots.waiting + open > 0) return;
    this.budget.allow(0);
    this.held = this.version = 0;
    if (this.hasJoined) this.send(undefined);
    this.hasJoined = false;
  }

  /** A fan-out queues all its targets in one turn, so the report waits for the end of that turn. */
  private reportSoon(): void {
    if (!this.isDue) setImmediate(this.report);
    this.isDue = true;
  }

  private readonly report = (): void => {
    const { slots, open, recentlyUsed, limit, limitIsKnown } = this.budget;
    const { taken, waiting, grants, limit: allowance } = slots;
    this.isDue = false;
    clearTimeout(this.timer);
    this.timer = undefined;
    if (!this.hasJoined && waiting === 0) return;
    this.hasJoined = true;
    this.held = Math.min(this.held, Math.max(allowance, open, taken));
    const now = performance.now();
    if (grants !== this.progress.grants) this.progress = { grants, at: now };
    this.send({
      version: this.version,
      limit,
      limitIsKnown,
      held: this.held,
      open,
      demand: Math.max(taken + waiting, recentlyUsed),
      waitedMs: waiting > 0 ? now - this.progress.at : undefined,
    });
    if (waiting > 0 || this.held > allowance) this.timer = setTimeout(this.report, REPORT_MS);
  };
}
