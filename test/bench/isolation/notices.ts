// Storms of notices, to live tails and to a stalled sink.
import assert from 'node:assert/strict';
import { openFifo } from '../fifo.js';
import { figure } from '../statistics.js';
import { prepareTailStorm } from '../tail-storm.js';
import { until } from '../until.js';
import { expectAllOk, raise, shards, type IsolationInput } from './input.js';

export const NOTICE_INPUTS: IsolationInput[] = [
  {
    name: 'tails',
    title: '1, 4 and 32 live tails during a fan-out of 200,000 notices',
    async prepare(context) {
      const storm = await prepareTailStorm(context);
      return {
        connections: shards(context, storm.targets),
        async run(pgfan) {
          for (const count of [1, 4, 32]) {
            const { tails } = await storm.run(pgfan, count);
            for (const { notices, inGaps } of tails) assert.equal(notices + inGaps, storm.raised);
          }
        },
      };
    },
  },
  {
    name: 'spool',
    title:
      'a stalled sink with a spool and `bufferBytes: 8MB`, and five times 5,000 notices of 1 kB on four targets',
    async prepare(context) {
      const [fanOuts, each] = context.size([5, 5000], [1, 3000]);
      const raised = fanOuts * 4 * each;
      const fifo = await openFifo(context, 'stuck');
      const sinks = [{ type: 'file', path: fifo.path }];
      return {
        connections: shards(context, 4),
        settings: { notices: { bufferBytes: '8MB', spool: { dir: context.newPath('spool') }, sinks } },
        async run({ writer, admin }) {
          for (let left = fanOuts; left > 0; left--)
            expectAllOk((await writer.query({ targets: 'shards', sql: raise(each) })).results, 4);
          assert((await admin.metric('pgfan_notices_spool_bytes')) > 0, 'nothing reached the spool');
          let seen = await fifo.release();
          await until(async () => (seen = await fifo.release()).notices + seen.inGaps >= raised);
          const lost = `${figure(raised - seen.notices)} of ${figure(raised)} notices were lost`;
          assert(seen.notices === raised && (await admin.metric('pgfan_notices_dropped_total')) === 0, lost);
          return lost;
        },
        close: fifo.close,
      };
    },
  },
];
