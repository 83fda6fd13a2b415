// What happens to a deployment. Every fault ends by itself.
import type { Random } from '../soak/random.js';
import { TAKEOVER_MS, type Deployment } from './deployment.js';
import type { FaultyReplica } from './replica.js';
import type { FaultyServer } from './server.js';

export interface Fault<Subject = any> {
  name: string;
  /** The replicas or servers to which it can happen. */
  subjects(deployment: Deployment): Subject[];
  inject(subject: Subject, random: Random): Promise<unknown>;
}

/** Longer than pgfan waits for a login, a heartbeat or an answer about a transaction. */
const LONG_FREEZE_MS = 5500;

/** Longer than it takes an atomic query to find the journal gone, and then to give up asking for its decision. */
const DOUBT_MS = 9000;

const downMs = (random: Random) => (random.oneIn(2) ? 0 : random.between(0, 2 * TAKEOVER_MS));
const pastTakeoverMs = (random: Random) => random.between(1.5 * TAKEOVER_MS, 3 * TAKEOVER_MS);

function faultsOf<Subject>(
  noun: string,
  subjects: Fault<Subject>['subjects'],
  injectors: Record<string, Fault<Subject>['inject']>,
): Fault<Subject>[] {
  return Object.entries(injectors).map(([name, inject]) => ({
    name: `${name} of ${noun}`,
    subjects,
    inject,
  }));
}

const replicas = ({ replicas }: Deployment) => replicas;
const journal = ({ journal }: Deployment) => [journal];
const servers = ({ servers }: Deployment) => servers;

const SERVER_INJECTORS: Record<string, Fault<FaultyServer>['inject']> = {
  restart: (server, random) => server.restart(downMs(random)),
  'immediate stop': (server, random) => server.stopImmediately(downMs(random)),
  'kill -9 of a backend': (server) => server.killBackend(),
  freeze: (server, random) => server.freeze(pastTakeoverMs(random)),
  'end of some backends': (server, random) =>
    server.backends('pg_terminate_backend(pid)', `pid % 2 = ${random.between(0, 1)}`),
};

export const REPLICA_FAULTS = faultsOf<FaultyReplica>('a replica', replicas, {
  'kill -9': (replica, random) => replica.restart('SIGKILL', downMs(random)),
  SIGTERM: (replica, random) => replica.restart('SIGTERM', downMs(random)),
  'short freeze': (replica, random) => replica.freeze(random.between(20, TAKEOVER_MS)),
  'freeze past takeoverMs': (replica, random) => replica.freeze(pastTakeoverMs(random)),
});

export const JOURNAL_FAULTS = faultsOf('the journal', journal, SERVER_INJECTORS);
export const TARGET_FAULTS = faultsOf("a target's server", servers, SERVER_INJECTORS);

/** These take too long for CI. */
export const LONG_FREEZES = [
  ...faultsOf('a replica', replicas, { 'long freeze': (replica) => replica.freeze(LONG_FREEZE_MS) }),
  ...faultsOf('the journal', journal, { 'long freeze': (server) => server.freeze(LONG_FREEZE_MS) }),
];

/** These leave atomic transactions in doubt or pending, and take too long for CI as well. */
export const LONG_OUTAGES = [
  ...faultsOf('the journal', journal, {
    'very long freeze': (server) => server.freeze(DOUBT_MS),
    'long stop': (server) => server.stopImmediately(DOUBT_MS),
  }),
  ...faultsOf("a target's server", servers, { 'long freeze': (server) => server.freeze(LONG_FREEZE_MS) }),
];
