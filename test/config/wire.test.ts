import { expect, test } from 'vitest';
import { load, ONE_CONNECTION, problemsOf } from './files.js';

const withWire = (wire: string) => `${ONE_CONNECTION}wire: { ${wire} }\n`;

test('the listener is off until one of its keys is given', () => {
  expect(load(ONE_CONNECTION).wire).toBeUndefined();
  expect(load(ONE_CONNECTION, { env: { PGFAN_WIRE_AUTH: 'trust' } }).wire).toMatchObject({
    host: '127.0.0.1',
    port: 7433,
  });
});

test('a user has every target unless it lists some', () => {
  const { users } = load(withWire('auth: trust, users: [{ name: a }, { name: b, targets: [main] }]')).wire!;
  expect(users.map(({ targets }) => targets)).toEqual([['*'], ['main']]);
});

test('beyond loopback, SCRAM needs nothing more and passthrough needs TLS', () => {
  for (const wire of [
    'users: [{ name: a, password: x }]',
    'auth: passthrough, tls: { cert: c.pem, key: k.pem }',
  ])
    expect(load(withWire(`host: 0.0.0.0, ${wire}`)).wire?.host).toBe('0.0.0.0');
});

test.each([
  ['port: 1', 'is needed for scram-sha-256'],
  ['auth: trust, host: 0.0.0.0', 'must be loopback'],
  ['auth: passthrough, host: "::"', 'needs wire.tls'],
  ['auth: trust, requireTls: true', 'needs wire.tls'],
  ['auth: trust, users: [{ name: a }, { name: a }]', 'another user has this name'],
  ['auth: trust, users: [{ name: a, targets: [] }]', 'is empty'],
  ['users: [{ name: a }]', 'is missing'],
  ['users: [{ name: a, password: "" }]', 'password'],
  [`users: [{ name: a, password: md5${'0'.repeat(32)} }]`, 'MD5'],
  ['users: [{ name: a, password: "SCRAM-SHA-256$4096:hunter2" }]', 'damaged SCRAM verifier'],
])('%s is refused', (wire, cause) => {
  const problems = problemsOf(withWire(wire)).join('\n');
  expect(problems).toContain(cause);
  expect(problems).not.toContain('hunter2');
});
