import assert from 'node:assert/strict';
import { once } from 'node:events';
import { request, type IncomingMessage } from 'node:http';
import { setTimeout as delay } from 'node:timers/promises';
import { openPgfan } from '../peers/pgfan.js';
import type { Scenario } from '../scenario.js';
import { figure } from '../statistics.js';
import { MB, peakRssMb } from '../usage.js';
import { selectOne } from '../workloads.js';

const ROW_BYTES = 1024;
const READ_MB_PER_S = 60;
const FIRST_STALL_MS = 1500;
const NEWLINE = 10;

export const stream: Scenario = {
  name: 'stream',
  title: `rows of 1 kB from 50 connections, as NDJSON, to a reader that stalls and then takes ${READ_MB_PER_S} MB/s`,
  async run(context, report) {
    const { connections } = selectOne;
    const pgfan = await openPgfan(context, { ...selectOne, settings: {} });
    const streams = [];
    for (const megabytes of context.size([102.4, 1024], [5, 50])) {
      const rowsEach = Math.ceil((megabytes * MB) / ROW_BYTES / connections);
      const sql = `select generate_series(1, ${rowsEach}) as n, repeat('x', ${ROW_BYTES}) as filler`;
      const read = await readSlowly(pgfan.service.port, sql);
      streams.push({ ...read, rows: rowsEach * connections, peakMb: peakRssMb(pgfan.pid) });
    }
    await pgfan.close();

    report.table(
      ['rows', 'MB read', 'seconds', 'of them not reading', 'peak RSS MB'],
      streams.map(({ rows, bytes, ms, idleMs, peakMb }) => [
        rows,
        bytes / MB,
        ms / 1000,
        idleMs / 1000,
        peakMb,
      ]),
    );
    for (const { rows, lines, last } of streams) {
      // Beside the rows, each target has `columns` and `result`, and the stream has `start` and `end`.
      const whole = lines === rows + 2 * connections + 2 && last.type === 'end' && last.status === 'ok';
      report.check(`All ${figure(rows)} rows arrived, and the stream ended ok`, whole);
    }
    const [small, large] = streams;
    report.goal({ what: 'Peak RSS', value: large.peakMb, unit: ' MB', atMost: 300 });
    report.goal({
      what: 'Peak RSS for ten times the rows, as a multiple',
      value: large.peakMb / small.peakMb,
      atMost: 1.2,
    });
  },
};

async function readSlowly(port: number, sql: string) {
  const headers = { accept: 'application/x-ndjson' };
  const call = request({ host: '127.0.0.1', port, method: 'POST', path: '/v1/query', headers, agent: false });
  const start = performance.now();
  const [response] = (await once(call.end(JSON.stringify({ targets: '*', sql })), 'response')) as [
    IncomingMessage,
  ];
  assert.equal(response.statusCode, 200);

  let [bytes, lines, idleMs, tail] = [0, 0, 0, ''];
  for await (const chunk of response as AsyncIterable<Buffer>) {
    bytes += chunk.length;
    for (let at = chunk.indexOf(NEWLINE); at >= 0; at = chunk.indexOf(NEWLINE, at + 1)) lines++;
    tail = (tail + chunk.subarray(-ROW_BYTES).toString()).slice(-ROW_BYTES);
    const aheadMs = start + FIRST_STALL_MS + (bytes / MB / READ_MB_PER_S) * 1000 - performance.now();
    if (aheadMs > 10) idleMs += await delay(aheadMs, aheadMs);
  }
  const last = JSON.parse(tail.trimEnd().split('\n').at(-1)!);
  return { bytes, lines, last, idleMs, ms: performance.now() - start };
}
