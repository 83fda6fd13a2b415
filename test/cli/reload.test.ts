import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { copyFileSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { get } from 'node:https';
import { connect } from 'node:net';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { callerAt, token } from '../http/tokens.js';
import { connectPg, valueOf } from '../listener/login-support.js';
import { Certificates, type Identity } from '../support/certificates.js';
import { gatesIn } from '../support/jobs.js';
import { createDatabase } from '../support/postgres.js';
import { serveProcess, tempFolder } from '../support/process.js';
import { copies, eventually, jsonLines } from '../support/service.js';

const db = await createDatabase();
const { dsn } = db;
const raise = (text: string) => `do $$ begin raise notice '${text}'; end $$`;

/** Sends SIGHUP, and gives the line that the service logs about it. */
async function hangUp({ child, serviceLog }: Awaited<ReturnType<typeof serveProcess>>) {
  const verdicts = () => serviceLog().filter(({ msg }) => msg.includes('reloaded'));
  const before = verdicts().length;
  child.kill('SIGHUP');
  await eventually(() => expect(verdicts()).toHaveLength(before + 1));
  return verdicts().at(-1);
}

test("SIGHUP changes connections, verbosity and tokens under a running query, and keeps an admin's changes", async () => {
  const named = (...names: string[]) => names.map((name) => ({ name, dsn }));
  const pgfan = await serveProcess({
    connections: named('leaving', 'quietened', 'patched', 'deleted'),
    auth: { tokens: [token('old', 'admin')] },
  });
  const [old, fresh] = [callerAt(pgfan.url, 'old'), callerAt(pgfan.url, 'fresh')];
  await old.call('PUT', '/v1/connections/added', { dsn });
  await old.call('DELETE', '/v1/connections/deleted');
  for (const name of ['patched', 'quietened'])
    await old.call('PATCH', `/v1/connections/${name}`, { notices: { log: 'log' } });
  const gate = await gatesIn(db);
  const running = old.query({ targets: ['leaving', 'quietened'], sql: `${gate.sql()}; ${raise('late')}` });
  await gate.reached(2);

  pgfan.save({
    connections: [
      { name: 'quietened', dsn, notices: { log: 'off', client: 'off' } },
      ...named('patched', 'deleted', 'new'),
    ],
    auth: { tokens: [token('fresh', 'read')] },
    limits: { queuedTargets: 50 },
  });
  expect((await hangUp(pgfan)).msg).toBe('settings reloaded');
  await eventually(() =>
    expect(pgfan.serviceLog().at(-1)).toMatchObject({ level: 40, settings: ['limits'] }),
  );
  expect((await old.call('GET', '/v1/connections')).status).toBe(401);
  const { connections } = (await fresh.call('GET', '/v1/connections')).body;
  expect(connections.map(({ name, notices }) => `${name} ${notices.log}`)).toEqual([
    'quietened off',
    'patched log',
    'new notice',
    'added notice',
  ]);
  const { results } = await fresh.query({ sql: raise('new') });
  expect(results.map(({ notices }) => notices.length)).toEqual([0, 1, 1, 1]);

  await gate.open();
  expect(await running).toMatchObject({
    status: 'ok',
    results: Array(2).fill({ notices: [{ message: 'late' }] }),
  });
});

test('a bad file keeps the old settings and shows no secret, and a rotated notice file is still reopened', async () => {
  const path = join(tempFolder(), 'notices.ndjson');
  const good = {
    connections: [{ name: 'db', dsn }],
    auth: { tokens: [token('app', 'write')] },
    notices: { sinks: [{ type: 'file', path }] },
  };
  const pgfan = await serveProcess(good);
  const { run, metric } = callerAt(pgfan.url, 'app');
  const messagesIn = (file: string) => jsonLines(readFileSync(file, 'utf8')).map(({ msg }) => msg);
  await run(raise('before'));
  await eventually(() => expect(messagesIn(path)).toEqual(['before']));
  renameSync(path, `${path}.1`);

  const badFiles: [unknown, RegExp][] = [
    ['connections:\n  - { name: db, dsn: "password=hunter2 }\n', /pgfan.json:\d/],
    ['', /connections: there are none/],
    [{ ...good, connections: [{ name: 'x', dsn: 'password=hunter2 sslmode=maybe' }] }, /sslmode/],
    [{ ...good, auth: { tokens: [{ name: 'x', token: 'hunter2', acess: 'read' }] } }, /acess.*"access"/],
    [{ connections: [{ name: 'x', dsn }] }, /every caller would be an admin/],
  ];
  for (const [content, cause] of badFiles) {
    pgfan.save(content);
    expect(await hangUp(pgfan)).toMatchObject({ level: 50, cause: expect.stringMatching(cause) });
    expect((await run('select 1')).target).toBe('db');
    expect((await pgfan.call('GET', '/v1/connections')).status).toBe(401);
  }
  expect(pgfan.output.stderr).not.toMatch(/hunter2|secret-of/);

  await eventually(() => expect(messagesIn(path)).toEqual([]));
  await run(raise('after'));
  await eventually(() =>
    expect([messagesIn(`${path}.1`), messagesIn(path)]).toEqual([['before'], ['after']]),
  );

  expect(await metric('pgfan_reload_failing')).toBe(1);
  pgfan.save(good);
  await hangUp(pgfan);
  expect(await metric('pgfan_reload_failing')).toBe(0);
});

test('reloads in quick succession end with the last file, and SIGTERM does not wait for one', async () => {
  const fileOf = (name: string) => ({ connections: [{ name, dsn }, ...copies(250, dsn)] });
  const pgfan = await serveProcess(fileOf('v0'));
  const names = async () =>
    (await pgfan.call('GET', '/v1/connections')).body.connections.map(({ name }) => name);
  for (let version = 1; version <= 8; version++) {
    pgfan.save(version === 4 ? 'connections: [' : fileOf(`v${version}`));
    pgfan.child.kill('SIGHUP');
    expect(await names()).toHaveLength(251);
  }
  await eventually(async () =>
    expect(await names()).toEqual(fileOf('v8').connections.map(({ name }) => name)),
  );
  expect((await pgfan.run('select 1', { targets: 't250' })).status).toBe('ok');

  pgfan.child.kill('SIGHUP');
  await names();
  pgfan.child.kill('SIGTERM');
  expect(await pgfan.exited).toMatchObject({ code: 0, signal: null });
});

test('a reload that waits for its file holds up no caller', async () => {
  const pgfan = await serveProcess({ connections: [{ name: 'old', dsn }] });
  rmSync(pgfan.file);
  execFileSync('mkfifo', [pgfan.file]);
  pgfan.child.kill('SIGHUP');
  const fifo = await open(pgfan.file, 'w');
  expect((await pgfan.run('select 1')).target).toBe('old');
  await fifo.writeFile(JSON.stringify({ connections: [{ name: 'new', dsn }] }));
  await fifo.close();
  await eventually(async () => expect((await pgfan.run('select 1')).target).toBe('new'));
});

test('HTTPS takes a renewed certificate, keeps it past a broken one, and lets no silent socket hold up the exit', async () => {
  const certificates = new Certificates();
  onTestFinished(() => certificates.remove());
  const [first, second] = ['first', 'second'].map((name) =>
    certificates.create(name, { altNames: 'IP:127.0.0.1' }),
  );
  const tls = { cert: certificates.write(first.cert), key: certificates.write(first.key) };
  const pgfan = await serveProcess({
    connections: [{ name: 'db', dsn }],
    http: { tls },
    limits: { drainMs: '1h' },
  });
  const trusting = ({ cert }: Identity) =>
    once(get(`${pgfan.url}/healthz`, { ca: cert, agent: false }), 'response').then(
      ([response]) => response.resume().statusCode,
      (error) => error.code,
    );
  const answers = () => Promise.all([first, second].map(trusting));
  expect(await answers()).toEqual([200, 'DEPTH_ZERO_SELF_SIGNED_CERT']);

  copyFileSync(second.certFile, tls.cert);
  expect((await hangUp(pgfan)).cause).toContain('http.tls: cannot use the certificate and its key');
  expect(await answers()).toEqual([200, 'DEPTH_ZERO_SELF_SIGNED_CERT']);
  writeFileSync(tls.key, second.key);
  expect((await hangUp(pgfan)).msg).toBe('settings reloaded');

  const silent = connect(Number(new URL(pgfan.url).port), '127.0.0.1').on('error', () => {});
  await once(silent, 'connect');
  expect(await answers()).toEqual(['DEPTH_ZERO_SELF_SIGNED_CERT', 200]);
  pgfan.child.kill('SIGTERM');
  expect((await pgfan.exited).code).toBe(0);
});

test('SIGHUP gives the listener a renewed certificate, and its clients stay', async () => {
  const certificates = new Certificates();
  onTestFinished(() => certificates.remove());
  const [first, second] = ['first', 'second'].map((name) =>
    certificates.create(name, { altNames: 'IP:127.0.0.1' }),
  );
  const tls = { cert: certificates.write(first.cert), key: certificates.write(first.key) };
  const pgfan = await serveProcess({
    connections: [{ name: 'db', dsn }],
    wire: { port: 0, auth: 'trust', tls },
  });
  const { wirePort } = await eventually(() => {
    const line = pgfan.serviceLog().find(({ url }) => url);
    expect(line).toBeDefined();
    return line;
  });
  const trusting = ({ cert }: Identity) => connectPg(wirePort, { ssl: { ca: cert, host: '127.0.0.1' } });
  const untrusted = { code: 'DEPTH_ZERO_SELF_SIGNED_CERT' };
  const early = await trusting(first);
  await expect(trusting(second)).rejects.toMatchObject(untrusted);

  copyFileSync(second.certFile, tls.cert);
  copyFileSync(second.keyFile, tls.key);
  expect((await hangUp(pgfan)).msg).toBe('settings reloaded');
  await expect(trusting(first)).rejects.toMatchObject(untrusted);
  expect([await valueOf(trusting(second), 'select 1'), await valueOf(early, 'select 2')]).toEqual([1, 2]);
});
