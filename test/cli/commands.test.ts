import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Command } from 'commander';
import { expect, onTestFinished, test } from 'vitest';
import { addQueryCommand } from '../../src/cli/query/command.js';
import {
  addActivityCommand,
  addConnectionsCommand,
  addJobsCommand,
  addNoticesCommand,
} from '../../src/cli/service/commands.js';
import { freePort } from '../../src/local-postgres/free-port.js';
import { Certificates } from '../support/certificates.js';
import { createDatabase, sharedPostgres, startPostgres } from '../support/postgres.js';
import { tempFolder } from '../support/process.js';
import { activeQueries, eventually, serveForFile } from '../support/service.js';
import { pgfan, sleepUnlessIn, start } from './support.js';

const a = await createDatabase('create table t as select 1 n');
const b = await createDatabase();
const service = await serveForFile({
  connections: [
    { name: 'a', dsn: a.dsn },
    { name: 'b', dsn: b.dsn },
  ],
});
const env = { PGFAN_URL: service.service.url };
const run = (...args: string[]) => pgfan(args, env);

test('a detached query is listed, waited for, retried and deleted', async () => {
  const id = (await run('query', '--detach', '--label', 'first\x1b', 'table t')).stdout.trim();
  expect(await pgfan(['jobs', '--url', env.PGFAN_URL, 'wait', id])).toMatchObject({
    code: 1,
    stdout: 'target  n\n------  -\na       1\n',
    stderr: expect.stringContaining('safe to retry: b'),
  });
  expect((await run('jobs')).stdout).toMatch(new RegExp(`${id} +partial +2/2 +1 .* first\\\\x1b`));
  await b.query('create table t as select 2 n');
  const retry = (await run('jobs', 'retry', id)).stdout.trim();
  expect(await run('jobs', 'wait', retry, '-q', '--format', 'csv')).toMatchObject({
    code: 0,
    stdout: 'pgfan_target,n\r\nb,2\r\n',
    stderr: '',
  });
  await run('jobs', 'delete', id);
  expect(await run('jobs', 'show', id)).toMatchObject({ code: 2, stderr: expect.stringContaining('no job') });
});

test('a wait that times out leaves the job running, and a cancel stops it', async () => {
  const id = (await run('query', '--detach', sleepUnlessIn(a.name))).stdout.trim();
  await eventually(async () => expect((await run('jobs', 'show', id)).stdout).toMatch(/a +ok\nb +running/));
  expect(await run('jobs', 'wait', id, '--timeout', '200ms')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('runs on'),
  });
  expect(await run('jobs', 'cancel', id)).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/b +canceled +safe/),
  });
  expect(await activeQueries(b)).toEqual([]);
});

test('a verbosity that is set shows in the list and in the live log', async () => {
  expect((await run('connections', 'set', 'b', 'typo', '--log', 'off')).code).toBe(2);
  await run('connections', 'set', 'a', '--log', 'WARNING');
  expect((await run('connections')).stdout).toMatch(/\na +warning +notice.*\nb +notice +notice/);
  const { output } = start(['notices', '-t', 'a'], env);
  await eventually(() => expect(output.stderr).toContain('Following'));
  await service.query({
    targets: '*',
    sql: `do $$ begin raise notice 'no'; raise warning e'yes\\x1b'; end $$`,
  });
  await eventually(() => expect(output.stdout).toMatch(/^\d\d:\d\d:\d\d a: WARNING: yes\\x1b\n$/));
});

test('check tries every connection and discovered database, and shows no secret', async () => {
  const { host, port } = sharedPostgres();
  const file = join(tempFolder(), 'pgfan.json');
  const connections = [
    { name: 'tenant', dsn: a.dsn, discover: { sql: `values ('${b.name}'), ('gone')` } },
    { name: 'badsql', dsn: a.dsn, discover: { sql: 'table nope' } },
    { name: 'down', dsn: `postgres://app:hunter2@127.0.0.1:${await freePort()}/app` },
    { name: 'plain', dsn: `host=${host} port=${port} password=hunter2 sslmode=require` },
  ];
  writeFileSync(file, JSON.stringify({ connections }));
  const { code, stdout, stderr } = await pgfan(['check', '--config', file]);
  expect([code, stderr]).toEqual([1, '']);
  expect(stdout).toMatch(new RegExp(`tenant.${b.name} +ok +\\d+\\.\\d+ +none +[\\d.]+ +[\\d.]+\n`));
  for (const fix of [
    /tenant.gone: .*\n.*database name/,
    /badsql: .*\n.*discover.sql/,
    /down: .*\n.*is running/,
    /plain: .*\n.*Turn on ssl/,
  ])
    expect(stdout).toMatch(fix);
  expect(stdout).not.toContain('hunter2');
  expect((await pgfan(['check', `a=${a.dsn}`])).code).toBe(0);
  writeFileSync(file, 'conections: []');
  expect(await pgfan(['check', '-c', file])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('"connections"'),
  });
});

test("check refuses the listener's certificate if serve would", async () => {
  const file = join(tempFolder(), 'pgfan.json');
  const wire = { auth: 'trust', tls: { cert: 'missing.crt', key: 'missing.key' } };
  writeFileSync(file, JSON.stringify({ connections: [{ name: 'a', dsn: a.dsn }], wire }));
  expect(await pgfan(['check', '-c', file])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('wire.tls'),
  });
});

test('check tells verified TLS from unverified and from none', async () => {
  const certificates = new Certificates();
  onTestFinished(() => certificates.remove());
  const issuer = certificates.create('authority');
  const { cert, key } = certificates.create('db', { issuer, altNames: 'IP:127.0.0.1' });
  const cluster = await startPostgres({
    settings: { ssl: 'on' },
    files: { 'server.crt': cert, 'server.key': key },
  });
  onTestFinished(() => cluster.destroy());
  const dsn = `host=127.0.0.1 port=${cluster.port} user=postgres`;
  const { code, stdout } = await pgfan([
    'check',
    `full=${dsn} sslmode=verify-full sslrootcert=${issuer.certFile}`,
    `chain=${dsn} sslmode=verify-ca sslrootcert=${issuer.certFile}`,
    `blind=${dsn} sslmode=require`,
    `plain=${dsn} sslmode=disable`,
    `foreign=${dsn} sslmode=verify-full sslrootcert=${certificates.create('other').certFile}`,
  ]);
  expect(code).toBe(1);
  for (const line of [
    /full +ok +\S+ +TLSv1\.3 +\d/,
    /chain +ok +\S+ +TLSv1\.3 +\d/,
    /blind +ok +\S+ +TLSv1\.3, unverified +\d/,
    /plain +ok +\S+ +none +\d/,
    /foreign: .*\n.*Point sslrootcert/,
  ])
    expect(stdout).toMatch(line);
});

test('every help has examples, and fits 80 columns', () => {
  let help = '';
  const program = new Command('pgfan').configureOutput({
    writeOut: (text) => (help += text),
    getOutHelpWidth: () => 80,
  });
  for (const add of [
    addQueryCommand,
    addActivityCommand,
    addJobsCommand,
    addConnectionsCommand,
    addNoticesCommand,
  ])
    add(program);
  for (const command of program.commands.flatMap((each) => [each, ...each.commands])) {
    help = '';
    command.outputHelp();
    expect(help).toMatch(/Examples:\n.*pgfan /);
    expect(help).not.toMatch(/.{81}/);
  }
});
