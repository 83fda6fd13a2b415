import assert from 'node:assert/strict';
import { closeSync, fdatasyncSync, openSync, writeFileSync, writeSync } from 'node:fs';
import pg from 'pg';
import { Cluster } from '../../../src/local-postgres/cluster.js';
import { program } from '../child.js';
import type { BenchContext } from '../context.js';
import { successOf, type HttpReply } from '../http-client.js';
import type { BenchPeer } from '../peer.js';
import { profilerFlags, PROGRAM } from '../peers/pgfan.js';
import type { Scenario } from '../scenario.js';
import { startServerProcess, type ServerProcess } from '../server-process.js';
import { figure, median, quantile } from '../statistics.js';
import { SCHEDULES, timePeers } from '../timing.js';
import { NO_RESET, selectOne } from '../workloads.js';

const DURABLE = { settings: { fsync: 'on', max_prepared_transactions: '10' } };
const SCHEDULE = { ...SCHEDULES.milliseconds, rounds: 501 };

/** What a transfer adds on each target. */
const AMOUNTS = { east: -1, west: 1 };
const PEERS = 5;

interface Connection {
  name: string;
  dsn: string;
}

export const atomic: Scenario = {
  name: 'atomic',
  title: 'a transfer between two servers, with fsync on there and in the journal',
  cluster: () => DURABLE,
  async run(context, report) {
    const names = Object.keys(AMOUNTS);
    const servers = await Promise.all(names.map(() => Cluster.start(context.remote, DURABLE)));
    const connections = names.map((name, index) => ({
      name,
      dsn: `${servers[index].dsn()}?sslmode=disable`,
    }));
    await Promise.all(connections.map(createAccounts));

    const [noReset, defaults, coordinator] = await Promise.all([
      startPgfan(context, connections, 'no_reset', NO_RESET),
      startPgfan(context, connections, 'defaults', {}),
      startServerProcess(context, (port) => [
        program('coordinator'),
        JSON.stringify({ port, journalDsn: context.dsn, connections }),
      ]),
    ]);
    const peers = [
      transfersOf('pgfan, atomic', noReset, 1, true),
      transfersOf('pgfan, plain', defaults, 2, false),
      transfersOf('pg, atomic', coordinator, 3, true),
      transfersOf('pgfan, plain', noReset, 4, false),
      transfersOf('pgfan, atomic', defaults, 5, true),
    ];
    // The JIT compiles the path of a request only after many of them. The peers of one process share its client.
    const warmUp = async ({ pid }: ServerProcess) => {
      for (let left = context.size(1000, 20); left > 0; left--)
        for (const peer of peers.filter((each) => each.pid === pid)) await peer.fanOut().then(peer.check);
    };
    await Promise.all([noReset, defaults, coordinator].map(warmUp));
    const timings = await timePeers(
      context,
      peers.map((peer) => ({ peer, workload: selectOne })),
      SCHEDULE,
    );
    await Promise.all(servers.map((server) => server.destroy()));

    const [atomicNoReset, plainDefaults, peer, plainNoReset, atomicDefaults] = timings;
    const time = ({ measurements }: typeof peer) => median(measurements('answerMs'));
    const row = (timing: typeof peer, resets: string) => {
      const times = timing.measurements('answerMs');
      const middleHalf = `${figure(quantile(times, 0.25))} to ${figure(quantile(times, 0.75))}`;
      return [timing.name, resets, time(timing), middleHalf, median(timing.measurements('cpuMs'))];
    };
    report.table(
      ['transfer', 'resets', 'median ms', 'middle half', 'CPU ms'],
      [
        ...[peer, atomicNoReset, plainNoReset].map((timing) => row(timing, 'no')),
        ...[atomicDefaults, plainDefaults].map((timing) => row(timing, 'yes')),
      ],
    );
    report.note(`An fdatasync on the servers' disk takes ${figure(syncMs(context))} ms`);
    for (const [setting, own, plain] of [
      ['With reset: none', atomicNoReset, plainNoReset],
      ['With the defaults', atomicDefaults, plainDefaults],
    ] as const) {
      report.goal({ what: `${setting}, atomic over plain`, value: time(own) / time(plain), atMost: 5 });
      report.goal({ what: `${setting}, pgfan over pg`, value: time(own) / time(peer), atMost: 1.25 });
    }
  },
};

async function createAccounts({ dsn }: Connection) {
  const client = new pg.Client(dsn);
  await client.connect();
  await client.query(`create table accounts (id int primary key, balance int);
    insert into accounts select generate_series(1, ${PEERS}), 0`);
  await client.end();
}

function startPgfan(context: BenchContext, connections: Connection[], schema: string, settings: object) {
  return startServerProcess(context, (port) => {
    const configFile = context.newPath('pgfan.json');
    const journal = { dsn: context.dsn, schema };
    writeFileSync(configFile, JSON.stringify({ http: { port }, connections, journal, ...settings }));
    return [...profilerFlags(context), PROGRAM, 'serve', '--config', configFile];
  });
}

/** Each peer has an account of its own, whose balances show that every earlier transfer was committed. */
function transfersOf(name: string, service: ServerProcess, account: number, atomic: boolean): BenchPeer {
  const amounts = Object.entries(AMOUNTS);
  const perTarget = amounts.map(([target, amount]) => [
    target,
    { sql: `update accounts set balance = balance + ${amount} where id = ${account} returning balance` },
  ]);
  const body = { atomic, perTarget: Object.fromEntries(perTarget) };
  const request = service.client.prepare('POST', '/v1/query', body);
  let count = 0;
  let reply: HttpReply;
  return {
    name,
    pid: service.pid,
    async fanOut() {
      count++;
      reply = await service.client.send(request);
    },
    check() {
      const answer = JSON.parse(successOf(reply).toString());
      assert.deepEqual(answer.atomic, atomic ? { outcome: 'committed', pending: [] } : undefined);
      assert.deepEqual(
        answer.results.map(({ target, status, rows }: any) => [target, status, rows]),
        amounts.map(([target, amount]) => [target, 'ok', [[amount * count]]]),
      );
    },
    close: () => service.stop(),
  };
}

/** The median time to rewrite and flush one page, as a commit does. */
function syncMs(context: BenchContext): number {
  const file = openSync(context.newPath('page'), 'w');
  const times = Array.from({ length: 101 }, () => {
    const start = performance.now();
    writeSync(file, Buffer.alloc(8192), 0, 8192, 0);
    fdatasyncSync(file);
    return performance.now() - start;
  });
  closeSync(file);
  return median(times);
}
