// The committed tree, installed outside the checkout in the two ways that users do.
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { delimiter, join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { apiAt } from '../support/api.js';
import { browserForFile, CHROMIUM } from '../support/browser.js';
import { createDatabase } from '../support/postgres.js';

const PATIENTLY = { timeout: 45_000, interval: 20 };
const SQL = `do $$ begin raise notice 'through the workers'; end $$; select 42`;
const LOG_LINE = '"msg":"through the workers"';

const scratch = mkdtempSync(join(tmpdir(), 'pgfan-package-'));
afterAll(() => rmSync(scratch, { recursive: true, force: true }));

// npm puts the checkout's own tools on the PATH, and they must not stand in for missing ones.
const PATH = process.env.PATH!.split(delimiter).filter((folder) => !folder.includes('node_modules'));
const env = {
  ...process.env,
  PATH: PATH.join(delimiter),
  npm_config_prefer_offline: 'true',
  npm_config_audit: 'false',
};

async function run(cwd: string, command: string, ...args: string[]) {
  const { stdout } = await promisify(execFile)(command, args, { cwd, env, timeout: 600_000 }).catch(
    (error) => {
      throw new Error(`${error.message}\n${error.stdout}`);
    },
  );
  return stdout;
}

function start(project: string, ...args: string[]) {
  const child = spawn(join(project, 'node_modules/.bin/pgfan'), args, { cwd: project, env });
  const output = { stdout: '', stderr: '' };
  child.stdout.on('data', (bytes) => (output.stdout += bytes));
  child.stderr.on('data', (bytes) => (output.stderr += bytes));
  const exitCode = once(child, 'close').then(([code]) => code);
  const stop = () => (child.kill(), exitCode);
  onTestFinished(async () => void (await stop()));
  return { output, stop };
}

async function install(name: string, spec: string) {
  const project = join(scratch, name);
  mkdirSync(project);
  writeFileSync(join(project, 'package.json'), '{"private": true, "type": "module"}');
  await run(project, 'npm', 'install', spec, '@types/node@20');
}

const clone = join(scratch, 'clone');
const STALE = 'dist/src/gone.js';

async function pack() {
  await run(scratch, 'git', 'clone', '--quiet', process.cwd(), clone);
  mkdirSync(join(clone, 'dist/src'), { recursive: true });
  writeFileSync(join(clone, STALE), '');
  return join(clone, (await run(clone, 'npm', 'pack', '--silent')).trim());
}

const commit = (await run('.', 'git', 'rev-parse', 'HEAD')).trim();
const installs = {
  tarball: pack().then((tarball) => install('tarball', tarball)),
  git: install('git', `git+file://${process.cwd()}#${commit}`),
};
await Promise.allSettled(Object.values(installs));
const db = await createDatabase();
const open = browserForFile();

describe.each(['tarball', 'git'] as const)('installed from %s', (name) => {
  const project = join(scratch, name);
  beforeAll(() => installs[name]);

  function script(code: string) {
    writeFileSync(join(project, 'script.js'), code);
    return run(project, process.execPath, 'script.js');
  }

  test('runs the demo', async () => {
    const { output, stop } = start(project, 'demo', '--port', '0');
    await vi.waitFor(() => expect(output.stdout, output.stderr).toContain('Ctrl-C'), PATIENTLY);
    expect(output.stdout).toMatch(/eu1 +ok/);
    expect(await stop()).toBe(0);
  });

  test('serves createClient, and logs notices through its workers', async () => {
    const { output, stop } = start(project, 'serve', '--port', '0', `a=${db.dsn}`, `b=${db.dsn}`);
    const [, url] = await vi.waitUntil(() => /"url":"([^"]+)"/.exec(output.stderr), PATIENTLY);
    const printed = await script(`
      import { createClient } from 'pgfan';
      const { results } = await createClient({ url: '${url}' }).query({ targets: '*', sql: \`${SQL}\` });
      console.log(results.map(({ rows }) => rows).join());`);
    expect(printed).toBe('42,42\n');
    expect(await stop()).toBe(0);
    expect(output.stdout.split(LOG_LINE)).toHaveLength(3);
  });

  test('prints rows with pgfan query, through its own service', async () => {
    const { output } = start(project, 'serve', '--port', '0', `a=${db.dsn}`, `b=${db.dsn}`);
    const [, url] = await vi.waitUntil(() => /"url":"([^"]+)"/.exec(output.stderr), PATIENTLY);
    const pgfan = join(project, 'node_modules/.bin/pgfan');
    const printed = await run(project, pgfan, 'query', '--url', url!, 'select 7 as n');
    expect(printed).toBe('target  n\n------  -\na       7\nb       7\n');
  });

  test('serves the console, without the packages that it is built from', async () => {
    const { output } = start(project, 'serve', '--port', '0', `a=${db.dsn}`);
    const [, url] = await vi.waitUntil(() => /"url":"([^"]+)"/.exec(output.stderr), PATIENTLY);
    const { headers } = await fetch(`${url}/console`);
    expect(headers.get('content-security-policy')).toContain("script-src 'self'");
    expect(await (await fetch(`${url}/console/licenses.txt`)).text()).toContain('react-dom');
    const builtFrom = ['react', 'react-dom', 'vite', 'uplot', '@codemirror', '@tanstack'];
    expect(builtFrom.filter((each) => existsSync(join(project, 'node_modules', each)))).toEqual([]);
    if (!CHROMIUM) return;

    const page = await open(`${url}/console/notices`);
    await page.getByText('Waiting for notices').waitFor();
    await apiAt(url!).run(SQL);
    await page.getByText('through the workers').waitFor();
  });

  test('embeds with createGateway', async () => {
    const printed = await script(`
      import { createGateway } from 'pgfan';
      const gateway = await createGateway({ connections: [{ name: 'a', dsn: '${db.dsn}' }] });
      const { status } = await gateway.query({ targets: 'a', sql: \`${SQL}\` });
      await gateway.close();
      console.log(status);`);
    expect(printed).toContain(`${LOG_LINE}}\nok\n`);
  });

  test('exports two functions and no other path', async () => {
    const printed = await script(`
      console.log(Object.keys(await import('pgfan')).join());
      await import('pgfan/dist/src/app.js').catch((error) => console.log(error.code));`);
    expect(printed).toBe('PgfanError,createClient,createGateway\nERR_PACKAGE_PATH_NOT_EXPORTED\n');
  });

  test('has types that a strict program compiles with', async () => {
    writeFileSync(join(project, 'consumer.ts'), readFileSync('test/package/consumer.ts'));
    const flags = '--noEmit --strict --exactOptionalPropertyTypes --module nodenext --lib es2022'.split(' ');
    const tsc = resolve('node_modules/typescript/bin/tsc');
    expect(await run(project, process.execPath, tsc, ...flags, 'consumer.ts')).toBe('');
  });
});

test('a pack leaves out what has no source any more', async () => {
  await installs.tarball;
  const installed = join(scratch, 'tarball/node_modules/pgfan');
  expect([STALE, 'dist/src/index.js'].map((file) => existsSync(join(installed, file)))).toEqual([
    false,
    true,
  ]);
});

test('the lock file names no registry', () => {
  expect(readFileSync(join(clone, 'package-lock.json'), 'utf8')).not.toContain('"resolved"');
});
