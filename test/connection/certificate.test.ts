import { createHash, X509Certificate } from 'node:crypto';
import { afterAll, expect, test } from 'vitest';
import { certificateMatches, endPointHash } from '../../src/connection/certificate.js';
import { Certificates } from '../support/certificates.js';

const certificates = new Certificates();
afterAll(() => certificates.remove());

test.each([
  ['db.a.test', undefined, ['db.a.test', 'DB.A.test'], ['a.test', 'x.db.a.test', '.a.test']],
  ['db.a.test', 'DNS:other.a.test', ['other.a.test'], ['db.a.test']],
  ['db.a.test', 'IP:192.0.2.1', ['db.a.test', '192.0.2.1'], ['192.0.2.2']],
  ['x', 'DNS:*.a.test,DNS:d*.b.test', ['db.a.test'], ['a.test', 'x.db.a.test', 'db.b.test']],
  ['192.0.2.1', 'DNS:192.0.2.2', ['192.0.2.1', '192.0.2.2'], ['192.0.2.3']],
  ['192.0.2.1', 'IP:2001:db8::1,DNS:*.0.2.9', ['2001:db8:0::1'], ['192.0.2.1', '192.0.3.9']],
  [
    'x',
    'DNS:*.db.a.test',
    ['shard_1.db.a.test', 'É.DB.a.test'],
    ['.db.a.test', 'a_b.c.db.a.test', 'x.db.a.test.'],
  ],
  ['x', 'DNS:*.test,DNS:*.my_db.test', ['db.test', 'a.my_db.test'], ['test', 'a.b.test']],
  ['*.a.test', undefined, ['shard_1.a.test'], ['a.test']],
  ['first.test/CN=second.test', undefined, ['first.test'], ['second.test']],
  ['x', 'DNS:*.0.2.9', ['192.0.2.9'], ['192.0.2.8']],
])('the names that CN=%s with %s stands for', (commonName, altNames, matching, others) => {
  const certificate = new X509Certificate(certificates.create(commonName, { altNames }).cert);
  expect([...matching, ...others].filter((host) => certificateMatches(certificate, host))).toEqual(matching);
});

test.each([
  ['-sha1', 'sha256'],
  ['-sha224', 'sha224'],
  ['-sha512', 'sha512'],
])('a certificate signed with %s is bound by its %s', (digest, hash) => {
  const certificate = new X509Certificate(certificates.create('x', { signWith: [digest] }).cert);
  expect(endPointHash(certificate)).toEqual(createHash(hash).update(certificate.raw).digest());
});
