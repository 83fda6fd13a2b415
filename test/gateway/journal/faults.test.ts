import { afterAll, beforeAll, expect, test } from 'vitest';
import { Deployment } from '../../support/fault-run/deployment.js';
import { runUnderFaults } from '../../support/fault-run/fault-run.js';
import { JOURNAL_FAULTS, REPLICA_FAULTS, TARGET_FAULTS, type Fault } from '../../support/fault-run/faults.js';
import { InsertJobs } from '../../support/fault-run/insert-jobs.js';
import { sharedPostgres } from '../../support/postgres.js';

const SEED = Number(process.env.PGFAN_TEST_SEED ?? 1);
const TIMEOUT_MS = 180_000;
const KILL = REPLICA_FAULTS.find(({ name }) => name.startsWith('kill -9'))!;

let deployment: Deployment;
let workload: InsertJobs;
beforeAll(async () => {
  deployment = await Deployment.start(sharedPostgres());
}, TIMEOUT_MS);
afterAll(() => deployment?.close());

async function injectEach(faults: Fault[], targetsFail: boolean) {
  workload = await InsertJobs.create(deployment, { targetsFail });
  const { problems } = await runUnderFaults(deployment, workload, { seed: SEED, faults });
  expect(problems).toEqual([]);
  expect(workload.count(({ status }) => status === 'ok')).toBeGreaterThan(0);
}

test(
  'when replicas and the journal fail, every target is applied exactly once',
  { timeout: TIMEOUT_MS },
  async () => {
    // While the journal is down no job is taken over, so the replicas have a round of their own.
    await injectEach(REPLICA_FAULTS, false);
    await injectEach([KILL, ...JOURNAL_FAULTS], false);
  },
);

test("when the targets' servers fail too, no status is untrue", { timeout: TIMEOUT_MS }, () =>
  injectEach([KILL, ...TARGET_FAULTS], true),
);

test.each([
  ['applied twice', 'insert into writes (job) select job from writes where job = $job'],
  ['not applied', 'delete from writes where job = $job'],
])('the workload reports a target that is ok and was %s', async (_, sql) => {
  const isOk = ({ status }: any) => status === 'ok';
  const { job, answer } = workload.jobs.find(({ answer }) => answer.results.some(isOk))!;
  const { target } = answer.results.find(isOk);
  const [{ count }] = await deployment.queryTarget(
    target,
    `${sql}; select count(*) from writes where job = $job`.replaceAll('$job', String(job)),
  );
  expect(await workload.problems()).toEqual([
    expect.stringContaining(`${target} is ok, but has ${count} rows`),
  ]);
});
