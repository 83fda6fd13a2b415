import { mkdirSync, renameSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import fc from 'fast-check';
import { expect, it } from 'vitest';
import { Severity } from '../../src/wire/notice-fields.js';
import {
  crashWorker,
  droppedIn,
  expectCovered,
  Fifo,
  fileSink,
  KB,
  MB,
  raiseMany,
  readLines,
  scratch,
  startPipeline,
} from './support.js';

const TARGETS = ['a', 'b', 'c'];

const step = fc.oneof(
  {
    weight: 30,
    arbitrary: fc.record({
      kind: fc.constant('raise'),
      target: fc.constantFrom(...TARGETS),
      count: fc.integer({ min: 1, max: 200 }),
      bytes: fc.constantFrom(0, 50, KB, 3 * KB),
      severity: fc.constantFrom(...Object.values(Severity)),
    }),
  },
  {
    weight: 20,
    arbitrary: fc.record({ kind: fc.constant('read'), bytes: fc.integer({ min: 1, max: 64 * KB }) }),
  },
  { weight: 10, arbitrary: fc.record({ kind: fc.constant('pause'), ms: fc.nat(40) }) },
  { weight: 2, arbitrary: fc.record({ kind: fc.constant('toggleFault') }) },
  { weight: 2, arbitrary: fc.record({ kind: fc.constant('crash'), worker: fc.constantFrom(0, 1, 'spool') }) },
);

/** A worker that crashes just after writing to a pipe leaves those lines to be written again. */
function withoutRepeats(lines) {
  const kept: any[] = [];
  const indexes = new Map<string, number>();
  for (const line of lines) {
    const lastNotice =
      line.dropped && kept.findLast((other) => other.target === line.target && !other.dropped);
    const key = JSON.stringify([line, lastNotice]);
    for (const removed of kept.splice(indexes.get(key) ?? kept.length)) indexes.delete(removed.key);
    indexes.set(key, kept.push({ ...line, key }) - 1);
  }
  return kept;
}

it.each([
  { seed: 1, workers: 1, spoolBytes: 0 },
  { seed: 2, workers: 2, spoolBytes: 0 },
  { seed: 3, workers: 1, spoolBytes: 2 * MB },
  { seed: 4, workers: 2, spoolBytes: 200 * MB },
])(
  'accounts for every notice under random stalls, faults and crashes: %j',
  async ({ seed, workers, spoolBytes }) => {
    const dir = scratch();
    const [logs, away] = [join(dir, 'logs'), join(dir, 'away')];
    mkdirSync(logs);
    const fifo = new Fifo(dir).openReader();
    const spool = spoolBytes ? { dir: join(dir, 'spool'), maxBytes: spoolBytes } : undefined;
    const sinks = [fileSink(join(logs, 'log')), fileSink(fifo.path, 'fifo')];
    const { pipeline, openLogger, sink, drained } = await startPipeline(sinks, {
      workers,
      spool,
      bufferBytes: 2 * MB,
    });

    const admitted = Object.fromEntries(TARGETS.map((target) => [target, 0]));
    let isFaulty = false;
    const toggleFault = () => {
      renameSync(isFaulty ? away : logs, isFaulty ? logs : away);
      isFaulty = !isFaulty;
      pipeline.reopen();
    };
    let before = pipeline.stats();
    for (const next of fc.sample(step, {
      seed: seed,
      numRuns: 300,
    }) as any[]) {
      if (next.kind === 'raise') {
        raiseMany(
          openLogger(next.target, { log: 'log' }),
          next.count,
          next.bytes,
          admitted[next.target],
          next.severity,
        );
        if (next.severity > Severity.debug) admitted[next.target] += next.count;
      }
      if (next.kind === 'read') fifo.read(next.bytes);
      if (next.kind === 'pause') await sleep(next.ms);
      if (next.kind === 'toggleFault') toggleFault();
      if (next.kind === 'crash' && (spool || next.worker !== 'spool'))
        void crashWorker(pipeline, next.worker);

      const stats = pipeline.stats();
      expect(stats.bufferedBytes).toBeLessThanOrEqual(2 * MB);
      for (const [index, { written, dropped, pending, spoolBytes: onDisk }] of stats.sinks.entries()) {
        expect(stats.filtered + written + dropped + pending).toBe(stats.received);
        expect(pending).toBeGreaterThanOrEqual(0);
        expect(written).toBeGreaterThanOrEqual(before.sinks[index].written);
        expect(onDisk).toBeLessThanOrEqual(spoolBytes / 2);
      }
      before = stats;
    }

    if (isFaulty) toggleFault();
    fifo.keepReading();
    await Promise.all([drained(0), drained(1)]);
    await pipeline.close(20_000);
    for (const [index, lines] of [readLines(join(logs, 'log')), withoutRepeats(fifo.lines())].entries()) {
      expect(droppedIn(lines)).toBe(sink(index).dropped);
      expect(lines.filter((line) => !line.dropped)).toHaveLength(sink(index).written);
      for (const target of TARGETS)
        expectCovered(
          lines.filter((line) => line.target === target),
          admitted[target],
        );
    }
  },
);
