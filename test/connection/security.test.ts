// Authentication and TLS against a real server, with psql as the reference where it can be one.
import { execFile } from 'node:child_process';
import { copyFileSync, existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { command } from '../../src/connection/command.js';
import { parseConninfo } from '../../src/conninfo/conninfo.js';
import { Certificates, type Identity } from '../support/certificates.js';
import { queryOnce, sharedPostgres, startPostgres, type Cluster } from '../support/postgres.js';
import { EMPTY_ENV, failureOf, open, LONG_TIMEOUT, valueOf } from './support.js';

const certificates = new Certificates();
const root = certificates.create('root');
const untrustedRoot = certificates.create('stranger');
const server = certificates.create('ignored.test', { issuer: root, altNames: 'DNS:db.test,IP:127.0.0.1' });
const client = certificates.create('by_cert', { issuer: root });
const lockedClient = certificates.create('by_cert', { issuer: root, keyPassword: 'unlock' });

const HBA = `
  host      all by_scram,unicode,unprepared,changing all scram-sha-256
  host      all by_md5     all md5
  host      all by_clear   all password
  hostssl   all by_cert    all cert
  hostssl   all only_tls   all scram-sha-256
  hostnossl all only_plain all scram-sha-256
  host      all postgres   all trust
`;
const ROLES = `
  set password_encryption = 'md5';
  create user by_md5 password 'sécret';
  set password_encryption = 'scram-sha-256';
  create user by_scram password 'sécret';
  create user by_clear password 'sécret';
  create user only_tls password 'sécret';
  create user only_plain password 'sécret';
  create user unicode password 'I\u00adX\u00a0\u2168';
  create user unprepared password 'a\u00ad\u0007';
  create user changing;
  create user by_cert;
`;
const USES_TLS = 'select ssl from pg_stat_ssl where pid = pg_backend_pid()';

let cluster: Cluster;
let base: string;

beforeAll(async () => {
  cluster = await startPostgres({
    hba: HBA,
    settings: { ssl: 'on', ssl_ca_file: 'root.crt' },
    files: { 'server.crt': server.cert, 'server.key': server.key, 'root.crt': root.cert },
  });
  await queryOnce(cluster.dsn(), ROLES);
  base = `host=${cluster.host} port=${cluster.port} dbname=postgres user=postgres`;
});

afterAll(async () => {
  await cluster?.destroy();
  certificates.remove();
});

type LoginExpectation = 'tls' | 'plain' | RegExp;

/** Checks how a login ends, and that psql's ends the same way. */
async function expectLogin(
  settings: string,
  expected: LoginExpectation,
  { env = EMPTY_ENV, psqlSince = 13 } = {},
) {
  const dsn = `${base} ${settings}`;
  const ours = await valueOf(open(parseConninfo(dsn, { env })), USES_TLS).catch(
    (error) => `${error.code} ${error.message}`,
  );
  const printed = { tls: 't', plain: 'f' };
  if (expected instanceof RegExp) expect(ours).toMatch(expected);
  else expect(ours).toBe(printed[expected]);

  const psql = join(cluster.binDir, 'psql');
  if (!existsSync(psql) || parseInt(cluster.version) < psqlSince) return;
  const theirs = await promisify(execFile)(psql, ['-XAtw', '-c', USES_TLS, dsn], { env }).then(
    ({ stdout }) => stdout.trim(),
    () => 'failed',
  );
  expect(theirs, 'psql').toBe(expected instanceof RegExp ? 'failed' : printed[expected]);
}

async function serveCertificate({ cert, key }: Identity) {
  writeFileSync(join(cluster.dataDir, 'server.crt'), cert);
  writeFileSync(join(cluster.dataDir, 'server.key'), key);
  const loadTime = () => queryOnce(cluster.dsn(), 'select pg_conf_load_time()::text');
  const before = await loadTime();
  await queryOnce(cluster.dsn(), 'select pg_reload_conf()');
  await expect.poll(loadTime, LONG_TIMEOUT).not.toEqual(before);
}

describe('passwords', () => {
  test.each(['by_scram', 'by_md5', 'by_clear'])('%s', async (user) => {
    await expectLogin(`user=${user} password=sécret sslmode=disable`, 'plain');
    await expectLogin(`user=${user} password=sécret`, 'tls');
    await expectLogin(`user=${user} password=wrong`, /^28P01 password authentication failed/);
    await expectLogin(`user=${user}`, /^08001 .*asks for a password, and none was given/);
  });

  test('are normalized for SCRAM, unless SASLprep forbids them', async () => {
    await expectLogin("user=unicode password='IX IX'", 'tls');
    await expectLogin("user=unicode password='I\u00adX\u00a0\u2168'", 'tls');
    await expectLogin("user=unprepared password='a\u00ad\u0007'", 'tls');
    await expectLogin("user=unprepared password='a\u0007'", /^28P01/);
  });

  test.each(['pwᵃ1', 'a\u0340', 'ℵא', 'א℀א', '\ufe70', '\u00ad', 'é\u200b', '½\u{ffffe}', '²😀'])(
    'are checked before they are normalized, as in Postgres: %j',
    async (password) => {
      await queryOnce(
        cluster.dsn(),
        `set password_encryption = 'scram-sha-256'; alter user changing password '${password}'`,
      );
      await expectLogin(`user=changing password='${password}'`, 'tls');
    },
  );

  test('come from the password file, as it is at each connect', async () => {
    const line = (password: string) => `other:*:*:*:no\n127.0.0.1:${cluster.port}:*:by_scram:${password}\n`;
    const file = certificates.write(line('stale'));
    const conninfo = parseConninfo(`${base} user=by_scram passfile=${file}`, { env: EMPTY_ENV });
    expect((await failureOf(conninfo)).code).toBe('28P01');
    writeFileSync(file, line('sécret'));
    expect(await valueOf(open(conninfo), 'select user')).toBe('by_scram');
    await expectLogin(`user=by_scram passfile=${file}`, 'tls');
    await expectLogin(`user=by_scram passfile=${certificates.write(line('sécret'), 0o640)}`, /chmod 600/);
  });

  test.each<[string, LoginExpectation]>([
    ['user=by_scram channel_binding=require', 'tls'],
    ['user=by_scram channel_binding=disable', 'tls'],
    ['user=by_scram channel_binding=require sslmode=disable', /channel_binding is required.*without TLS/],
    ['user=by_md5 channel_binding=require', /channel_binding is required.*md5/],
    ['user=postgres channel_binding=require', /channel_binding is required.*no authentication/],
  ])('%s', (settings, expected) => expectLogin(`password=sécret ${settings}`, expected));

  test.each<[string, LoginExpectation]>([
    ['user=by_scram require_auth=scram-sha-256', 'tls'],
    ['user=by_md5 require_auth=password,md5', 'tls'],
    ['user=postgres require_auth=!password', 'tls'],
    ['user=by_clear require_auth=!password', /password authentication, which require_auth forbids/],
    ['user=by_scram require_auth=none', /require_auth forbids/],
    ['user=postgres require_auth=scram-sha-256', /no authentication, which require_auth forbids/],
    ['user=postgres require_auth=!none', /require_auth forbids/],
  ])('%s', (settings, expected) => expectLogin(`password=sécret ${settings}`, expected, { psqlSince: 16 }));
});

describe('sslmode', () => {
  const refused = /^28000 .*pg_hba.conf/;
  const trusting = `sslrootcert=${root.certFile}`;

  test.each<[string, LoginExpectation, LoginExpectation, LoginExpectation]>([
    ['disable', 'plain', refused, 'plain'],
    ['allow', 'plain', 'tls', 'plain'],
    ['prefer', 'tls', 'tls', 'plain'],
    ['require', 'tls', 'tls', refused],
    ['verify-ca', 'tls', 'tls', refused],
    ['verify-full', 'tls', 'tls', refused],
  ])('%s, where pg_hba.conf takes either, only TLS, or only plain', async (mode, either, tls, plain) => {
    const settings = `sslmode=${mode} password=sécret ${mode.startsWith('verify') ? trusting : ''}`;
    await expectLogin(`${settings} user=by_scram`, either);
    await expectLogin(`${settings} user=only_tls`, tls);
    await expectLogin(`${settings} user=only_plain`, plain);
  });

  test.each(['allow', 'prefer'])('%s does not hide a wrong password behind its other try', async (mode) => {
    await expectLogin(`sslmode=${mode} user=only_tls password=wrong`, /^28P01/);
    await expectLogin(`sslmode=${mode} user=only_plain password=wrong`, /^28P01/);
  });

  test('against a server without TLS', async () => {
    const plainServer = `port=${sharedPostgres().port}`;
    await expectLogin(`${plainServer} sslmode=prefer`, 'plain');
    await expectLogin(`${plainServer} sslmode=allow user=absent`, /^28000 role "absent" does not exist$/);
    await expectLogin(`${plainServer} sslmode=require`, /^08001 .*does not support TLS/);
  });

  test('verifies the chain whenever there are root certificates', async () => {
    const wrong = `sslrootcert=${untrustedRoot.certFile}`;
    await expectLogin(`sslmode=verify-ca ${wrong}`, /^08001 .*handshake failed: .*certificate/);
    await expectLogin(`sslmode=require ${wrong}`, /handshake failed/);
    await expectLogin(`sslmode=prefer ${wrong}`, 'plain');
    await expectLogin(`sslmode=prefer ${wrong} user=only_tls`, /^28000 .*handshake failed.*pg_hba.conf/);
    await expectLogin('sslmode=require sslrootcert=/nonexistent', 'tls');
    await expectLogin('sslmode=verify-ca', /root.crt, which was not found/);
    await expectLogin(`sslmode=require sslrootcert=${certificates.write('text')}`, /holds no CERTIFICATE/);
    await expectLogin(
      `sslmode=verify-ca sslrootcert=${certificates.write(untrustedRoot.cert + root.cert)}`,
      'tls',
    );
  });

  test('checks the name only under verify-full', async () => {
    const settings = `hostaddr=127.0.0.1 ${trusting}`;
    await expectLogin(`${settings} host=db.test sslmode=verify-full`, 'tls');
    await expectLogin(`${settings} host=ignored.test sslmode=verify-full`, /db.test.*not for "ignored.test"/);
    await expectLogin(`${settings} host=ignored.test sslmode=verify-ca`, 'tls');
  });

  test("takes the system's roots", async () => {
    const env = { ...EMPTY_ENV, SSL_CERT_FILE: root.certFile };
    await expectLogin('sslrootcert=system', 'tls', { env, psqlSince: 16 });
    await expectLogin('sslrootcert=system', /handshake failed/, { psqlSince: 16 });
  });

  test('honours every revocation list in a file', async () => {
    const settings = `sslmode=verify-ca ${trusting} sslcrl=`;
    const lists = [certificates.revocationList(untrustedRoot), certificates.revocationList(root, server)];
    const both = certificates.write(lists.map((path) => readFileSync(path, 'utf8')).join(''));
    await expectLogin(settings + certificates.revocationList(root, client), 'tls');
    await expectLogin(settings + both, /certificate revoked/);
  });

  test('keeps to the bounds on the TLS version', async () => {
    const version = 'select version from pg_stat_ssl where pid = pg_backend_pid()';
    expect(await valueOf(open(`${base} ssl_max_protocol_version=TLSv1.2`), version)).toBe('TLSv1.2');
    expect(await valueOf(open(`${base} ssl_min_protocol_version=TLSv1.3`), version)).toBe('TLSv1.3');
  });
});

describe('client certificates', () => {
  const presenting = ({ certFile, keyFile }: Identity) =>
    `user=by_cert sslmode=require sslcert=${certFile} sslkey=${keyFile}`;

  test('log in', async () => {
    await expectLogin(presenting(client), 'tls');
    await expectLogin(`${presenting(lockedClient)} sslpassword=unlock`, 'tls');
    await expectLogin(`${presenting(client)} sslcertmode=disable`, /^28000 .*certificate/, { psqlSince: 16 });
  });

  test('that cannot be used say why', async () => {
    const exposed = certificates.write(client.key, 0o644);
    await expectLogin(`${presenting(lockedClient)} sslpassword=wrong`, /is sslpassword right/);
    await expectLogin(presenting({ ...client, keyFile: exposed }), /group or world access/);
    await expectLogin(presenting({ ...client, keyFile: '/nonexistent' }), /no private key file/);
    await expectLogin(presenting({ ...client, keyFile: untrustedRoot.keyFile }), /could not load .*mismatch/);
    await expectLogin(presenting(untrustedRoot), /^08001 could not connect/);
    expect((await failureOf(`${base} ${presenting(lockedClient)}`)).message).toContain('sslpassword');
  });

  test('are found in ~/.postgresql, with the roots', async () => {
    const home = join(certificates.directory, 'home');
    mkdirSync(join(home, '.postgresql'), { recursive: true });
    copyFileSync(root.certFile, join(home, '.postgresql/root.crt'));
    copyFileSync(client.certFile, join(home, '.postgresql/postgresql.crt'));
    copyFileSync(client.keyFile, join(home, '.postgresql/postgresql.key'));
    await expectLogin('user=by_cert sslmode=verify-full', 'tls', { env: { HOME: home }, psqlSince: 15 });
  });

  test('are read again once they are rotated', async () => {
    const rotating = certificates.create('someone_else', { issuer: root });
    const conninfo = parseConninfo(`${base} ${presenting(rotating)}`, { env: EMPTY_ENV });
    expect((await failureOf(conninfo)).code).toBe('28000');
    writeFileSync(rotating.certFile, client.cert);
    writeFileSync(rotating.keyFile, client.key);
    expect(await valueOf(open(conninfo), 'select user')).toBe('by_cert');
  });
});

describe('over TLS', () => {
  test('a paused backend holds the server back, and a cancel reaches it', async () => {
    const [backend, observer] = await Promise.all([open(`${base} sslmode=require`), open(base)]);
    backend.pause();
    const sql = "select repeat('x', 1000) from generate_series(1, 15000) union all select pg_sleep(60)::text";
    const outcome = command(backend, sql).catch((error) => error.code);
    const waitEvent = `select wait_event from pg_stat_activity where pid = ${backend.pid}`;
    await expect.poll(() => valueOf(observer, waitEvent), LONG_TIMEOUT).toBe('ClientWrite');
    backend.resume();
    await expect.poll(() => valueOf(observer, waitEvent), LONG_TIMEOUT).toBe('PgSleep');
    await backend.cancel(20_000);
    expect(await outcome).toBe('57014');
  });

  test.each([
    ['ec', ['-sha384']],
    ['rsa', ['-sha512']],
    ['rsa', ['-sha384', '-sigopt', 'rsa_padding_mode:pss']],
  ] as const)('channel binding follows a certificate signed with %s %s', async (keyType, signWith) => {
    const identity = certificates.create('other', { keyType, signWith: [...signWith] });
    await serveCertificate(identity);
    onTestFinished(() => serveCertificate(server));
    await expectLogin('user=by_scram password=sécret channel_binding=require', 'tls');
  });
});

describe("the names of a server's certificate", () => {
  test.each([
    [
      'x',
      'DNS:*.db.example.com',
      ['shard_1.db.example.com', 'A.DB.example.com'],
      ['a.b.db.example.com', 'db.example.com'],
    ],
    ['x', 'DNS:*.test,DNS:d*.a.test', ['db.test'], ['db.a.test', 'db.test.']],
    ['*.a.test/CN=second.test', undefined, ['a_b.a.test'], ['second.test']],
    ['x', 'DNS:*.0.0.1', ['127.0.0.1'], ['127.0.0.2']],
  ])('CN=%s with %s', async (commonName, altNames, matching, others) => {
    await serveCertificate(certificates.create(commonName, { issuer: root, altNames }));
    const verified = `hostaddr=127.0.0.1 sslmode=verify-full sslrootcert=${root.certFile}`;
    for (const host of matching) await expectLogin(`${verified} host=${host}`, 'tls');
    for (const host of others) await expectLogin(`${verified} host=${host}`, /certificate is for/);
  });
});
