// Groups targets by their last statement's columns and rows, keeping a digest of each and no rows.
import { createHash } from 'node:crypto';
import type { PgColumn } from '../../values/row-encoder.js';
import type { Phase } from '../fan-out.js';
import { hasResults, type Outcome } from '../outcome.js';
import { inSlices, prepareLargeRow } from '../output/large-row.js';
import { columnSignatures } from '../output/missing-rows.js';
import {
  ForwardingOutput,
  type AnswerOutput,
  type ComparisonGroup,
  type Completion,
  type PreparedRow,
  type RowProducer,
  type TargetOutput,
} from '../output/output.js';

export class ComparePhase implements Phase {
  private readonly digests: DigestingOutput[] = [];

  constructor(private readonly answer: AnswerOutput) {}

  intercept(producer: RowProducer, next: TargetOutput): TargetOutput {
    const digest = new DigestingOutput(producer.target.name, next);
    this.digests.push(digest);
    return digest;
  }

  /** Of a target that has finished with all its rows. */
  fingerprintAt(place: number): string | undefined {
    return this.digests[place]!.fingerprint;
  }

  /** For a target that had finished before its job was taken over. */
  restore(place: number, fingerprint: string | undefined, rowsLost: boolean): void {
    Object.assign(this.digests[place]!, { fingerprint, rowsLost });
  }

  run(): Promise<boolean> {
    const groups = new Map<string, ComparisonGroup>();
    for (const { target, fingerprint } of this.digests) {
      if (fingerprint === undefined) continue;
      const group = groups.get(fingerprint) ?? { targets: [] };
      group.targets.push(target);
      groups.set(fingerprint, group);
    }
    this.answer.groups?.([...groups.values()].sort((a, b) => b.targets.length - a.targets.length));
    // A target whose rows were lost is in no group, and may be the one that differs.
    return Promise.resolve(!this.digests.some(({ rowsLost }) => rowsLost));
  }
}

class DigestingOutput extends ForwardingOutput {
  /** Set once the target has finished with all its rows. */
  fingerprint: string | undefined;
  rowsLost = false;
  private current: TableDigest | undefined;
  private last: TableDigest | undefined;
  private truncated = false;

  constructor(
    readonly target: string,
    next: TargetOutput,
  ) {
    super(next);
  }

  override columns(columns: PgColumn[], isoDates: boolean): void {
    this.current = new TableDigest(columns);
    super.columns(columns, isoDates);
  }

  override row(bytes: Buffer, start: number, end: number): void {
    this.current!.add(createHash('sha256').update(bytes.subarray(start, end)).digest());
    super.row(bytes, start, end);
  }

  async prepareLargeRow(row: Buffer, signal: AbortSignal): Promise<PreparedRow> {
    const hash = createHash('sha256');
    await inSlices(row, signal, (from, to) => hash.update(row.subarray(from, to)));
    const passOn = await prepareLargeRow(this.next, row, signal);
    return () => {
      this.current!.add(hash.digest());
      passOn();
    };
  }

  override complete(completion: Completion): void {
    this.last = this.current;
    this.current = undefined;
    this.truncated ||= completion.truncated;
    super.complete(completion);
  }

  override restart(): void {
    this.current = this.last = undefined;
    this.truncated = false;
    super.restart();
  }

  override finish(outcome: Outcome): void {
    const { verdict, details } = outcome;
    this.rowsLost = details?.rowsLost === true;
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

  constructor(private readonly columns: PgColumn[]) {}

  add(hash: Buffer): void {
    const { sum } = this;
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
