// Groups targets by their last statement's columns and rows, keeping a digest of each and no rows.
import { createHash } from 'node:crypto';
import type { Column } from '../../values/row-encoder.js';
import type { FanOut } from '../fan-out.js';
import { hasResults, type Outcome, type Stop } from '../outcome.js';
import { Forwarding } from './forwarding.js';
import type {
  AnswerOutput,
  Completion,
  FanOutput,
  FanStart,
  Group,
  Producer,
  Reduction,
  TargetOutput,
} from './output.js';
import { columnSignatures } from './shortfall.js';

export class Comparing implements FanOutput {
  private readonly members: Member[] = [];

  constructor(
    private readonly next: FanOutput,
    private readonly answer: AnswerOutput,
  ) {}

  begin(start: FanStart): void {
    this.next.begin?.(start);
  }

  open(producer: Producer): TargetOutput {
    const member = new Member(producer.target.name, this.next.open(producer));
    this.members.push(member);
    return member;
  }

  async conclude(fanOut: FanOut): Promise<Reduction | undefined> {
    const reduction = await this.next.conclude?.(fanOut);
    const groups = new Map<string, Group>();
    for (const { target, fingerprint } of this.members) {
      if (fingerprint === undefined) continue;
      const group = groups.get(fingerprint) ?? { targets: [] };
      group.targets.push(target);
      groups.set(fingerprint, group);
    }
    this.answer.groups?.([...groups.values()].sort((a, b) => b.targets.length - a.targets.length));
    return reduction;
  }

  stop(stop: Stop): void {
    this.next.stop?.(stop);
  }
}

class Member extends Forwarding {
  /** Set once it has finished with all its rows. */
  fingerprint: string | undefined;
  private current: TableDigest | undefined;
  private last: TableDigest | undefined;
  private truncated = false;

  constructor(
    readonly target: string,
    next: TargetOutput,
  ) {
    super(next);
  }

  override columns(columns: Column[], isoDates: boolean): void {
    this.current = new TableDigest(columns);
    super.columns(columns, isoDates);
  }

  override row(bytes: Buffer, start: number, end: number): void {
    this.current!.add(bytes.subarray(start, end));
    super.row(bytes, start, end);
  }

  override complete(completion: Completion): void {
    this.last = this.current;
    this.current = undefined;
    this.truncated ||= completion.truncated;
    super.complete(completion);
  }

  override finish(outcome: Outcome): void {
    const { verdict } = outcome;
    if (hasResults(verdict) && !verdict.rowsDropped && !this.truncated) {
      this.fingerprint = (this.last ?? new TableDigest([])).toString();
    }
    this.current = this.last = undefined;
    super.finish(outcome);
  }
}

/** The sum of the rows' SHA-256 modulo 2^256: order does not change a sum, and a repeated row does. */
class TableDigest {
  private readonly sum = new Uint32Array(8);

  constructor(private readonly columns: Column[]) {}

  add(row: Buffer): void {
    const { sum } = this;
    const hash = createHash('sha256').update(row).digest();
    let carry = 0;
    for (let word = 0; word < sum.length; word++) {
      const total = sum[word]! + hash.readUInt32LE(word * 4) + carry;
      sum[word] = total;
      carry = total > 0xffffffff ? 1 : 0;
    }
  }

  toString(): string {
    const columns = JSON.stringify(columnSignatures(this.columns));
    return createHash('sha256').update(this.sum).update(columns).digest('base64');
  }
}
