import { once } from 'node:events';
import { createServer, type AddressInfo, type Socket } from 'node:net';
import { afterAll, expect, onTestFinished, test, vi } from 'vitest';
import { Certificates } from '../support/certificates.js';
import { createDatabase, queryOnce, startPostgres } from '../support/postgres.js';
import { eventually, serve } from '../support/service.js';
import { frame, send, WireClient } from '../support/wire-client.js';
import { connectPg, loginCounts, valueOf } from './login-support.js';

const hba = `local all all trust
host all postgres 127.0.0.1/32 trust
host open all 127.0.0.1/32 trust
host all all 127.0.0.1/32 scram-sha-256
`;
const cluster = await startPostgres({ hba, settings: { password_encryption: 'scram-sha-256' } });
afterAll(() => cluster.destroy());
const admin = (sql: string) => queryOnce(cluster.dsn(), sql);
for (const name of ['db', 'second', 'open']) await admin(`create database ${name}`);
for (const name of ['ann', 'bob', 'rotated', 'revoked'])
  await admin(`create role ${name} login password '${name}-pw'`);

const connections = ['db', 'second', 'open'].map((name) => ({
  name,
  dsn: cluster.dsn(name),
  groups: name === 'open' ? ['mixed'] : ['mixed', 'closed'],
}));

async function listen(wire: object = {}, document: object = {}) {
  const served = await serve({ connections, wire: { port: 0, auth: 'passthrough', ...wire }, ...document });
  const port = served.service.wirePort!;
  const as = (user: string, database = 'db', password = `${user}-pw`) =>
    connectPg(port, { user, database, password });
  return { ...served, port, as };
}

const WRONG = { code: '28P01' };
const PID = 'select pg_backend_pid()';

test('each user runs as itself in its own pool, which a wrong password does not reach', async () => {
  const { as } = await listen({ recheckMs: '1h' });
  const [ann, bob] = [await as('ann'), await as('bob')];
  expect([await valueOf(ann, 'select session_user'), await valueOf(bob, 'select session_user')]).toEqual([
    'ann',
    'bob',
  ]);
  expect(await valueOf(as('ann'), PID)).toBe(await valueOf(ann, PID));
  for (const database of ['db', 'closed'])
    await expect(as('ann', database, 'bob-pw')).rejects.toMatchObject(WRONG);
  const { rows } = await (await as('bob', 'closed')).query('select session_user');
  expect(rows.map((row) => row.session_user)).toEqual(['bob', 'bob']);
});

test('a login over TLS runs as its user, and still needs the password', async () => {
  const certificates = new Certificates();
  onTestFinished(() => certificates.remove());
  const { certFile, keyFile, cert } = certificates.create('pgfan', { altNames: 'IP:127.0.0.1' });
  const { as, port } = await listen({ tls: { cert: certFile, key: keyFile }, requireTls: true });
  const overTls = (password: string) =>
    connectPg(port, { user: 'ann', password, ssl: { ca: cert, host: '127.0.0.1' } });
  expect(await valueOf(overTls('ann-pw'), 'select session_user')).toBe('ann');
  await expect(overTls('bob-pw')).rejects.toMatchObject(WRONG);
  await expect(as('ann')).rejects.toThrow('takes only TLS');
});

test('a rotated password works at once, for clients already there too, and ends the old one', async () => {
  const { as } = await listen({ recheckMs: '1h' });
  const early = await as('rotated');
  await admin(`alter role rotated password 'new'`);
  const late = await as('rotated', 'db', 'new');
  await expect(as('rotated')).rejects.toMatchObject(WRONG);
  await late.query('begin');
  expect(await valueOf(early, PID)).not.toBe(await valueOf(late, PID));
});

test('after recheckMs, an idle backend lets in no one whom the server would refuse', async () => {
  const { as } = await listen({ recheckMs: 0 });
  await valueOf(as('revoked'), PID);
  await admin('alter role revoked nologin');
  await expect(as('revoked')).rejects.toMatchObject({ code: '28000' });
});

