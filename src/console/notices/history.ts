// The lines that the page keeps, within a bound, and a mark wherever some are missing.
import type { GapLine, LogLine, NoticeLine } from '../api/client.js';
import { serviceNow } from '../api/service-clock.js';
import type { Filter, Scope } from './filter.js';

const MAX_ENTRIES = 20_000;
const MAX_CHARACTERS = 8_000_000;

/** A full history is cut to this part of its bounds, so that few lines pay for a cut. */
const KEPT_PART = 0.75;

export type Gap =
  /** The service left notices out. */
  | { kind: 'dropped'; time: number; count: number; targets: string[] }
  /** No stream was open. `until` is missing while that lasts. */
  | { kind: 'disconnected'; time: number; until?: number; count: number }
  /** Other targets or severities were followed before. */
  | { kind: 'rescoped'; time: number; scope: Scope }
  /** The page let go of notices above this mark. `spared` is set if that filter would have shown none of them. */
  | { kind: 'evicted'; time: number; count: number; spared: Filter | undefined };

export type NoticeEntry = { kind: 'notice'; id: number; characters: number; notice: NoticeLine };
export type Entry = NoticeEntry | (Gap & { id: number });

export interface Snapshot {
  entries: readonly Entry[];
  /** The notices that have arrived, those of them that the page let go, and those that the service left out. */
  received: number;
  evicted: number;
  dropped: number;
}

export class History {
  private entries: Entry[] = [];
  private characters = 0;
  private received = 0;
  private evicted = 0;
  private dropped = 0;
  private lastId = 0;

  snapshot(): Snapshot {
    const { entries, received, evicted, dropped } = this;
    return { entries: entries.slice(), received, evicted, dropped };
  }

  /** When the history is full, what `filter` hides goes first. A storm then leaves the lines that a reader looks for. */
  addLine(line: LogLine, filter: Filter): void {
    if ('dropped' in line) this.addDrop(line);
    else this.addNotice(line);
    if (this.entries.length > MAX_ENTRIES || this.characters > MAX_CHARACTERS) this.evict(filter);
  }

  markRescoped(scope: Scope): void {
    if (this.entries.length > 0) this.push({ kind: 'rescoped', time: serviceNow(), scope });
  }

  /** Losses with no line between them share a mark, since a proxy may end an idle stream every minute. */
  markDisconnected(): void {
    const last = this.entries.at(-1);
    if (this.entries.some(isOpenGap)) return;
    if (last?.kind !== 'disconnected')
      return this.push({ kind: 'disconnected', time: serviceNow(), count: 1 });
    this.entries[this.entries.length - 1] = { ...last, until: undefined, count: last.count + 1 };
  }

  markConnected(): void {
    this.entries = this.entries.map((entry) =>
      isOpenGap(entry) ? { ...entry, until: serviceNow() } : entry,
    );
  }

  /** A gap that has not ended stays. */
  clear(): void {
    this.entries = this.entries.filter(isOpenGap);
    this.characters = this.received = this.evicted = this.dropped = 0;
  }

  private addNotice(notice: NoticeLine): void {
    let characters = 0;
    for (const value of Object.values(notice)) if (typeof value === 'string') characters += value.length;
    this.entries.push({ kind: 'notice', id: ++this.lastId, characters, notice });
    this.characters += characters;
    this.received++;
  }

  private addDrop({ time, dropped, target }: GapLine): void {
    this.push({ kind: 'dropped', time, count: dropped, targets: [target] });
    this.dropped += dropped;
  }

  private push(gap: Gap): void {
    this.entries.push({ ...gap, id: ++this.lastId });
  }

  private evict(filter: Filter): void {
    const { entries } = this;
    const leaves = new Uint8Array(entries.length);
    const earlier = entries.find((entry) => entry.kind === 'evicted');
    let left = entries.length;
    let spared = !earlier || earlier.spared === filter ? filter : undefined;
    let markAt = earlier ? entries.indexOf(earlier) : 0;

    const isFull = (): boolean =>
      left > MAX_ENTRIES * KEPT_PART || this.characters > MAX_CHARACTERS * KEPT_PART;
    const remove = (mayLeave: (entry: Entry) => boolean): void => {
      for (let at = 0; at < entries.length && isFull(); at++) {
        const entry = entries[at]!;
        if (leaves[at] || entry === earlier || !mayLeave(entry)) continue;
        leaves[at] = 1;
        left--;
        markAt = Math.max(markAt, at);
        if (isShown(entry, filter)) spared = undefined;
        if (entry.kind !== 'notice') continue;
        this.evicted++;
        this.characters -= entry.characters;
      }
    };
    remove((entry) => entry.kind === 'notice' && !filter.matches(entry.notice));
    remove(() => true);

    const mark: Entry = {
      kind: 'evicted',
      id: ++this.lastId,
      time: timeOf(entries[markAt]!),
      count: this.evicted,
      spared,
    };
    this.entries = [];
    entries.forEach((entry, at) => {
      if (at === markAt) this.entries.push(mark);
      else if (!leaves[at] && entry !== earlier) this.entries.push(entry);
    });
  }
}

const isOpenGap = (entry: Entry): boolean => entry.kind === 'disconnected' && entry.until === undefined;

export const timeOf = (entry: Entry): number => (entry.kind === 'notice' ? entry.notice.time : entry.time);

function isShown(entry: Entry, filter: Filter): boolean {
  if (entry.kind === 'notice') return filter.matches(entry.notice);
  if (entry.kind === 'evicted') return entry.spared !== filter;
  return entry.kind !== 'dropped' || filter.matchesTarget(entry.targets[0]!);
}

/** The entries that pass `filter`. The service reports drops for each target, and here those in a row become one. */
export function shownEntries(entries: readonly Entry[], filter: Filter): Entry[] {
  const shown: Entry[] = [];
  for (const entry of entries) {
    if (!isShown(entry, filter)) continue;
    const last = shown.at(-1);
    if (entry.kind !== 'dropped') {
      shown.push(entry);
    } else if (last?.kind === 'dropped') {
      last.count += entry.count;
      last.targets.push(...entry.targets);
    } else {
      shown.push({ ...entry, targets: [...entry.targets] });
    }
  }
  return shown;
}
