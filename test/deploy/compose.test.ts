// No Docker engine is needed: what the containers would run is run here, on loopback.
import { execFile } from 'node:child_process';
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expect, onTestFinished, test } from 'vitest';
import { parse } from 'yaml';
import { loadConfig } from '../../src/config/load.js';
import { freePort } from '../../src/local-postgres/free-port.js';
import { apiAt } from '../support/api.js';
import { examplesIn, readPage, runExamples } from '../support/doc-examples.js';
import { jobsOf } from '../support/jobs.js';
import { queryOnce, startPostgres } from '../support/postgres.js';
import { spawnPgfan, tempFolder } from '../support/process.js';
import { findProgram, projectFile } from '../support/programs.js';
import { eventually } from '../support/service.js';
import { HAPROXY, startHaproxy } from './balancer.js';

const run = promisify(execFile);
const COMPOSE = findProgram('docker-compose');
const SHARDS = ['shard1', 'shard2', 'shard3'];
const DATABASES = ['journal', ...SHARDS];
const REPLICAS = ['replica-a', 'replica-b'];
const SECRETS = {
  PGFAN_TOKEN: 'a-token',
  APP_PASSWORD: `p@ss/w'rd %41:#`,
  JOURNAL_PASSWORD: `j@/' %42`,
  POSTGRES_PASSWORD: 'unused',
};

const dockerfile = readFileSync(projectFile('Dockerfile'), 'utf8');
const { services } = parse(readFileSync(projectFile('docker-compose.yml'), 'utf8'), { merge: true });

function composeConfig(variables: Record<string, string>) {
  const args = ['--file', projectFile('docker-compose.yml'), '--env-file', '/dev/null'];
  return run(COMPOSE!, [...args, 'config', '--format', 'json'], {
    env: { HOME: tempFolder(), ...variables },
  });
}

/** The project's file that a service sees at `path`. */
function mounted(service: string, path: string): string {
  const mounts: string[][] = services[service].volumes.map((volume: string) => volume.split(':'));
  const [source, target] = mounts.find(([, target]) => path.startsWith(target!))!;
  return projectFile(path.replace(target!, source!));
}

function secretsIn(environment: object) {
  return Object.fromEntries(Object.entries(SECRETS).filter(([name]) => name in environment));
}

