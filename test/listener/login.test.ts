import { once } from 'node:events';
import { existsSync, readFileSync } from 'node:fs';
import { PassThrough } from 'node:stream';
import { connect as connectTls } from 'node:tls';
import fc from 'fast-check';
import postgres from 'postgres';
import { afterAll, describe, expect, test, vi } from 'vitest';
import { loadConfig } from '../../src/config/load.js';
import { ClientSocket } from '../../src/listener/client-socket.js';
import { Handshake } from '../../src/listener/login/handshake.js';
import { WireUsers } from '../../src/listener/login/users.js';
import { warnIfBacklogIsCapped } from '../../src/telemetry/listen-queue.js';
import { deriveKeys } from '../../src/wire/scram.js';
import { Certificates } from '../support/certificates.js';
import { createDatabase } from '../support/postgres.js';
import { activeQueries, eventually, serve } from '../support/service.js';
import { errorOf, frame, int32, send, typesOf, WireClient } from '../support/wire-client.js';
import { connectPg, findPsql, loginCounts, psql, valueOf } from './login-support.js';

vi.mock('../../src/wire/scram.js', async (original) => {
  const scram = await original<typeof import('../../src/wire/scram.js')>();
  return { ...scram, deriveKeys: vi.fn(scram.deriveKeys) };
});

const db = await createDatabase();
const connections = ['db', 'other'].map((name) => ({ name, dsn: db.dsn, groups: ['all'] }));
const certificates = new Certificates();
afterAll(() => certificates.remove());
const { certFile, keyFile, cert } = certificates.create('pgfan', { altNames: 'IP:127.0.0.1' });
const tls = { cert: certFile, key: keyFile };
const app = { name: 'app', password: 'sécret' };
const SSL_REQUEST = frame('', int32(80877103));
const [anyPsql, psql18] = [findPsql(), findPsql(18)];

async function listen(wire: object) {
  const served = await serve({ connections, wire: { port: 0, ...wire } });
  return { ...served, port: served.service.wirePort! };
}

describe('SCRAM', () => {
  test('takes a plain password or a verifier from Postgres, and derives no key per login', async () => {
    const [{ rolpassword }] = await db.query(`set password_encryption = 'scram-sha-256';
      create role ${db.name} password 'other'; select rolpassword from pg_authid where rolname = '${db.name}'`);
    vi.mocked(deriveKeys).mockClear();
    const { port } = await listen({ users: [app, { name: 'hashed', password: rolpassword }] });
    expect(await valueOf(connectPg(port, { password: app.password }), 'select 1')).toBe(1);
    expect(await valueOf(connectPg(port, { user: 'hashed', password: 'other' }), 'select 2')).toBe(2);
    const sql = postgres({ host: '127.0.0.1', port, user: 'app', password: app.password, database: 'db' });
    expect(await sql`select 3 as n`.finally(() => sql.end())).toEqual([{ n: 3 }]);
    await expect(connectPg(port, { user: 'hashed', password: rolpassword })).rejects.toMatchObject({
      code: '28P01',
    });
    await expect(connectPg(port, { user: 'nobody', password: 'x' })).rejects.toMatchObject({ code: '28P01' });
    expect(deriveKeys).toHaveBeenCalledTimes(1);
  });

  test('normalizes a password as libpq does', async ({ skip }) => {
    skip(!anyPsql, 'psql is not installed');
    const users = ['pwᵃ1', 'ℵא', 'Ⅸ\u00ad'].map((password, index) => ({ name: `u${index}`, password }));
    const { port } = await listen({ users });
    for (const { name, password } of users)
      expect(await psql(anyPsql!, port, `user=${name} password=${password} dbname=db`, 'select 1')).toBe('1');
  });

  test('without the password, a client learns of no user and no database, and the log has no password', async () => {
    const { port, service } = await listen({ users: [app] });
    const warn = vi.spyOn(service.gateway.log, 'warn');
    for (const [user, database] of [
      ['app', 'db'],
      ['app', 'missing'],
      ['nobody', 'db'],
    ]) {
      await expect(connectPg(port, { user, database, password: 'hunter2' })).rejects.toThrow(
        new RegExp(`^password authentication failed for user "${user}"$`),
      );
    }
    expect(warn).toHaveBeenCalledTimes(3);
    expect(JSON.stringify(warn.mock.calls)).not.toMatch(/hunter2|sécret/);
    const saltOf = async (user: string) => {
      const client = await WireClient.open(port);
      client.write(send.startup({ user }), frame('p', 'SCRAM-SHA-256', int32(9), Buffer.from('n,,n=,r=x')));
      await client.until('R');
      return /,s=(.{24}),i=4096$/.exec(String((await client.until('R'))[0]!.body))![1];
    };
    expect(await saltOf('nobody')).toBe(await saltOf('nobody'));
    expect(await saltOf('nobody')).not.toBe(await saltOf('app'));
  });

  test.each([
    ['a query in place of a password', send.query('select 1')],
    ['an oversized message', Buffer.concat([Buffer.from('p'), int32(5000)])],
    [
      'a mechanism that was not offered',
      frame('p', 'SCRAM-SHA-256-PLUS', int32(9), Buffer.from('n,,n=,r=x')),
    ],
    ['a length beyond the message', frame('p', 'SCRAM-SHA-256', int32(99), Buffer.from('n,,n=,r=x'))],
  ])('refuses %s', async (_, answer) => {
    const client = await WireClient.open((await listen({ users: [app] })).port);
    client.write(send.startup({ user: 'app', database: 'db' }), answer);
    const replies = await client.untilClosed();
    expect([typesOf(replies), errorOf(replies)?.C]).toEqual(['RE', '08P01']);
  });
});

