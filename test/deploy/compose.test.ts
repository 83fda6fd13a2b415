// No Docker engine is needed: what the containers would run is run here, on loopback.
import { execFile } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expect, onTestFinished, test } from 'vitest';
import { parse } from 'yaml';
import { loadConfig } from '../../src/config/load.js';
import { freePort } from '../../src/local-postgres/free-port.js';
import { apiAt } from '../support/api.js';
import { examplesIn, readPage, runExamples } from '../support/doc-examples.js';
import { queryOnce, startPostgres } from '../support/postgres.js';
import { spawnPgfan, tempFolder } from '../support/process.js';
import { findProgram, projectFile } from '../support/programs.js';
import { eventually } from '../support/service.js';

const run = promisify(execFile);
const COMPOSE = findProgram('docker-compose');
const SHARDS = ['shard1', 'shard2', 'shard3'];
const SECRETS = { PGFAN_TOKEN: 'a-token', APP_PASSWORD: `p@ss/w'rd %41:#`, POSTGRES_PASSWORD: 'unused' };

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

/** Does what the postgres image does with a new volume, and then the service's health check. */
async function startShard(name: string): Promise<string> {
  const cluster = await startPostgres({
    hba: 'host all app all scram-sha-256\nhost all postgres all trust\n',
  });
  onTestFinished(() => cluster.destroy());
  const { environment, healthcheck } = services[name];
  await queryOnce(cluster.dsn(), `create database ${environment.POSTGRES_DB}`);
  const env = { PATH: process.env.PATH, PGPORT: String(cluster.port), APP_PASSWORD: SECRETS.APP_PASSWORD };
  const script = mounted(name, '/docker-entrypoint-initdb.d/shard.sql');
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
  const { pgfan, ...shards } = JSON.parse(stdout).services;
  expect(pgfan.ports).toMatchObject([{ host_ip: '127.0.0.1', target: 7432 }]);
  expect(Object.keys(shards)).toEqual(SHARDS);
  for (const name of SHARDS) {
    expect(shards[name].ports).toBeUndefined();
    expect(pgfan.depends_on[name].condition).toBe('service_healthy');
    expect(pgfan.environment[name.toUpperCase()]).toBe(`${name}:5432`);
  }
  for (const name of Object.keys(SECRETS))
    await expect(composeConfig({ ...SECRETS, [name]: '' })).rejects.toThrow(name);
});

test(
  "the image's command serves the compose file's settings and sample data",
  { timeout: 90_000 },
  async ({ skip }) => {
    skip(!findProgram('curl') || !findProgram('jq'), 'curl and jq are not both on the PATH');
    const addresses = await Promise.all(
      SHARDS.map(async (name) => [name.toUpperCase(), await startShard(name)]),
    );
    const here = {
      ...SECRETS,
      ...Object.fromEntries(addresses),
      PGFAN_NOTICES_SPOOL_DIR: join(tempFolder(), 'spool'),
      TMPDIR: tempFolder(),
    };
    const env = {
      ...Object.fromEntries(Object.keys(services.pgfan.environment).map((name) => [name, here[name]])),
      PGFAN_HTTP_PORT: String(await freePort()),
    };
    const [, ...healthArgs] = JSON.parse(/^ +CMD (\[.*\])$/m.exec(dockerfile)![1]!);
    const checkHealth = () => run(process.execPath, healthArgs, { env });
    await expect(checkHealth()).rejects.toMatchObject({ code: 1 });

    const [command, flag, path] = JSON.parse(/^CMD (\[.*\])$/m.exec(dockerfile)![1]!);
    const file = mounted('pgfan', path);
    const { child, exited } = spawnPgfan([command, flag, file], { env });
    await eventually(checkHealth);

    const url = `http://127.0.0.1:${env.PGFAN_HTTP_PORT}`;
    expect((await apiAt(url).call('GET', '/v1/connections')).status).toBe(401);
    const { call, query } = apiAt(url, { authorization: `Bearer ${SECRETS.PGFAN_TOKEN}` });
    const { results } = await query({
      targets: 'shards',
      sql: `call audit_orders(); select count(*), current_setting('is_superuser') from orders`,
    });
    expect(results).toMatchObject(SHARDS.map((target) => ({ target, rows: [['1000', 'off']] })));
    // `once` makes a table, which the role must be allowed to.
    expect((await query({ sql: 'alter table orders add note text', once: 'note' })).status).toBe('ok');

    const examples = examplesIn(readPage('docs/deployment.md'));
    const printed = await runExamples(examples, { ...SECRETS, PGFAN_URL: url, no_proxy: '127.0.0.1' });
    expect(printed).toEqual(examples.map(({ prints }) => prints));

    const job = (await call('POST', '/v1/jobs', { targets: 'shard1', sql: 'select pg_sleep(600)' })).body.id;
    child.kill('SIGTERM');
    await eventually(() => expect(checkHealth()).rejects.toMatchObject({ code: 1 }));
    await call('POST', `/v1/jobs/${job}/cancel`);
    expect(await exited).toMatchObject({ code: 0, stdout: expect.stringContaining('333 orders are placed') });

    const flushMs = 5000;
    const { drainMs } = loadConfig({ file, env }).limits;
    expect(parseInt(services.pgfan.stop_grace_period) * 1000).toBeGreaterThan(drainMs + flushMs);
  },
);
