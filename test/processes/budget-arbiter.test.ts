// Messages between the processes and the arbiter are delayed at random, though each channel keeps its order.
import fc from 'fast-check';
import { afterEach, expect, test, vi } from 'vitest';
import { newAcquireContext } from '../../src/pool/acquire-context.js';
import { Semaphore } from '../../src/pool/semaphore.js';
import { BudgetArbiter } from '../../src/processes/budget-arbiter.js';
import { BudgetArbiters, BudgetParts } from '../../src/processes/budgets.js';

afterEach(() => void vi.useRealTimers());

const work = fc.record({
  process: fc.nat(3),
  startMs: fc.nat(300),
  holdMs: fc.constantFrom(0, 1, 5, 40, 400),
});

test('never more slots are taken than the budget has, and everyone gets one in the end', async () => {
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout', 'setImmediate', 'performance'] });
  const property = fc.asyncProperty(
    fc.integer({ min: 1, max: 6 }),
    fc.array(work, { minLength: 1, maxLength: 30, size: 'max' }),
    fc.infiniteStream(fc.constantFrom(0, 0, 1, 3, 30)),
    async (limit, works, delays) => {
      const channel = <Message>(deliver: (message: Message) => void) => {
        const queue: Message[] = [];
        return (message: Message) => {
          queue.push(message);
          setTimeout(() => deliver(queue.shift()!), delays.next().value);
        };
      };
      const arbiters = new BudgetArbiters();
      const semaphores = Array.from({ length: 4 }, () => {
        const slots = new Semaphore(limit);
        const { report } = arbiters.connect(channel((allowance) => parts.allow(allowance)));
        const parts: BudgetParts = new BudgetParts(channel(report));
        const allow = (allowance: number) => void (slots.limit = allowance);
        parts.share('db1:5432', { slots, limit, limitIsKnown: true, open: 0, recentlyUsed: 0, allow });
        return slots;
      });
      let [most, done] = [0, 0];
      for (const { process, startMs, holdMs } of works)
        setTimeout(async () => {
          const release = await semaphores[process].acquire(newAcquireContext({}));
          most = Math.max(
            most,
            semaphores.reduce((sum, { taken }) => sum + taken, 0),
          );
          setTimeout(() => (release(), done++), holdMs);
        }, startMs);
      // It throws if the messages never end.
      await vi.runAllTimersAsync();
      expect(most).toBeLessThanOrEqual(limit);
      expect(done).toBe(works.length);
    },
  );
  await fc.assert(property, { seed: 19, numRuns: 25 });
});

test('a process that stands still while it starves does not gather the budget', () => {
  const arbiter = new BudgetArbiter();
  const member = () => ({
    allowance: 0,
    version: 0,
    allow(allowance: number, version: number) {
      Object.assign(this, { allowance, version });
    },
  });
  const [still, busy] = [member(), member()];
  const report = (each: typeof busy, waitedMs: number) => {
    const { version, allowance: held } = each;
    arbiter.report(each, { version, limit: 10, limitIsKnown: true, held, open: held, demand: 10, waitedMs });
  };
  report(busy, 0);
  report(still, 200);
  for (let turn = 0; turn < 20; turn++) report(busy, 0);
  expect([still.allowance, busy.allowance]).toEqual([5, 5]);
});
