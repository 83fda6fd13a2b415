// Follows the notice log from the view's first visit on, so that a reader may run a query and come back.
import { isReplicaLost, sleep } from '../../client/outages.js';
import { client, login, PgfanError } from '../api/client.js';
import { Store } from '../ui/store.js';
import type { Filter, Scope } from './filter.js';
import { History, type Snapshot } from './history.js';

/** In a storm, the view is drawn this often. */
const PUBLISH_MS = 150;

const RECONNECT_MS = 1000;

/** Over HTTP/1.1 a browser has six connections for all tabs. A hidden tab gives up its stream once this many are newer. */
const MAX_STREAMS = 3;

export type TailStatus =
  | { state: 'connecting' | 'live' | 'disconnected' }
  /** The service refused the stream, and is not asked again unbidden. */
  | { state: 'failed'; error: Error };

class Tail {
  private history = new History();
  readonly status = new Store<TailStatus>({ state: 'connecting' });
  readonly latest = new Store(this.history.snapshot());
  /** What a paused view shows. Lines go on arriving meanwhile. */
  readonly paused = new Store<Snapshot | undefined>(undefined);

  private filter: Filter | undefined;
  /** That of the latest stream that the service accepted. */
  private opened: Scope | undefined;
  private stop: AbortController | undefined;
  private publishTimer: ReturnType<typeof setTimeout> | undefined;

  private readonly otherTabs = new BroadcastChannel('pgfan:notices');
  private readonly tabId = Math.random();
  /** The tabs that have opened a stream, or been looked at, since this one. */
  private readonly newerTabs = new Set<number>();
  private hasGivenWay = false;

  constructor() {
    this.otherTabs.onmessage = ({ data: tabId }: MessageEvent<number>) => {
      if (document.hidden && this.newerTabs.add(tabId).size >= MAX_STREAMS) this.giveWay();
    };
    document.addEventListener('visibilitychange', () => {
      if (document.hidden || !this.filter) return;
      if (this.hasGivenWay) this.connect();
      else this.announce();
    });
  }

  /** Opens another stream only if the filter's scope differs. */
  follow(filter: Filter): void {
    const before = this.filter?.scope;
    this.filter = filter;
    if (!isSame(before, filter.scope)) this.connect();
  }

  readonly connect = (): void => {
    this.stop?.abort();
    this.stop = new AbortController();
    this.hasGivenWay = false;
    this.announce();
    this.setStatus({ state: 'connecting' });
    void this.read(this.stop.signal);
  };

  readonly pause = (): void => this.paused.set(this.paused.get() ?? this.latest.get());

  readonly resume = (): void => this.paused.set(undefined);

  readonly clear = (): void => {
    this.history.clear();
    this.publish();
    this.resume();
  };

  /** Ends the stream and drops its lines. */
  forget(): void {
    this.stop?.abort();
    this.filter = this.opened = undefined;
    this.history = new History();
    this.clear();
  }

  private announce(): void {
    this.newerTabs.clear();
    this.otherTabs.postMessage(this.tabId);
  }

  private giveWay(): void {
    if (!this.filter || this.status.get().state === 'failed') return;
    this.stop?.abort();
    this.hasGivenWay = true;
    if (this.opened) this.history.markDisconnected();
    this.setStatus({ state: 'disconnected' });
  }

  private async read(signal: AbortSignal): Promise<void> {
    const { scope } = this.filter!;
    const onOpen = (): void => {
      if (signal.aborted) return;
      this.history.markConnected();
      if (!isSame(this.opened, scope)) this.history.markRescoped(scope);
      this.opened = scope;
      this.setStatus({ state: 'live' });
    };
    while (!signal.aborted) {
      const startedAt = performance.now();

      let refusal: Error | undefined;
      try {
        for await (const line of client.notices(scope, { signal, onOpen })) {
          this.history.addLine(line, this.filter!);
          this.publishTimer ??= setTimeout(() => this.publish(), PUBLISH_MS);
        }
      } catch (error) {
        if (!(error instanceof PgfanError && isReplicaLost(error))) refusal = error as Error;
      }
      if (signal.aborted) return;
      if (this.opened) this.history.markDisconnected();
      if (refusal) return this.setStatus({ state: 'failed', error: refusal });
      this.setStatus({ state: 'disconnected' });
      // A stream that has lasted, as until a proxy's idle timeout, is opened again at once.
      await sleep(startedAt + RECONNECT_MS - performance.now(), signal);
    }
  }

  private setStatus(status: TailStatus): void {
    this.status.set(status);
    this.publish();
  }

  private publish(): void {
    clearTimeout(this.publishTimer);
    this.publishTimer = undefined;
    this.latest.set(this.history.snapshot());
  }
}

const isSame = (a: Scope | undefined, b: Scope): boolean => JSON.stringify(a) === JSON.stringify(b);

export const tail = new Tail();

// The next token to sign in must not see what the last one read.
login.subscribe(() => {
  if (login.get().state === 'needsToken') tail.forget();
});
