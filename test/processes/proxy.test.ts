// Requests that a child passes to the primary get what a single process would give.
import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { connect, type Socket } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { gatesIn } from '../support/jobs.js';
import { createDatabase } from '../support/postgres.js';
import { eventually, serveForFile } from '../support/service.js';

const db = await createDatabase();
const { url, call, query, metric } = await serveForFile({
  processes: 2,
  connections: [{ name: 'db', dsn: db.dsn }],
});
const HOST = 'host: localhost\r\n';
const inPrimary = { targets: 'db', queue: { name: 'q', concurrency: 2 } };

function send(bytes: string) {
  const socket = connect(Number(new URL(url).port), '127.0.0.1');
  onTestFinished(() => void socket.destroy());
  const got = { text: '' };
  socket.on('data', (chunk) => (got.text += chunk)).write(bytes);
  return got;
}

test("one answer's limit on silence does not cut the next request on the primary's socket", async () => {
  const sockets: Socket[] = [];
  const keep = (message: any) => sockets.push(message.socket);
  subscribe('net.server.socket', keep);
  onTestFinished(() => void unsubscribe('net.server.socket', keep));
  await call('GET', '/v1/connections');
  const ofChild = sockets.filter(({ destroyed, remotePort }) => !destroyed && !remotePort);
  expect(ofChild.map(({ timeout }) => timeout ?? 0)).toEqual([0]);
});

test.each([
  ['a Trailer header', `GET /v1/jobs HTTP/1.1\r\n${HOST}trailer: x\r\n\r\n`, [200]],
  ['an empty Host', 'GET /v1/jobs HTTP/1.1\r\nhost:\r\n\r\n', [403]],
  ['HTTP/1.0 without a Host', 'GET /v1/jobs HTTP/1.0\r\n\r\n', [200]],
  ['a body yet to come', `POST /v1/jobs HTTP/1.1\r\n${HOST}content-length: 999999999\r\n\r\n`, [413]],
  [
    'a chunked body and a pipeline',
    `GET /v1/jobs HTTP/1.1\r\n${HOST}transfer-encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n\r\n` +
      `GET /healthz HTTP/1.1\r\n${HOST}\r\nHEAD /v1/nothing HTTP/1.1\r\n${HOST}\r\n`,
    [200, 200, 404],
  ],
])('a request with %s', async (_name, bytes, statuses) => {
  const got = send(bytes);
  await eventually(() => expect(got.text.match(/(?<=HTTP\/1\.1 )\d+/g)?.map(Number)).toEqual(statuses));
});

test('a body whose length is among the headers that Node drops is not taken for a request', async () => {
  const body = `GET /v1/schedules HTTP/1.1\r\n${HOST}\r\n`;
  const headers = `${HOST}${'a: b\r\n'.repeat(1100)}content-length: ${body.length}\r\n`;
  const got = send(`GET /v1/jobs HTTP/1.1\r\n${headers}\r\n${body}`);
  await eventually(() => expect(got.text).toContain(' 200 '));
  expect(await (await fetch(`${url}/metrics`)).text()).not.toContain('/v1/schedules');
});

test('a CSV that the primary cuts does not look whole', async () => {
  const sql = 'select 1 / (200000 - n) from generate_series(1, 200000) n';
  const response = await fetch(`${url}/v1/query`, {
    method: 'POST',
    headers: { accept: 'text/csv' },
    body: JSON.stringify({ ...inPrimary, sql }),
  });
  expect(response.status).toBe(200);
  await expect(response.text()).rejects.toThrow();
});

test('a pause with the longest timeout waits for the work of a child', async () => {
  const gates = await gatesIn(db);
  const running = query({ sql: gates.sql() });
  await gates.reached();
  const pausing = call('POST', '/v1/connections/db/pause', { timeoutMs: 2 ** 31 - 1 });
  await eventually(async () => expect(await metric('pgfan_targets_paused')).toBe(1));
  await gates.open();
  expect([(await running).status, (await pausing).status]).toEqual(['ok', 200]);
});
