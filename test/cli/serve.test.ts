import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { callerAt, token } from '../http/tokens.js';
import { apiAt } from '../support/api.js';
import { gatesIn } from '../support/jobs.js';
import { createDatabase } from '../support/postgres.js';
import { runPgfan, serveProcess, spawnPgfan, tempFolder } from '../support/process.js';
import { activeQueries, eventually, jsonLines } from '../support/service.js';

test('NAME=DSN arguments are enough; notices go to stdout and the service log to stderr', async () => {
  const { dsn } = await createDatabase();
  const { child, output, exited } = spawnPgfan(['serve', `one=${dsn}`], {
    env: { ...process.env, PGFAN_HTTP_PORT: '0' },
  });
  const { url } = await eventually(() => JSON.parse(output.stderr));
  const { id } = await apiAt(url).query({ sql: `do $$ begin raise notice 'hello'; end $$` });
  child.kill('SIGTERM');
  const { code, stdout, stderr } = await exited;
  expect(code).toBe(0);
  expect(jsonLines(stdout)).toEqual([
    {
      level: 30,
      time: expect.any(Number),
      target: 'one',
      queryId: id,
      severity: 'NOTICE',
      code: '00000',
      msg: 'hello',
    },
  ]);
  expect(jsonLines(stderr).at(-1).msg).toBe('stopped');
});

test('SIGTERM refuses new work, lets running work finish, and cancels what outlasts the drain', async () => {
  const db = await createDatabase();
  const { child, run, call, exited, output } = await serveProcess({
    connections: [{ name: 'db', dsn: db.dsn }],
    limits: { drainMs: '3s' },
  });
  const gate = await gatesIn(db);
  const [short, long] = [run(gate.sql()), run('select pg_sleep(60)')];
  await eventually(async () => expect(await activeQueries(db)).toHaveLength(2));
  child.kill('SIGTERM');
  await eventually(() => expect(output.stderr).toContain('draining'));

  const refused = await call('POST', '/v1/query', { targets: 'db', sql: '' });
  expect(refused).toMatchObject({
    status: 503,
    headers: { 'retry-after': '1' },
    body: { code: 'shutting_down' },
  });
  expect([(await call('GET', '/readyz')).status, (await call('GET', '/healthz')).status]).toEqual([503, 200]);
  await gate.open();
  expect([(await short).status, (await long).status, (await exited).code]).toEqual(['ok', 'canceled', 0]);
  expect(await activeQueries(db)).toEqual([]);
});

test('a bad file, DSN, flag or port gets a message and exit status 2', async () => {
  const file = join(tempFolder(), 'pgfan.yaml');
  writeFileSync(
    file,
    'connections:\n  - name: a\n    dsn: postgres://app:hunter2@db/app?sslmode=maybe\n    grups: [x]\n',
  );
  const { url } = await serveProcess({ connections: [{ name: 'a', dsn: 'host=127.0.0.1' }] });
  const calls: [string[], RegExp][] = [
    [['--config', file], /:4.*grups.*groups/],
    [['--config', file], /:3.*sslmode/],
    [['--config', `${file}.missing`], /no such file/],
    [['--prot', '1'], /--port/],
    [[], /connection/],
    [['a=host=127.0.0.1', '--port', new URL(url).port], /port is in use/],
  ];
  for (const [args, message] of calls) {
    const { code, stderr } = await runPgfan(['serve', ...args]);
    expect([code, stderr]).toEqual([2, expect.stringMatching(message)]);
    expect(stderr).not.toMatch(/hunter2|\n\s+at /);
  }
});

test('a second signal ends the drain', async () => {
  const db = await createDatabase();
  const { child, run, exited, output } = await serveProcess({
    connections: [{ name: 'db', dsn: db.dsn }],
    limits: { drainMs: '1h' },
  });
  const running = run('select pg_sleep(60)');
  await eventually(async () => expect(await activeQueries(db)).toHaveLength(1));
  child.kill('SIGTERM');
  await eventually(() => expect(output.stderr).toContain('draining'));
  child.kill('SIGINT');
  expect([(await running).status, (await exited).code]).toEqual(['canceled', 0]);
});

