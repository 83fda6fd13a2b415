import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { expect, test } from 'vitest';
import { freePort } from '../../src/local-postgres/free-port.js';
import { gatesIn } from '../support/jobs.js';
import { createDatabase } from '../support/postgres.js';
import { serveProcess, tempFolder } from '../support/process.js';
import { activeQueries, eventually, jsonLines, serve, serveForFile } from '../support/service.js';
import { pgfan, sleepUnlessIn, start } from './support.js';

const SETUP = 'create table t (n int); create table log (what text)';
const a = await createDatabase(`${SETUP}; insert into t values (1), (2)`);
const b = await createDatabase(`${SETUP}; insert into t values (0), (2)`);
const connections = [
  { name: 'a', dsn: a.dsn },
  { name: 'b', dsn: b.dsn },
];
const service = await serveForFile({ connections });
const env = { PGFAN_URL: service.service.url };
const query = (...args: string[]) => pgfan(['query', ...args], env);
const logged = async (what: string) =>
  Promise.all([a, b].map(async (db) => (await db.query('select from log where what = $1', [what])).length));
const NOTICE = `do $$ begin raise notice 'hello'; end $$`;

test('prints rows in target order, tags and notices, and loads no gateway code', async () => {
  const hooks = join(tempFolder(), 'hooks.mjs');
  writeFileSync(
    hooks,
    `import { register } from 'node:module';
     import { isMainThread } from 'node:worker_threads';
     if (isMainThread) register(import.meta.url);
     export function load(url, context, next) {
       if (/src\\/(gateway|http|connection)\\/|fastify|convict|pino/.test(url)) throw new Error(url);
       return next(url, context);
     }`,
  );
  const sql = `${NOTICE}; select n from t, pg_sleep((select min(n) from t) / 5.0) order by n`;
  const { code, stdout, stderr } = await pgfan(['query', sql], {
    ...env,
    NODE_OPTIONS: `--import ${pathToFileURL(hooks)}`,
  });
  expect([code, stdout]).toEqual([
    0,
    'target  n\n------  -\na       1\na       2\nb       0\nb       2\n\ntarget  command\n------  -------\na       DO\nb       DO\n',
  ]);
  expect(stderr).toMatch(/^([ab]: NOTICE: hello\n){2}2 targets: 2 ok \(4 rows, .*\n$/);
});

test("JSON and CSV are the service's own, with every digit", async () => {
  const sql = `${NOTICE}; insert into log values ('') returning *; select 9007199254740993, -1.10, 1e23::float8,
    '{"n": 0.12345678901234567890123}'::json, '=1', '', null, e'a"\\n,'`;
  const steady = (json: string) =>
    JSON.parse(json, (key, value) =>
      ['id', 'pid', 'timing', 'durationMs'].includes(key) ? undefined : value,
    );
  const json = (await query('--format', 'json', sql)).stdout;
  expect(steady(json)).toEqual(steady(JSON.stringify(await service.query({ targets: '*', sql }))));
  const ndjson = (await query('--format', 'ndjson', '-t', 'a', sql)).stdout;
  expect(
    jsonLines(ndjson)
      .map(({ type }) => type)
      .join(),
  ).toBe('start,notice,columns,row,columns,row,result,end');
  for (const text of [json, ndjson])
    expect(text).toMatch(/"9007199254740993","-1.10".*0\.12345678901234567890123/);

  const select = sql.slice(sql.indexOf('select'));
  const response = await fetch(`${env.PGFAN_URL}/v1/query`, {
    method: 'POST',
    headers: { accept: 'text/csv' },
    body: JSON.stringify({ targets: '*', sql: select }),
  });
  expect((await query('--format', 'csv', select)).stdout).toBe(await response.text());
  expect(await query('--format', 'csv', 'select 1 x; select 2 y')).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('INCOMPLETE'),
  });
});

test.each(['table', 'json', 'ndjson'])('no control character gets out through %s', async (format) => {
  const evil = '\x1b[2J\x9b\u202e\r';
  const sql = `select '${evil}' as "${evil}"; do $$ begin raise notice '${evil}'; end $$;
    select (case min(n) when 0 then '${evil}' end)::int from t`;
  const { stdout, stderr } = await query('--format', format, sql);
  for (const text of [stdout, stderr]) {
    expect(text).toContain('\\u009b\\u202e');
    expect(text.replaceAll('\n', '')).not.toMatch(/[\p{Cc}\u202e]/u);
  }
});

test('a partial write says what committed, and rows printed before a failure are flagged', async () => {
  const { code, stdout, stderr } = await query(
    `insert into log values ('partial'); select repeat('x', 400) from generate_series(1, 30000); select 1 / n from t`,
  );
  expect([code, await logged('partial')]).toEqual([1, [1, 0]]);
  const printed = stdout.match(/^b /gm)!.length;
  expect(stderr).toContain(`Disregard the ${printed} rows printed for b`);
  expect(stderr).toContain('Committed: a\nNothing committed, safe to retry: b\n');
});

