// Divides each server's budget among the processes, in the primary. A slot goes to a process only once another has given it up.

/** A process in which no waiter has got a slot for this long gets the next one that any process frees. */
const STARVING_MS = 100;

/** Slots are taken only from a process whose report is at most this old. */
const FRESH_MS = 25;

/** What one process reports of its part of a budget. */
export interface BudgetUsage {
  /** The latest allowance that it has applied. */
  version: number;
  /** The whole budget, as this process knows it or guesses it. */
  limit: number;
  limitIsKnown: boolean;
  /** Its allowance, or more while it has yet to give slots up. */
  held: number;
  open: number;
  /** The slots that it uses, waits for, or has only just used. */
  demand: number;
  /** Set while it has waiters: for how long none of them has got a slot. */
  waitedMs: number | undefined;
}

/** The arbiter's way to one process's part. */
export interface BudgetMember {
  allow(allowance: number, version: number): void;
}

interface Account {
  member: BudgetMember;
  usage: BudgetUsage;
  reportedAt: number;
  allowance: number;
  version: number;
  held: number;
  /** The allowance that it should have, as of the latest division. */
  fair: number;
}

/** One budget. */
export class BudgetArbiter {
  private readonly accounts = new Map<BudgetMember, Account>();

  get isUnused(): boolean {
    return this.accounts.size === 0;
  }

  report(member: BudgetMember, usage: BudgetUsage): void {
    let account = this.accounts.get(member);
    if (!account) {
      account = { member, usage, reportedAt: 0, allowance: 0, version: 0, held: 0, fair: 0 };
      this.accounts.set(member, account);
    }
    // A report that has crossed a newer allowance does not count the slots in that.
    if (usage.version !== account.version) return;
    Object.assign(account, { usage, held: usage.held, reportedAt: performance.now() });
    this.divide();
  }

  remove(member: BudgetMember): void {
    if (this.accounts.delete(member) && !this.isUnused) this.divide();
  }

  private divide(): void {
    // A process that has not answered its latest allowance may stand still, and must not gather slots as one that starves.
    const waitOf = ({ usage: { waitedMs = -1, version }, version: latest }: Account): number =>
      version === latest ? waitedMs : Math.min(waitedMs, 0);
    const waits = (account: Account): number => Number(waitOf(account) >= 0);
    // Where slots are too few to go round, they stay where they are, since moving one costs a login.
    const accounts = [...this.accounts.values()].sort((a, b) => waits(b) - waits(a) || b.held - a.held);
    const limit = wholeLimitOf(accounts.map(({ usage }) => usage));
    dealFairly(accounts, limit);
    let free = accounts.reduce((left, { held }) => left - held, limit);

    const longest = accounts.reduce((a, b) => (waitOf(b) > waitOf(a) ? b : a));
    if (waitOf(longest) >= STARVING_MS) {
      for (const account of accounts) {
        if (account === longest) account.fair = Math.min(Math.max(account.fair, account.held + 1), limit);
        else account.fair = Math.min(account.fair, Math.max(account.held - Number(free <= 0), 0));
      }
    }

    const mayLower = waits(longest) === 1 || free < 0;
    const now = performance.now();
    for (const account of new Set([longest, ...accounts])) {
      const { fair, held, allowance, usage, reportedAt } = account;
      if (fair > allowance) {
        const added = Math.max(Math.min(fair - held, free), 0);
        free -= added;
        const raised = Math.min(fair, held + added);
        if (raised > allowance) this.allow(account, raised);
      } else if (fair < allowance && mayLower && usage.version === account.version) {
        // The same allowance again asks for a new report.
        this.allow(account, now - reportedAt <= FRESH_MS ? fair : allowance);
      }
    }
  }

  private allow(account: Account, allowance: number): void {
    account.allowance = allowance;
    account.held = Math.max(account.held, allowance);
    account.member.allow(allowance, ++account.version);
  }
}

function wholeLimitOf(usages: BudgetUsage[]): number {
  const known = usages.filter(({ limitIsKnown }) => limitIsKnown).map(({ limit }) => limit);
  return known.length > 0 ? Math.min(...known) : Math.max(...usages.map(({ limit }) => limit));
}

/** Deals slots in turns: first up to each demand, then up to the backends that are open, and then the rest. */
function dealFairly(accounts: Account[], limit: number): void {
  let left = limit;
  for (const account of accounts) account.fair = 0;
  const ceilings: ((usage: BudgetUsage) => number)[] = [
    ({ demand }) => demand,
    ({ open }) => open,
    () => limit,
  ];
  for (const ceilingOf of ceilings) {
    for (let takers = accounts; left > 0 && takers.length > 0;) {
      takers = takers.filter(({ fair, usage }) => fair < ceilingOf(usage)).slice(0, left);
      for (const account of takers) account.fair++;
      left -= takers.length;
    }
  }
}
