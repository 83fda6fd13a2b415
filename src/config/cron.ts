// The times that a cron pattern names in a time zone.
import { Cron } from 'croner';
import { messageOf } from '../errors.js';

const SECOND_MS = 1000;

export function isTimeZone(name: string): boolean {
  try {
    new Intl.DateTimeFormat('en', { timeZone: name });
    // Only some versions of Node take an offset, and replicas must agree.
    return !/^[+-]/.test(name);
  } catch {
    return false;
  }
}

/** Says what is wrong with a pattern, if anything is. */
export function faultOfCron(pattern: string): string | undefined {
  // croner would read a text with a colon as a date.
  if (pattern.includes(':') || !/^@|^\S+(\s+\S+){4,5}$/.test(pattern))
    return 'must have five fields, or six with the seconds first, such as "0 6 * * mon"';
  try {
    if (new CronTimes(pattern, 'UTC').after(Date.now()) === Infinity)
      return 'never fires, since no date matches it';
  } catch (error) {
    return `is not a cron pattern: ${messageOf(error).replace(/^CronPattern: /, '')}`;
  }
  return undefined;
}

/** All times are in milliseconds since 1970. */
export class CronTimes {
  private readonly cron: Cron;

  constructor(pattern: string, timezone: string) {
    // Under croner's default rule, "30 2,14 * * *" would lose a run when the clocks go forward, and gain one when they go back.
    this.cron = new Cron(pattern, { timezone, mode: '5-or-6-parts', fixedTimeRule: 'no-wildcard' });
  }

  /** The first time later than `ms`, or Infinity. */
  after(ms: number): number {
    return this.cron.nextRun(new Date(ms))?.getTime() ?? Infinity;
  }

  /** The last time up to `until`, where `first` is a time no later than that. A long gap takes only a few steps. */
  latest(first: number, until: number): number {
    let [found, limit] = [first, until];
    while (limit - found >= SECOND_MS) {
      const middle = Math.floor((found + limit) / 2);
      const next = this.after(middle);
      if (next <= limit) found = next;
      else limit = middle;
    }
    return found;
  }

  /** Yields at most `most` times, from `first` on and before `end`. */
  *between(first: number, end: number, most: number): Generator<number> {
    for (let time = first, count = 0; time < end && count < most; time = this.after(time), count++)
      yield time;
  }
}