test('pasted SQL: a leading comment is no flag, and a no-break space is named', async () => {
  const { code, stderr } = await query('-t', 'a', '-- a report\nselect\u00a01');
  expect([code, stderr]).toEqual([1, expect.stringMatching(/LINE 2: select[^]*U\+00A0/)]);
});

test('flags reach the servers', async () => {
  const flags = [
    '-x',
    'b',
    '-p',
    '007',
    '-p',
    '\\N',
    '-s',
    'lock_timeout=2s',
    '--read-only',
    '--max-rows',
    '1',
    '--format',
    'csv',
  ];
  const sql = `select $1::text, $2::text, current_setting('lock_timeout'), current_setting('transaction_read_only') from t`;
  const [read, dry, stopped, late] = await Promise.all([
    query(...flags, sql),
    query('--dry-run', `insert into log values ('dry')`),
    query('-t', 'b,a', '-j', '1', '--stop-on-error', '--no-transaction', 'vacuum t; select 1 / n from t'),
    query('--target-timeout', '50ms', 'select pg_sleep(600)'),
  ]);
  expect(read.stdout.split('\r\n').slice(1)).toEqual(['a,007,,2s,on', '']);
  expect(read.stderr).toContain('Rows were left out for a.');
  expect([dry.code, await logged('dry')]).toEqual([0, [0, 0]]);
  expect(stopped.stderr).toMatch(/b: ERROR 22012[^]*a: SKIPPED/);
  expect([late.code, late.stderr]).toEqual([1, expect.stringContaining('a, b: TIMEOUT')]);
});

test('reduce refuses a partial total unless allowed, and compare shows the difference', async () => {
  const reduce = ['select 2 / n as n from t', '--reduce', 'select sum(n) from results'];
  const [refused, partial, drift, compared] = await Promise.all([
    query(...reduce),
    query(...reduce, '--allow-partial', '--format', 'json'),
    query('--fail-on-drift', 'table t'),
    query('--compare', 'table t'),
  ]);
  expect(refused).toMatchObject({
    code: 1,
    stdout: '',
    stderr: expect.stringContaining('reduce on a: ERROR'),
  });
  expect([partial.code, JSON.parse(partial.stdout).reduced.rows]).toEqual([1, [['3']]]);
  expect(partial.stderr).toContain('PARTIAL: it lacks rows of b');
  expect([compared.code, compared.stdout]).toEqual([0, drift.stdout]);
  expect([drift.code, drift.stdout]).toEqual([3, expect.stringMatching(/missing +1\nextra +0\n$/)]);
});

test('a stream tells of running targets and completed statements when asked', async () => {
  const response = await fetch(`${env.PGFAN_URL}/v1/query`, {
    method: 'POST',
    headers: { accept: 'application/x-ndjson' },
    body: JSON.stringify({ targets: '*', sql: 'reset all', progress: true, concurrency: 1, compare: true }),
  });
  const events = jsonLines(await response.text()).filter(({ target }) => target);
  expect(events.map(({ type, target }) => `${type} ${target}`).join()).toBe(
    'running a,complete a,result a,running b,complete b,result b',
  );
});

const WAYS = { 'through a service': [], 'in process': ['-d', `a=${a.dsn}`, '-d', `b=${b.dsn}`] };

test.each(Object.entries(WAYS))('Ctrl-C %s cancels, and reports what committed', async (way, flags) => {
  const { child, exited, output } = start(
    ['query', ...flags, `insert into log values ('${way}'); ${sleepUnlessIn(a.name)}`],
    env,
  );
  // The finished target's rows come while the other still runs.
  await eventually(() => expect(output.stdout).toContain('pg_sleep'));
  await eventually(async () =>
    expect([await logged(way), (await activeQueries(b)).length]).toEqual([[1, 0], 1]),
  );
  child.kill('SIGINT');
  const { code, stderr } = await exited;
  expect([code, await activeQueries(b), await logged(way)]).toEqual([130, [], [1, 0]]);
  expect(stderr).toContain('Committed: a\nNothing committed, safe to retry: b\n');
});

test.each(Object.entries(WAYS))('a closed pipe %s is quiet and cancels', async (_, flags) => {
  const { child, exited } = start(['query', ...flags, 'select generate_series(1, 2000000000)'], env);
  child.stdout!.once('data', () => child.stdout!.destroy());
  expect(await exited).toMatchObject({ code: 141, stderr: '' });
  await eventually(async () => expect([await activeQueries(a), await activeQueries(b)]).toEqual([[], []]));
});

test('a second Ctrl-C, or a service that dies, leaves the rest unknown', async () => {
  const db = await createDatabase();
  const frozen = await serveProcess({ connections: [{ name: 'db', dsn: db.dsn }] });
  const run = () => start(['query', '--url', frozen.url, `${NOTICE}; select pg_sleep(30)`]);
  const [impatient, patient] = [run(), run()];
  for (const { output } of [impatient, patient])
    await eventually(() => expect(output.stderr).toContain('hello'));
  frozen.child.kill('SIGSTOP');
  impatient.child.kill('SIGINT');
  await eventually(() => expect(impatient.output.stderr).toContain('Canceling'));
  impatient.child.kill('SIGINT');
  const unknown = expect.stringContaining('Unknown, may have committed, check before a retry: db');
  expect(await impatient.exited).toMatchObject({ code: 130, stderr: unknown });
  frozen.child.kill('SIGKILL');
  expect(await patient.exited).toMatchObject({ code: 1, stderr: unknown });
});

