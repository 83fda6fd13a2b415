import assert from 'node:assert/strict';
import { HttpClient, successOf, type HttpReply } from '../http-client.js';
import { targetNames, type BenchPeer } from '../peer.js';
import type { ServerProcess } from '../server-process.js';
import type { BenchContext } from '../context.js';
import { MB } from '../usage.js';
import type { Workload } from '../workloads.js';

const ROWS_KEY = Buffer.from('"rows":');

export interface Expectations {
  expectedRows: string;
  /** Sees each target's part of each answer. */
  checkResult?(result: any): void;
}

/** The workload's callers of one service. Closing them leaves the service running. */
export type Callers = Pick<BenchPeer, 'fanOut' | 'check' | 'close'>;

/** Calls every HTTP peer in the same way. */
export async function overHttp(
  context: BenchContext,
  service: ServerProcess,
  workload: Workload,
  expectations: Expectations,
): Promise<Omit<BenchPeer, 'name'>> {
  await warmUp(context, service, workload);
  const callers = await openCallers(service, workload, expectations);
  return { ...callers, pid: service.pid, close: () => callers.close().then(service.stop) };
}

export async function openCallers(
  service: ServerProcess,
  workload: Workload,
  { expectedRows, checkResult }: Expectations,
): Promise<Callers> {
  const { sql, params, prepare, notices, concurrent } = workload;
  const request = service.client.prepare('POST', '/v1/query', {
    targets: '*',
    sql,
    params,
    prepare,
    notices: notices && !notices.returned ? { client: 'off' } : undefined,
  });
  const rows = Buffer.from(expectedRows);
  const capacity = MB + 2 * (concurrent?.requestsEach ?? 1) * workload.connections * rows.length;
  const ownClients = await Promise.all(
    Array.from({ length: concurrent?.callers ?? 0 }, () => HttpClient.open(service.port, capacity)),
  );
  const clients = concurrent ? ownClients : [service.client];
  const replies: HttpReply[] = [];

  async function call(client: HttpClient, more: boolean) {
    for (let left = concurrent?.requestsEach ?? 1; left > 0; left--)
      replies.push(await client.send(request, more || left > 1));
  }
  return {
    async fanOut(more = false) {
      await Promise.all(clients.map((client) => call(client, more)));
    },
    check() {
      for (const reply of replies.splice(0)) {
        const results = readResults(successOf(reply), rows);
        assert.deepEqual(
          results.map(({ target }) => target),
          targetNames(workload),
          'targets are missing',
        );
        for (const result of results) {
          assert.equal(result.status, 'ok', `${result.target} failed: ${result.error?.message}`);
          assert.equal(result.rows, true, `${result.target} gave wrong rows`);
          checkResult?.(result);
        }
      }
    },
    async close() {
      for (const client of ownClients) client.close();
    },
  };
}

/** The JIT compiles the path of a request only after some thousands of them. */
async function warmUp(context: BenchContext, { client }: ServerProcess, workload: Workload) {
  const body = { targets: targetNames(workload).slice(0, 2), sql: 'select 1' };
  const request = client.prepare('POST', '/v1/query', body);
  for (let left = context.size(2000, 50); left > 0; left--) successOf(await client.send(request));
}

/** Parses an answer with `true` in place of rows that are the expected bytes, which is far quicker. */
export function readResults(body: Buffer, expectedRows: Buffer): any[] {
  let json = '';
  let position = 0;
  for (let key = body.indexOf(ROWS_KEY); key >= 0; key = body.indexOf(ROWS_KEY, position)) {
    const start = key + ROWS_KEY.length;
    const asExpected = body.subarray(start, start + expectedRows.length).equals(expectedRows);
    json += body.toString('utf8', position, start) + (asExpected ? 'true' : '');
    position = asExpected ? start + expectedRows.length : start;
  }
  return JSON.parse(json + body.toString('utf8', position)).results;
}
