import { chmodSync, readdirSync, readFileSync, realpathSync, symlinkSync, writeFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { join } from 'node:path';
import { afterEach, beforeEach, describe, expect, test, vi } from 'vitest';
import { SetupError } from '../../src/errors.js';
import { isRoot } from '../../src/local-postgres/account.js';
import { findPostgres, installAdvice } from '../../src/local-postgres/find.js';
import { cacheFolder, likelyBinDirs } from '../../src/local-postgres/search-paths.js';
import { sharedPostgres } from '../support/postgres.js';
import { scratchFolder } from './leftovers.js';

vi.mock('../../src/local-postgres/search-paths.js', { spy: true });

afterEach(() => void vi.resetAllMocks());

function folderOfScripts(scripts: Record<string, string>) {
  const folder = scratchFolder();
  for (const [name, body] of Object.entries(scripts)) {
    writeFileSync(join(folder, name), `#!/bin/sh\nPATH=/usr/bin:/bin\n${body}\n`);
    chmodSync(join(folder, name), 0o755);
  }
  return realpathSync(folder);
}

const serverOf = (version: string) =>
  folderOfScripts({ postgres: `echo 'postgres (PostgreSQL) ${version} (Debian)'`, initdb: '' });

describe('PGFAN_POSTGRES_BIN', () => {
  test('comes before PATH', async () => {
    const { binDir, version } = sharedPostgres();
    const env = { PGFAN_POSTGRES_BIN: binDir, PATH: serverOf('99.1') };
    expect(await findPostgres({ env })).toEqual({ binDir, version });
  });

  test.each([
    ['has no "postgres" program', () => folderOfScripts({ psql: '' })],
    ['holds Postgres 12.4, and pgfan needs 13 or later', () => serverOf('12.4')],
    ['is not a Postgres server', () => folderOfScripts({ postgres: 'echo hello', initdb: '' })],
    ['no libicu', () => folderOfScripts({ postgres: 'echo no libicu >&2; exit 127', initdb: '' })],
  ])('is an error when wrong: %s', async (cause, makeFolder) => {
    const error = await findPostgres({ env: { PGFAN_POSTGRES_BIN: makeFolder() } }).catch((error) => error);
    expect(error).toBeInstanceOf(SetupError);
    expect(error.message).toMatch(/^PGFAN_POSTGRES_BIN: /);
    expect(error.message).toContain(cause);
  });
});

describe('the search', () => {
  test('follows a link on PATH to the other programs', async () => {
    const binDir = serverOf('19beta1');
    const links = scratchFolder();
    symlinkSync(join(binDir, 'postgres'), join(links, 'postgres'));
    expect(await findPostgres({ env: { PATH: links } })).toEqual({ binDir, version: '19beta1' });
  });

  test('asks pg_config, passing over client-only installs and old servers', async () => {
    const binDir = serverOf('16.2');
    const clientOnly = folderOfScripts({ psql: '', initdb: '', pg_config: 'dirname "$0"' });
    const PATH = [clientOnly, serverOf('9.6.24'), folderOfScripts({ pg_config: `echo ${binDir}` })].join(':');
    expect(await findPostgres({ env: { PATH } })).toEqual({ binDir, version: '16.2' });
  });

  test('passes over a server in a folder that is closed to its user', async () => {
    const closed = serverOf('17.0');
    chmodSync(closed, isRoot() ? 0o700 : 0o600);
    const found = await findPostgres({ env: { PATH: `${closed}:${serverOf('16.2')}` } });
    chmodSync(closed, 0o700);
    expect(found.version).toBe('16.2');
  });
});

describe('with no server installed', () => {
  let cache: string;

  beforeEach(() => {
    cache = join(scratchFolder(), 'pgfan');
    vi.mocked(cacheFolder).mockReturnValue(cache);
    vi.mocked(likelyBinDirs).mockImplementation(async function* () {
      yield serverOf('11.2');
    });
  });

  const installerScript = () => `
    echo "$@" >> "$0.calls"
    while [ "$1" != --prefix ]; do shift; done
    mkdir -p "$2" && cp -Rp ${serverOf('18.1')} "$2/bin"`;

  test.each(['micromamba', 'mamba', 'conda'])("%s installs conda-forge's, once", async (installer) => {
    const env = { PATH: folderOfScripts({ [installer]: installerScript() }) };
    const onProgress = vi.fn();
    const expected = { binDir: join(cache, 'postgres-18', 'bin'), version: '18.1' };
    expect(await findPostgres({ env, onProgress })).toEqual(expected);
    expect(await findPostgres({ env, onProgress })).toEqual(expected);

    expect(onProgress).toHaveBeenCalledOnce();
    expect(readFileSync(join(env.PATH, `${installer}.calls`), 'utf8')).toMatch(
      /^create .* --override-channels --channel conda-forge postgresql=18\n$/,
    );
  });

  test('two installs at once end with one copy', async () => {
    const env = { PATH: folderOfScripts({ micromamba: installerScript() }) };
    const [first, second] = await Promise.all([findPostgres({ env }), findPostgres({ env })]);
    expect(first).toEqual(second);
    expect(readdirSync(cache)).toEqual(['postgres-18', expect.stringMatching(/^postgres-18\./)]);
  });

  test('a failed install says why, and leaves nothing to be found', async () => {
    const env = { PATH: folderOfScripts({ conda: `${installerScript()}; echo no network >&2; exit 1` }) };
    await expect(findPostgres({ env })).rejects.toThrow(/could not install Postgres 18.*no network/s);
    expect(readdirSync(cache)).toEqual([]);
  });

  test('an install can be abandoned', async () => {
    const env = { PATH: folderOfScripts({ conda: 'touch "$0.began"; exec sleep 60' }) };
    const interruption = new AbortController();
    const finding = findPostgres({ env, signal: interruption.signal });
    await vi.waitUntil(() => readdirSync(env.PATH).includes('conda.began'), { timeout: 20_000 });
    interruption.abort(new Error('enough'));
    await expect(finding).rejects.toThrow('enough');
    expect(readdirSync(cache)).toEqual([]);
  });

  test('and no installer, the error says what was passed over and what to do', async () => {
    await expect(findPostgres({ env: {} })).rejects.toThrow(
      /holds Postgres 11\.2.*PGFAN_POSTGRES_BIN.*install/s,
    );
  });
});

test.each([
  ['linuxmint "ubuntu debian"', false, '\n  sudo apt-get install postgresql'],
  ['debian', true, '\n  apt-get install postgresql'],
  ['"rocky" "rhel centos fedora"', false, '\n  sudo dnf install postgresql-server'],
  ['darwin', false, '\n  brew install postgresql@18'],
  ['freebsd', false, 'postgresql.org/download'],
])('the advice for %s', (family, asRoot, advice) => {
  expect(installAdvice(family, asRoot)).toContain(advice);
});

test.each([
  [0, '/home/me/cache', '/var/cache/pgfan'],
  [1000, '/home/me/cache', '/home/me/cache/pgfan'],
  [1000, 'relative', join(homedir(), '.cache/pgfan')],
])('the cache of user %i with XDG_CACHE_HOME=%s', (uid, XDG_CACHE_HOME, folder) => {
  vi.spyOn(process, 'geteuid').mockReturnValue(uid);
  expect(cacheFolder({ XDG_CACHE_HOME })).toBe(folder);
});
