import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { createDatabase, sharedPostgres, startPostgres, type Cluster } from '../support/postgres.js';
import { frames, send } from '../support/scripted-backend.js';
import { closedPort, failureOf, open, LONG_TIMEOUT, proxyTo, scripted, valueOf } from './support.js';

const primary = sharedPostgres();
let standby: Cluster;

beforeAll(async () => {
  standby = await startPostgres({ files: { 'standby.signal': '' } });
});
afterAll(() => standby?.destroy());

function dsnOf(servers: { port: number }[], settings = '') {
  const ports = servers.map(({ port }) => port);
  return `user=postgres host=${ports.map(() => '127.0.0.1')} port=${ports} ${settings}`;
}

const portReached = async (...args: Parameters<typeof open>) =>
  Number(await valueOf(open(...args), 'show port'));

const refusing = (code: string) => scripted([], { login: [send(frames.error(code, 'not now', 'FATAL'))] });

describe('target_session_attrs', () => {
  test.each([
    ['read-write', 'primary'],
    ['primary', 'primary'],
    ['read-only', 'standby'],
    ['standby', 'standby'],
    ['prefer-standby', 'standby'],
  ])('%s finds the %s in either place', async (wanted, found) => {
    const { port } = found === 'primary' ? primary : standby;
    expect(await portReached(dsnOf([primary, standby], `target_session_attrs=${wanted}`))).toBe(port);
    expect(await portReached(dsnOf([standby, primary], `target_session_attrs=${wanted}`))).toBe(port);
  });

  test('any takes the first, and prefer-standby settles for a primary', async () => {
    expect(await portReached(dsnOf([standby, primary], 'target_session_attrs=any'))).toBe(standby.port);
    expect(await portReached(dsnOf([primary], 'target_session_attrs=prefer-standby'))).toBe(primary.port);
  });

  test('tells a read-only default from a standby, and closes what it turns down', async () => {
    const database = await createDatabase();
    await database.query(`alter database ${database.name} set default_transaction_read_only = on`);
    const proxy = await proxyTo(primary);
    const wanting = (kind: string) => dsnOf([proxy], `dbname=${database.name} target_session_attrs=${kind}`);
    expect((await failureOf(wanting('read-write'))).message).toContain('the session is read-only');
    expect((await failureOf(wanting('standby'))).message).toContain('the server is not a standby');
    await expect.poll(() => proxy.openConnections, LONG_TIMEOUT).toBe(0);
    expect(await portReached(wanting('read-only'))).toBe(primary.port);
    expect(await portReached(wanting('primary'))).toBe(primary.port);
  });
});

describe('several hosts', () => {
  test('are passed over when down, frozen or starting up, each with its own deadline', async () => {
    const down = { port: await closedPort() };
    const servers = [down, await scripted([], { login: [] }), await refusing('57P03'), primary];
    expect(await portReached(dsnOf(servers), { timeoutMs: 3000 })).toBe(primary.port);
  });

  test('are not tried after a refused login', async () => {
    expect((await failureOf(dsnOf([await refusing('28P01'), primary]))).code).toBe('28P01');
  });

  test('are each named when all fail', async () => {
    const [down, starting] = [{ port: await closedPort() }, await refusing('57P03')];
    const error = await failureOf(dsnOf([down, starting, standby], 'target_session_attrs=primary'));
    expect(error.code).toBe('08001');
    expect(error.message.split('; nor to ')).toEqual([
      expect.stringContaining(`127.0.0.1:${down.port}: connect ECONNREFUSED`),
      `127.0.0.1:${starting.port}: not now`,
      `127.0.0.1:${standby.port}: the server is a standby, and target_session_attrs is primary`,
    ]);
    expect((await failureOf(dsnOf([starting]))).code).toBe('57P03');
  });

  test('share the logins only with load_balance_hosts=random', async () => {
    const servers = [await scripted(), await scripted()];
    const logIn = (settings: string) =>
      Promise.all(Array.from({ length: 40 }, () => open(dsnOf(servers, settings))));
    await logIn('');
    expect(servers.map(({ peers }) => peers.length)).toEqual([40, 0]);
    await logIn('load_balance_hosts=random');
    expect(servers[0]!.peers.length).toBeGreaterThan(40);
    expect(servers[1]!.peers.length).toBeGreaterThan(0);
  });
});
