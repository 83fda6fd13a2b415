import { isUtf8 } from 'node:buffer';
import { chmodSync, rmSync, writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Writable } from 'node:stream';
import { finished } from 'node:stream/promises';
import fc from 'fast-check';
import { expect, onTestFinished, test } from 'vitest';
import { ANYONE } from '../../src/gateway/caller.js';
import { CsvTable, tableRequestOf } from '../../src/gateway/output/csv-table.js';
import { createDatabase } from '../support/postgres.js';
import { activeQueries, copies, eventually, serve, serveForFile } from '../support/service.js';

const db = await createDatabase(`create domain debt as numeric; create table source (id int, a text, b text);
  create table back (target text, id int, a text, b text)`);
const api = await serveForFile({ connections: copies(2, db.dsn) });
const headers = { accept: 'text/csv' };

const csv = (body: object, on = api) => on.call('POST', '/v1/query', { targets: '*', ...body }, { headers });
const one = async (sql: string, more = {}) => (await csv({ targets: 't1', sql, ...more })).text;
const lines = (...texts: string[]) => texts.map((text) => `${text}\r\n`).join('');
const large = (rows: number) => `select repeat('x', 1000) x from (select generate_series(1, ${rows})) s`;

test('is one table of values as Postgres printed them, in target order while it is small', async () => {
  const sql = `select true b, null n, '' e, 'a,"b"' q, E'l\\nm' "x,y", array[1, 2] a, 1.50 d, 'é😀' u`;
  const answer = await csv({ sql, perTarget: { t1: { sql: `${sql} from pg_sleep(0.1)` } } });
  const row = 't,,"","a,""b""","l\nm","{1,2}",1.50,é😀';
  expect(answer.headers['content-type']).toBe('text/csv; charset=utf-8');
  expect(answer.text).toBe(lines('pgfan_target,b,n,e,q,"x,y",a,d,u', `t1,${row}`, `t2,${row}`));
});

test("read back by Postgres's COPY, it equals the source", async () => {
  const pieces = ['"', ',', '\r', '\n', '\r\n', '\\', '\\.', '\\N', ' ', '\t', "'", '=', '-', 'é', '😀', 'a'];
  const value = fc.option(fc.string({ unit: fc.constantFrom(...pieces), maxLength: 5 }));
  const path = join(tmpdir(), `pgfan-test-${process.pid}.csv`);
  onTestFinished(() => rmSync(path, { force: true }));
  const property = fc.asyncProperty(fc.array(fc.tuple(value, value), { size: 'large' }), async (pairs) => {
    await db.query('truncate source, back');
    await db.query(
      'insert into source select n, a, b from unnest($1::text[], $2::text[]) with ordinality u (a, b, n)',
      [pairs.map(([a]) => a), pairs.map(([, b]) => b)],
    );
    const { text } = await csv({ sql: 'table source', csv: { escapeFormulas: false } });
    writeFileSync(path, text);
    chmodSync(path, 0o644);
    await db.query(`copy back from '${path}' (format csv, header, encoding utf8)`);
    const back = await db.query('select target, a, b from back order by target, id');
    expect(back).toEqual(['t1', 't2'].flatMap((target) => pairs.map(([a, b]) => ({ target, a, b }))));
  });
  await fc.assert(property, { seed: 5, numRuns: 15 });
});

test('guards formulas in values, headers and target names, but not negative numbers', async () => {
  const odd = await serve({ connections: [{ name: '-t', dsn: db.dsn }] });
  const sql = `select '=1+1' "@h", '+a,b' p, '-1' t, E'\\tx' tab, 'a=b' mid, -1 i, -1.5::debt d, -2e-9::float8 f`;
  expect((await csv({ sql }, odd)).text).toBe(
    lines(`pgfan_target,'@h,p,t,tab,mid,i,d,f`, `'-t,'=1+1,"'+a,b",'-1,'\tx,a=b,-1,-1.5,-2e-09`),
  );
  expect((await csv({ sql, csv: { escapeFormulas: false } }, odd)).text).toBe(
    lines('pgfan_target,@h,p,t,tab,mid,i,d,f', '-t,=1+1,"+a,b",-1,\tx,a=b,-1,-1.5,-2e-09'),
  );
});

test('is valid UTF-8 whatever the server sends', async () => {
  const body = { targets: 't1', sql: `set client_encoding = latin1; select chr(233) || '"' || chr(255) a` };
  const bytes = Buffer.concat(await (await api.open('POST', '/v1/query', body, { headers })).toArray());
  expect(isUtf8(bytes)).toBe(true);
  expect(bytes.toString()).toBe(lines('pgfan_target,a', 't1,"\ufffd""\ufffd"'));
  expect(await one('begin; declare c binary cursor for select 255 a; fetch c; commit')).toBe(
    lines('pgfan_target,a', 't1,\\x000000ff'),
  );
});

test('holds the rows of every statement, and always a header', async () => {
  expect(await one('begin; select 1 a; select 2 a; commit')).toBe(lines('pgfan_target,a', 't1,1', 't1,2'));
  expect(await one('select 1 a where false')).toBe(lines('pgfan_target,a'));
  expect(await one('do $$ begin end $$')).toBe(lines('pgfan_target'));
  expect(await one('select')).toBe(lines('pgfan_target', 't1'));
});

