// The responses that a backend still owes. They show when the backend is free, and which frames the client must not see.
import { LinkedList } from '../../pool/linked-list.js';
import type { TransactionStatus } from '../../wire/messages.js';

export type ResponseStatus = 'done' | 'failed' | 'skipped';

export interface PendingResponse {
  /** `step` is any other message of the extended protocol. `query` is answered by a ReadyForQuery of its own. */
  kind: 'step' | 'execute' | 'sync' | 'query' | 'copyEnd';
  /** pgfan sent the request, and the client must not see the response. */
  hidden?: boolean;
  /** The client must not see the request's error either. */
  silent?: boolean;
  /** The statements that the request's SQL has yet to DEALLOCATE, in order. */
  drops?: string[];
  /** Sees each frame but rows and notices. Returns the bytes that the client gets in its place, if any. */
  rewrite?: (type: number, bytes: Buffer, start: number, end: number) => Buffer | undefined;
  settled?: ((status: ResponseStatus) => void) | undefined;
}

export const STEP: PendingResponse = { kind: 'step' };
export const HIDDEN_STEP: PendingResponse = { kind: 'step', hidden: true };
export const SILENT_STEP: PendingResponse = { kind: 'step', hidden: true, silent: true };
export const EXECUTE: PendingResponse = { kind: 'execute' };
export const SYNC: PendingResponse = { kind: 'sync' };
export const HIDDEN_SYNC: PendingResponse = { kind: 'sync', hidden: true };
export const QUERY: PendingResponse = { kind: 'query' };
export const COPY_END: PendingResponse = { kind: 'copyEnd' };

export class PendingResponses {
  /** Extended messages have been sent since the last Sync. */
  unsynced = false;
  /** The queue, or the server's report that it is in no transaction, can no longer be trusted. */
  outOfSync = false;

  private queue = new LinkedList<PendingResponse>();
  /** After an error the server skips everything up to a Sync, and none has been sent yet. */
  private skipping = false;
  /** During COPY FROM STDIN the server ignores Syncs. */
  private copying = false;
  private ignoredSyncs = false;
  private queryFailed = false;
  private queriedInBatch = false;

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

  /** The response that the server is sending. */
  get current(): PendingResponse | undefined {
    return this.queue.first;
  }

  expect(response: PendingResponse): void {
    const { kind } = response;
    if (kind === 'copyEnd' && (this.copying || this.size === 0)) {
      this.copying = false;
    } else if (kind === 'sync' && this.copying) {
      this.ignoredSyncs = true;
    } else if (this.skipping && kind !== 'sync') {
      response.settled?.('skipped');
    } else {
      this.skipping = false;
      this.queriedInBatch ||= kind === 'query' && this.unsynced;
      if (kind !== 'copyEnd') this.unsynced = kind === 'step' || kind === 'execute';
      this.queue.push(response);
    }
  }

  /** Takes a frame that ends one extended message, or is part of a query's response. Returns whether it is hidden. */
  stepDone(): boolean {
    const { current } = this;
    this.ignoredSyncs = false;
    if (current?.kind === 'step' || current?.kind === 'execute') this.settle('done');
    return current?.hidden === true;
  }

  /** Takes an ErrorResponse. Returns whether it is hidden. */
  failed(): boolean {
    const { current } = this;
    // There is no telling whether the server read the Syncs of a COPY before it failed, and so ignored them.
    this.outOfSync ||= this.ignoredSyncs;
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

  /** Takes a ReadyForQuery. Returns whether it is hidden. */
  ready(status: TransactionStatus): boolean {
    const { current, queryFailed } = this;
    if (current?.kind !== 'sync' && current?.kind !== 'query') {
      this.outOfSync = true;
      return false;
    }
    // After a query inside a batch, Postgres 18 leaves the transaction open, and at the next Sync reports it as over.
    this.outOfSync ||= this.queriedInBatch && status === 'T';
    this.ignoredSyncs = this.queryFailed = false;
    this.settle(queryFailed ? 'failed' : 'done');
    return current.hidden === true;
  }

  /** Takes a CopyInResponse, and drops the Syncs that were sent before the end of the data. */
  copyBegan(): void {
    const [running, ...later] = Array.from({ length: this.size }, () => this.queue.shift()!);
    const end = later.findIndex(({ kind }) => kind === 'copyEnd');
    const during = end < 0 ? later : later.slice(0, end);
    const kept = [...during.filter(({ kind }) => kind !== 'sync'), ...(end < 0 ? [] : later.slice(end + 1))];
    this.ignoredSyncs = during.some(({ kind }) => kind === 'sync');
    this.copying = end < 0;
    for (const response of running ? [running, ...kept] : kept) this.queue.push(response);
    if (running?.kind === 'execute' && !kept.some(({ kind }) => kind === 'sync' || kind === 'query'))
      this.unsynced = true;
  }

  private settle(status: ResponseStatus): void {
    this.queue.shift()!.settled?.(status);
    // The end of a COPY that never began has no answer.
    while (this.current?.kind === 'copyEnd') this.queue.shift();
  }
}
