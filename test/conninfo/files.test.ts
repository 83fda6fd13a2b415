import { chmodSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterEach, beforeEach, describe, expect, test } from 'vitest';
import { parseConninfo } from '../../src/conninfo/conninfo.js';
import { findPassword } from '../../src/conninfo/password-file.js';

let home: string;
beforeEach(() => void (home = mkdtempSync(join(tmpdir(), 'pgfan-home-'))));
afterEach(() => rmSync(home, { recursive: true }));

function write(name: string, ...lines: string[]) {
  writeFileSync(join(home, name), lines.join('\n'), { mode: 0o600 });
  return join(home, name);
}

const parse = (dsn: string, env = {}) =>
  parseConninfo(dsn, { env: { HOME: home, PGSYSCONFDIR: home, ...env } });

describe('a service', () => {
  test('ranks below the DSN and above the environment', () => {
    write(
      '.pg_service.conf',
      '[one]',
      'host=no',
      '[on]',
      '# note',
      '',
      ' host=h ',
      'user=s',
      'port=1',
      '[z]',
      'dbname=no',
    );
    expect(parse('service=on user=u', { PGPORT: '2', PGDATABASE: 'e' })).toMatchObject({
      hosts: [{ host: 'h', port: 1 }],
      user: 'u',
      database: 'e',
    });
  });

  test("is looked for in the user's file, then the system's", () => {
    write('.pg_service.conf', '[a]', 'user=home');
    write('pg_service.conf', '[a]', 'user=system', 'dbname=system', '[b]', 'user=system');
    expect(parse('service=a')).toMatchObject({ user: 'home', database: 'home' });
    expect(parse('', { PGSERVICE: 'b' }).user).toBe('system');
    expect(parse('service=a', { PGSERVICEFILE: write('other', '[a]', 'user=other') }).user).toBe('other');
  });

  test('is read from a file with a BOM and CRLF', () => {
    write('.pg_service.conf', '\uFEFF[a]\r', 'password=a=b #c\r', '');
    expect(parse('service=a').password).toBe('a=b #c');
  });

  test('that is missing or wrong is named, with its line but not its text', () => {
    const file = write('.pg_service.conf', '[a]', 'password hunter2', '[b]', 'service=a', '[c]', 'port=x');
    expect(() => parse('service=a')).toThrow(`line 2 of ${file} must be a known keyword`);
    expect(() => parse('service=a')).not.toThrow('hunter2');
    expect(() => parse('service=b')).toThrow('cannot nest');
    expect(() => parse('service=c')).toThrow(`port (from line 6 of ${file})`);
    expect(() => parse('service=d')).toThrow(`"d" is not defined in ${file}`);
    expect(() => parse('service=a', { PGSERVICEFILE: join(home, 'absent') })).toThrow('could not read');
  });
});

describe('the password file', () => {
  const passwords = (dsn: string, overrides = {}) => {
    const conninfo = { ...parse(dsn), ...overrides };
    return Promise.all(conninfo.hosts.map((host) => findPassword(conninfo, host)));
  };

  test('gives each host its first matching line', async () => {
    write(
      '.pgpass',
      '#a:*:*:*:comment',
      'a:*:*',
      'a:2:*:*:port',
      'a:1:d:u:first',
      'a:*:*:*:second',
      '*:*:*:u:any',
    );
    expect(await passwords('host=a,b port=1 dbname=d user=u')).toEqual(['first', 'any']);
    expect(await passwords('host=a port=1 dbname=d user=u', { database: 'other' })).toEqual(['second']);
  });

  test('undoes escapes, and takes a BOM and CRLF', async () => {
    write('.pgpass', '\uFEFF\\:\\:1:*:*:*:a\\:b\\\\ :extra\r', '\\*:*:*:*:star\r', 'h:*:*:*:plain\r', '');
    expect(await passwords('host=::1,h')).toEqual(['a:b\\ ', 'plain']);
  });

  test('knows the default socket as localhost, and a hostaddr by its host', async () => {
    write('.pgpass', 'localhost:*:*:*:local', '192.0.2.1:*:*:*:address', 'h:*:*:*:name');
    expect(await passwords('')).toEqual(['local']);
    expect(await passwords('host=h, hostaddr=192.0.2.1,192.0.2.1')).toEqual(['name', 'address']);
  });

  test('never stands in for a password that was given, even an empty one', async () => {
    write('.pgpass', '*:*:*:*:file');
    expect(await passwords('password=own')).toEqual(['own']);
    await expect(passwords('', { password: '' })).rejects.toThrow('none was given');
  });

  test('is ignored, with the reason, if others may read it or it is no file', async () => {
    chmodSync(write('.pgpass', '*:*:*:*:file'), 0o604);
    await expect(passwords('')).rejects.toThrow('group or world access');
    await expect(passwords(`passfile=${home}`)).rejects.toThrow('not a plain file');
  });
});
