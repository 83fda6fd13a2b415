// Runs a workload on a deployment under faults. The seed fixes the faults and each caller's choices, but not their timing.
import { setTimeout as delay } from 'node:timers/promises';
import { settle } from '../settle.js';
import { Random } from '../soak/random.js';
import type { Deployment } from './deployment.js';
import type { Fault } from './faults.js';

/** This many faults can be under way together, each on a replica or a server of its own. */
const OVERLAPPING_FAULTS = 2;
const PAUSE_MS = [50, 500] as const;
const ERROR_LEVEL = 50;
const JOURNAL_OUTAGE = /^the journal (is down|cannot be used)/;

export interface Workload {
  /** How many callers take turns side by side. */
  readonly callers: number;
  /** One use of pgfan. It throws if it meets something that no fault excuses. */
  turn(random: Random): Promise<void>;
  /** Compares what the callers were told with the databases, once these are at rest. */
  problems(): Promise<string[]>;
}

export interface FaultRunOptions {
  seed: number;
  /** Each round has all of these, in a seeded order. */
  faults: Fault[];
  /** The number of faults in the whole run, by default that of one round. */
  count?: number;
  /** Ends the run sooner, after the round in which this becomes true. */
  until?: () => boolean;
}

export interface FaultRunResult {
  injected: number;
  takeovers: number;
  problems: string[];
}

/** Ends early after a round in which a fault or a caller has failed. */
export async function runUnderFaults(
  deployment: Deployment,
  workload: Workload,
  { seed, faults, count = faults.length, until }: FaultRunOptions,
): Promise<FaultRunResult> {
  const { replicas } = deployment;
  const linesBefore = replicas.map((replica) => replica.log().length);
  const failures: string[] = [];
  let injected = 0;
  for (let round = 0; injected < count && failures.length === 0 && !until?.(); round++) {
    const roundSeed = `seed ${seed}, round ${round}`;
    const order = new Random(roundSeed).shuffled(faults).slice(0, count - injected);
    failures.push(...(await runRound(deployment, workload, order, roundSeed)));
    injected += order.length;
  }

  // A backend that is still at work may yet commit, so the workload reads its tables only when none is.
  const problems = [
    ...failures,
    ...(await settle(() => leftovers(deployment))),
    ...(await workload.problems()),
  ];
  const log = replicas.flatMap((replica, index) => replica.log().slice(linesBefore[index]));
  const errors = log.filter(
    ({ level, msg, cause }) =>
      level >= ERROR_LEVEL && !JOURNAL_OUTAGE.test(msg) && !JOURNAL_OUTAGE.test(cause),
  );
  const output = [
    ...errors.map((line) => JSON.stringify(line)),
    ...replicas.flatMap((each) => each.strayOutput()),
  ];
  return {
    injected,
    takeovers: log.filter(({ msg }) => msg === 'job taken over').length,
    problems: [...problems, ...output.map((text) => `pgfan wrote ${text}`)],
  };
}

/** The callers' last turns must end with no further fault, which could set work going that is stuck. */
async function runRound(deployment: Deployment, workload: Workload, faults: Fault[], seed: string) {
  const failures: string[] = [];
  const waiting = faults.entries();
  const latestFault = new Map<unknown, Promise<unknown>>();
  let isOver = false;

  async function injectFaults() {
    for (const [number, { name, subjects, inject }] of waiting) {
      const step = `${seed}, fault ${number}`;
      const random = new Random(step);
      const subject = random.pick(subjects(deployment));
      const injecting = Promise.resolve(latestFault.get(subject))
        .then(() => delay(random.between(...PAUSE_MS)))
        .then(() => inject(subject, random))
        .catch((error) => failures.push(`${step}, ${name}: ${error}`));
      latestFault.set(subject, injecting);
      await injecting;
    }
  }

  async function takeTurns(caller: number) {
    for (let turn = 0; !isOver && failures.length === 0; turn++) {
      const step = `${seed}, caller ${caller}, turn ${turn}`;
      await workload.turn(new Random(step)).catch((error) => failures.push(`${step}: ${error}`));
    }
  }

  await Promise.all([
    Promise.all(Array.from({ length: OVERLAPPING_FAULTS }, injectFaults)).then(() => (isOver = true)),
    ...Array.from({ length: workload.callers }, (_, caller) => takeTurns(caller)),
  ]);
  return failures;
}

async function leftovers({ replicas, journal, servers }: Deployment): Promise<string[]> {
  const found: string[] = [];
  const add = (what: string, items: object[]) =>
    found.push(...items.map((item) => `${what}: ${JSON.stringify(item)}`));
  add('a job has not finished', await journal.query('select id from pgfan.jobs where finished_at is null'));
  for (const server of servers)
    add('a backend is still at work', await server.backends('datname, state, query', `state <> 'idle'`));
  for (const { service } of replicas) {
    if (!service.isAlive()) return ['a replica has died'];
    add('work is still listed', (await service.admin.call('GET', '/v1/activity?all=true')).body.activity);
  }
  return found;
}
