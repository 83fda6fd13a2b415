import { expect, test } from 'vitest';
import { exposureOnReload } from '../../src/config/auth.js';
import { load, ONE_CONNECTION, problemsOf } from './files.js';

const TOKENS = 'auth: { tokens: [{ name: a, token: hunter2 }] }\n';
const ANONYMOUS = 'auth: { allowAnonymous: true }\n';
const on = (host: string) => `${ONE_CONNECTION}http: { host: "${host}" }\n`;

test.each(['0.0.0.0', '::', '192.0.2.1', '::ffff:192.0.2.1', 'db.test', '127.0.0.1.test', '0'])(
  '%s needs tokens or allowAnonymous',
  (host) => {
    expect(problemsOf(on(host))).toEqual([
      expect.stringMatching(/:2: http.host: .* is not loopback.*auth.tokens/),
    ]);
    expect(problemsOf(ONE_CONNECTION, { flags: { 'http.host': host } })[0]).toMatch(
      /^command line.*not loopback/,
    );
    expect(load(on(host) + TOKENS).http.host).toBe(host);
    expect(load(on(host) + ANONYMOUS).http.host).toBe(host);
  },
);

test.each(['127.0.0.1', '127.8.0.1', '::1', 'LocalHost'])('%s needs neither', (host) => {
  expect(load(on(host)).auth).toEqual({ tokens: [], allowAnonymous: false });
});

test('a reload is judged by the address in use, and drops the last token only on purpose', () => {
  const verdict = (running: string, auth: string) =>
    exposureOnReload(load(running), load(ONE_CONNECTION + auth).auth);
  expect(verdict(on('0.0.0.0') + ANONYMOUS, '')).toContain('0.0.0.0 is not loopback');
  expect(verdict(on('0.0.0.0') + TOKENS, '')).toContain('every caller would be an admin');
  expect(verdict(ONE_CONNECTION + TOKENS, '')).toContain('every caller would be an admin');
  expect(verdict(on('0.0.0.0') + ANONYMOUS, TOKENS)).toBeUndefined();
  expect(verdict(ONE_CONNECTION + TOKENS, ANONYMOUS)).toBeUndefined();
  expect(verdict(ONE_CONNECTION, '')).toBeUndefined();
});

test('a token reads every target unless it says otherwise, and keeps its spelling', () => {
  const file = `${ONE_CONNECTION}auth:
  tokens:
    - { name: a, token: 0012e3 }
    - { name: b, token: "\${B}", targets: eu, access: ADMIN }`;
  expect(load(file, { env: { B: 'from-a-file\n' } }).auth.tokens).toEqual([
    { name: 'a', token: '0012e3', access: 'read', targets: ['*'] },
    { name: 'b', token: 'from-a-file', access: 'admin', targets: ['eu'] },
  ]);
});

test.each([
  [
    'auth: { allowAnonymous: true, tokens: [{ name: a, token: hunter2 }] }',
    /allowAnonymous: .*cannot go with/,
  ],
  ['auth: { tokens: [{ name: a, token: hunter2, targets: [] }] }', /targets: is empty/],
  ['auth: { tokens: [{ name: a, token: hunter2, targets: }] }', /targets: is empty/],
  ['auth: { tokens: [{ name: a, token: hunter2, target: eu }] }', /target: unknown key.*"targets"/],
  [
    'auth: { tokens: [{ name: a, token: hunter2, access: root }] }',
    /access: must be one of read, write, admin/,
  ],
  [
    'auth: { tokens: [{ name: a, token: hunter2 }, { name: b, token: hunter2 }] }',
    /another token has this value/,
  ],
  ['auth: { tokens: [{ name: a, token: hunter2 }, { name: a, token: x }] }', /another token has this name/],
  ['auth: { tokens: [{ name: a, token: hunter2 x }] }', /token: must be printable ASCII/],
  ['auth: { tokens: [{ name: a, token: "${EMPTY}" }] }', /token: (must be|is missing)/],
  ['auth: { tokens: [{ name: a }] }', /token: is missing/],
  ['auth: { tokens: [hunter2] }', /tokens\[0\]: must be a map/],
  ['auth: { tokens: hunter2 }', /tokens: must be a list/],
  ['auth: { tokens: [{ name: a, token: *hunter2 }] }', /alias|\*/],
  ['http: { tls: { cert: a.pem } }', /tls.key: is missing/],
  ['servers: [{ host: db }]', /maxConnections: is missing/],
  [
    'servers: [{ host: db, maxConnections: 1 }, { host: DB, maxConnections: 2 }]',
    /another entry has this host/,
  ],
])('%s is refused with its line, and without the secret', (line, cause) => {
  const text = problemsOf(`${ONE_CONNECTION}${line}\n`, { env: { EMPTY: '' } }).join('\n');
  expect(text).toMatch(/^pgfan.yaml:2/);
  expect(text).toMatch(cause);
  expect(text).not.toContain('hunter2');
});
