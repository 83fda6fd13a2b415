// Which answers a backend still owes. They tell when it is free, and which of them are pgfan's own to swallow.
import { LinkedList } from '../../pool/linked-list.js';
import type { TransactionStatus } from '../../wire/messages.js';

export type Outcome = 'done' | 'failed' | 'skipped';

export interface Expectation {
  /** `step` is any other message of the extended protocol. `query` is answered by a ReadyForQuery of its own. */
  kind: 'step' | 'execute' | 'sync' | 'query' | 'copyEnd';
  /** pgfan sent it, and the client must not see its answer. */
  hidden?: boolean;
  /** Nor its error. */
  silent?: boolean;
  /** The statements that its SQL has yet to DEALLOCATE, in order. */
  drops?: string[];
  /** Sees each answer but rows and notices. Returns the bytes that the client gets in its place, if any. */
  rewrite?: (type: number, bytes: Buffer, start: number, end: number) => Buffer | undefined;
  settled?: ((outcome: Outcome) => void) | undefined;
}

export const STEP: Expectation = { kind: 'step' };
export const HIDDEN_STEP: Expectation = { kind: 'step', hidden: true };
export const SILENT_STEP: Expectation = { kind: 'step', hidden: true, silent: true };
export const EXECUTE: Expectation = { kind: 'execute' };
export const SYNC: Expectation = { kind: 'sync' };
export const HIDDEN_SYNC: Expectation = { kind: 'sync', hidden: true };
export const QUERY: Expectation = { kind: 'query' };
export const COPY_END: Expectation = { kind: 'copyEnd' };

export class Expectations {
  /** Extended messages have been sent since the last Sync. */
  unsynced = false;
  /** The count, or the server's word that it is in no transaction, can no longer be trusted. */
  confused = false;

  private queue = new LinkedList<Expectation>();
  /** After an error the server skips everything up to a Sync, and none has been sent yet. */
  private skipping = false;
  /** During COPY FROM STDIN the server ignores Syncs. */
  private copying = false;
  private ignoredSyncs = false;
  private queryFailed = false;
  private queriedInBatch = false;

  /** How many are owed. */
  get size(): number {
    return this.queue.size;
  }

  get settled(): boolean {
    return this.size === 0 && !this.unsynced;
  }

  /** Whether answers will come without any more from the client than a Flush. */
  get owesAnswers(): boolean {
    return this.size > 0 && !this.copying;
  }

  /** What the server is answering now. */
  get current(): Expectation | undefined {
    return this.queue.first;
  }

  expect(expectation: Expectation): void {
    const { kind } = expectation;
    if (kind === 'copyEnd' && (this.copying || this.size === 0)) {
      this.copying = false;
    } else if (kind === 'sync' && this.copying) {
      this.ignoredSyncs = true;
    } else if (this.skipping && kind !== 'sync') {
      expectation.settled?.('skipped');
    } else {
      this.skipping = false;
      this.queriedInBatch ||= kind === 'query' && this.unsynced;
      if (kind !== 'copyEnd') this.unsynced = kind === 'step' || kind === 'execute';
      this.queue.push(expectation);
    }
  }

  /** For an answer that ends one extended message, or is part of a query's. Returns whether it is hidden. */
  stepDone(): boolean {
    const { current } = this;
    this.ignoredSyncs = false;
    if (current?.kind === 'step' || current?.kind === 'execute') this.settle('done');
    return current?.hidden === true;
  }

  /** For an ErrorResponse. Returns whether it is hidden. */
  failed(): boolean {
    const { current } = this;
    // Whether the server had read those Syncs before it failed, and so ignored them, cannot be known.
    this.confused ||= this.ignoredSyncs;
    this.copying = this.ignoredSyncs = false;
    this.queryFailed = current?.kind === 'query';
    if (current?.kind === 'step' || current?.kind === 'execute') {
      this.settle('failed');
      while (this.current && this.current.kind !== 'sync') this.settle('skipped');
      this.skipping = this.size === 0;
      this.unsynced ||= this.skipping;
    }
    return current?.silent === true;
  }

  /** For a ReadyForQuery. Returns whether it is hidden. */
  ready(status: TransactionStatus): boolean {
    const { current, queryFailed } = this;
    if (current?.kind !== 'sync' && current?.kind !== 'query') {
      this.confused = true;
      return false;
    }
    // Postgres 18 leaves such a batch's transaction open, and after the next Sync reports it as over.
    this.confused ||= this.queriedInBatch && status === 'T';
    this.ignoredSyncs = this.queryFailed = false;
    this.settle(queryFailed ? 'failed' : 'done');
    return current.hidden === true;
  }

  /** For a CopyInResponse: takes back the Syncs sent before the end of the data. */
  copyBegan(): void {
    const [running, ...later] = Array.from({ length: this.size }, () => this.queue.shift()!);
    const end = later.findIndex(({ kind }) => kind === 'copyEnd');
    const during = end < 0 ? later : later.slice(0, end);
    const kept = [...during.filter(({ kind }) => kind !== 'sync'), ...(end < 0 ? [] : later.slice(end + 1))];
    this.ignoredSyncs = during.some(({ kind }) => kind === 'sync');
    this.copying = end < 0;
    for (const expectation of running ? [running, ...kept] : kept) this.queue.push(expectation);
    if (running?.kind === 'execute' && !kept.some(({ kind }) => kind === 'sync' || kind === 'query'))
      this.unsynced = true;
  }

  private settle(outcome: Outcome): void {
    this.queue.shift()!.settled?.(outcome);
    // The end of a COPY that never began has no answer.
    while (this.current?.kind === 'copyEnd') this.queue.shift();
  }
}
