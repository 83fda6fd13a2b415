import { getEventListeners } from 'node:events';
import { existsSync, readFileSync } from 'node:fs';
import { setImmediate } from 'node:timers/promises';
import { serialize } from 'pg-protocol';
import { describe, expect, test } from 'vitest';
import { command } from '../../src/connection/command.js';
import { parseConninfo } from '../../src/conninfo/conninfo.js';
import type { FaultProxy } from '../support/fault-proxy.js';
import { createDatabase, sharedPostgres } from '../support/postgres.js';
import { frames, send, waitFor, waitForCancel } from '../support/scripted-backend.js';
import {
  closedPort,
  EMPTY_ENV,
  failureOf,
  open,
  LONG_TIMEOUT,
  proxyTo,
  scripted,
  valueOf,
} from './support.js';

const { host, port, socketDir } = sharedPostgres();
const dsn = `host=${host} port=${port} user=postgres`;

describe('a login', () => {
  test('gives a backend that knows its process and settings', async () => {
    const backend = await open(dsn);
    expect(await valueOf(backend, 'select pg_backend_pid()')).toBe(String(backend.pid));
    expect(backend.parameters.get('application_name')).toBe('pgfan');
    expect(backend.parameters.get('client_encoding')).toBe('UTF8');
  });

  test('works over a Unix socket, where sslmode does not apply', async () => {
    const backend = open(`host=${socketDir} port=${port} user=postgres sslmode=require`);
    expect(await valueOf(backend, 'select inet_client_addr()')).toBeNull();
  });

  test('looks a name up, unless hostaddr gives the address', async () => {
    expect(await valueOf(open(`${dsn} host=localhost`), 'select 1')).toBe('1');
    expect(await valueOf(open(`${dsn} host=db.invalid hostaddr=${host}`), 'select 1')).toBe('1');
  });

  test("sends the DSN's startup parameters and the caller's", async () => {
    const { name } = await createDatabase();
    const env = { ...EMPTY_ENV, PGTZ: 'Asia/Tokyo' };
    const conninfo = parseConninfo(`${dsn} application_name=mine options='-c work_mem=5MB'`, { env });
    const startup = { lock_timeout: '3s', options: '-c search_path=app' };
    const backend = await open({ ...conninfo, database: name }, { startup });
    const names = '{application_name,work_mem,lock_timeout,search_path,TimeZone}';
    const rows = await command(backend, 'select current_setting(unnest($1::text[]))', [names]);
    expect(rows.flat()).toEqual(['mine', '5MB', '3s', 'app', 'Asia/Tokyo']);
    expect(await valueOf(backend, 'select current_database()')).toBe(name);
  });

  test('refuses startup parameters that would not arrive as written', async () => {
    const conninfo = parseConninfo(dsn, { env: EMPTY_ENV });
    const smuggled = await failureOf({ ...conninfo, database: 'postgres\0user\0other' });
    expect(smuggled).toMatchObject({ code: '08001', message: expect.stringMatching(/"database".*NUL/) });
    const long = await failureOf(dsn, { startup: { search_path: 'x'.repeat(10_000) } });
    expect(long.message).toContain('Postgres allows 10000');
  });

  test('hands over its notices', async () => {
    const notices: string[] = [];
    await open(dsn, {
      startup: { application_name: 'a'.repeat(100) },
      onNotice: (bytes, start, end) => notices.push(bytes.toString('utf8', start, end)),
    });
    expect(notices.join()).toContain('will be truncated');
  });

  test("that is refused keeps the server's code and fields", async () => {
    expect(await failureOf(`${dsn} dbname=absent`)).toMatchObject({
      code: '3D000',
      message: 'database "absent" does not exist',
      fields: { severity: 'FATAL' },
    });
  });

  test("ends with the caller's message limit in force", async () => {
    const backend = await open(dsn, { maxMessageBytes: 200_000 });
    expect(await valueOf(backend, "select repeat('x', 150000)")).toHaveLength(150_000);
    await expect(command(backend, "select repeat('x', 250000)")).rejects.toMatchObject({ code: '54000' });
  });
});