test.each([
  [{ perTarget: { t2: { sql: 'select 1/0 a' } } }, /1 of 2 targets: t2 \(error 22012: division by zero\)/],
  [{ sql: 'select * from absent' }, /t1 \(error 42P01.*t2 \(error 42P01/],
  [{ sql: 'select generate_series(1, 2)', maxRows: 1 }, /t1 \(truncated by maxRows\)/],
  [{ perTarget: { t2: { sql: 'select 1 b' } } }, /column 1 is "[ab]" int4, but "[ab]" int4 on t[12]/],
  [{ targets: 't1', sql: 'select 1 a; select 1 a, 2 b' }, /"b" int4, but absent on an earlier statement/],
  [{ sql: 'select pg_sleep(60)', timeoutMs: 100 }, /t1 \(timeout 57014/],
  [{ reduce: { on: 't1', sql: 'select b from results' } }, /the reduce on t1 \(error 42703/],
])('a table that is not whole is a 502 that names the cause: %j', async (body, detail) => {
  const answer = await csv({ sql: 'select 1 a', ...body });
  expect(answer.status).toBe(502);
  expect(answer.body).toMatchObject({ code: 'incomplete_table', detail: expect.stringMatching(detail) });
});

const failsLate = { targets: 't1', sql: `${large(3000)} union all select (1 / (random() * 0)::int)::text` };

test('a failure after the start cuts the stream, and leaves a quote open', async () => {
  const response = await api.open('POST', '/v1/query', failsLate, { headers });
  let text = '';
  await expect(finished(response.on('data', (chunk) => (text += chunk)))).rejects.toThrow('aborted');
  expect(response.statusCode).toBe(200);
  expect(text.slice(-40)).toMatch(/x\r\n"pgfan: this table is incomplete$/);
  await eventually(async () => expect(await api.metric('pgfan_answer_bytes')).toBe(0));
});

test('an HTTP/1.0 reader, which has no last chunk to miss, gets the open quote', async () => {
  const body = JSON.stringify(failsLate);
  const { hostname, port, host } = new URL(api.url);
  const socket = connect(Number(port), hostname);
  socket.write(
    `POST /v1/query HTTP/1.0\r\nhost: ${host}\r\naccept: text/csv\r\ncontent-length: ${body.length}\r\n\r\n${body}`,
  );
  const text = Buffer.concat(await socket.toArray()).toString();
  expect(text.slice(-40)).toMatch(/"pgfan: this table is incomplete$/);
});

test('a slow reader makes the server wait, and then gets every row', async () => {
  const response = await api.open('POST', '/v1/query', { targets: 't1', sql: large(60_000) }, { headers });
  await eventually(async () => {
    expect(api.service.gateway.answerMemory.used).toBeGreaterThan(1024 * 1024);
    const waits = await db.query(
      `select wait_event from pg_stat_activity where datname = current_database()`,
    );
    expect(waits).toContainEqual({ wait_event: 'ClientWrite' });
  });
  let [bytes, mostHeld] = [0, 0];
  for await (const chunk of response) {
    bytes += chunk.length;
    mostHeld = Math.max(mostHeld, api.service.gateway.answerMemory.used);
  }
  expect(bytes).toBe('pgfan_target,x\r\n'.length + 60_000 * 1005);
  expect(mostHeld).toBeLessThan(4 * 1024 * 1024);
});

test('a reader that hangs up cancels the query', async () => {
  (await api.open('POST', '/v1/query', { targets: '*', sql: large(1e9) }, { headers })).destroy();
  await eventually(async () => expect(await activeQueries(db)).toEqual([]));
  await eventually(async () => expect(await api.metric('pgfan_answer_bytes')).toBe(0));
});

test('with reduce it is the reduced table, and says when that is partial', async () => {
  const reduce = { on: 't1', sql: `select sum(a) total from results` };
  const whole = await csv({ sql: 'select -2 a', reduce });
  expect(whole.text).toBe(lines('total', '-4'));
  expect(whole.headers['pgfan-missing-targets']).toBe('0');
  expect(await one('select 1', { reduce: { on: 't1', sql: `select '\\.' a` } })).toBe(lines('a', '"\\."'));

  const failing = { sql: 'select -2 a', perTarget: { t2: { sql: 'select 1/0' } } };
  expect((await csv({ ...failing, reduce })).body.detail).toMatch(/t2 \(error 22012/);
  const partial = await csv({ ...failing, reduce: { ...reduce, allowPartial: true } });
  expect(partial.text).toBe(lines('total', '-2'));
  expect(partial.headers['pgfan-missing-targets']).toBe('1');
});

test('compare is a 400, and nothing runs', async () => {
  const answer = await csv({ sql: 'create table never ()', compare: true });
  expect(answer).toMatchObject({ status: 400, body: { detail: expect.stringMatching(/^compare:/) } });
  expect(await db.query(`select to_regclass('never') t`)).toEqual([{ t: null }]);
});

test('needs no HTTP', async () => {
  const { gateway } = api.service;
  const request = { targets: '*', sql: 'select 1 a' };
  let text = '';
  const file = new Writable({ write: (chunk, _, done) => ((text += chunk), done()) });
  const table = new CsvTable(tableRequestOf(request), gateway.streamBudget(), {
    open: () => file,
    cut: () => file.destroy(),
  });
  await gateway.query({ caller: ANYONE, request }, table).done;
  expect(table.end()).toBeUndefined();
  await finished(file);
  table.budget.close();
  expect(text).toBe(lines('pgfan_target,a', 't1,1', 't2,1'));
});
