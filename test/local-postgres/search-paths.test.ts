import { readdirSync } from 'node:fs';
import { expect, test, vi } from 'vitest';
import { likelyBinDirs } from '../../src/local-postgres/search-paths.js';

vi.mock('node:fs', async (original) => ({ ...(await original<object>()), readdirSync: vi.fn() }));

test.each([
  ['Debian', '/usr/lib/postgresql', ''],
  ['Red Hat', '/usr', 'pgsql-'],
  ['Homebrew on Apple silicon', '/opt/homebrew/opt', 'postgresql@'],
  ['Homebrew on Intel', '/usr/local/opt', 'postgresql@'],
  ['Homebrew on Linux', '/home/linuxbrew/.linuxbrew/opt', 'postgresql@'],
])('the folders of %s are found, newest first', async (_name, parent, prefix) => {
  vi.mocked<(path: string) => unknown>(readdirSync as never).mockImplementation((path) => {
    if (path !== parent) throw new Error(`ENOENT: ${path}`);
    return [`${prefix}14`, `${prefix}17`, `${prefix}17.old`, `${prefix}9`, 'share'];
  });
  const found: string[] = [];
  for await (const folder of likelyBinDirs({})) found.push(folder);
  expect(found).toEqual([17, 14, 9].map((version) => `${parent}/${prefix}${version}/bin`));
});
