import { afterAll, beforeAll, expect, test } from 'vitest';
import { sharedPostgres } from '../support/postgres.js';
import { TARGETS } from '../support/soak/fleet.js';
import type { Claim } from '../support/soak/ledger.js';
import { Soak } from '../support/soak/soak.js';

const SEED = Number(process.env.PGFAN_TEST_SEED ?? 1);

let soak: Soak;
beforeAll(async () => {
  soak = await Soak.start(sharedPostgres(), SEED);
  await soak.run(10_000);
}, 120_000);
afterAll(() => soak?.close());

/** A write with this claim, and the target on which it has it. */
function writeThatIs(claim: Claim) {
  const pairs = soak.ledger.writes.flatMap((write) => write.targets.map((target) => ({ write, target })));
  const found = pairs.find(({ write, target }) => write.claimOn(target) === claim);
  if (!found) throw new Error(`no write of the soak is ${claim}`);
  return { id: found.write.id, target: found.target };
}

test('after mixed loads and faults, every status is true and every gauge is at rest', async () => {
  expect(await soak.problems()).toEqual([]);
}, 60_000);

test.each([
  ['committed', 0],
  ['committed', 2],
  ['notCommitted', 1],
  ['unknown', 2],
] as const)('the soak reports a write that is %s and has %i rows', async (claim, rows) => {
  const { id, target } = writeThatIs(claim);
  await soak.fleet.queryTarget(
    target,
    `delete from writes where id = ${id}; insert into writes select ${id} from generate_series(1, ${rows})`,
  );
  expect(await soak.problems(0)).toContainEqual(
    expect.stringContaining(`write ${id} on ${target} is ${claim}, but has ${rows} rows`),
  );
});

test('the soak reports gauges, work and backends that are not at rest', async () => {
  await soak.pgfan.writer.call('POST', '/v1/sessions', { targets: TARGETS[0] });
  expect(await soak.problems(0)).toEqual(
    expect.arrayContaining([
      'pgfan_sessions is 1, and 0 at rest',
      'pgfan_pool_backends is 1, and 0 at rest',
      expect.stringContaining('work is still listed'),
      expect.stringContaining('a backend is still open'),
    ]),
  );
});

test('the soak reports a process that has died', async () => {
  process.kill(soak.pgfan.pid, 'SIGKILL');
  await expect.poll(soak.pgfan.isAlive, { timeout: 15_000 }).toBe(false);
  expect(await soak.problems(0)).toEqual([expect.stringContaining('the process died')]);
});
