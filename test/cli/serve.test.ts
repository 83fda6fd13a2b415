import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { apiAt } from '../support/api.js';
import { createDatabase } from '../support/postgres.js';
import { runPgfan, serveProcess, spawnPgfan, tempFolder } from '../support/process.js';
import { activeQueries, eventually, jsonLines } from '../support/service.js';

test('NAME=DSN arguments are enough; notices go to stdout and the service log to stderr', async () => {
  const { dsn } = await createDatabase();
  const { child, output, exited } = spawnPgfan(['serve', `one=${dsn}`], {
    env: { ...process.env, PGFAN_HTTP_PORT: '0' },
  });
  const { url } = await eventually(() => JSON.parse(output.stderr));
  const { id } = await apiAt(url).query({ sql: `do $$ begin raise notice 'hello'; end $$` });
  child.kill('SIGTERM');
  const { code, stdout, stderr } = await exited;
  expect(code).toBe(0);
  expect(jsonLines(stdout)).toEqual([
    {
      level: 30,
      time: expect.any(Number),
      target: 'one',
      queryId: id,
      severity: 'NOTICE',
      code: '00000',
      msg: 'hello',
    },
  ]);
  expect(jsonLines(stderr).at(-1).msg).toBe('stopped');
});

test('SIGTERM refuses new work, lets running work finish, and cancels what outlasts the drain', async () => {
  const db = await createDatabase();
  const { child, run, call, exited, output } = await serveProcess({
    connections: [{ name: 'db', dsn: db.dsn }],
    limits: { drainMs: '3s' },
  });
  const [short, long] = [run('select pg_sleep(1.5)'), run('select pg_sleep(60)')];
  await eventually(async () => expect(await activeQueries(db)).toHaveLength(2));
  child.kill('SIGTERM');
  await eventually(() => expect(output.stderr).toContain('draining'));

  const refused = await call('POST', '/v1/query', { targets: 'db', sql: '' });
  expect(refused).toMatchObject({
    status: 503,
    headers: { 'retry-after': '1' },
    body: { code: 'shutting_down' },
  });
  expect([(await short).status, (await long).status, (await exited).code]).toEqual(['ok', 'canceled', 0]);
  expect(await activeQueries(db)).toEqual([]);
});

test('a bad file, DSN, flag or port gets a message and exit status 2', async () => {
  const file = join(tempFolder(), 'pgfan.yaml');
  writeFileSync(
    file,
    'connections:\n  - name: a\n    dsn: postgres://app:hunter2@db/app?sslmode=maybe\n    grups: [x]\n',
  );
  const { url } = await serveProcess({ connections: [{ name: 'a', dsn: 'host=127.0.0.1' }] });
  const calls: [string[], RegExp][] = [
    [['--config', file], /:4.*grups.*groups/],
    [['--config', file], /:3.*sslmode/],
    [['--config', `${file}.missing`], /no such file/],
    [['--prot', '1'], /--port/],
    [[], /connection/],
    [['a=host=127.0.0.1', '--port', new URL(url).port], /port is in use/],
  ];
  for (const [args, message] of calls) {
    const { code, stderr } = await runPgfan(['serve', ...args]);
    expect([code, stderr]).toEqual([2, expect.stringMatching(message)]);
    expect(stderr).not.toMatch(/hunter2|\n\s+at /);
  }
});
