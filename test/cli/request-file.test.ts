import { expect, test } from 'vitest';
import { requestOf } from '../../src/cli/query/request.js';
import { createDatabase } from '../support/postgres.js';
import { copies, serveForFile } from '../support/service.js';
import { pgfan, start } from './support.js';

const db = await createDatabase();
const { url, call } = await serveForFile({ connections: copies(3, db.dsn) });
const env = { PGFAN_URL: url };

function send(body: string | object, ...flags: string[]) {
  const { child, exited } = start(['query', '--request', '-', ...flags], env);
  child.stdin!.end(typeof body === 'string' ? body : JSON.stringify(body));
  return exited;
}

const BIG = '12345678901234567890.10';
const BODY = `{"sql": "select $1::numeric n, current_setting('app.id') id", "settings": {"app.id": 9007199254740993},
  "rowFormat": "object", "bigNumbers": "number", "perTarget": {"t1": {"params": [${BIG}]}, "t3": {"params": [1]}}}`;
const CSV = `\ufeffpgfan_target,n,id\r\nt1,${BIG},9007199254740993\r\nt3,1,9007199254740993\r\n`;

test('a body keeps its digits in each format, and as a job', async () => {
  const [csv, json, job] = await Promise.all([
    send(BODY, '--format', 'csv', '--bom'),
    send(BODY, '--format', 'json'),
    send(BODY, '--detach'),
  ]);
  expect(csv).toMatchObject({ code: 0, stdout: CSV });
  expect(json.stdout).toContain(`"rows":[{"n":${BIG},"id":"9007199254740993"}]`);
  expect((await pgfan(['jobs', 'wait', job.stdout.trim(), '--format', 'csv', '--bom'], env)).stdout).toBe(
    CSV,
  );
});

test('the service starts CSV with a byte order mark when asked', async () => {
  const body = BODY.replace('{', '{"csv": {"bom": true},');
  expect((await call('POST', '/v1/query', body, { headers: { accept: 'text/csv' } })).text).toBe(CSV);
});

test("an error is shown in its target's own SQL, and a bad file is named", async () => {
  const perTarget = { t1: { sql: ['select 1', 'select nope'] }, t2: { sql: 'select\n  nope' } };
  const [failed, badJson, badField] = await Promise.all([
    send({ perTarget }),
    send('{"sql":\n "select 1",\n}'),
    send({ sql: 'select 1', settings: 'x' }, '--set', 'a.b=1'),
  ]);
  expect(failed.code).toBe(1);
  expect(failed.stderr).toMatch(
    /t1: ERROR.*\n {2}sql\[1\]:1: select nope\n[^]*t2: ERROR.*\n {2}LINE 2: nope/,
  );
  expect(badJson).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('stdin: invalid JSON at line 3'),
  });
  expect(badField).toMatchObject({ code: 2, stderr: expect.stringContaining('settings') });
});

test('flags go over the body, or are refused', () => {
  const body = {
    sql: 'select 1',
    targets: 'eu',
    exclude: 'eu1',
    settings: { TimeZone: 'UTC', work_mem: '1MB' },
    notices: { max: 1 },
    reduce: { on: 'eu2', sql: 'table results' },
    once: 'k',
    dryRun: true,
  };
  const flags = { target: ['us'], exclude: ['us1'], set: { timezone: 'CET' }, allowPartial: true };
  expect(requestOf(undefined, { ...flags, notices: 'off', transaction: true }, body)).toEqual({
    ...body,
    targets: ['us'],
    exclude: ['eu1', 'us1'],
    settings: { timezone: 'CET', work_mem: '1MB' },
    notices: { max: 1, client: 'off' },
    reduce: { ...body.reduce, allowPartial: true },
    values: 'text',
  });
  expect(() => requestOf('select 2', {}, body)).toThrow('its own sql');
  expect(() => requestOf(undefined, { once: 'other' }, body)).toThrow('its own once');
  expect(() => requestOf(undefined, { reduce: 'select 2' }, body)).toThrow('its own reduce');
});