test('with a stuck sink, and stdout and stderr unread, answers keep coming and SIGTERM still exits 0', async () => {
  const path = join(tempFolder(), 'fifo');
  execFileSync('mkfifo', [path]);
  const { child, run, metric } = await serveProcess({
    connections: [{ name: 'db', dsn: (await createDatabase()).dsn }],
    notices: { bufferBytes: '1MB', sinks: [{ type: 'stdout' }, { type: 'file', path }] },
  });
  child.stdout!.pause();
  child.stderr!.pause();
  const sql = `do $$ begin raise notice '%', repeat('x', 4000); end $$`;
  // Each audit line holds the label, whose characters take six bytes there.
  const label = '\u0001'.repeat(1000);
  while (
    (await metric('pgfan_log_dropped_total')) === 0 ||
    (await metric('pgfan_notices_dropped_total', 'stdout')) === 0
  ) {
    for (let count = 0; count < 50; count++) expect((await run(sql, { label })).status).toBe('ok');
  }
  expect(await metric('pgfan_notices_written_total', '"file"')).toBe(0);

  const signaledAt = performance.now();
  child.kill('SIGTERM');
  expect(await once(child, 'exit')).toEqual([0, null]);
  // The flush takes 5 s. The rest is room for a busy machine, and is still far below drainMs.
  expect(performance.now() - signaledAt).toBeLessThan(12_000);
}, 60_000);

test('each fan-out and each change of a connection leaves one audit line, with no value or secret', async () => {
  const { dsn } = await createDatabase();
  const { url, child, exited } = await serveProcess({
    connections: ['a', 'b'].map((name) => ({ name, dsn: dsn.replace('@', ':hunter2@') })),
    auth: { tokens: [token('ann', 'admin')] },
    log: { level: 'debug' },
  });
  const { query, call } = callerAt(url, 'ann');
  const { id } = await query({
    sql: `select $1::int, 'hunter2'`,
    params: ['hunter2'],
    perTarget: { a: { params: [1] } },
    targets: '*',
    settings: { 'app.key': 'hunter2' },
    label: 'two\nlines',
  });
  await call('PUT', '/v1/connections/c', { dsn: dsn.replace('@', ':hunter2@') });
  await call('PATCH', '/v1/connections/c', { notices: { log: 'off' } });
  await call('DELETE', '/v1/connections/c');
  const job = (await call('POST', '/v1/jobs', { targets: 'a', sql: '', dryRun: true })).body;
  const { text: metrics } = await call('GET', '/metrics');
  child.kill('SIGTERM');

  const { stderr } = await exited;
  expect(jsonLines(stderr).filter(({ audit }) => audit)).toMatchObject([
    {
      audit: 'query',
      queryId: id,
      caller: 'ann',
      label: 'two\nlines',
      status: 'partial',
      counts: { ok: 1, error: 1 },
      targets: { ok: ['a'], error: ['b'] },
    },
    { audit: 'connection', caller: 'ann', connection: 'c', msg: 'connection added' },
    { audit: 'connection', caller: 'ann', connection: 'c', notices: { log: 'off' } },
    { audit: 'connection', caller: 'ann', connection: 'c', msg: 'connection dropped' },
    { audit: 'job', queryId: job.id, caller: 'ann', dryRun: true, status: 'ok' },
  ]);
  expect(stderr + metrics).not.toMatch(/hunter2|secret-of/);
});

test("each backlog above the kernel's somaxconn gets a warning", async ({ skip }) => {
  const file = '/proc/sys/net/core/somaxconn';
  skip(!existsSync(file), `there is no ${file}`);
  const somaxconn = Number(readFileSync(file, 'utf8'));
  skip(somaxconn >= 65_535, 'no backlog may be set above this somaxconn');
  const backlog = somaxconn + 1;
  const { serviceLog } = await serveProcess({
    connections: [{ name: 'db', dsn: (await createDatabase()).dsn }],
    http: { backlog },
    wire: { port: 0, auth: 'trust', backlog },
  });
  await eventually(() =>
    expect(serviceLog().filter(({ msg }) => msg.includes('net.core.somaxconn'))).toMatchObject([
      { level: 40, setting: 'http.backlog', backlog, somaxconn },
      { level: 40, setting: 'wire.backlog', backlog, somaxconn },
    ]),
  );
});

test("pgfan_listen_overflows_total is the kernel's ListenOverflows", async ({ skip }) => {
  const file = '/proc/net/netstat';
  skip(!existsSync(file), `there is no ${file}`);
  const overflows = () => {
    const [names, values] = readFileSync(file, 'utf8').match(/^TcpExt:.*/gm)!;
    return Number(values!.split(' ')[names.split(' ').indexOf('ListenOverflows')]);
  };
  const { metric } = await serveProcess({ connections: [{ name: 'db', dsn: (await createDatabase()).dsn }] });
  const before = overflows();
  const reported = await metric('pgfan_listen_overflows_total');
  expect(reported).toBeGreaterThanOrEqual(before);
  expect(reported).toBeLessThanOrEqual(overflows());
});

test('an empty PGFAN_CONFIG counts as not given', async () => {
  const { dsn } = await createDatabase();
  const { output } = spawnPgfan(['serve', `one=${dsn}`, '--port', '0'], {
    env: { ...process.env, PGFAN_CONFIG: '' },
  });
  const { url } = await eventually(() => JSON.parse(output.stderr));
  expect((await apiAt(url).query({ sql: 'select' })).status).toBe('ok');
});
