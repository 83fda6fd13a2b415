import { afterAll, beforeAll, expect, test } from 'vitest';
import { Deployment } from '../../support/fault-run/deployment.js';
import { runUnderFaults } from '../../support/fault-run/fault-run.js';
import { JOURNAL_FAULTS, REPLICA_FAULTS, TARGET_FAULTS } from '../../support/fault-run/faults.js';
import { BANK_SERVER_SETTINGS, Transfers } from '../../support/fault-run/transfers.js';
import { sharedPostgres } from '../../support/postgres.js';

const SEED = Number(process.env.PGFAN_TEST_SEED ?? 1);
const TIMEOUT_MS = 180_000;

let deployment: Deployment;
let bank: Transfers;
beforeAll(async () => {
  deployment = await Deployment.start(sharedPostgres(), { targetSettings: BANK_SERVER_SETTINGS });
  bank = await Transfers.create(deployment);
}, TIMEOUT_MS);
afterAll(() => deployment?.close());

test(
  "when replicas, the journal and the targets' servers fail, each transfer is on all its targets or on none",
  { timeout: TIMEOUT_MS },
  async () => {
    const faults = [...REPLICA_FAULTS, ...JOURNAL_FAULTS, ...TARGET_FAULTS];
    const { problems } = await runUnderFaults(deployment, bank, { seed: SEED, faults });
    expect(problems).toEqual([]);
    expect(Math.min(bank.count('committed'), bank.count('rolledBack'))).toBeGreaterThan(0);
  },
);

test('the audit reports a transfer that one of its targets lacks', { timeout: TIMEOUT_MS }, async () => {
  const { number, targets } = bank.transfers.find(({ answer, once }) => answer.status === 'ok' && !once)!;
  await deployment.queryTarget(
    targets[0],
    `delete from ledger where transfer = ${number}; update accounts set balance = balance + 7 where id = 1`,
  );
  expect(await bank.problems()).toEqual([
    'the total has changed by 7',
    expect.stringMatching(`^transfer ${number} .*, and its targets are ${targets}`),
  ]);
});
