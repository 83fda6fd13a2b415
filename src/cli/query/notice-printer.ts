import type { Notice } from '../../client/types.js';
import { FEW_TARGETS } from '../terminal/collapse.js';
import type { Terminal } from '../terminal/terminal.js';
import { count, nameList } from '../terminal/text.js';
import { noticeLines } from './error-lines.js';

/** A notice that was printed for the target `first`, and how often other targets have sent it since. */
interface RepeatedNotice {
  notice: Notice;
  first: string;
  others: Set<string>;
  repeats: number;
}

const MAX_HELD_CHARACTERS = 4 * 1024 * 1024;
/** The estimated memory of a notice or a target's name, beyond its text. */
const ITEM_OVERHEAD = 64;
const MAX_NAMES = 3;

/**
 * Prints a fan-out's notices as they arrive. On a screen, with many targets, a notice that another target has
 * already sent is only counted, and `flush` prints it once for them all.
 */
export class NoticePrinter {
  private readonly collapses: boolean;
  private readonly held = new Map<string, RepeatedNotice>();
  private heldCharacters = 0;

  constructor(
    private readonly terminal: Pick<Terminal, 'errStyle' | 'printErr'>,
    targetCount: number,
  ) {
    this.collapses = terminal.errStyle.isScreen && targetCount > FEW_TARGETS;
  }

  print(target: string, notice: Notice): void {
    if (!this.collapses || !this.countRepeat(target, notice))
      this.terminal.printErr(noticeLines(target, notice, this.terminal.errStyle));
    if (this.heldCharacters > MAX_HELD_CHARACTERS) this.flush();
  }

  flush(): void {
    for (const { notice, others, repeats } of this.held.values()) {
      if (repeats === 0) continue;
      const times = repeats > others.size ? ` (${count(repeats, 'time')})` : '';
      const names = nameList([...others], MAX_NAMES);
      this.terminal.printErr(noticeLines(names + times, notice, this.terminal.errStyle));
    }
    this.held.clear();
    this.heldCharacters = 0;
  }

  /** Returns whether the notice repeats another target's. */
  private countRepeat(target: string, notice: Notice): boolean {
    const key = JSON.stringify([notice.severity, notice.message, notice.detail, notice.hint, notice.context]);
    const known = this.held.get(key);
    if (!known) {
      this.held.set(key, { notice, first: target, others: new Set(), repeats: 0 });
      this.heldCharacters += 2 * (key.length + ITEM_OVERHEAD);
    }
    if (!known || known.first === target) return false;
    if (!known.others.has(target)) this.heldCharacters += target.length + ITEM_OVERHEAD;
    known.others.add(target);
    known.repeats++;
    return true;
  }
}
