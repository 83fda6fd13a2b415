// Streams whose readers fall behind, and large rows.
import assert from 'node:assert/strict';
import type { IncomingMessage } from 'node:http';
import { setTimeout as delay } from 'node:timers/promises';
import type { BenchContext } from '../context.js';
import { until } from '../until.js';
import { MB } from '../usage.js';
import { expectAllOk, raise, shards, times, type IsolationInput, type Trial } from './input.js';
import { readLines, summarizeStream } from './stream-reader.js';

const ROW_BYTES = 500 * 1024;

const rowOf = (bytes: number) => `select repeat(repeat('r', 1024), ${bytes / 1024})`;

function pausedReader(
  context: BenchContext,
  accept: string,
  countRows: (response: IncomingMessage) => Promise<number>,
): Trial {
  const targets = context.size(2000, 100);
  return {
    connections: shards(context, targets),
    async run({ writer, admin }) {
      const body = { targets: 'shards', sql: rowOf(ROW_BYTES) };
      const response = await writer.open('POST', '/v1/query', body, { headers: { accept } });
      await delay(context.size(5000, 1000));
      const unstarted = await admin.metric('pgfan_queued_targets');
      assert.equal(await countRows(response), targets);
      assert(unstarted > 0, 'every target started while the reader paused');
      return `${targets - unstarted} targets started while it paused`;
    },
  };
}

export const STREAM_INPUTS: IsolationInput[] = [
  {
    name: 'paused-stream',
    title: 'a stream over 2,000 targets with a row of 500 kB each, whose reader pauses',
    prepare: (context) =>
      pausedReader(context, 'application/x-ndjson', async (response) => {
        const { rows, rowBytes, results } = await summarizeStream(response);
        expectAllOk(results, rows);
        assert(rowBytes > rows * ROW_BYTES, 'the rows are too short');
        return rows;
      }),
  },
  {
    name: 'paused-csv',
    title: 'the same as CSV',
    prepare: (context) =>
      pausedReader(context, 'text/csv', async (response) => {
        let rows = 0;
        await readLines(response, (_, start, end) => (rows += Number(end - start > ROW_BYTES)));
        return rows;
      }),
  },
  {
    name: 'stopped-streams',
    title: '60 streams of 20,000 notices of 1 kB, whose readers stop',
    prepare(context) {
      const [streams, raised] = context.size([60, 20_000], [4, 5000]);
      const connections = shards(context, streams);
      return {
        connections,
        // Each stream may hold a backend until it is read, and the bystander must still get one.
        budget: 100,
        async run({ writer, admin }) {
          const responses = await Promise.all(
            times(streams, (index) =>
              writer.openStream({ targets: connections[index].name, sql: raise(raised) }),
            ),
          );
          const listWork = async () => (await admin.call('GET', '/v1/activity?all=true')).body.activity;
          const isOurs = ({ caller }: any) => caller === 'writer';
          assert(
            await until(async () => !(await listWork()).some(isOurs), 120_000),
            'unread notices held up a server',
          );
          await delay(1000);

          let cut = 0;
          for (const response of responses) {
            const { notices, results, end } = await summarizeStream(response);
            if (end.error) {
              assert(end.error.message, 'a stream was cut without a reason');
              cut++;
              continue;
            }
            expectAllOk(results, 1);
            assert.equal(notices + (results[0].noticesOmitted ?? 0), raised);
          }
          return `${cut} were cut, and told why`;
        },
      };
    },
  },
  {
    name: 'large-rows',
    title: 'a stream of ten rows of 60 MB to a fast reader',
    prepare: (context) => ({
      connections: shards(context, 10),
      async run({ writer }) {
        const bytes = context.size(60, 2) * MB;
        const { rows, rowBytes, results } = await summarizeStream(
          await writer.openStream({ targets: 'shards', sql: rowOf(bytes) }),
        );
        expectAllOk(results, 10);
        assert.deepEqual([rows, Math.floor(rowBytes / MB)], [10, (10 * bytes) / MB]);
      },
    }),
  },
  ...Object.entries({ json: 'application/json', ndjson: 'application/x-ndjson', csv: 'text/csv' }).map(
    ([format, accept]): IsolationInput => ({
      name: `huge-row-${format}`,
      title: `one row of 200 MB, as ${format.toUpperCase()}`,
      prepare: (context) => ({
        connections: shards(context, 1),
        async run({ writer }) {
          const bytes = context.size(200, 3) * MB;
          const body = { targets: 'shards', sql: rowOf(bytes) };
          const response = await writer.open('POST', '/v1/query', body, { headers: { accept } });
          let received = 0;
          for await (const chunk of response) received += chunk.length;
          assert.deepEqual([response.statusCode, Math.floor(received / MB)], [200, bytes / MB]);
        },
      }),
    }),
  ),
];
