import { createHmac, pbkdf2, pbkdf2Sync, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import type { AddressInfo } from 'node:net';
import { createSecureContext, createServer } from 'node:tls';
import { afterAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { Certificates } from '../support/certificates.js';
import {
  acceptLogin,
  frame,
  frames,
  hangUp,
  int32,
  reset,
  send,
  waitFor,
  type ScriptOptions,
  type Step,
} from '../support/scripted-backend.js';
import { failureOf, open, LONG_TIMEOUT, scripted } from './support.js';

// pbkdf2 and createSecureContext still do their work: the spies only count the calls.
vi.mock('node:crypto', async (original) => {
  const actual = await original<typeof import('node:crypto')>();
  return { ...actual, pbkdf2: vi.fn(actual.pbkdf2) };
});
vi.mock('node:tls', async (original) => {
  const actual = await original<typeof import('node:tls')>();
  return { ...actual, createSecureContext: vi.fn(actual.createSecureContext) };
});

const certificates = new Certificates();
const identity = certificates.create('db.test');
afterAll(() => certificates.remove());

const PASSWORD = 'hunter2';
const offer = (...mechanisms: string[]) => send(frames.authentication(10, `${mechanisms.join('\0')}\0\0`));
const offerScram = offer('SCRAM-SHA-256');

const challenge =
  (write = (nonce: string) => `r=${nonce}x,s=c2FsdA==,i=4096`): Step =>
  async (peer) => {
    const nonce = (await peer.next()).body.toString().split('r=')[1]!;
    peer.send(frames.authentication(11, write(nonce)));
  };

/** The server's side of a whole SCRAM exchange, except that the client's proof is not checked. */
const scram =
  (salt: Buffer, password = PASSWORD): Step =>
  async (peer) => {
    const hmac = (key: Buffer, text: string) => createHmac('sha256', key).update(text).digest();
    const nonce = (await peer.next()).body.toString().split('r=')[1];
    const first = `r=${nonce}x,s=${salt.toString('base64')},i=16`;
    peer.send(frames.authentication(11, first));
    const final = (await peer.next()).body.toString().split(',p=')[0];
    const key = hmac(pbkdf2Sync(password, salt, 16, 32, 'sha256'), 'Server Key');
    peer.send(
      frames.authentication(12, `v=${hmac(key, `n=,r=${nonce},${first},${final}`).toString('base64')}`),
    );
  };

async function expectRefusal(options: ScriptOptions, code: string, cause: string, query = '') {
  const server = await scripted([], options);
  const error = await failureOf(`${server.dsn}?password=${PASSWORD}${query}`);
  expect(error).toMatchObject({ code, message: expect.stringContaining(cause) });
  expect(error.message).toContain(`${server.host}:${server.port}`);
  expect(error.message).not.toContain(PASSWORD);
  await expect.poll(() => server.openConnections, LONG_TIMEOUT).toBe(0);
  return server;
}

describe('a server is refused, and its socket closed, when it', () => {
  const ok = frames.authenticationOk();
  const cleartext = frames.authentication(3);
  const signature = (text: string) => send(frames.authentication(12, text));
  const challenging = (write: (nonce: string) => string) => [offerScram, challenge(write)];

  test.each<[string, Step[], string, string]>([
    ['skips authentication', [send(frames.readyForQuery())], '08P01', 'before authentication'],
    ['accepts in place of a challenge', [offerScram, waitFor('p'), acceptLogin], '08P01', 'out of turn'],
    ['accepts without a signature', [offerScram, challenge(), waitFor('p'), acceptLogin], '08P01', 'turn'],
    ['signs before a challenge', [offerScram, waitFor('p'), signature('v=')], '08P01', 'out of turn'],
    ['signs with another password', [offerScram, scram(int32(1), 'x'), acceptLogin], '08001', 'signature'],
    ['signs with nothing', [offerScram, challenge(), waitFor('p'), signature('v=')], '08P01', 'signature'],
    ['turns from SCRAM to cleartext', [offerScram, waitFor('p'), send(cleartext)], '08P01', 'out of turn'],
    ['asks for a password after accepting', [send(ok, cleartext)], '08P01', 'out of turn'],
    ['changes the nonce', challenging(() => 'r=other,s=c2FsdA==,i=1'), '08P01', 'nonce'],
    ['adds nothing to the nonce', challenging((n) => `r=${n},s=c2FsdA==,i=1`), '08P01', 'nonce'],
    ['wants no iterations', challenging((n) => `r=${n}x,s=c2FsdA==,i=0`), '08P01', 'malformed'],
    ['wants endless iterations', challenging((n) => `r=${n}x,s=c2FsdA==,i=2000000000`), '08001', 'limit'],
    ['offers binding without TLS', [offer('SCRAM-SHA-256-PLUS', 'SCRAM-SHA-256')], '08001', 'without TLS'],
    ['offers only OAuth', [offer('OAUTHBEARER')], '08001', 'OAUTHBEARER'],
    ['asks for GSSAPI', [send(frames.authentication(7))], '08001', 'GSSAPI'],
    ['sends a row', [send(ok, frames.dataRow('x'))], '08P01', 'row'],
    ['sends a result', [send(ok, frames.commandComplete('SELECT 1'))], '08P01', 'out of turn'],
    ['sends an unterminated error', [send(frame('E', 'Mendless'))], '08P01', 'malformed'],
    ['sends a negative length', [send('R', int32(-1))], '08P01', 'length'],
    ['sends a huge message', [send('S', int32(1 << 23), Buffer.alloc(70_000))], '08P01', 'oversized'],
    ['speaks HTTP', [send('HTTP/1.1 400 Bad Request\r\n\r\n')], '08P01', 'length'],
    ['hangs up', [hangUp], '08001', 'closed'],
    ['resets', [reset], '08001', 'ECONNRESET'],
  ])('%s', async (_name, login, code, cause) => {
    await expectRefusal({ login }, code, cause);
  });

  test.each<[string, Step, string, string]>([
    ['adds plain text to its yes to TLS', send('S', ok, frames.readyForQuery()), '08P01', 'one byte'],
    ['adds plain text to its no to TLS', send('N', ok, frames.readyForQuery()), '08P01', 'one byte'],
    ['answers the request for TLS with nonsense', send('?'), '08P01', 'one byte'],
    ['answers it with an error', send(frames.error('28P01', PASSWORD)), '08001', 'with an error'],
    ['answers it by hanging up', hangUp, '08001', 'closed'],
  ])('%s', async (_name, onSslRequest, code, cause) => {
    expect((await expectRefusal({ onSslRequest }, code, cause)).peers).toEqual([]);
  });

  test.each(['&require_auth=scram-sha-256', '&channel_binding=require'])(
    'asks for cleartext under %s, and never sees the password',
    async (query) => {
      const server = await expectRefusal(
        { tls: identity, login: [send(cleartext)] },
        '08001',
        'requir',
        query,
      );
      expect(server.peers.map(({ received }) => received)).toEqual([[]]);
    },
  );

  test('takes direct TLS without ALPN', async () => {
    const server = createServer(identity, (socket) => socket.on('error', () => {}).resume());
    await once(server.listen(0, '127.0.0.1'), 'listening');
    onTestFinished(() => void server.close());
    const { port } = server.address() as AddressInfo;
    const error = await failureOf(`host=127.0.0.1 port=${port} user=u sslmode=require sslnegotiation=direct`);
    expect(error.message).toContain('ALPN');
  });
});

describe('over TLS', () => {
  const both = offer('SCRAM-SHA-256-PLUS', 'SCRAM-SHA-256');
  const unbindable = certificates.create('db.test', { keyType: 'ed25519' });

  test.each([
    ['binds when it can', identity, both, 'prefer', 'p=tls-server-end-point,,'],
    ['tells a server that offers no binding that it could bind', identity, offerScram, 'prefer', 'y,,'],
    ['declines binding when told to', identity, both, 'disable', 'n,,'],
    ['declines binding to a certificate that has no hash', unbindable, both, 'prefer', 'n,,'],
  ])('SCRAM %s', async (_name, tls, offering, setting, header) => {
    const server = await scripted([], { tls, login: [offering, scram(int32(1)), acceptLogin] });
    await open(`${server.dsn}?password=${PASSWORD}&channel_binding=${setting}`);
    expect(server.peers[0]!.received[0]!.body.toString()).toContain(`${header}n=,r=`);
  });

  test('a cancel is encrypted too', async () => {
    const server = await scripted([], { tls: identity });
    await (await open(server.dsn)).cancel(20_000);
    expect(server.cancelRequests).toEqual([{ pid: 1000, secretKey: 7000, encrypted: true }]);
  });

  test('the server is told its name, unless that is an address or sslsni is 0', async () => {
    const names: string[] = [];
    const SNICallback = (name: string, done: (error: null) => void) => (names.push(name), done(null));
    const server = await scripted([], { tls: { ...identity, SNICallback } });
    const named = `${server.dsn}?hostaddr=${server.host}&host=`;
    for (const dsn of [`${named}db.test`, `${named}quiet.test&sslsni=0`, server.dsn]) await open(dsn);
    expect(names).toEqual(['db.test']);
  });

  test('a frozen handshake times out, with no fallback', async () => {
    const server = await scripted([], {
      onSslRequest: (peer) => (peer.send('S'), once(peer.socket.resume(), 'close')),
    });
    expect((await failureOf(server.dsn, { timeoutMs: 1000 })).message).toContain('in the TLS handshake');
    await expect.poll(() => server.openConnections, LONG_TIMEOUT).toBe(0);
  });
});

test('many logins of one role share one key derivation and one secure context', async () => {
  const server = await scripted([], {
    tls: identity,
    login: [offerScram, scram(randomBytes(16)), acceptLogin],
  });
  const dsn = `${server.dsn}?sslmode=verify-ca&sslrootcert=${identity.certFile}&password=`;
  vi.clearAllMocks();
  await Promise.all(Array.from({ length: 10 }, (_, index) => open(`${dsn}${PASSWORD}&dbname=d${index}`)));
  await open(dsn + PASSWORD);
  expect(pbkdf2).toHaveBeenCalledTimes(1);
  expect(createSecureContext).toHaveBeenCalledTimes(1);
  expect((await failureOf(`${dsn}other`)).message).toContain('signature is wrong');
});
