import { expect, test } from 'vitest';
import { CronTimes } from '../../src/config/cron.js';

const MINUTE = 60_000;
const FORWARD = Date.parse('2026-03-29T01:00Z');
const BACK = Date.parse('2026-10-25T01:00Z');

function timesAround(times: CronTimes, at: number, minutes = 120) {
  return [...times.between(times.after(at - minutes * MINUTE), at + minutes * MINUTE, Infinity)];
}

test.each([
  ['30 2 * * *', [0], [-30]],
  ['0 30 2 * * *', [0], [-30]],
  ['30 2,14 * * *', [0], [-30]],
  ['0 2,3 * * *', [0], [-60, 60]],
  ['30 * * * *', [-90, -30, 30, 90], [-90, -30, 30, 90]],
  ['*/30 * * * *', [-90, -60, -30, 0, 30, 60, 90], [-90, -60, -30, 0, 30, 60, 90]],
])('%s fires these many minutes from the changes of the clocks in Berlin', (cron, forward, back) => {
  const times = new CronTimes(cron, 'Europe/Berlin');
  const minutesFrom = (at: number) => timesAround(times, at).map((time) => (time - at) / MINUTE);
  expect([minutesFrom(FORWARD), minutesFrom(BACK)]).toEqual([forward, back]);
});

// The clocks change at midnight in Santiago, and by half an hour on Lord Howe Island.
test.each([
  ['America/New_York', '2026-03-08T07:00Z', '30 2 * * *'],
  ['America/New_York', '2026-11-01T06:00Z', '30 1 * * *'],
  ['America/Santiago', '2026-09-06T04:00Z', '0 0 * * *'],
  ['America/Santiago', '2026-04-05T03:00Z', '30 23 * * *'],
  ['Australia/Lord_Howe', '2026-10-03T15:30Z', '15 2 * * *'],
  ['Australia/Lord_Howe', '2026-04-04T15:00Z', '45 1 * * *'],
])('in %s at %s, the times are the same from wherever they are sought', (zone, change, daily) => {
  const at = Date.parse(change);
  for (const [cron, count] of [
    [daily, 1],
    ['*/10 * * * *', 23],
  ] as const) {
    const times = new CronTimes(cron, zone);
    expect(timesAround(times, at)).toHaveLength(count);
    const all = timesAround(times, at, 26 * 60);
    for (let now = at - 90 * MINUTE; now < at + 90 * MINUTE; now += 15 * MINUTE - 1) {
      expect(times.after(now)).toBe(all.find((time) => time > now));
      expect(times.latest(all[0], now)).toBe(all.findLast((time) => time <= now));
    }
  }
});

test.each([
  ['* * * * * *', '2031-05-06T07:08:09.999Z', '2031-05-06T07:08:09Z'],
  ['0 6 * * mon', '2031-05-05T06:00:00.000Z', '2031-05-05T06:00:00Z'],
  ['0 6 * * mon', '2031-05-05T05:59:59.999Z', '2031-04-28T06:00:00Z'],
  ['0 0 29 2 *', '2033-01-01T00:00:00.000Z', '2032-02-29T00:00:00Z'],
  ['0 0 L * *', '2031-03-15T00:00:00.000Z', '2031-02-28T00:00:00Z'],
  ['0 9 * * mon#1', '2031-05-20T00:00:00.000Z', '2031-05-05T09:00:00Z'],
  ['@daily', '2031-05-20T10:00:00.000Z', '2031-05-20T00:00:00Z'],
])('after a gap of years, the latest time of %s up to %s is %s', (cron, now, latest) => {
  const times = new CronTimes(cron, 'UTC');
  expect(times.latest(times.after(BACK), Date.parse(now))).toBe(Date.parse(latest));
});
