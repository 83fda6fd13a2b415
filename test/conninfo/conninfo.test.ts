import { describe, expect, test } from 'vitest';
import { parseConninfo } from '../../src/conninfo/conninfo.js';
import { defaultHost } from '../../src/conninfo/hosts.js';
import { SetupError } from '../../src/errors.js';

const parse = (dsn: string, env = {}) => parseConninfo(dsn, { env: { HOME: '/home/me', ...env } });
const at = (host: string, port = 5432) => ({ host, port });

describe('URIs', () => {
  test.each([
    ['postgres://u:p@h:1/d', { user: 'u', password: 'p', hosts: [at('h', 1)], database: 'd' }],
    ['postgresql://u@h', { database: 'u', password: undefined, hosts: [at('h')] }],
    ['postgres://u%40x:p%2F%C3%A9+:?#@h/a%20b/c', { user: 'u@x', password: 'p/é+:?#', database: 'a b/c' }],
    ['postgres://[::1]:6,b,[fe80::1%25eth0]/d', { hosts: [at('::1', 6), at('b'), at('fe80::1%eth0')] }],
    ['postgres://%2Fvar%2Frun:7/d', { hosts: [at('/var/run', 7)] }],
    ['postgres:///d?host=/a b,h&port=7&', { hosts: [at('/a b', 7), at('h', 7)] }],
    ['postgres://:7', { hosts: [at(defaultHost(), 7)] }],
    ['postgres://u@h/d?user=a@b&dbname=e', { user: 'a@b', database: 'e' }],
    ['postgres://h?options=-c%20a%3Db&application_name=x', { options: '-c a=b', applicationName: 'x' }],
    ['postgres://h?ssl=true', { tls: { mode: 'require' } }],
  ])('%s', (dsn, expected) => expect(parse(dsn)).toMatchObject(expected));
});

describe('spaces around the parts of a URI', () => {
  test.each([
    'postgres://u:p@h:1/d ',
    ' postgres://u:p@h:1/d\r\n',
    'postgres:// u : p @ h : 1 / d ? sslmode = prefer ',
  ])('%j', (dsn) => expect(parse(dsn)).toEqual(parse('postgres://u:p@h:1/d')));

  test('stay when they are encoded', () => {
    expect(parse('postgres://u:%20p%20@h/d%20 ')).toMatchObject({ password: ' p ', database: 'd ' });
  });
});

describe("other tools' DSNs", () => {
  test.each([
    ['jdbc:postgresql://h:1/d?user=u&password=a+b%2B', 'postgres://u:a%20b+@h:1/d'],
    ['jdbc:postgresql://h/d?ssl=true', 'postgres://h/d?sslmode=verify-full'],
    ['jdbc:postgresql://h/d?sslmode=require&ssl=true', 'postgres://h/d?sslmode=require'],
    ['jdbc:postgresql://h/d?ssl=true&sslmode=require', 'postgres://h/d?sslmode=require'],
    ['postgres://h/d?sslmode=verify-full&ssl=true', 'postgres://h/d?sslmode=verify-full'],
    [
      'postgresql+psycopg://u:a+b@h/d?options=-c+a%3Db',
      "user=u password=a+b host=h dbname=d options='-c a=b'",
    ],
    ['postgresql+asyncpg://u@h/d', 'postgres://u@h/d'],
    ['postgis://u@h/d', 'postgres://u@h/d'],
    ['postgres://h/d?password=a+b', 'host=h dbname=d password=a+b'],
    ['password=a;user=b host=h', 'postgres://h?password=a;user%3Db'],
  ])('%s is read as %s', (dsn, same) => expect(parse(dsn)).toEqual(parse(same)));

  const uri = 'postgres://u:hunter2@h/d';
  test.each([
    [`${uri}?schema=shop`, 'options=-csearch_path=SCHEMA'],
    ['jdbc:postgresql://h/d?password=hunter2&currentSchema=shop', 'options=-csearch_path%3DSCHEMA'],
    [`${uri}?pgbouncer=true`, '`pooler: transaction`'],
    [`${uri}?sslmode=require&supa=base-pooler.x`, '`pooler: transaction`'],
    [`${uri}?sslmode=no-verify`, 'write sslmode=require'],
    [`${uri}?sslmode=verify_full`, 'write sslmode=verify-full'],
    [`${uri}?sslmode=VerifyCA`, 'write sslmode=verify-ca'],
    [`${uri}?ssl=false`, 'write sslmode='],
    [`${uri}?sslaccept=strict`, 'write sslmode=verify-full'],
    [`${uri}?ApplicationName=x`, 'write it as application_name'],
    [`${uri}?connectTimeout=5`, 'write it as connect_timeout'],
    [`${uri}?targetServerType=primary`, 'target_session_attrs=primary'],
    [`${uri}?connection_limit=1`, '`pool.max`'],
    [`${uri}?pool_timeout=1`, 'timeoutMs'],
    [`${uri}?prepareThreshold=0`, 'leave it out'],
    ['host=h password=hunter2 database=d', 'write dbname='],
    [`DATABASE_URL=${uri}`, 'give only the URI'],
    [`export DATABASE_URL="${uri}"`, 'give only the URI'],
    [`dbname=${uri}`, 'give only the URI'],
    [`"${uri}"`, 'leave out the quotes'],
    ["'host=h password=hunter2'", 'leave out the quotes'],
    [`psql '${uri}'`, 'give only the DSN'],
    ['Host=a;Database=b;Password=hunter2', 'write host=HOST port=PORT dbname='],
    ['User ID=u; Password=hunter2; Server=a', 'write host=HOST'],
    ['user=u;password=hunter2', 'write host=HOST'],
    ['pgsql:host=a;dbname=b;password=hunter2', 'write host=HOST'],
    ['Password=hunter2;Host=a', 'write postgres://'],
    ['jdbc:postgresql:d?password=hunter2', 'write postgres://'],
    ['prisma+postgres://h/?api_key=hunter2', "Prisma's HTTP proxy"],
  ])('%s is refused with %s', (dsn, advice) => {
    expect(() => parse(dsn)).toThrow(advice);
    expect(() => parse(dsn)).not.toThrow('hunter2');
  });
});

