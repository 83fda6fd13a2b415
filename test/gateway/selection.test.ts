// Selections and waves, beside the plainest way to compute them.
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { formWaves } from '../../src/gateway/phases/form-waves.js';
import { TargetIndex } from '../../src/gateway/targets/selection.js';
import type { Target } from '../../src/gateway/targets/target.js';

const SEEDED = { seed: 13, numRuns: 60 };

function fleetOf(count: number) {
  const targets = Array.from({ length: count }, (_, n) => {
    const config = { name: 'db', groups: n % 2 ? ['odd', 'odd', 'db'] : [] };
    return { name: `db.${n}`, config } as unknown as Target;
  });
  return new TargetIndex(targets);
}

function plainSelect({ all }: TargetIndex, selectors: string[]) {
  const matches = (selector: string) => {
    const pattern = new RegExp(
      `^${selector.replace('.', '\\.').replaceAll('*', '.*').replaceAll('?', '.')}$`,
    );
    return all.filter(
      ({ name, config }) => pattern.test(name) || [config.name, ...config.groups].includes(selector),
    );
  };
  return [...new Set(selectors.flatMap(matches))];
}

const namesOf = (targets: readonly Target[]) => targets.map(({ name }) => name);
const digit = fc.integer({ min: 1, max: 9 });
const narrow = fc.oneof(
  digit.map((n) => `db.${n}`),
  digit.map((n) => `*${n}`),
  digit.map((n) => `db.${n}*`),
  digit.map((n) => `d?.?${n}`),
);
const selectors = fc.array(
  fc.oneof({ arbitrary: narrow, weight: 4 }, fc.constantFrom('odd', 'db', '*', 'd*')),
  {
    minLength: 1,
    maxLength: 5,
  },
);

test('each target is selected once, in the order of the selectors and then of the fleet', () => {
  const index = fleetOf(130);
  const property = fc.property(selectors, fc.array(narrow, { maxLength: 3 }), (wanted, unwanted) => {
    const selected = index.select(wanted, 'targets');
    expect(namesOf(selected)).toEqual(namesOf(plainSelect(index, wanted)));
    const excluded = plainSelect(index, unwanted);
    const left = selected.filter((target) => !excluded.includes(target));
    if (left.length === 0) expect(() => index.without(selected, unwanted)).toThrow('leaves no target');
    else expect(namesOf(index.without(selected, unwanted))).toEqual(namesOf(left));
  });
  fc.assert(property, SEEDED);
});

test('globs that are matched ahead select the same, for each of several callers at once', async () => {
  const index = fleetOf(3000);
  const callers = [0, 10, 50].map(async (first) => {
    const globs = Array.from({ length: 40 }, (_, n) => `*${first + n}`);
    const matching = index.matchAhead([globs], {});
    expect(matching).toBeDefined();
    await matching;
    expect(index.matchAhead([globs], {})).toBeUndefined();
    expect(namesOf(index.select(globs, 'targets'))).toEqual(namesOf(plainSelect(index, globs)));
  });
  await Promise.all(callers);
});

test('a wave takes, in the order of the request, what the waves before it have left', () => {
  const index = fleetOf(130);
  const targets = index.all.toReversed().filter(({ name }) => !name.endsWith('0'));
  const waves = fc.array(fc.oneof(fc.integer({ min: 1, max: 70 }), selectors), { maxLength: 6 });
  const property = fc.property(waves, fc.boolean(), (asked, isRetry) => {
    let left = [...targets.keys()];
    const expected = [...asked, Infinity].map((wave) => {
      const matched = typeof wave === 'number' ? undefined : plainSelect(index, wave);
      const taken = matched ? left.filter((place) => matched.includes(targets[place])) : left.slice(0, +wave);
      left = left.filter((place) => !taken.includes(place));
      return taken;
    });
    expect(formWaves(asked, targets, index, isRetry)).toEqual(expected.filter(({ length }) => length > 0));
  });
  fc.assert(property, SEEDED);
});

test('a wave must match one of the targets, though an earlier wave may have taken it', () => {
  const index = fleetOf(40);
  const targets = index.select(['db.3', 'db.35'], 'targets');
  expect(formWaves(['*5', 'd*5', '*5'], targets, index, false)).toEqual([[1], [0]]);
  for (const other of ['*4', 'db.4']) {
    expect(() => formWaves(['odd', other], targets, index, false)).toThrow('waves.1: it matches none');
    expect(formWaves([other, 'x*'], targets, index, true)).toEqual([[0, 1]]);
  }
  for (const unknown of ['x*', 'x'])
    expect(() => formWaves([['odd', unknown]], targets, index, false)).toThrow('matches no target or group');
});
