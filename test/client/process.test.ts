// Programs that import the built package by its name.
import { execFile } from 'node:child_process';
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { scratch, stalledDisk } from '../notices/support.js';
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
    stdout: 't1 1\nt1 [ 7 ]\nt1 ok\n[ 2 ]\nt1 ok\n404 unknown_target\nok\n',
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

test.runIf(process.platform === 'linux')(
  'a gateway that is closed, or fails to start, leaves nothing behind',
  async () => {
    const { stdout } = await runProgram(`
    import { createHook } from 'node:async_hooks';
    import { readdirSync } from 'node:fs';
    import { setTimeout as sleep } from 'node:timers/promises';
    import { createGateway } from 'pgfan';
    const dsn = process.env.DATABASE_URL;
    const connections = [{ name: 'a', dsn }, { name: 'd', dsn, discover: { sql: 'select current_database()' } }];
    const sinks = [{ type: 'file', path: 'notices' }, { type: 'postgres', dsn }];
    const timers = new Set();
    createHook({
      init: (id, type) => type === 'Timeout' && timers.add(id),
      destroy: (id) => timers.delete(id),
    }).enable();
    async function held() {
      // Node reports a timer's end in a later turn.
      for (let turns = 0; turns < 3; turns++) await new Promise(setImmediate);
      return JSON.stringify({
        threads: readdirSync('/proc/self/task').length,
        descriptors: readdirSync('/proc/self/fd').length,
        listeners: process.eventNames().map((name) => String(name) + process.listenerCount(name)),
        timers: timers.size,
      });
    }
    async function cycle() {
      const gateway = await createGateway({ connections, notices: { sinks, workers: 2, spool: { dir: 'spool' } } });
      await gateway.query({ targets: '*', sql: "do $$ begin raise notice 'n'; end $$" });
      await gateway.jobs.wait((await gateway.jobs.submit({ targets: 'a', sql: 'select 1' })).id);
      await gateway.sessions.open({ targets: 'a' });
      await gateway.close({ drainMs: 0 });
      const broken = { sinks: [sinks[0], { name: 'bad', type: 'file', path: 'no/such/folder' }], spool: { dir: 'spool' } };
      await createGateway({ connections, notices: broken }).catch((error) => console.log(error.message.includes('ENOENT')));
    }
    // The first use of stdout and of Node's own thread pool opens things that last.
    console.log(process.listenerCount('exit'));
    await cycle();
    const before = (await held()).replace(/"timers":\\d+/, '"timers":0');
    await cycle();
    // Node's own cache of the Date header keeps a timer for up to a second.
    for (let tries = 0; tries < 150 && (await held()) !== before; tries++) await sleep(20);
    console.log(process.listenerCount('exit'));
    console.log(before);
    console.log(await held());`);
    const [hooksBefore, first, second, hooksAfter, before, after] = stdout.split('\n');
    expect([first, second, hooksAfter]).toEqual(['true', 'true', hooksBefore]);
    expect(JSON.parse(after)).toEqual({ ...JSON.parse(before), timers: 0 });
  },
);

test('a sink on a stalled disk does not get the program killed', async () => {
  const path = join(scratch(), 'notices');
  const env = Object.fromEntries(
    stalledDisk(path)
      .slice(1)
      .map((pair) => pair.split(/=(.*)/, 2)),
  );
  // The disk recovers only after pgfan's exit hook has run.
  const { stdout, stderr } = await runProgram(
    `import { openSync, writeSync } from 'node:fs';
    import { createGateway } from 'pgfan';
    const gateway = await createGateway({
      connections: [{ name: 'a', dsn: process.env.DATABASE_URL }],
      notices: { sinks: [{ type: 'file', path: process.env.STALLED_FILE }] },
    });
    await gateway.query({ targets: 'a', sql: "do $$ begin raise notice 'stuck'; end $$" });
    await gateway.close();
    process.on('exit', () => {
      openSync(process.env.UNWRITTEN_FIFO, 'r+');
      writeSync(1, 'alive');
    });`,
    { env },
  );
  expect([stdout, stderr]).toEqual(['alive', expect.stringContaining('blocked in a system call')]);
});

test('an unset variable as a dsn is reported as missing', async () => {
  const program = `import { createGateway } from 'pgfan';
    await createGateway({ connections: [{ name: 'a', dsn: undefined }] }).catch(({ message }) => console.log(message));`;
  expect((await runProgram(program)).stdout).toMatch(/dsn.* is missing/);
});
