// Connects the budgets of each process's servers to their arbiters in the primary.
import type { BudgetSharing, SharedBudget } from '../pool/server.js';
import { BudgetArbiter, type BudgetMember, type BudgetUsage } from './budget-arbiter.js';
import { BudgetPart } from './budget-part.js';

/** `part` numbers the parts of one process, and `name` says which budget it is of. No usage means that it has left. */
export interface BudgetReport {
  part: number;
  name: string;
  usage: BudgetUsage | undefined;
}

export interface BudgetAllowance {
  part: number;
  allowance: number;
  version: number;
}

/** The parts of one process. */
export class BudgetParts implements BudgetSharing {
  private readonly parts = new Map<number, BudgetPart>();
  private lastPart = 0;

  constructor(private readonly send: (report: BudgetReport) => void) {}

  share(name: string, budget: SharedBudget): ReturnType<BudgetSharing['share']> {
    const number = ++this.lastPart;
    const part = new BudgetPart(budget, (usage) => {
      if (usage) this.parts.set(number, part);
      else this.parts.delete(number);
      this.send({ part: number, name, usage });
    });
    return part;
  }

  allow({ part, allowance, version }: BudgetAllowance): void {
    this.parts.get(part)?.allow(allowance, version);
  }
}

/** The arbiters of all budgets. */
export class BudgetArbiters {
  private readonly byName = new Map<string, BudgetArbiter>();

  /** Adds a process. `close` frees all that it holds. */
  connect(send: (allowance: BudgetAllowance) => void): { report(report: BudgetReport): void; close(): void } {
    const members = new Map<number, BudgetMember & { name: string }>();
    const report = ({ part, name, usage }: BudgetReport): void => {
      const arbiter = this.byName.get(name) ?? new BudgetArbiter();
      const member = members.get(part) ?? {
        name,
        allow: (allowance: number, version: number) => send({ part, allowance, version }),
      };
      this.byName.set(name, arbiter);
      members.set(part, member);
      if (usage) return arbiter.report(member, usage);
      members.delete(part);
      arbiter.remove(member);
      if (arbiter.isUnused) this.byName.delete(name);
    };
    return {
      report,
      close: () => members.forEach(({ name }, part) => report({ part, name, usage: undefined })),
    };
  }
}
