import { once } from 'node:events';
import { connect } from 'node:net';
import { hostname } from 'node:os';
import { expect, test } from 'vitest';
import { loadConfig } from '../../src/config/load.js';
import { Refusal } from '../../src/errors.js';
import { AccessControl } from '../../src/http/access-control.js';
import { createDatabase } from '../support/postgres.js';
import { copies, serveForFile } from '../support/service.js';

const db = await createDatabase('create table t (n int)');
const connections = copies(1, db.dsn);
const { call, url } = await serveForFile({ connections, http: { allowedHosts: ['Pgfan.Test'] } });
const { host, port } = new URL(url);

test.each([
  { origin: 'https://page.test' },
  { origin: 'null' },
  { origin: 'http://127.0.0.1:1' },
  { origin: `http://${host}.page.test` },
  { host: `page.test:${port}`, origin: `http://page.test:${port}` },
  { host: '127.0.0.1.page.test' },
  { host: 'localhost.page.test' },
  { host: 'localhost:1@page.test' },
  { host: '192.0.2.1' },
])('without tokens, %j runs nothing', async (headers) => {
  const answer = await call(
    'POST',
    '/v1/query',
    { targets: '*', sql: 'insert into t values (1)' },
    { headers },
  );
  expect(answer).toMatchObject({ status: 403, body: { code: 'foreign_origin' } });
  expect(await db.query('table t')).toEqual([]);
});

test.each([{ origin: url }, { host: `LOCALHOST:${port}` }, { host: '[::1]:80' }, { host: 'pgfan.test' }])(
  'without tokens, %j is let in',
  async (headers) => expect((await call('GET', '/v1/connections', undefined, { headers })).status).toBe(200),
);

test("with allowAnonymous beyond loopback, addresses and the machine's name are let in, and web pages are not", () => {
  const document = { connections, http: { host: '0.0.0.0' }, auth: { allowAnonymous: true } };
  const { http, auth } = loadConfig({ document, env: {} });
  const accessControl = new AccessControl(http, auth);
  for (const host of ['192.0.2.1:7432', '[2001:db8::1]', hostname()])
    expect(accessControl.identify({ host })).toMatchObject({ name: 'anonymous', access: 'admin' });
  expect(accessControl.identify({ host: 'page.test' })).toBeInstanceOf(Refusal);
  expect(accessControl.identify({ host: '192.0.2.1', origin: 'http://page.test' })).toBeInstanceOf(Refusal);
});

test.each([
  ['nonsense\r\n\r\n', 'not valid HTTP'],
  [`GET /healthz HTTP/1.1\r\nhost: ${host}\r\nx: ${'x'.repeat(20_000)}\r\n\r\n`, 'headers are over'],
  [`POST /v1/query HTTP/1.1\r\nhost: ${host}\r\ntransfer-encoding: chunked\r\n\r\nzz\r\n`, 'chunk size'],
])('bytes that are no request get a problem too (%#)', async (bytes, detail) => {
  const socket = connect(Number(port), '127.0.0.1');
  socket.write(bytes);
  const [head, body] = String((await once(socket, 'data'))[0]).split('\r\n\r\n');
  socket.destroy();
  expect(head).toMatch(/^HTTP\/1.1 400 .*application\/problem\+json/s);
  expect(JSON.parse(body)).toMatchObject({
    code: 'invalid_request',
    detail: expect.stringContaining(detail),
  });
});