test("in process, a service's file serves, and stdout has results alone", async () => {
  const folder = tempFolder();
  const file = join(folder, 'pgfan.json');
  const sinks = [{ type: 'stdout' }, { type: 'file', path: 'notices.ndjson' }];
  const auth = { tokens: [{ name: 'app', token: '${NOT_SET_HERE}' }] };
  writeFileSync(
    file,
    JSON.stringify({
      connections,
      http: { host: '0.0.0.0' },
      auth,
      notices: { sinks, spool: { dir: 'spool' } },
    }),
  );
  const { child, exited } = start(['query', '-t', 'a', '--format', 'csv', '-f', '-'], {
    PGFAN_CONFIG: file,
    PGFAN_HTTP_HOST: '0.0.0.0',
  });
  child.stdin!.end(Buffer.from(`\ufeff${NOTICE};\r\nselect 'é' x;\r\n`, 'utf16le'));
  const { code, stdout, stderr } = await exited;
  expect([code, stdout]).toEqual([0, 'pgfan_target,x\r\na,é\r\n']);
  expect(stderr).toMatch(/^a: NOTICE: hello\n1 target: 1 ok .*\n$/);
  expect(jsonLines(readFileSync(join(folder, 'notices.ndjson'), 'utf8'))).toMatchObject([{ msg: 'hello' }]);
  expect(existsSync(join(folder, 'spool'))).toBe(false);
});

test('--config runs in process, even where PGFAN_URL names a service', async () => {
  const file = join(tempFolder(), 'pgfan.json');
  writeFileSync(file, JSON.stringify({ connections: [{ name: 'filed', dsn: a.dsn }] }));
  const { code, stdout } = await query('--config', file, '--format', 'csv', 'select sum(n) from t');
  expect([code, stdout]).toEqual([0, 'pgfan_target,sum\r\nfiled,3\r\n']);
});

test('PGFAN_TOKEN opens a guarded service', async () => {
  const token = 'x'.repeat(32);
  const guarded = await serve({ connections, auth: { tokens: [{ name: 'app', token }] } });
  const args = ['query', '--url', guarded.url, '--format', 'csv', 'select sum(n) from t'];
  const [known, anonymous] = await Promise.all([pgfan(args, { PGFAN_TOKEN: token }), pgfan(args)]);
  expect([known.code, known.stdout]).toEqual([0, 'pgfan_target,sum\r\na,3\r\nb,2\r\n']);
  expect([anonymous.code, anonymous.stdout]).toEqual([2, '']);
});

test('on a terminal, a progress bar is drawn, and erased before the summary', async () => {
  const preload = join(tempFolder(), 'terminal.mjs');
  writeFileSync(preload, 'Object.assign(process.stderr, { isTTY: true, columns: 80 });');
  const gate = await gatesIn(b);
  const { exited, output } = start(['query', '--format', 'json', gate.sql()], {
    ...env,
    NODE_OPTIONS: `--import ${pathToFileURL(preload)}`,
    NO_COLOR: '1',
    TERM: 'xterm',
  });
  await eventually(() => expect(output.stderr).toMatch(/\[#+-+\] 1\/2 done, 1 running, 0 failed/));
  await gate.open();
  const { code, stderr } = await exited;
  const afterLastErase = stderr.split('\r\x1b[K').at(-1);
  expect([code, afterLastErase]).toEqual([0, expect.stringMatching(/^2 targets: 2 ok .*\n$/)]);
});

test('a bad call gets one line and status 2', async () => {
  const guarded = await serve({ connections, auth: { tokens: [{ name: 'app', token: 'x'.repeat(32) }] } });
  const calls: [string[], RegExp, object?][] = [
    [['qeury'], /Did you mean query/],
    [['jobs', 'wiat'], /unknown command 'wiat'/],
    [['query', '--formt', 'csv', 'select'], /Did you mean --format/],
    [['query', '-t', 'c', 'select'], /"c" matches no target/],
    [['query', '-t', '', 'select'], /must be a name/],
    [['query', '-f', 'missing.sql'], /no such file/],
    [['query', '\\dt'], /psql command/],
    [['query', '--dsn=postgres://u:hunter2@h/d', 'select'], /unknown option/],
    [['query', '--url', `http://127.0.0.1:${await freePort()}`, 'select'], /is pgfan serving there/],
    [
      ['query', '--url', guarded.service.url, 'select'],
      /does not accept the token/,
      { PGFAN_TOKEN: 'hunter2' },
    ],
  ];
  for (const [args, message, more] of calls) {
    const { code, stdout, stderr } = await pgfan(args, { ...env, ...more });
    expect([code, stdout, stderr]).toEqual([2, '', expect.stringMatching(message)]);
    expect(stderr).toMatch(/^pgfan: (?!.*hunter2).*\n$/);
  }
});
