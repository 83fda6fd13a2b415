import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdirSync, readdirSync, statSync } from 'node:fs';
import { createServer, type AddressInfo } from 'node:net';
import { join } from 'node:path';
import { afterEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { freePort } from '../../src/local-postgres/free-port.js';
import { queryOnce, sharedPostgres, startPostgres } from '../support/postgres.js';
import { isListening, scratchFolder } from './leftovers.js';

vi.mock('../../src/local-postgres/free-port.js', { spy: true });

afterEach(() => void vi.unstubAllEnvs());

async function start(options?: Parameters<typeof startPostgres>[0]) {
  const cluster = await startPostgres(options);
  onTestFinished(() => cluster.destroy());
  return cluster;
}

function useNewTempDir() {
  const folder = scratchFolder();
  vi.stubEnv('TMPDIR', folder);
  return folder;
}

describe('a cluster', () => {
  test('takes settings and files, and keeps its port and data over a restart', async () => {
    const label = String.raw`it's a \ # b`;
    const cluster = await start({ settings: { 'test.label': label }, files: { 'server.key': 'secret' } });
    expect(await queryOnce(cluster.dsn(), 'show test.label')).toEqual([{ 'test.label': label }]);
    expect(statSync(join(cluster.dataDir, 'server.key')).mode & 0o777).toBe(0o600);

    await queryOnce(cluster.dsn(), 'create table kept as select 1 as n');
    await cluster.stop();
    expect(await isListening(cluster.port)).toBe(false);
    await cluster.restart();
    expect(await queryOnce(cluster.dsn(), 'table kept')).toEqual([{ n: 1 }]);

    await cluster.destroy();
    expect(await isListening(cluster.port)).toBe(false);
    expect(existsSync(cluster.socketDir)).toBe(false);
  });

  test('with a password is closed to other local users', async () => {
    const cluster = await start({ password: 'p@ss word' });
    expect(await queryOnce(cluster.dsn(), 'show listen_addresses')).toEqual([
      { listen_addresses: '127.0.0.1' },
    ]);
    expect(await queryOnce(cluster.dsn(), 'select distinct auth_method from pg_hba_file_rules')).toEqual([
      { auth_method: 'scram-sha-256' },
    ]);
    expect(statSync(cluster.socketDir).mode & 0o777).toBe(0o700);
  });

  test('starts under a pg_hba.conf that lets nobody in', async () => {
    const cluster = await start({ hba: 'host all all all reject\n' });
    await expect(queryOnce(cluster.dsn(), 'select 1')).rejects.toThrow('pg_hba.conf rejects');
  });

  test('is not upset by a missing locale, PG* variables or a long TMPDIR', async () => {
    const longFolder = join(scratchFolder(), 'a, long name '.repeat(12));
    mkdirSync(longFolder);
    const env = { TMPDIR: longFolder, LC_ALL: 'xx_YY.KOI9', PGDATA: '/nowhere', PGDATESTYLE: 'German' };
    for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);

    const { socketDir, port } = await start();
    const overSocket = `postgres://postgres@/postgres?host=${socketDir}&port=${port}`;
    const sql = "select getdatabaseencoding() as encoding, current_setting('DateStyle') as dates";
    expect(await queryOnce(overSocket, sql)).toEqual([{ encoding: 'UTF8', dates: 'ISO, MDY' }]);
  });

  test('moves on when its port is taken at the last moment', async () => {
    const rival = createServer().listen(0, '127.0.0.1');
    onTestFinished(() => void rival.close());
    await once(rival, 'listening');
    const taken = (rival.address() as AddressInfo).port;
    vi.mocked(freePort).mockResolvedValueOnce(taken);

    const cluster = await start();
    expect(cluster.port).not.toBe(taken);
    expect(await queryOnce(cluster.dsn(), 'select 1 as n')).toEqual([{ n: 1 }]);
  });
});

describe('nothing is left behind', () => {
  test.each([
    ['initdb', { initdbArgs: ['--encoding=KLINGON'] }, /initdb failed:.*KLINGON/s],
    ['the server', { settings: { no_such_setting: '1' } }, /did not start:.*no_such_setting/s],
  ])('when %s fails, with its own words in the error', async (_, options, message) => {
    const folder = useNewTempDir();
    await expect(startPostgres(options)).rejects.toThrow(message);
    expect(readdirSync(folder)).toEqual([]);
  });

  test('when the start is abandoned', async () => {
    const folder = useNewTempDir();
    const interruption = new AbortController();
    const starting = startPostgres({ signal: interruption.signal });
    await vi.waitUntil(() => readdirSync(folder).some((name) => existsSync(join(folder, name, 'data'))), {
      interval: 2,
      timeout: 20_000,
    });
    interruption.abort(new Error('enough'));
    await expect(starting).rejects.toThrow('enough');
    expect(readdirSync(folder)).toEqual([]);
  });

  test('when the process that started it is killed', async () => {
    const folder = useNewTempDir();
    const script = `
      import { Cluster } from './src/local-postgres/cluster.ts';
      console.log(String((await Cluster.start(${JSON.stringify(sharedPostgres())})).port));`;
    const parent = spawn(process.execPath, ['--import=tsx', '--input-type=module', '--eval', script], {
      env: { ...process.env, TSX_DISABLE_CACHE: '1' },
      stdio: ['ignore', 'pipe', 'inherit'],
    });
    onTestFinished(() => void parent.kill());
    const port = Number(await once(parent.stdout, 'data'));
    expect(await isListening(port)).toBe(true);

    parent.kill('SIGKILL');
    await expect.poll(() => readdirSync(folder), { timeout: 20_000 }).toEqual([]);
    expect(await isListening(port)).toBe(false);
  });
});
