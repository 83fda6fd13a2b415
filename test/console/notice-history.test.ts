import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Filter } from '../../src/console/notices/filter.js';
import { History, shownEntries } from '../../src/console/notices/history.js';
import { TargetList } from '../../src/console/query/selection.js';

const connections = [{ name: 'eu1', groups: ['eu'] }, { name: 'us1' }] as any;
const list = new TargetList({ connections, discovery: [] });
const filterOf = (text: string, targets: string[] = []) => new Filter({ targets, min: 'debug' }, text, list);
const notice = (time: number, msg: string, target = 'eu1') =>
  ({ level: 30, time, target, queryId: 'q', severity: 'NOTICE', code: '00000', msg }) as const;

test('the history stays bounded and in order, is whole below its mark, and counts what it let go', () => {
  const burst = fc.record({
    word: fc.constantFrom('red', 'blue'),
    lines: fc.integer({ min: 1, max: 15_000 }),
    size: fc.constantFrom(0, 0, 2000),
    text: fc.constantFrom('', 'red'),
  });
  const check = (bursts: { word: string; lines: number; size: number; text: string }[]) => {
    const history = new History();
    let time = 0;
    for (const { word, lines, size, text } of bursts) {
      const [filter, msg] = [filterOf(text), word + '.'.repeat(size)];
      for (let line = 0; line < lines; line++) history.addLine(notice(++time, msg), filter);
    }
    const { entries, received, evicted } = history.snapshot();
    const kept = entries.filter((entry) => entry.kind === 'notice').map((entry) => entry.notice);
    expect(entries.length).toBeLessThanOrEqual(20_000);
    expect(kept.reduce((sum, { msg }) => sum + msg.length, 0)).toBeLessThanOrEqual(8_000_000);
    expect([received, kept.length + evicted]).toEqual([time, time]);
    expect(kept.every((each, at) => at === 0 || each.time > kept[at - 1]!.time)).toBe(true);

    const marks = entries.filter((entry) => entry.kind === 'evicted');
    expect(marks.map(({ count }) => count)).toEqual(evicted > 0 ? [evicted] : []);
    expect(entries.length - 1 - entries.indexOf(marks[0]!)).toBe(time - (marks[0]?.time ?? 0));
  };
  fc.assert(fc.property(fc.array(burst, { minLength: 2, maxLength: 5 }), check), { seed: 1, numRuns: 10 });
});

test('a filter hides the mark of what was let go only if it would have shown none of it', () => {
  const history = new History();
  const red = filterOf('red');
  const kinds = (filter: Filter) => [
    ...new Set(shownEntries(history.snapshot().entries, filter).map(({ kind }) => kind)),
  ];
  history.addLine(notice(0, 'red'), red);
  for (let time = 1; time < 30_000; time++) history.addLine(notice(time, 'blue'), red);
  expect([kinds(red), kinds(filterOf('e'))]).toEqual([['notice'], ['notice', 'evicted']]);
  for (let time = 30_000; time < 60_000; time++) history.addLine(notice(time, 'red'), red);
  expect(kinds(red)).toContain('evicted');
});

test('drops in a row are shown as one, for the chosen targets', () => {
  const history = new History();
  for (const [target, dropped] of Object.entries({ eu1: 5, us1: 7 }))
    history.addLine({ level: 40, time: 1, target, dropped, msg: '' }, filterOf(''));
  const shown = (filter: Filter) => shownEntries(history.snapshot().entries, filter);
  expect(shown(filterOf('any text'))).toMatchObject([{ count: 12, targets: ['eu1', 'us1'] }]);
  expect(shown(filterOf('', ['eu']))).toMatchObject([{ count: 5, targets: ['eu1'] }]);
});

test('a target that is newer than the list may be in any group, but has only its own name', () => {
  const matches = (selector: string) => filterOf('', [selector]).matchesTarget('eu2');
  expect(['eu', 'eu?', 'eu2', 'eu1', 'us*'].map(matches)).toEqual([true, true, true, false, false]);
});
