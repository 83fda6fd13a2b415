// A spool whose thread lacks CPU loses nothing, and one whose disk is stalled is not waited for.
import { once } from 'node:events';
import { existsSync, mkdirSync, statfsSync } from 'node:fs';
import { join } from 'node:path';
import { Worker } from 'node:worker_threads';
import { expect, it, onTestFinished } from 'vitest';
import { ThreadMonitor } from '../../src/notices/thread-monitor.js';
import { createDatabase } from '../support/postgres.js';
import { serveProcess } from '../support/process.js';
import { copies } from '../support/service.js';
import {
  expectCovered,
  Fifo,
  fileSink,
  fixture,
  KB,
  MB,
  numbersOf,
  range,
  scratch,
  stalledDisk,
  startService,
  until,
} from './support.js';

const db = await createDatabase();

/** A folder in memory where there is room, since a spool rightly drops notices while a real disk stalls. */
function spoolFolder() {
  const { bavail = 0, bsize = 0 } = existsSync('/dev/shm') ? statfsSync('/dev/shm') : {};
  return join(bavail * bsize > 256 * MB ? scratch('/dev/shm') : scratch(), 'spool');
}

it.each([
  { bufferBytes: '8MB', sinks: 1, count: 10_000 },
  { bufferBytes: '1MB', sinks: 3, count: 2000 },
  { bufferBytes: '64kB', sinks: 1, count: 2000 },
])(
  'loses nothing on busy cores with $bufferBytes for $sinks stalled sinks',
  async ({ bufferBytes, sinks, count }) => {
    const dir = scratch();
    const fifos = range(sinks).map((index) => new Fifo(dir, `fifo${index}`).openReader());
    const { query, metric } = await serveProcess(
      {
        connections: copies(4, db.dsn),
        notices: {
          bufferBytes,
          sinks: fifos.map(({ path }, index) => fileSink(path, `sink${index}`)),
          spool: { dir: spoolFolder(), maxBytes: '1GB' },
        },
      },
      { env: { ...process.env, NODE_OPTIONS: `--require ${JSON.stringify(fixture('busy-cores.cjs'))}` } },
    );
    const sql = `do $$ begin for i in 0..${count - 1} loop raise notice '% %', i, repeat('x', 1000); end loop; end $$`;
    await query({ sql, notices: { client: 'off' } });
    expect(await metric('pgfan_notices_received_total')).toBe(4 * count);
    expect(await metric('pgfan_notices_dropped_total')).toBe(0);

    const [fifo] = fifos;
    fifo.keepReading();
    await until(async () => expect(await metric('pgfan_notices_written_total', 'sink0')).toBe(4 * count));
    const lines = fifo.lines();
    for (const name of ['t1', 't2', 't3', 't4'])
      expect(numbersOf(lines.filter(({ target }) => target === name))).toEqual(range(count));
  },
);

it("drops and counts once the spool's disk has stalled, and delivers what it kept in order", async () => {
  const dir = scratch();
  const fifo = new Fifo(dir).openReader();
  const folder = join(dir, 'spool', 'file');
  mkdirSync(folder, { recursive: true });
  const { ask } = startService(
    { bufferBytes: MB, sinks: [fileSink(fifo.path)], spool: { dir: join(dir, 'spool'), maxBytes: 100 * MB } },
    undefined,
    stalledDisk(join(folder, '0000000000000000.spool')),
  );
  const { received, overflowBytes, sinks } = await until(async () => {
    const stats = await ask('raise', 50, KB);
    expect(stats.sinks[0].dropped).toBeGreaterThan(0);
    return stats;
  });
  const [{ written, dropped, pending, spoolBytes }] = sinks;
  expect([written + dropped + pending, spoolBytes]).toEqual([received, 0]);
  expect(overflowBytes).toBeLessThan(8 * MB);
  const lines = fifo.lines();
  expectCovered(lines, lines.length);
});

it.runIf(existsSync('/proc/thread-self'))(
  'gives way to a runnable thread, and not to one that sleeps',
  async () => {
    const monitor = new ThreadMonitor();
    const mustSpin = new Int32Array(new SharedArrayBuffer(4));
    const module = new URL('../../dist/src/notices/thread-monitor.js', import.meta.url).href;
    const worker = new Worker(
      `const { parentPort, workerData: { module, memory, mustSpin } } = require('node:worker_threads');
    import(module).then(({ ThreadMonitor }) => {
      const monitor = new ThreadMonitor(memory);
      monitor.register();
      parentPort.postMessage('registered');
      Atomics.wait(mustSpin, 0, 0);
      monitor.recordStep();
      for (;;);
    });`,
      { eval: true, workerData: { module, memory: monitor.memory, mustSpin } },
    );
    onTestFinished(async () => void (await worker.terminate()));
    await once(worker, 'message');
    const countWaits = () => {
      let checks = 0;
      monitor.giveWay(() => ++checks > 0);
      return checks - 1;
    };

    await until(() => expect(monitor.state).not.toBe('runnable'));
    expect(countWaits()).toBe(0);
    await until(() => expect(monitor.state).toBe('stalled'));
    Atomics.store(mustSpin, 0, 1);
    Atomics.notify(mustSpin, 0);
    await until(() => expect(countWaits()).toBeGreaterThan(0));
  },
);