test("one database's acceptance does not count for another on the same server", async () => {
  const { as } = await listen({ recheckMs: '1h' });
  await valueOf(as('ann', 'second'), PID);
  await admin(`alter role ann password 'changed'; revoke connect on database second from public`);
  onTestFinished(
    async () =>
      void (await admin(`alter role ann password 'ann-pw'; grant connect on database second to public`)),
  );
  await as('ann', 'db', 'changed');
  await expect(as('ann', 'second', 'changed')).rejects.toMatchObject({ code: '42501' });
  await expect((await as('ann', 'closed', 'changed')).query('select 1')).rejects.toThrow(
    /^second: permission denied/,
  );
});

test('a server that asks for no password lets no one in, alone or in a group', async () => {
  const { as } = await listen({ recheckMs: '1h' });
  await expect(as('postgres', 'db', 'anything')).rejects.toThrow('could not check this password');
  await expect((await as('ann', 'mixed')).query('select 1')).rejects.toThrow(
    /^open: .*asks for no authentication/,
  );
  await expect(as('ann', 'open')).rejects.toThrow('could not check this password');
});

test('a group over two servers needs each to accept the password', async () => {
  const trusting = { name: 'far', dsn: (await createDatabase()).dsn, groups: ['closed'] };
  const { as } = await listen({}, { connections: [...connections, trusting] });
  await expect((await as('ann', 'closed')).query('select 1')).rejects.toThrow(/^far: /);
});

test('without a password, a client learns of no user, database or address; the log has the cause', async () => {
  const { as, service } = await listen({ users: [{ name: 'ann', targets: ['db', 'open'] }] });
  const warn = vi.spyOn(service.gateway.log, 'warn');
  for (const [user, database] of [
    ['ann', 'db'],
    ['ann', 'missing'],
    ['ann', 'second'],
    ['bob', 'db'],
  ] as const) {
    await expect(as(user, database, 'hunter2')).rejects.toMatchObject({
      ...WRONG,
      message: `password authentication failed for user "${user}"`,
    });
  }
  await expect(as('ann', 'open', 'hunter2')).rejects.not.toThrow(String(cluster.port));
  await expect(as('ann', 'second')).rejects.toMatchObject(WRONG);
  await expect(as('bob')).rejects.toMatchObject(WRONG);
  expect(JSON.stringify(warn.mock.calls)).toMatch(/missing.*does not exist/);
  expect(JSON.stringify(warn.mock.calls)).not.toMatch(/hunter2|-pw/);
});

test("wrong passwords close no other user's backend when the server's budget is full", async () => {
  const servers = [{ host: cluster.host, port: cluster.port, maxConnections: 1 }];
  const { as } = await listen({}, { servers });
  const bob = await as('bob');
  const pid = await valueOf(bob, PID);
  await expect(as('ann', 'db', 'wrong')).rejects.toMatchObject(WRONG);
  expect(await valueOf(bob, PID)).toBe(pid);
});

test("one user's hanging checks are few, hold up no other user, and go with their clients", async () => {
  const asked: string[] = [];
  const sockets: Socket[] = [];
  const silent = createServer((socket) => {
    sockets.push(socket.on('error', () => {}));
    socket.once('data', (bytes) => asked.push(/user\0(\w+)/.exec(String(bytes))![1]!));
  });
  await once(silent.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void (silent.close(), sockets.forEach((socket) => socket.destroy())));
  const dsn = `postgres://x@127.0.0.1:${(silent.address() as AddressInfo).port}/db?sslmode=disable&connect_timeout=60`;
  const served = await listen({ loginTimeoutMs: '1min' }, { connections: [{ name: 'db', dsn }] });
  const attempt = async (user: string, password: string) => {
    const client = await WireClient.open(served.port);
    client.write(send.startup({ user, database: 'db' }), frame('p', password));
    await client.until('R');
    return client;
  };

  const guesses = await Promise.all(
    Array.from({ length: 20 }, (_, index) => attempt('ann', `guess${index}`)),
  );
  await attempt('bob', 'right');
  await eventually(() => expect(asked.toSorted()).toEqual(['ann', 'ann', 'ann', 'ann', 'bob']));
  for (const { socket } of guesses) socket.destroy();
  await eventually(async () =>
    expect(await loginCounts(served)).toMatchObject({ abandoned: 20, inFlight: 1 }),
  );
  for (const socket of sockets) socket.destroy();
  await attempt('ann', 'last');
  await eventually(() => expect(asked).toHaveLength(6));
});
