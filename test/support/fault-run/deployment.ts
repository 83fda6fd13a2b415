// Replicas of pgfan, their journal's server and the targets' servers, all private, so that any of them may fail.
import { setTimeout as delay } from 'node:timers/promises';
import { Cluster } from '../../../src/local-postgres/cluster.js';
import type { Installation } from '../../../src/local-postgres/installation.js';
import type { Random } from '../soak/random.js';
import { FaultyReplica } from './replica.js';
import { FaultyServer } from './server.js';

/** Each target is a database of that name. */
const TARGETS_BY_SERVER = [
  ['a1', 'a2', 'a3'],
  ['b1', 'b2', 'b3'],
];
export const TARGETS = TARGETS_BY_SERVER.flat();
export const TAKEOVER_MS = 500;

/** A caller turns to another replica after this long, as it must when one is frozen. */
const CALL_TIMEOUT_MS = 2000;
const GIVE_UP_MS = 60_000;

/** pgfan must override these, or a crash of the journal loses its latest commits. */
const LATE_FLUSH = { synchronous_commit: 'off', wal_writer_delay: '10s' };

export interface DeploymentOptions {
  replicas?: number;
  /** Lines for the postgresql.conf of the targets' servers. */
  targetSettings?: Record<string, string>;
}

export class Deployment {
  static async start(
    installation: Installation,
    { replicas = 2, targetSettings = {} }: DeploymentOptions = {},
  ): Promise<Deployment> {
    const startServer = async (settings: Record<string, string>, databases: string[]) => {
      const server = new FaultyServer(await Cluster.start(installation, { settings }));
      for (const name of databases) await server.query(`create database ${name}`);
      return server;
    };
    const [journal, ...servers] = await Promise.all([
      startServer(LATE_FLUSH, []),
      ...TARGETS_BY_SERVER.map((names) => startServer(targetSettings, names)),
    ]);
    const settings = {
      journal: { dsn: journal.cluster.dsn(), takeoverMs: TAKEOVER_MS },
      connections: TARGETS_BY_SERVER.flatMap((names, index) =>
        names.map((name) => ({ name, dsn: servers[index].cluster.dsn(name) })),
      ),
      defaults: { pool: { max: 3 } },
    };
    const started = Array.from({ length: replicas }, () => FaultyReplica.start(settings));
    return new Deployment(await Promise.all(started), journal, servers);
  }

  private constructor(
    readonly replicas: FaultyReplica[],
    readonly journal: FaultyServer,
    /** The targets' servers. */
    readonly servers: FaultyServer[],
  ) {}

  /** Only for times without faults. */
  queryTarget(target: string, sql: string) {
    return this.servers[TARGETS_BY_SERVER.findIndex((names) => names.includes(target))].query(sql, target);
  }

  /** Waits until some replica is up, and gives one of those that are. */
  async liveReplica(random: Random): Promise<FaultyReplica> {
    const order = random.shuffled(this.replicas);
    for (; ; await delay(20)) {
      const replica = order.find(({ isUp }) => isUp);
      if (replica) return replica;
    }
  }

  /** Sends a request that is safe to repeat to one replica after another, until it gets an answer other than 503. */
  async call(random: Random, method: string, path: string, body?: object, headers?: Record<string, string>) {
    for (const deadline = performance.now() + GIVE_UP_MS; ; await delay(50)) {
      const { writer } = (await this.liveReplica(random)).service;
      const answer = await writer
        .call(method, path, body, { headers, signal: AbortSignal.timeout(CALL_TIMEOUT_MS) })
        .catch((error) => ({ status: 503, text: String(error), body: undefined }));
      if (answer.status !== 503) return answer;
      if (performance.now() > deadline) throw new Error(`${method} ${path} got no answer: ${answer.text}`);
    }
  }

  async close() {
    await Promise.all(this.replicas.map(({ service }) => service.stop()));
    await Promise.all([this.journal, ...this.servers].map(({ cluster }) => cluster.destroy()));
  }
}