describe('a server that cannot be reached', () => {
  test('is named, with the cause', async () => {
    const closed = await closedPort();
    const error = await failureOf(`${dsn} port=${closed}`);
    expect(error.code).toBe('08001');
    expect(error.message).toMatch(new RegExp(`^could not connect to ${host}:${closed}: .*ECONNREFUSED`));
  });

  test('is named by its socket', async () => {
    const missing = await failureOf(`host=${socketDir} port=1 user=postgres`);
    expect(missing.message).toContain(`socket ${socketDir}/.s.PGSQL.1: connect ENOENT`);
    const long = await failureOf(`host=${socketDir}/${'d'.repeat(100)} user=postgres`);
    expect(long.message).toContain('path is longer than');
  });

  test.each([
    ['prefer', 'asking for TLS'],
    ['disable', 'logging in'],
  ])('times out under sslmode=%s, says where, and leaves no socket', async (mode, stage) => {
    const proxy = await proxyTo({ host, port });
    proxy.stall();
    const error = await failureOf(`${proxy.dsn()}?sslmode=${mode}`, { timeoutMs: 500 });
    expect(error).toMatchObject({ code: '08001', message: expect.stringContaining(`500 ms while ${stage}`) });
    await expect.poll(() => [proxy.totalConnections, proxy.openConnections], LONG_TIMEOUT).toEqual([1, 0]);
  });

  test("gets the DSN's connect_timeout rather than the caller's", async () => {
    const server = await scripted([], { login: [] });
    const error = await failureOf(`${server.dsn}?connect_timeout=1`, { timeoutMs: 1 });
    expect(error.message).toContain('timed out after 1000 ms');
  });

  test('may be given longer than a timer can count', async () => {
    expect(await valueOf(open(`${dsn} connect_timeout=2000000000`), 'select 1')).toBe('1');
  });

  test('fails with 08001 when cut at any byte of the login', async () => {
    const proxy = await proxyTo(await scripted());
    await open(proxy.dsn());
    const loginBytes = proxy.bytes.toClient;
    expect(loginBytes).toBeGreaterThan(100);
    for (let passed = 0; passed < loginBytes; passed++) {
      proxy.cutAfter(passed, 'toClient');
      expect((await failureOf(proxy.dsn())).code, `after ${passed} bytes`).toBe('08001');
    }
    expect(proxy.openConnections).toBe(1);
  });
});

describe('an abort', () => {
  const reason = new Error('the caller left');

  test('before the call opens nothing', async () => {
    const proxy = await proxyTo({ host, port });
    expect(await failureOf(proxy.dsn(), { signal: AbortSignal.abort(reason) })).toBe(reason);
    await open(proxy.dsn());
    expect(proxy.totalConnections).toBe(1);
  });

  test('during a frozen login rejects with its reason, and tries no other host', async () => {
    const frozen = await scripted([], { login: [] });
    const controller = new AbortController();
    const failure = failureOf(`user=postgres host=${frozen.host},${host} port=${frozen.port},${port}`, {
      signal: controller.signal,
      timeoutMs: 600_000,
    });
    await expect.poll(() => frozen.peers.length, LONG_TIMEOUT).toBe(1);
    controller.abort(reason);
    expect(await failure).toBe(reason);
    await expect.poll(() => frozen.openConnections, LONG_TIMEOUT).toBe(0);
  });

  test('at any turn of the event loop leaves no socket', async () => {
    const server = await scripted([], { login: [] });
    for (let turns = 0; turns < 12; turns++) {
      const controller = new AbortController();
      const failure = failureOf(`${server.dsn}?host=localhost`, { signal: controller.signal });
      for (let turn = 0; turn < turns; turn++) await setImmediate();
      controller.abort(reason);
      expect(await failure).toBe(reason);
    }
    await expect.poll(() => server.openConnections, LONG_TIMEOUT).toBe(0);
  });

  test('after the login does nothing', async () => {
    const controller = new AbortController();
    const backend = await open(dsn, { signal: controller.signal });
    expect(getEventListeners(controller.signal, 'abort')).toEqual([]);
    controller.abort();
    expect(await valueOf(backend, 'select 1')).toBe('1');
  });
});

describe('a CancelRequest', () => {
  test.each([host, socketDir])('interrupts a statement through %s', async (where) => {
    const [backend, observer] = await Promise.all([open(`${dsn} host=${where}`), open(dsn)]);
    const outcome = command(backend, 'select pg_sleep(60)').catch((error) => error.code);
    const waitEvent = `select wait_event from pg_stat_activity where pid = ${backend.pid}`;
    await expect.poll(() => valueOf(observer, waitEvent), LONG_TIMEOUT).toBe('PgSleep');
    await backend.cancel(20_000);
    expect(await outcome).toBe('57014');
    expect(await valueOf(backend, 'select 1')).toBe('1');
  });

  test('goes to the host that was connected, not to the first', async () => {
    const canceled = send(frames.error('57014', 'canceled'), frames.readyForQuery());
    const server = await scripted([waitFor('Q'), waitForCancel, canceled]);
    const backend = await open(
      `user=u host=${host},${server.host} port=${await closedPort()},${server.port}`,
    );
    const outcome = command(backend, 'select').catch((error) => error.code);
    await backend.cancel(20_000);
    expect(await outcome).toBe('57014');
    expect(server.cancelRequests).toEqual([{ pid: 1000, secretKey: 7000, encrypted: false }]);
  });

  test('that the server does not take rejects, and leaves no socket', async () => {
    const server = await scripted();
    const proxy = await proxyTo(server);
    const backend = await open(proxy.dsn());
    proxy.swallowCancels();
    await expect(backend.cancel(500)).rejects.toThrow('timed out after 500 ms');
    await expect.poll(() => [proxy.cancelRequests, proxy.openConnections], LONG_TIMEOUT).toEqual([1, 1]);
    expect(server.cancelRequests).toEqual([]);
    proxy.releaseCancels();
    await expect.poll(() => server.cancelRequests.length, LONG_TIMEOUT).toBe(1);
  });

  test('that is delayed resolves only once the server has it', async () => {
    const server = await scripted();
    const proxy = await proxyTo(server);
    const backend = await open(proxy.dsn());
    proxy.delayCancels(100);
    await backend.cancel(20_000);
    expect(server.cancelRequests).toHaveLength(1);
  });
});

