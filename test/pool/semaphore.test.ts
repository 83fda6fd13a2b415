import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Interrupt } from '../../src/pool/acquire-context.js';
import { Semaphore } from '../../src/pool/semaphore.js';

const context = (more = {}) => ({
  priority: 0,
  owner: {},
  background: false,
  interrupt: new Interrupt(),
  connectMs: 0,
  ...more,
});

async function orderOf(contexts: Record<string, object>) {
  const slots = new Semaphore(1);
  const release = await slots.acquire(context());
  const served: string[] = [];
  const all = Object.entries(contexts).map(async ([name, more]) => {
    const done = await slots.acquire(context(more));
    served.push(name);
    done();
  });
  release();
  await Promise.all(all);
  return served.join(' ');
}

test('priority comes first, then arrival', async () => {
  expect(
    await orderOf({ a: {}, low: { priority: -1 }, high: { priority: 2 }, b: {}, mid: { priority: 1 } }),
  ).toBe('high mid a b low');
});

test('owners take turns', async () => {
  const [big, small] = [{ owner: {} }, { owner: {} }];
  expect(await orderOf({ big1: big, big2: big, big3: big, small1: small })).toBe('big1 small1 big2 big3');
});

test('all background work together takes turns with callers who are waiting', async () => {
  const job = { background: true };
  expect(await orderOf({ job1: job, job2: job, job3: job, a: {}, b: {}, c: {} })).toBe(
    'a job1 b job2 c job3',
  );
});

test('an interrupt frees no slot that is held', async () => {
  const slots = new Semaphore(1);
  const holder = context();
  await slots.acquire(holder);
  holder.interrupt.trigger(new Error('stop'));
  await new Promise(setImmediate);
  expect(slots.taken).toBe(1);
});

test('under any mix of contexts and interrupts, the limit holds and every context ends once', async () => {
  const contexts = fc.array(
    fc.record({ priority: fc.nat(2), owner: fc.nat(3), background: fc.boolean(), interruptAt: fc.nat(40) }),
    { maxLength: 40, size: 'max' },
  );
  await fc.assert(
    fc.asyncProperty(fc.integer({ min: 1, max: 3 }), contexts, async (limit, specs) => {
      const slots = new Semaphore(limit);
      const owners = [{}, {}, {}, {}];
      let held = 0;
      const turns = async (count) => {
        for (let turn = 0; turn < count; turn++) await new Promise(setImmediate);
      };
      const ends = specs.map(async (spec) => {
        const own = context({ ...spec, owner: owners[spec.owner] });
        void turns(spec.interruptAt).then(() => own.interrupt.trigger(new Error('left')));
        const release = await slots.acquire(own).catch(() => undefined);
        if (!release) return;
        expect(++held).toBeLessThanOrEqual(limit);
        await turns(2);
        held--;
        release();
      });
      await Promise.all(ends);
      await turns(1);
      expect([slots.taken, slots.waiting]).toEqual([0, 0]);
    }),
    { seed: 2, numRuns: 100 },
  );
});