describe('keyword strings', () => {
  test.each([
    [
      '',
      { hosts: [at(defaultHost())], targetSession: 'any', keepaliveIdleMs: 60_000, tls: { mode: 'prefer' } },
    ],
    [' host = h\tport=1\r\nuser=a user=b ', { hosts: [at('h', 1)], user: 'b' }],
    [String.raw`password='it\'s \\ = ok'dbname=a\ b`, { password: "it's \\ = ok", database: 'a b' }],
    ["password='' options=-cx=y", { password: undefined, options: '-cx=y' }],
    ['host=a,,c port=1,2,', { hosts: [at('a', 1), at(defaultHost(), 2), at('c')] }],
    ['host=a,b hostaddr=192.0.2.1,', { hosts: [{ ...at('a'), address: '192.0.2.1' }, at('b')] }],
    ['hostaddr=::1', { hosts: [{ ...at('::1'), address: '::1' }] }],
    ['connect_timeout=3 keepalives_idle=7', { connectTimeoutMs: 3000, keepaliveIdleMs: 7000 }],
    ['connect_timeout=0 keepalives=0', { connectTimeoutMs: undefined, keepaliveIdleMs: undefined }],
    ['fallback_application_name=f', { applicationName: 'f' }],
    ['require_auth=!password,!md5,!gss,!sspi,!oauth', { allowedAuth: ['scram-sha-256', 'none'] }],
    ['sslrootcert=system', { tls: { mode: 'verify-full', systemRoots: true } }],
    ['requiressl=1 ssl_min_protocol_version=tlsv1.3', { tls: { mode: 'require', minVersion: 'TLSv1.3' } }],
    ['user=u gssencmode=prefer sslcompression=1 replication=off max_protocol_version=latest', { user: 'u' }],
  ])('%s', (dsn, expected) => expect(parse(dsn)).toMatchObject(expected));
});