describe('TLS', () => {
  const login = `user=app password=${app.password} dbname=db sslrootcert=${certFile}`;

  test('psql verifies the certificate and binds the channel, and requireTls refuses the rest', async ({
    skip,
  }) => {
    skip(!anyPsql, 'psql is not installed');
    const { port } = await listen({ users: [app], tls, requireTls: true });
    const ask = (more: string) => psql(anyPsql!, port, `${login} ${more}`, 'select 1');
    expect(await ask('sslmode=verify-full channel_binding=require')).toBe('1');
    expect(await ask('sslmode=require channel_binding=disable')).toBe('1');
    expect(await ask('sslmode=require channel_binding=require password=x')).toContain(
      'authentication failed',
    );
    expect(await ask('sslmode=disable')).toContain('takes only TLS');
  });

  test('psql with sslmode=prefer is told of an unknown database once', async ({ skip }) => {
    skip(!anyPsql, 'psql is not installed');
    const served = await listen({ users: [app], tls });
    const printed = await psql(anyPsql!, served.port, `${login} sslmode=prefer dbname=missing`, 'select 1');
    expect(printed.match(/database "missing" does not exist/g)).toHaveLength(1);
    expect(await loginCounts(served)).toMatchObject({ refused: 1 });
  });

  test('psql 18 gets in with direct TLS and with protocol 3.2', async ({ skip }) => {
    skip(!psql18, 'needs psql 18 in PGFAN_TEST_EXTRA_POSTGRES');
    const { port } = await listen({ users: [app], tls });
    const ask = (more: string) => psql(psql18!, port, `${login} sslmode=verify-full ${more}`, 'select 1');
    expect(await ask('sslnegotiation=direct channel_binding=require')).toBe('1');
    expect(await ask('max_protocol_version=3.2')).toBe('1');
  });

  test.each([
    [['postgresql'], 'R'],
    [undefined, 'E'],
  ])('direct TLS with the ALPN protocols %j is answered with %s', async (ALPNProtocols, type) => {
    const { port } = await listen({ auth: 'trust', tls });
    const socket = connectTls({ host: '127.0.0.1', port, ca: cert, ALPNProtocols });
    socket.write(send.startup({ user: 'app', database: 'db' }));
    const [bytes] = await once(socket, 'data');
    socket.destroy();
    expect(String.fromCharCode(bytes[0])).toBe(type);
  });

  test('plain text behind the request for TLS is refused, and a broken handshake closes its client', async () => {
    const served = await listen({ auth: 'trust', tls, loginTimeoutMs: '5min' });
    const stuffed = await WireClient.open(served.port);
    stuffed.write(SSL_REQUEST, send.startup({ user: 'app', database: 'db' }));
    expect(errorOf(await stuffed.untilClosed())?.M).toContain('unencrypted data');
    const broken = await WireClient.open(served.port);
    broken.write(Buffer.from('\x16 is not the start of a handshake'));
    await broken.untilClosed();
    await eventually(async () =>
      expect(await loginCounts(served)).toMatchObject({ refused: 1, abandoned: 1, inFlight: 0 }),
    );
  });
});

