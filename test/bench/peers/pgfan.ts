import assert from 'node:assert/strict';
import { join } from 'node:path';
import { setTimeout as delay } from 'node:timers/promises';
import type { HttpClient, Reply } from '../http-client.js';
import type { OpenPeer, Peer, Workload } from '../peer.js';
import { serve } from '../service.js';

const FLUSH_TIMEOUT_MS = 30_000;

export interface PgfanPeer extends Peer {
  noticeCounts(): Promise<{ written: number; dropped: number; pending: number }>;
}

/** pgfan with its default settings and a file sink. Every row is delivered to the client, as JSON. */
export const openPgfan: OpenPeer<PgfanPeer> = async (stage, workload) => {
  const folder = stage.newFolder();
  const logFile = join(folder, 'notices.ndjson');
  const { client, stop } = await serve(folder, {
    connections: Array.from({ length: workload.connections }, (_, index) => ({
      name: `shard${index + 1}`,
      dsn: stage.remote.dsn(),
    })),
    notices: { sinks: [{ type: 'file', path: logFile }] },
  });

  const body = JSON.stringify({ targets: '*', sql: workload.sql, ...workload.request });
  let reply: Reply;
  return {
    name: 'pgfan',
    logFile,
    async fanOut() {
      reply = await client.request('POST', '/v1/query', body);
    },
    async settle() {
      checkAnswer(reply, workload);
      const deadline = performance.now() + FLUSH_TIMEOUT_MS;
      while ((await noticeCounts(client)).pending > 0) {
        assert(performance.now() < deadline, 'pgfan does not finish writing its notices');
        await delay(5);
      }
    },
    noticeCounts: () => noticeCounts(client),
    close: stop,
  };
};

function checkAnswer(reply: Reply, workload: Workload) {
  const text = reply.text();
  assert.equal(reply.status, 200, `pgfan answered ${reply.status}: ${text.slice(0, 500)}`);
  const { results } = JSON.parse(text);
  assert.equal(results.length, workload.connections, 'pgfan left out targets');

  const expected = JSON.stringify(workload.expectedRows);
  for (const { target, status, error, rows } of results) {
    assert.equal(status, 'ok', `pgfan failed on ${target}: ${error?.message}`);
    assert(JSON.stringify(rows) === expected, `pgfan gave wrong rows for ${target}`);
  }
}

async function noticeCounts(client: HttpClient) {
  const metrics = (await client.request('GET', '/metrics')).text();
  const valueOf = (name: string) => {
    const sample = new RegExp(`^pgfan_notices_${name}\\{.*\\} (\\S+)$`, 'm').exec(metrics);
    assert(sample, `/metrics has no pgfan_notices_${name}`);
    return Number(sample[1]);
  };
  return {
    written: valueOf('written_total'),
    dropped: valueOf('dropped_total'),
    pending: valueOf('pending'),
  };
}
