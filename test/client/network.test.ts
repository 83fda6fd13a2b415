// What a healthy service never does, from a stand-in; and tokens and TLS, from the real one.
import { once } from 'node:events';
import { createServer, type RequestListener } from 'node:http';
import type { AddressInfo } from 'node:net';
import { inspect } from 'node:util';
import { expect, onTestFinished, test } from 'vitest';
import { createClient } from '../../src/index.js';
import { Certificates } from '../support/certificates.js';
import { createDatabase } from '../support/postgres.js';
import { copies, serve } from '../support/service.js';

const token = 'the-secret-token-of-this-test';
const request = { targets: 't1', sql: 'select 1' };
const connections = copies(1, (await createDatabase()).dsn);

async function standIn(listener: RequestListener) {
  const seen = { paths: [] as string[], sockets: 0 };
  const server = createServer((request, response) => {
    seen.paths.push(request.url!);
    request.resume().on('end', () => listener(request, response));
  }).on('connection', () => seen.sockets++);
  const close = () => void server.close().closeAllConnections();
  onTestFinished(close);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}/behind/`;
  return { seen, close, pgfan: createClient({ url, token }) };
}

async function failureOf(call: Promise<unknown>) {
  const error = await call.then(
    () => expect.unreachable(),
    (error) => error,
  );
  expect(inspect(error, { depth: null, showHidden: true })).not.toContain(token);
  return error;
}

test('keeps its socket, and does not repeat a request that the socket lost', async () => {
  const { pgfan, seen } = await standIn(({ socket }, response) => {
    if (seen.paths.length === 3) socket.destroy();
    else response.writeHead(200, { 'content-type': 'application/json' }).end('{"results":[]}');
  });
  await pgfan.query(request);
  await pgfan.query(request);
  const error = await failureOf(pgfan.query(request));
  expect(error).toMatchObject({ code: 'connection_lost', message: expect.stringContaining('may have run') });
  expect(seen).toEqual({ paths: Array(3).fill('/behind/v1/query'), sockets: 1 });
});

test('says that nothing is listening', async () => {
  const { pgfan, close } = await standIn(() => {});
  close();
  const error = await failureOf(pgfan.query(request));
  expect(error.code).toBe('unreachable');
  expect(error.message).toMatch(/^cannot reach pgfan at http:\/\/127.0.0.1:\d+\/behind: .*refused/);
});

test.each(['end', 'destroy'] as const)('throws if a stream stops short with %s', async (stop) => {
  const { pgfan } = await standIn((_, response) => {
    response.writeHead(200, { 'content-type': 'application/x-ndjson' });
    response.write('{"type":"start"}\n{"type":"en', () => response[stop]());
  });
  const types: string[] = [];
  const read = async () => {
    for await (const { type } of pgfan.stream(request)) types.push(type);
  };
  expect([(await failureOf(read())).code, types]).toEqual(['connection_lost', ['start']]);
});

test.each([
  [502, 'text/html'],
  [200, 'text/html'],
  [200, 'application/json'],
])("does not take a proxy's %i %s for an answer, or repeat it", async (status, type) => {
  const { pgfan } = await standIn(({ headers }, response) =>
    response.writeHead(status, { 'content-type': type }).end(headers.authorization),
  );
  expect((await failureOf(pgfan.query(request))).code).toBe('bad_answer');
});

test('refuses a bad url or token without repeating it', async () => {
  const create = async (options: any) => createClient(options);
  for (const url of [`localhost:7432/${token}`, `http://me:${token}@localhost`, undefined])
    expect((await failureOf(create({ url }))).message).toContain('the url must');
  expect((await failureOf(create({ url: 'http://localhost', token: `${token}\n` }))).message).toContain(
    'line break',
  );
});

test('reports a body that is refused while it is still being sent', async () => {
  const { url } = await serve({ connections, limits: { requestBytes: '1MB' } });
  const pgfan = createClient({ url });
  for (let round = 0; round < 5; round++) {
    const error = await failureOf(pgfan.query({ ...request, params: ['x'.repeat(20e6)] }));
    expect(error.code).toBe('request_too_large');
  }
  expect((await pgfan.query(request)).status).toBe('ok');
});

test.each([
  ['cuts the connection', (socket) => socket.resetAndDestroy()],
  ['answers 502', (socket) => socket.write('HTTP/1.1 502 Bad Gateway\r\ncontent-length: 0\r\n\r\n')],
])('knows that nothing ran if a proxy %s in the middle of the body', async (_, react) => {
  const server = createServer(({ socket }) => react(socket));
  onTestFinished(() => void server.close().closeAllConnections());
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const pgfan = createClient({ url: `http://127.0.0.1:${(server.address() as AddressInfo).port}` });
  const error = await failureOf(pgfan.query({ ...request, params: ['x'.repeat(40e6)] }));
  expect(error).toMatchObject({ code: 'unreachable', message: expect.stringContaining('nothing ran') });
});

test('leaves a large body that arrived in full in doubt', async () => {
  const { pgfan } = await standIn(({ socket }) => socket.destroy());
  const error = await failureOf(pgfan.query({ ...request, params: ['x'.repeat(1e6)] }));
  expect(error.code).toBe('connection_lost');
});

test('tells when to try again', async () => {
  const { url } = await serve({ connections: copies(2, connections[0].dsn), limits: { queuedTargets: 1 } });
  const error = await failureOf(createClient({ url }).query({ ...request, targets: '*' }));
  expect(error).toMatchObject({ status: 429, code: 'queue_full', retryAfter: 1 });
});

test("sends its token, which cannot cancel another's query", async () => {
  const tokens = [
    { name: 'owner', token },
    { name: 'other', token: 'the-token-of-someone-else', access: 'admin' },
  ];
  const { url } = await serve({ connections, auth: { tokens } });
  const [owner, other] = tokens.map(({ token }) => createClient({ url, token }));
  expect((await failureOf(createClient({ url, token: `${token}2` }).query(request))).status).toBe(401);
  let status;
  for await (const event of owner.stream({ ...request, sql: 'select pg_sleep(60)' })) {
    if (event.type === 'result') status = event.status;
    if (event.type !== 'start') continue;
    expect((await failureOf(other.cancel(event.id))).code).toBe('unknown_query');
    await owner.cancel(event.id);
  }
  expect(status).toBe('canceled');
});

test('trusts a private authority only when told to', async () => {
  const certificates = new Certificates();
  onTestFinished(() => certificates.remove());
  const { cert, certFile, keyFile } = certificates.create('pgfan', { altNames: 'IP:127.0.0.1' });
  const { url } = await serve({ connections, http: { tls: { cert: certFile, key: keyFile } } });
  expect((await createClient({ url, ca: cert }).query(request)).status).toBe('ok');
  const error = await failureOf(createClient({ url, token }).query(request));
  expect(error).toMatchObject({ code: 'unreachable', message: expect.stringContaining('certificate') });
});
