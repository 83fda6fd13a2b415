import { once } from 'node:events';
import { createServer, request } from 'node:http';
import type { AddressInfo } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { gatesIn, jobsOf } from '../support/jobs.js';
import { createDatabase } from '../support/postgres.js';
import { copies, eventually, serve } from '../support/service.js';
import { start } from './support.js';

/** An HTTP proxy that counts the reads of a job, and can go away or answer 502. */
async function proxyTo(url: string) {
  const state = { reads: 0, isBadGateway: false };
  const server = createServer((incoming, outgoing) => {
    if (state.isBadGateway) return void outgoing.writeHead(502).end();
    const { method, headers } = incoming;
    if (method === 'GET' && /^\/v1\/jobs\/[^/]+$/.test(incoming.url!)) state.reads++;
    const forwarded = request(url + incoming.url, { method, headers }, (answer) =>
      answer.pipe(outgoing.writeHead(answer.statusCode!, answer.headers)),
    );
    incoming.pipe(forwarded.on('error', () => outgoing.destroy()));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const close = () => server.close().closeAllConnections();
  onTestFinished(close);
  return { url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`, state, close };
}

test.each(['goes away', 'answers 502'])('a wait whose service %s says what it last knew', async (fault) => {
  const db = await createDatabase();
  const gate = await gatesIn(db);
  const service = await serve({ connections: copies(4, db.dsn) });
  const proxy = await proxyTo(service.service.url);
  const perTarget = {
    t1: { sql: gate.sql(1) },
    t2: { sql: 'select 1/0' },
    t3: { sql: gate.sql(2) },
    t4: { sql: 'select 1' },
  };
  const id = await jobsOf(service).submit({ perTarget, concurrency: 1 });
  const { exited } = start(['jobs', 'wait', id, '--format', 'json', '--url', proxy.url]);
  await eventually(() => expect(proxy.state.reads).toBeGreaterThan(1));

  await gate.open(1);
  await eventually(async () => expect((await jobsOf(service).get(id)).targets[2].status).toBe('running'));
  const { reads } = proxy.state;
  await eventually(() => expect(proxy.state.reads).toBeGreaterThan(reads + 1));
  if (fault === 'goes away') proxy.close();
  else proxy.state.isBadGateway = true;

  const { code, stdout, stderr } = await exited;
  expect([code, stdout]).toEqual([1, '']);
  expect(stderr).not.toContain('the request may have run');
  expect(stderr.split('\n').slice(2, 9)).toEqual([
    expect.stringMatching(new RegExp(`^Job ${id} was running .* ago, with 2 of 4 targets done.$`)),
    'Ended as error, nothing committed (1): t2',
    'Succeeded (1): t1',
    'Running, may have committed since (1): t3',
    'Queued, may have started since (1): t4',
    '',
    `To ask again: pgfan jobs wait ${id} --url ${proxy.url}`,
  ]);
});
