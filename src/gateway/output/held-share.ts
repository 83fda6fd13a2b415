import type { SqlError } from '../../errors.js';
import type { AnswerBudget, RowHolder } from './answer-budget.js';
import type { Producer } from './output.js';

/** One target's part of an answer's budget. */
export class HeldShare implements RowHolder {
  rowBytes = 0;
  private left = false;

  /** `onOverflow` lets go of the rows that were counted here. */
  constructor(
    private readonly budget: AnswerBudget,
    private readonly producer: Producer,
    private readonly onOverflow?: () => void,
  ) {
    budget.unfinished.add(this);
  }

  charge(bytes: number): void {
    if (this.left) return;
    this.rowBytes += bytes;
    this.budget.addRows(bytes);
  }

  /** What it holds can no longer be given up. */
  settle(): void {
    this.budget.unfinished.delete(this);
  }

  giveBack(): void {
    this.charge(-this.rowBytes);
    this.left = true;
    this.settle();
  }

  overflow(error: SqlError): void {
    this.giveBack();
    this.onOverflow?.();
    this.producer.overflow(error);
  }
}
