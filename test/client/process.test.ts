// Programs that import the built package by its name.
import { execFile } from 'node:child_process';
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { createDatabase } from '../support/postgres.js';
import { tempFolder } from '../support/process.js';
import { copies, serve } from '../support/service.js';

const db = await createDatabase('create table orders as select 7 as id, 250 as total');

/** Resolves only if the program ends by itself, with status 0. */
function runProgram(code: string, { env = {}, inline = false } = {}) {
  const cwd = tempFolder();
  mkdirSync(join(cwd, 'node_modules'));
  symlinkSync(process.cwd(), join(cwd, 'node_modules/pgfan'));
  writeFileSync(join(cwd, 'program.mjs'), code);
  const args = inline ? ['--input-type=module', '-e', code] : ['program.mjs'];
  const options = { cwd, env: { ...process.env, DATABASE_URL: db.dsn, ...env }, timeout: 25_000 };
  return promisify(execFile)(process.execPath, args, options);
}

test('the examples of docs/client.md run', async () => {
  const token = 'a-token-for-the-examples';
  const { url } = await serve({
    connections: copies(1, db.dsn, { groups: ['shards'] }),
    auth: { tokens: [{ name: 'app', token, access: 'write' }] },
  });
  const examples = [...readFileSync('docs/client.md', 'utf8').matchAll(/```js\n(.*?)```/gs)];
  const program = examples.map(([, code]) => code).join('\n');
  expect(await runProgram(program, { env: { PGFAN_URL: url, PGFAN_TOKEN: token } })).toEqual({
    stdout: 't1 1\nt1 [ 7 ]\nt1 ok\nt1 ok\n404 unknown_target\nok\n',
    stderr: '',
  });
});

test('no dependency is loaded until createGateway is called', async () => {
  const { stdout } = await runProgram(`
    import { createRequire } from 'node:module';
    import { createGateway } from 'pgfan';
    const loaded = () => Object.keys(createRequire(import.meta.url).cache);
    console.log(loaded().length);
    await (await createGateway({ connections: [{ name: 'a', dsn: process.env.DATABASE_URL }] })).close();
    console.log(loaded().some((file) => file.includes('fastify')));`);
  expect(stdout).toBe('0\ntrue\n');
});

test.each([
  ['a file', false],
  ['node -e', true],
])('in %s, a gateway takes no port or signal, logs, and lets the process end', async (_, inline) => {
  const { stdout, stderr } = await runProgram(
    `import { createGateway } from 'pgfan';
    const gateway = await createGateway({ connections: [{ name: 'a', dsn: process.env.DATABASE_URL }] });
    await gateway.query({ targets: 'a', sql: "do $$ begin raise notice 'flushed'; end $$" });
    await gateway.sessions.open({ targets: 'a' });
    await gateway.jobs.submit({ targets: 'a', sql: 'select pg_sleep(60)' });
    const ports = process.getActiveResourcesInfo().filter((kind) => kind.includes('Server'));
    const signals = process.eventNames().filter((name) => String(name).startsWith('SIG'));
    await gateway.close({ drainMs: 0 });
    console.log(JSON.stringify([...ports, ...signals]));`,
    { inline },
  );
  expect(stdout).toMatch(/"msg":"flushed"}\n\[\]\n$/);
  expect(stderr).toContain('"msg":"stopped"');
});
