import assert from 'node:assert/strict';
import { tokenOf, type ServiceProcess } from '../support/service-process.js';
import { startObserver } from './child.js';
import type { BenchContext } from './context.js';
import { raiseNotices } from './workloads.js';

const TARGETS = 50;

/** What one tail received as lines, and what its gap lines reported. */
export interface TailCounts {
  notices: number;
  inGaps: number;
}

/** A fan-out of 200,000 notices on the group `shards`, which live tails can follow. */
export async function prepareTailStorm(context: BenchContext) {
  const { sql, notices } = await raiseNotices(context, context.size(4000, 200), 100);
  const raised = TARGETS * notices!.count;
  return {
    targets: TARGETS,
    raised,
    /** Resolves once every tail has caught up. The time ends with the answer. */
    async run({ admin, url }: ServiceProcess, count: number) {
      const input = { port: Number(new URL(url).port), token: tokenOf('admin'), count, raised };
      const readers = await startObserver<TailCounts[]>('tail-readers', input);
      const start = performance.now();
      const { status } = await admin.query({ targets: 'shards', sql, notices: { client: 'off' } });
      const ms = performance.now() - start;
      const tails = await readers.finish();
      assert.equal(status, 'ok');
      return { ms, tails };
    },
  };
}