/** In place of Docker's name server: every name is 127.0.0.1. */
async function startNameServer(): Promise<string> {
  const socket = createSocket('udp4').on('message', (query, { port, address }) => {
    const header = Buffer.concat([query.subarray(0, 2), Buffer.from('81800001000100000000', 'hex')]);
    const question = query.subarray(12, query.indexOf(0, 12) + 5);
    const answer = Buffer.from('c00c000100010000003c00047f000001', 'hex');
    socket.send(Buffer.concat([header, question, answer]), port, address);
  });
  await once(socket.bind(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void socket.close());
  return `127.0.0.1:${socket.address().port}`;
}

/** Does what the postgres image does with a new volume, and then the service's health check. */
async function startDatabase(name: string): Promise<string> {
  const { environment, healthcheck, command } = services[name];
  const cluster = await startPostgres({
    settings: Object.fromEntries([command.at(-1).split('=')]),
    hba: 'host all app,pgfan all scram-sha-256\nhost all postgres all trust\n',
  });
  onTestFinished(() => cluster.destroy());
  await queryOnce(cluster.dsn(), `create database ${environment.POSTGRES_DB}`);
  const env = { PATH: process.env.PATH, PGPORT: String(cluster.port), ...secretsIn(environment) };
  const script = mounted(name, `/docker-entrypoint-initdb.d/${name.replace(/\d$/, '')}.sql`);
  const psqlArgs = ['-X', '-v', 'ON_ERROR_STOP=1', '-f', script, cluster.dsn(environment.POSTGRES_DB)];
  await run(join(cluster.binDir, 'psql'), psqlArgs, { env });
  const [, program, ...args] = healthcheck.test;
  await run(join(cluster.binDir, program), args, { env });
  return `${cluster.host}:${cluster.port}`;
}

test('docker-compose accepts the file, and refuses it without a secret', async ({ skip }) => {
  skip(!COMPOSE, 'docker-compose is not on the PATH');
  const { stdout, stderr } = await composeConfig(SECRETS);
  expect(stderr).toBe('');
  const { pgfan, ...others } = JSON.parse(stdout).services;
  expect(pgfan.ports).toMatchObject([{ host_ip: '127.0.0.1', target: 7432 }]);
  expect(Object.keys(others).sort()).toEqual([...DATABASES, ...REPLICAS].sort());
  for (const name in others) expect(others[name].ports).toBeUndefined();
  for (const replica of REPLICAS) {
    const { depends_on, environment } = others[replica];
    expect(pgfan.environment[`PGFAN_REPLICA_${environment.PGFAN_INSTANCE.toUpperCase()}`]).toBe(
      `${replica}:7432`,
    );
    for (const name of DATABASES) {
      expect(depends_on[name].condition).toBe('service_healthy');
      expect(environment[name.toUpperCase()]).toBe(`${name}:5432`);
    }
  }
  for (const name of Object.keys(SECRETS))
    await expect(composeConfig({ ...SECRETS, [name]: '' })).rejects.toThrow(name);
});

test(
  "the image's command and the balancer serve the compose file's settings and sample data",
  { timeout: 90_000 },
  async ({ skip }) => {
    skip(
      !findProgram('curl') || !findProgram('jq') || !HAPROXY,
      'curl, jq and haproxy are not all installed',
    );
    const addresses = await Promise.all(
      DATABASES.map(async (name) => [name.toUpperCase(), await startDatabase(name)]),
    );
    const [, ...healthArgs] = JSON.parse(/^ +CMD (\[.*\])$/m.exec(dockerfile)![1]!);
    const [command, flag, path] = JSON.parse(/^CMD (\[.*\])$/m.exec(dockerfile)![1]!);
    const startReplica = async (name: string) => {
      const { environment } = services[name];
      const env = {
        ...environment,
        ...secretsIn(environment),
        ...Object.fromEntries(addresses),
        PGFAN_NOTICES_SPOOL_DIR: join(tempFolder(), 'spool'),
        TMPDIR: tempFolder(),
        PGFAN_HTTP_PORT: String(await freePort()),
      };
      const checkHealth = () => run(process.execPath, healthArgs, { env });
      await expect(checkHealth()).rejects.toMatchObject({ code: 1 });
      const file = mounted(name, path);
      const replica = spawnPgfan([command, flag, file], { env });
      await eventually(checkHealth);
      return { ...replica, file, env, checkHealth, address: `${name}:${env.PGFAN_HTTP_PORT}` };
    };
    const [a, b] = await Promise.all(REPLICAS.map(startReplica));

    const args: string[] = services.pgfan.command.slice(1);
    const { url, markedUp } = await startHaproxy(
      args.map((arg) => (arg.startsWith('/') ? mounted('pgfan', arg) : arg)),
      { PGFAN_REPLICA_A: a.address, PGFAN_REPLICA_B: b.address, PGFAN_DNS: await startNameServer() },
    );
    for (const server of ['a', 'b']) await markedUp(`live_replica/${server}`);
    expect((await apiAt(url).call('GET', '/v1/connections')).status).toBe(401);
    const api = apiAt(url, { authorization: `Bearer ${SECRETS.PGFAN_TOKEN}` });
    const { query } = api;
    const { results } = await query({
      targets: 'shards',
      sql: `call audit_orders(); select count(*), current_setting('is_superuser') from orders`,
    });
    expect(results).toMatchObject(SHARDS.map((target) => ({ target, rows: [['1000', 'off']] })));
    // `once` makes a table, which the role must be allowed to.
    expect((await query({ sql: 'alter table orders add note text', once: 'note' })).status).toBe('ok');
    expect((await query({ sql: 'update orders set note = id', atomic: true })).atomic.outcome).toBe(
      'committed',
    );

    const examples = examplesIn(readPage('docs/deployment.md'));
    const printed = await runExamples(examples, { ...SECRETS, PGFAN_URL: url, no_proxy: '127.0.0.1' });
    expect(printed).toEqual(examples.map(({ prints }) => prints));

    const jobs = jobsOf(api);
    const job = await jobs.finish({ sql: 'call audit_orders()' }, { headers: { 'pgfan-instance': 'a' } });
    a.child.kill('SIGTERM');
    await eventually(() => expect(a.checkHealth()).rejects.toMatchObject({ code: 1 }));
    expect(await a.exited).toMatchObject({
      code: 0,
      stdout: expect.stringContaining('333 orders are placed'),
    });
    expect(await jobs.get(job)).toMatchObject({ id: expect.stringMatching(/^a-/), status: 'ok' });

    const flushMs = 5000;
    const { drainMs } = loadConfig({ file: a.file, env: a.env }).limits;
    expect(parseInt(services['replica-a'].stop_grace_period) * 1000).toBeGreaterThan(drainMs + flushMs);
  },
);