describe('a backend behind a bad network', () => {
  test('gets its answer after a stall', async () => {
    const proxy = await proxyTo({ host, port });
    const [backend, observer] = await Promise.all([open(proxy.dsn()), open(dsn)]);
    const before = proxy.bytes.toClient;
    proxy.stall('toClient');
    const answer = valueOf(backend, "select repeat('x', 3000000)");
    const query = `select query from pg_stat_activity where pid = ${backend.pid}`;
    await expect.poll(() => valueOf(observer, query), LONG_TIMEOUT).toContain('repeat');
    expect(proxy.bytes.toClient).toBe(before);
    proxy.resume();
    expect(await answer).toHaveLength(3_000_000);
  });

  test.each<[string, (proxy: FaultProxy) => void]>([
    ['a close', (proxy) => proxy.cut()],
    ['a reset', (proxy) => proxy.cut({ reset: true })],
    ['a cut inside the request', (proxy) => proxy.cutAfter(7, 'toServer')],
    ['a cut inside the answer', (proxy) => proxy.cutAfter(7, 'toClient')],
  ])('is lost to %s', async (_name, fault) => {
    const proxy = await proxyTo({ host, port });
    const backend = await open(proxy.dsn());
    fault(proxy);
    await expect(command(backend, 'select 1')).rejects.toMatchObject({ code: '08006' });
    await backend.gone;
    expect(proxy.openConnections).toBe(0);
  });
});

describe('the shared read buffer', () => {
  test('keeps the answers of simultaneous backends apart', async () => {
    const letters = [...'abcdef'];
    const answers = letters.map(async (letter) =>
      command(await open(dsn), `select repeat('${letter}', 30011) from generate_series(1, 50)`),
    );
    for (const [index, rows] of (await Promise.all(answers)).entries()) {
      expect(rows).toHaveLength(50);
      expect(new Set(rows.flat())).toEqual(new Set([letters[index]!.repeat(30_011)]));
    }
  });

  test('is not read into while paused, so that the server waits', async () => {
    const [backend, observer] = await Promise.all([open(dsn), open(dsn)]);
    let rows = 0;
    const finished = new Promise<void>((ready, lost) => {
      const row = () => void (++rows === 1 && backend.pause());
      const sql = "select repeat('x', 10000) from generate_series(1, 5000)";
      backend.send(serialize.query(sql), { row, oversizedRow() {}, message() {}, ready, lost });
    });
    const waitEvent = `select wait_event from pg_stat_activity where pid = ${backend.pid}`;
    await expect.poll(() => rows, LONG_TIMEOUT).toBeGreaterThan(0);
    backend.resume();
    backend.pause();
    await expect.poll(() => valueOf(observer, waitEvent), LONG_TIMEOUT).toBe('ClientWrite');
    expect(rows).toBeLessThanOrEqual(7);
    backend.resume();
    await finished;
    expect(rows).toBe(5000);
  });
});

describe.runIf(existsSync('/proc/net/tcp'))('keepalive', () => {
  const Timer = { none: '00', keepalive: '02' };
  const hex = (port: number) => port.toString(16).toUpperCase().padStart(4, '0');

  test.each([
    ['is on by default', '', Timer.keepalive],
    ['is off with keepalives=0', 'keepalives=0', Timer.none],
  ])('%s', async (_name, setting, timer) => {
    const ownPort = Number(await valueOf(open(`${dsn} ${setting}`), 'select inet_client_port()'));
    // The columns: both addresses, the state (01 is established), the queues, and the timer that is running.
    const line = new RegExp(`:${hex(ownPort)} \\w+:${hex(port)} 01 \\S+ (\\w+):`);
    await expect.poll(() => line.exec(readFileSync('/proc/net/tcp', 'utf8'))?.[1], LONG_TIMEOUT).toBe(timer);
  });
});