test.each([
  ['trust', '192.0.2.1', 'loopback only'],
  ['trust', '::ffff:192.0.2.1', 'loopback only'],
  ['trust', undefined, 'loopback only'],
  ['passthrough', '2001:db8::1', 'needs TLS'],
  ['trust', '::ffff:127.0.0.1', 'login'],
  ['trust', '::1', 'login'],
] as const)('%s from a fake socket at %s: %s', async (auth, remoteAddress, outcome) => {
  const socket = Object.assign(new PassThrough(), { remoteAddress, write: () => true });
  const client = new ClientSocket(socket as any, () => {});
  const login = new Handshake(client, { auth, requireTls: false, users: new WireUsers(), tls: undefined });
  login.read(send.startup({ user: 'app' }));
  expect(await login.negotiate().then(({ kind }) => kind, String)).toContain(outcome);
});

test('a user reaches only its targets, and a reload takes effect on clients too', async () => {
  const users = [{ name: 'narrow', targets: ['db'] }, { name: 'gone' }, { name: 'cut' }];
  const { port, service } = await listen({ auth: 'trust', users });
  const as = (user: string, database = 'db') => WireClient.login(port, database, { user });
  await expect(as('narrow', 'other')).rejects.toMatchObject({ code: '3D000' });
  await expect(as('new')).rejects.toMatchObject({ code: '28000' });
  const [narrow, gone, cut] = await Promise.all([as('narrow', 'all'), as('gone'), as('cut')]);
  expect(await narrow.rows('select 1')).toEqual([['1', 'db']]);
  await cut.rows('begin');

  const reload = (users: object[]) =>
    service.reload(
      loadConfig({
        document: { connections, log: { level: 'silent' }, wire: { auth: 'trust', users } },
        env: {},
      }),
    );
  expect(() => reload([])).toThrow('any name could use every target');
  reload([{ name: 'narrow', targets: ['other'] }, { name: 'cut', targets: ['other'] }, { name: 'new' }]);
  expect(errorOf(await gone.untilClosed())?.C).toBe('28000');
  expect(errorOf(await cut.untilClosed())?.C).toBe('3D000');
  expect(await narrow.rows('select 1')).toEqual([['1', 'other']]);
  expect(await (await as('new')).value('select 1')).toBe('1');
});

test('at the cap a login is refused, yet a cancel with the right key, and only that, arrives', async () => {
  const served = await listen({ auth: 'trust', maxClients: 1 });
  const client = await WireClient.login(served.port, 'db');
  await expect(WireClient.login(served.port, 'db')).rejects.toMatchObject({ code: '53300' });
  const answer = client.ask(send.query('select pg_sleep(60)'));
  await eventually(async () => expect(await activeQueries(db)).toHaveLength(1));
  for (const byte of [3, 7]) {
    client.key[byte]! ^= 1;
    await client.cancel();
    client.key[byte]! ^= 1;
  }
  expect(await activeQueries(db)).toHaveLength(1);
  await client.cancel();
  expect(errorOf(await answer)?.C).toBe('57014');

  client.write(send.terminate);
  await eventually(async () =>
    expect(await loginCounts(served)).toEqual({
      ok: 1,
      timed: 1,
      refused: 1,
      abandoned: 0,
      inFlight: 0,
      clients: 0,
    }),
  );
  await WireClient.login(served.port, 'db');
});

test.each([
  [{ database: 'missing' }, '3D000'],
  [{ user: 'nobody' }, '28000'],
  [{ TimeZone: 'Nowhere' }, '22023'],
  [{ options: '-x' }, '0A000'],
  [{ replication: 'true' }, '0A000'],
])('a login with %j is refused after AuthenticationOk', async (parameters, code) => {
  const client = await WireClient.open((await listen({ auth: 'trust', users: [{ name: 'app' }] })).port);
  const replies = await client.ask(send.startup({ user: 'app', database: 'db', ...parameters }));
  expect([typesOf(replies), replies[0]!.body, errorOf(replies)?.C]).toEqual(['RE', int32(0), code]);
});

test('a newer protocol and its options are negotiated down to 3.0', async () => {
  const client = await WireClient.open((await listen({ auth: 'trust' })).port);
  const [first] = await client.ask(
    send.startup({ user: 'app', database: 'db', '_pq_.x': '1' }, (3 << 16) + 2),
  );
  expect(first).toEqual({
    type: 'v',
    body: Buffer.concat([int32(3 << 16), int32(1), Buffer.from('_pq_.x\0')]),
  });
  expect(await client.value('select 1')).toBe('1');
});