describe('a mistake is named', () => {
  test.each([
    ['mydb', 'character 1 has no "="'],
    ['mysql://h/d', 'must start with postgres://'],
    ["host='h", 'quote at character 6 is never closed'],
    ['hots=h', 'unknown keyword "hots"'],
    ['constructor=h', 'unknown keyword "constructor"'],
    ['postgres://u:p@h/d?pgbouncer=true', 'unknown keyword "pgbouncer"'],
    ['postgres://h/d?sslmode', 'has no "="'],
    ['postgres://h/d?options=-cx=y', 'second "="'],
    ['postgres://[::1/d', 'IPv6'],
    ['postgres://u:100%@h', 'password is not percent-encoded'],
    ['postgres://h/a%00', '%00'],
    ['user=a\0b', 'NUL'],
    ['port=65536', 'port must be a number from 1 to 65535'],
    ['host=a,b,c port=1,2', '2 ports for 3 hosts'],
    ['host=a,b hostaddr=192.0.2.1', '2 host names for 1 hostaddr'],
    ['hostaddr=name', 'hostaddr must be a numeric IP address'],
    ['connect_timeout=5s', 'connect_timeout must be a whole number'],
    ['keepalives_count=many', 'keepalives_count must be a whole number'],
    ['sslmode=verify', 'sslmode must be one of disable, allow'],
    ["sslmode=''", 'sslmode must be one of'],
    ['target_session_attrs=master', 'target_session_attrs must be one of'],
    ['sslrootcert=system sslmode=require', 'must be verify-full'],
    ['sslnegotiation=direct', 'direct needs sslmode require'],
    ['ssl_max_protocol_version=TLSv1.1', 'is below ssl_min_protocol_version'],
    ['require_auth=md5,!password', 'cannot mix'],
    ['require_auth=md5,md5', 'twice'],
    ['require_auth=scram', 'must be a list of'],
    ['gssencmode=require', 'gssencmode require is not supported'],
    ['replication=database', 'replication is not supported'],
    ['host=@name', 'abstract Unix socket'],
    ['requirepeer=postgres', 'requirepeer is not supported'],
    ['sslcertmode=require', 'sslcertmode require is not supported'],
    ['min_protocol_version=3.2', 'above 3.0 is not supported'],
  ])('%j', (dsn, cause) => {
    expect(() => parse(dsn)).toThrow(SetupError);
    expect(() => parse(dsn)).toThrow(cause);
  });

  test.each([
    'password=my hunter2',
    'password=my hunter2=x',
    "password='hunter2",
    'user= password=hunter2',
    'host= password=hunter2',
    'postgres://u:hunter2',
    'postgres://u:hunter2/x@h/d',
    'postgres://u:x@hunter2@h/d',
    'postgres://u:1/x?hunter2=x@h/d',
    'postgres://h/d?password=x&hunter2=y',
    'postgres://h?password=x@hunter2',
    'postgres://h:1?sslmode=require&password=x@hunter2',
    'postgres:/u:hunter2@h/d?a=b',
    'u:hunter2@h',
  ])('without the password of %s', (dsn) => {
    expect(() => parse(dsn)).toThrow(SetupError);
    expect(() => parse(dsn)).not.toThrow('hunter2');
  });
});

describe('the environment', () => {
  const env = { PGHOST: 'e', PGPORT: '9', PGUSER: 'eu', PGPASSWORD: 'ep', PGSSLMODE: 'require' };

  test('fills in what the DSN leaves out', () => {
    expect(parse('postgres://h/d', env)).toMatchObject({
      hosts: [at('h', 9)],
      user: 'eu',
      password: 'ep',
      passwordFile: '/home/me/.pgpass',
      tls: { mode: 'require', rootCertFile: '/home/me/.postgresql/root.crt' },
    });
    expect(parse("port='' password=''", env)).toMatchObject({ hosts: [at('e')], password: undefined });
  });

  test('is named when it holds the mistake', () => {
    expect(() => parse('host=h', { PGPORT: 'x' })).toThrow('port (from PGPORT) must be');
  });

  test('is not used, nor any default file, without ambient', () => {
    const options = { env: { ...env, HOME: '/home/me', PGSERVICE: 's', PGTZ: 'UTC' }, ambient: false };
    expect(parseConninfo('host=h user=u', options)).toMatchObject({
      hosts: [at('h')],
      password: undefined,
      passwordFile: undefined,
      timeZone: undefined,
      tls: {
        mode: 'prefer',
        rootCertFile: undefined,
        crlFile: undefined,
        certFile: undefined,
        keyFile: undefined,
      },
    });
  });
});

describe('without ambient', () => {
  const parseRemote = (dsn: string) => parseConninfo(dsn, { ambient: false });

  test.each([
    'service',
    'passfile',
    'sslrootcert',
    'sslcert',
    'sslkey',
    'sslcrl',
    'sslcrldir',
    'sslkeylogfile',
  ])('%s is refused', (keyword) =>
    expect(() => parseRemote(`host=h user=u ${keyword}=x`)).toThrow(`${keyword} names a local file`),
  );

  test.each(['user=u', 'user=u host=/tmp', 'user=u host=@name', 'user=u host=h,', 'postgres://u@%2Ftmp'])(
    'the Unix socket of %s is refused',
    (dsn) => expect(() => parseRemote(dsn)).toThrow('Unix socket'),
  );

  test("the user must be named, and only the system's roots can verify", () => {
    expect(() => parseRemote('host=h')).toThrow('must name a user');
    expect(() => parseRemote('host=h user=u sslmode=verify-full')).toThrow('sslrootcert=system');
    expect(parseRemote('host=h user=u sslrootcert=system').tls.mode).toBe('verify-full');
  });
});
