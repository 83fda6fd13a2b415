import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readdirSync } from 'node:fs';
import { createServer, type AddressInfo } from 'node:net';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { isListening, portOf, scratchFolder } from '../local-postgres/leftovers.js';
import { apiAt } from '../support/api.js';
import { jobsOf } from '../support/jobs.js';
import { queryOnce } from '../support/postgres.js';
import { runPgfan } from '../support/process.js';

const LONG_WAIT = { timeout: 25_000, interval: 5 };

/** Runs the built command in a process group of its own, as a terminal would, with a private TMPDIR. */
function startDemo({ port = 0, env = {} } = {}) {
  const tempDir = scratchFolder();
  const child = spawn(process.execPath, ['dist/src/cli/main.js', 'demo', '--port', String(port)], {
    env: { ...process.env, ...env, TMPDIR: tempDir },
    detached: true,
  });
  const output = { stdout: '', stderr: '' };
  child.stdout.on('data', (bytes) => (output.stdout += bytes));
  child.stderr.on('data', (bytes) => (output.stderr += bytes));
  const exitCode = once(child, 'close').then(([code]) => code);
  onTestFinished(async () => {
    child.kill();
    await exitCode;
  });

  return {
    output,
    exitCode,
    leftovers: () => readdirSync(tempDir),
    dataDir: () => join(tempDir, readdirSync(tempDir)[0] ?? 'none', 'data'),
    send: (signal: string) => process.kill(-child.pid!, signal),
    ready: () => vi.waitFor(() => expect(output.stdout, output.stderr).toContain('Ctrl-C'), LONG_WAIT),
  };
}

/** Sends what the curl line on the screen sends, with any of its fields replaced. */
async function followCurlLine(screen: string, changes = {}) {
  const [, url, body] = /curl -s (\S+) -d '([^']+)'/.exec(screen)!;
  const response = await fetch(url, {
    method: 'POST',
    body: JSON.stringify({ ...JSON.parse(body), ...changes }),
  });
  return response.json();
}

test('shows a fan-out that its curl line repeats, and cleans up on Ctrl-C', async () => {
  // Settings meant for other servers and services must not reach the demo.
  const demo = startDemo({ env: { PGSSLMODE: 'require', PGPORT: '1', PGFAN_NOTICES_WORKERS: 'many' } });
  await demo.ready();
  const screen = demo.output.stdout;
  expect(screen.split('\n').filter((line) => line.length > 80)).toEqual([]);

  const { status, results } = await followCurlLine(screen);
  expect(status).toBe('ok');
  expect(results.map((result) => result.target)).toEqual(['eu1', 'eu2', 'us1', 'us2']);
  for (const { target, rows, notices } of results) {
    expect(screen).toMatch(new RegExp(`${target} +ok +${rows[0].join(' +')}\n`));
    expect(notices).toHaveLength(2);
    expect(screen).toContain(`NOTICE: ${notices[1].message}`);
    await vi.waitUntil(() => demo.output.stdout.includes(`"msg":"${notices[1].message}"`), LONG_WAIT);
  }

  const [, folder, url] = /migrate up (\S+) \\\n +--url (\S+)/.exec(screen)!;
  const migrated = await runPgfan(['migrate', 'up', folder, '--url', url]);
  expect(migrated).toMatchObject({ code: 0, stderr: expect.stringContaining('4 targets: 4 migrated') });

  const jobs = jobsOf(apiAt(url));
  expect(await jobs.results(await jobs.submit({ sql: 'select 1' }))).toMatchObject(
    Array(4).fill({ status: 'ok' }),
  );
  const { jobs: history } = (await apiAt(url).call('GET', '/v1/jobs')).body;
  const { id: forecast } = history.find(({ label }) => label === 'forecast');
  const failed = (await jobs.results(forecast)).filter(({ status }) => status !== 'ok');
  expect(failed).toMatchObject([{ target: 'us2', error: { code: 'P0001' } }]);
  const page = await fetch(/http\S+\/console/.exec(screen)![0]);
  expect([page.status, page.headers.get('content-type')]).toEqual([
    200,
    expect.stringContaining('text/html'),
  ]);

  const psqlLines = [...screen.matchAll(/psql -h (\S+) -p (\d+) -U (\w+) (\w+)(?: -c '(.*)')?/g)];
  const [ofGroup, ofOne, pools] = await Promise.all(
    psqlLines.map(([, host, port, user, database, sql = 'select current_database() as name']) =>
      queryOnce(`postgres://${user}@${host}:${port}/${database}`, sql),
    ),
  );
  expect(ofGroup).toContainEqual({ count: '1840', pgfan_target: 'eu1' });
  expect([ofOne, pools[0].database]).toEqual([[{ name: 'eu1' }], 'eu1']);
  expect((await fetch(`${url}/readyz?journal=true`)).status).toBe(200);

  expect((await followCurlLine(screen, { atomic: true })).atomic).toEqual({
    outcome: 'committed',
    pending: [],
  });

  const postgresPort = portOf(demo.dataDir());
  demo.send('SIGINT');
  expect(await demo.exitCode).toBe(0);
  expect(demo.output.stderr).toBe('');
  expect(demo.leftovers()).toEqual([]);
  expect(await isListening(postgresPort)).toBe(false);
});

test('gives other local users no superuser, directly or through the service', async () => {
  const demo = startDemo();
  await demo.ready();

  const guess = `postgres://postgres:postgres@127.0.0.1:${portOf(demo.dataDir())}/postgres`;
  await expect(queryOnce(guess, 'select 1')).rejects.toThrow('password authentication failed');
  const { results } = await followCurlLine(demo.output.stdout, { sql: 'show is_superuser' });
  expect(results.map((result) => result.rows)).toEqual(Array(4).fill([['off']]));
});

test.each([
  ['SIGINT', 'initdb runs', ''],
  ['SIGTERM', 'the server starts', 'postmaster.opts'],
  ['SIGHUP', 'the shards are made', 'base/16385'],
])('cleans up on %s while %s', async (signal, _, sign) => {
  const demo = startDemo();
  await vi.waitUntil(() => existsSync(join(demo.dataDir(), sign)), LONG_WAIT);
  demo.send(signal);
  expect(await demo.exitCode).toBe(0);
  expect(demo.output.stderr).toBe('');
  expect(demo.leftovers()).toEqual([]);
});

test('answers a busy port with one line that names --port', async () => {
  const rival = createServer().listen(0, '127.0.0.1');
  onTestFinished(() => void rival.close());
  await once(rival, 'listening');
  const { port } = rival.address() as AddressInfo;

  const demo = startDemo({ port });
  expect(await demo.exitCode).toBeGreaterThan(0);
  expect(demo.output.stderr).toMatch(new RegExp(`^.*${port}.*in use.*--port.*\n$`));
  expect(demo.leftovers()).toEqual([]);
});