describe('bad input closes that client alone', () => {
  test('malformed and oversized packets', async () => {
    const served = await listen({ auth: 'trust' });
    const bystander = await WireClient.login(served.port, 'db');
    const cases: [Buffer, string][] = [
      [int32(4), '08P01'],
      [int32(-1), '08P01'],
      [int32(10_001), '08P01'],
      [Buffer.from('GET / HTTP/1.1\r\n\r\n'), '08P01'],
      [Buffer.from([0x16, 3, 1]), '08P01'],
      [frame('', int32(3 << 16), 'user'), '08P01'],
      [frame('', int32(80877102), int32(1)), '08P01'],
      [send.startup({ user: 'app' }, 2 << 16), '0A000'],
      [send.startup({ database: 'db' }), '28000'],
      [send.startup({ user: 'app', database: 'db', replication: 'true' }), '0A000'],
      [send.startup({ user: 'app', database: 'db', TimeZone: 'Nowhere' }), '22023'],
    ];
    for (const [bytes, code] of cases) {
      const client = await WireClient.open(served.port);
      client.write(bytes);
      expect(errorOf(await client.untilClosed()), bytes.toString('hex')).toMatchObject({
        S: 'FATAL',
        C: code,
      });
    }
    expect(await bystander.value('select 1')).toBe('1');
    expect(await loginCounts(served)).toMatchObject({
      ok: 1,
      refused: cases.length,
      abandoned: 0,
      inFlight: 0,
    });
  });

  test('a stalled packet, at the deadline', async () => {
    const served = await listen({ auth: 'trust', loginTimeoutMs: 100 });
    const client = await WireClient.open(served.port);
    client.write(send.startup({ user: 'app' }).subarray(0, 10));
    expect(errorOf(await client.untilClosed())?.M).toContain('wire.loginTimeoutMs');
    expect(await loginCounts(served)).toMatchObject({ refused: 0, abandoned: 1, inFlight: 0 });
  });

  test('damaged logins never get in, and each is counted once', async () => {
    const served = await listen({ users: [app], tls });
    const sound = Buffer.concat([
      send.startup({ user: 'app', database: 'db' }),
      frame('p', 'SCRAM-SHA-256', int32(9), Buffer.from('n,,n=,r=x')),
      frame('p', Buffer.from(`c=biws,r=x,p=${'A'.repeat(43)}=`)),
    ]);
    const damage = fc.array(fc.tuple(fc.nat(sound.length - 1), fc.nat(255)), { maxLength: 3 });
    const samples = fc.sample(damage, { seed: 8, numRuns: 200 });
    for (const changes of samples) {
      const bytes = Buffer.from(sound);
      for (const [at, value] of changes) bytes[at] = value;
      const client = await WireClient.open(served.port);
      client.socket.end(bytes);
      const replies = await client.untilClosed();
      expect(typesOf(replies)).toMatch(/^v?R{0,2}E?$/);
      expect(errorOf(replies)?.C).not.toBe('XX000');
    }
    await eventually(async () => {
      const { ok, refused, abandoned, inFlight } = await loginCounts(served);
      expect([ok, refused + abandoned, inFlight]).toEqual([0, samples.length, 0]);
    });
    expect(await valueOf(connectPg(served.port, { password: app.password }), 'select 1')).toBe(1);
  });
});

test("the kernel's cap on the backlog is warned of, and its overflows are on /metrics", async ({ skip }) => {
  const file = '/proc/sys/net/core/somaxconn';
  skip(!existsSync(file), 'only Linux tells of its accept queues');
  const somaxconn = Number(readFileSync(file, 'utf8'));
  const warn = vi.fn();
  for (const backlog of [somaxconn, somaxconn + 1])
    warnIfBacklogIsCapped({ warn } as any, 'wire.backlog', backlog);
  expect(warn.mock.calls).toEqual([
    [expect.anything(), expect.stringContaining(`wire.backlog at ${somaxconn}`)],
  ]);
  const { call } = await listen({ auth: 'trust' });
  expect((await call('GET', '/metrics')).text).toMatch(/^pgfan_listen_overflows_total \d+$/m);
});
