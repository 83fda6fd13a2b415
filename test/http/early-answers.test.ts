// Refusals that leave while a large body is still being sent.
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { promisify } from 'node:util';
import { expect, onTestFinished, test } from 'vitest';
import { createClient, createGateway } from '../../src/index.js';
import { pgfan } from '../cli/support.js';
import { createDatabase } from '../support/postgres.js';
import { tempFolder } from '../support/process.js';
import { findProgram } from '../support/programs.js';
import { copies, eventually, serveForFile } from '../support/service.js';

const token = 'the-token-of-this-test-file';
const authorization = `Bearer ${token}`;
const connections = copies(1, (await createDatabase()).dsn);
const { url, call } = await serveForFile({
  connections,
  auth: { tokens: [{ name: 'app', token, access: 'admin' }] },
  limits: { totalRequestBytes: '2MB' },
});
const sql = `select 1 -- ${'x'.repeat(17 << 20)}`;
const body = Buffer.from(JSON.stringify({ targets: 't1', sql }));
const run = promisify(execFile);

function saved(content: Buffer | string) {
  const file = join(tempFolder(), 'large');
  writeFileSync(file, content);
  return file;
}

function open(path: string, headers: object) {
  const socket = connect(Number(new URL(url).port), '127.0.0.1');
  onTestFinished(() => void socket.destroy());
  const lines = Object.entries({ host: 'localhost', ...headers }).map((pair) => `${pair.join(': ')}\r\n`);
  socket.write(`POST ${path} HTTP/1.1\r\n${lines.join('')}\r\n`);
  return socket;
}

/** As Python's urllib: it asks for the connection to be closed, and reads nothing until it has sent all. */
async function sendThenRead(path: string, headers: object, bytes = body) {
  const socket = open(path, { connection: 'close', 'content-length': bytes.length, ...headers });
  await new Promise((resolve, reject) =>
    socket.on('error', reject).write(bytes, (error) => (error ? reject(error) : resolve(null))),
  );
  return JSON.parse(
    Buffer.concat(await socket.toArray())
      .toString()
      .split('\r\n\r\n')[1]!,
  );
}

test.each([
  ['request_too_large', '/v1/query', { authorization }],
  ['unauthorized', '/v1/query', {}],
  ['unauthorized', '/v1/nowhere', {}],
  ['invalid_request', '/v1/jobs/%zz/retry', { authorization }],
  ['invalid_request', '/v1/query', { authorization, cookie: 'x'.repeat(20_000) }],
])('%s from %s reaches a caller that reads only after sending', async (code, path, headers) => {
  expect(await sendThenRead(path, headers)).toMatchObject({ code });
});

test('so do a 404 and a 429', async () => {
  const fitting = Buffer.from('{}'.padEnd(15 << 20));
  expect(await sendThenRead('/v1/nowhere', { authorization }, fitting)).toMatchObject({ status: 404 });
  // A body that arrives alone is never refused for the total.
  open('/v1/query', { authorization, 'content-length': 2 }).write('{');
  await call('GET', '/healthz');
  expect(await sendThenRead('/v1/query', { authorization }, fitting)).toMatchObject({ status: 429 });
});

test.each([
  ['with a length', () => body],
  ['chunked', () => new Blob([body]).stream()],
])('fetch gets the 413 every time, %s', async (_, content) => {
  for (let round = 0; round < 8; round++) {
    const options = { method: 'POST', headers: { authorization }, body: content(), duplex: 'half' as const };
    const response = await fetch(`${url}/v1/query`, options);
    expect([response.status, (await response.json()).code]).toEqual([413, 'request_too_large']);
  }
});

test('so does the client, over the network and in process', async () => {
  const gateway = await createGateway({ connections, log: { level: 'silent' } });
  onTestFinished(() => gateway.close());
  for (const client of [createClient({ url, token }), gateway]) {
    for (let round = 0; round < 3; round++)
      await expect(client.query({ targets: 't1', sql })).rejects.toMatchObject({ status: 413 });
    expect((await client.query({ targets: 't1', sql: sql.slice(0, 1 << 20) })).status).toBe('ok');
  }
});

test('the command names the limit, and leaves no doubt', async () => {
  expect(await pgfan(['query', '--url', url, '-f', saved(sql)], { PGFAN_TOKEN: token })).toMatchObject({
    code: 2,
    stderr: 'pgfan: the body is over limits.requestBytes (16777216 bytes)\n',
  });
});

test.skipIf(!findProgram('curl')).each(['Expect: 100-continue', 'Expect:', 'Transfer-Encoding: chunked'])(
  'curl gets the 413 with %s',
  async (header) => {
    const headers = ['-H', header, '-H', `Authorization: ${authorization}`];
    const { stdout } = await run('curl', [
      '-sS',
      ...headers,
      '--data-binary',
      `@${saved(body)}`,
      `${url}/v1/query`,
    ]);
    expect(JSON.parse(stdout).code).toBe('request_too_large');
  },
);

test.skipIf(!findProgram('python3'))("python3's urllib gets the 413, chunked or not", async () => {
  const program = `
import sys, urllib.request as web
for data in [open(sys.argv[1], 'rb').read(), open(sys.argv[1], 'rb')]:
    try: web.build_opener(web.ProxyHandler({})).open(web.Request('${url}/v1/query', data, {'Authorization': '${authorization}'}))
    except web.HTTPError as error: print(error.code)`;
  expect((await run('python3', ['-c', program, saved(body)])).stdout).toBe('413\n413\n');
});

test('a body without an end is cut off', async () => {
  const socket = open('/v1/query', { 'content-length': 2 ** 40 });
  const answer = once(socket, 'data');
  let sent = 0;
  function* gigabyte() {
    for (; sent < 2 ** 30; sent += body.length) yield body;
  }
  await expect(pipeline(gigabyte, socket)).rejects.toThrow();
  expect(sent).toBeLessThan(2 ** 29);
  expect(String((await answer)[0])).toMatch(/^HTTP\/1.1 401/);
});

test('a connection serves the next request after a refused body', async () => {
  const socket = open('/v1/query', { 'content-length': body.length });
  let answers = '';
  socket.on('data', (chunk) => (answers += chunk));
  socket.write(body);
  socket.write('GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n');
  await eventually(() => expect(answers.match(/HTTP\/1.1 \d+/g)).toEqual(['HTTP/1.1 401', 'HTTP/1.1 200']));
});

test('a caller that leaves after a bad URL does no harm', async () => {
  const socket = open('/v1/jobs/%zz/retry', { 'content-length': body.length });
  await once(socket, 'data');
  await once(socket.end(), 'close');
  expect((await call('GET', '/healthz')).status).toBe(200);
});

test('a refusal is counted even if its caller then stops sending', async () => {
  const count = async () =>
    Number(
      /"POST \/v1\/sessions",status="413"} (\d+)/.exec(
        (await call('GET', '/metrics', undefined, { headers: { authorization } })).text,
      )?.[1],
    );
  const socket = open('/v1/sessions', { authorization, 'content-length': body.length });
  await once(socket, 'data');
  socket.destroy();
  await eventually(async () => expect(await count()).toBe(1));
});
