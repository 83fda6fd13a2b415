// Which answers a backend still owes. They tell when it is free, and which of them are pgfan's own to swallow.
import { LinkedList } from '../../pool/linked-list.js';

export interface Expectation {
  /** `step` is any other message of the extended protocol. `query` is answered by a ReadyForQuery of its own. */
  kind: 'step' | 'execute' | 'sync' | 'query' | 'copyEnd';
  /** pgfan sent it, and the client must not see its answer. */
  hidden?: boolean;
  /** Told whether it succeeded, or else failed or was skipped. */
  settled?: (succeeded: boolean) => void;
}

export const STEP: Expectation = { kind: 'step' };
export const HIDDEN_STEP: Expectation = { kind: 'step', hidden: true };
export const EXECUTE: Expectation = { kind: 'execute' };
export const SYNC: Expectation = { kind: 'sync' };
export const HIDDEN_SYNC: Expectation = { kind: 'sync', hidden: true };
export const QUERY: Expectation = { kind: 'query' };
export const COPY_END: Expectation = { kind: 'copyEnd' };

export class Expectations {
  /** Extended messages have been sent since the last Sync. */
  unsynced = false;
  /** How many are owed. */
  size = 0;
  /** The count can no longer be trusted. */
  confused = false;

  private queue = new LinkedList<Expectation>();
  /** After an error the server skips everything up to a Sync, and none has been sent yet. */
  private skipping = false;
  /** During COPY FROM STDIN the server ignores Syncs. */
  private copying = false;
  private ignoredSyncs = false;

  get settled(): boolean {
    return this.size === 0 && !this.unsynced;
  }

  /** Whether the server will wait for the client before it answers all that was sent. */
  get needsClient(): boolean {
    return this.unsynced || this.copying;
  }

  expect(expectation: Expectation): void {
    const { kind } = expectation;
    if (kind === 'copyEnd' && (this.copying || this.size === 0)) {
      this.copying = false;
    } else if (kind === 'sync' && this.copying) {
      this.ignoredSyncs = true;
    } else if (this.skipping && kind !== 'sync') {
      expectation.settled?.(false);
    } else {
      this.skipping = false;
      if (kind !== 'copyEnd') this.unsynced = kind === 'step' || kind === 'execute';
      this.queue.push(expectation);
      this.size++;
    }
  }

  /** For an answer that ends one extended message. Returns whether it is hidden. */
  stepDone(): boolean {
    const kind = this.head()?.kind;
    if (kind !== 'step' && kind !== 'execute') return false;
    this.ignoredSyncs = false;
    const step = this.shift();
    step.settled?.(true);
    return step.hidden === true;
  }

  failed(): void {
    const kind = this.head()?.kind;
    // Whether the server had read those Syncs before it failed, and so ignored them, cannot be known.
    this.confused ||= this.ignoredSyncs;
    this.copying = this.ignoredSyncs = false;
    if (kind !== 'step' && kind !== 'execute') return;
    const skipped: Expectation[] = [];
    while (this.size > 0 && this.queue.first!.kind !== 'sync') skipped.push(this.shift());
    for (const step of skipped.reverse()) step.settled?.(false);
    this.skipping = this.size === 0;
    this.unsynced ||= this.skipping;
  }

  /** For a ReadyForQuery. Returns whether it is hidden. */
  ready(): boolean {
    const head = this.head();
    if (head?.kind !== 'sync' && head?.kind !== 'query') {
      this.confused = true;
      return false;
    }
    this.ignoredSyncs = false;
    this.shift();
    this.head();
    return head.hidden === true;
  }

  /** For a CopyInResponse: takes back the Syncs sent before the end of the data. */
  copyBegan(): void {
    const [running, ...later] = Array.from({ length: this.size }, () => this.shift());
    const end = later.findIndex(({ kind }) => kind === 'copyEnd');
    const during = end < 0 ? later : later.slice(0, end);
    const kept = [...during.filter(({ kind }) => kind !== 'sync'), ...(end < 0 ? [] : later.slice(end + 1))];
    this.ignoredSyncs = during.some(({ kind }) => kind === 'sync');
    this.copying = end < 0;
    this.queue = new LinkedList();
    for (const expectation of running ? [running, ...kept] : kept) this.queue.push(expectation);
    this.size = kept.length + (running ? 1 : 0);
    if (running?.kind === 'execute' && !kept.some(({ kind }) => kind === 'sync')) this.unsynced = true;
  }

  /** The end of a COPY that never began has no answer. */
  private head(): Expectation | undefined {
    while (this.queue.first?.kind === 'copyEnd') this.shift();
    return this.queue.first;
  }

  private shift(): Expectation {
    this.size--;
    return this.queue.shift()!;
  }
}
