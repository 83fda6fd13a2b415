// The piscina task of the spool. The spool has a thread to itself, so it keeps going while a sink's thread is blocked.
import { existsSync, mkdirSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { Latch } from '../src/notices/shared-state.js';
import { ThreadMonitor } from '../src/notices/thread-monitor.js';
import { SpoolPhase, type SpoolTask } from '../src/notices/worker-protocol.js';
import { lockFolder } from './spool/lock.js';
import { CHECKPOINT_NAME, SegmentStore } from './spool/segment-store.js';
import { Spooler } from './spool/spooler.js';
import { log, postToSupervisor } from './supervisor-port.js';

/** A stalled sink never sets the spool's latch, so the spool also polls at this interval. */
const STALL_CHECK_MS = 200;

export default async function runSpool(task: SpoolTask): Promise<void> {
  const monitor = new ThreadMonitor(task.monitor);
  monitor.register();
  if (!existsSync(task.dir)) mkdirSync(task.dir, { mode: 0o700 });
  const unlock = await lockFolder(task.dir);
  const spoolers = openSpoolers(task);
  postToSupervisor({ kind: 'started', recoveredRanges: spoolers.map((spooler) => spooler.recoveredRange) });

  const latch = new Latch(task.latch);
  for (;;) {
    const { setCount } = latch;
    const phase = Atomics.load(task.phase, 0);
    const hasMore = spoolers.map((spooler) => spooler.step(phase !== SpoolPhase.running)).includes(true);
    monitor.recordStep();
    if (!hasMore && phase === SpoolPhase.stopping) return unlock();
    await (hasMore ? nextTurn() : latch.wait(setCount, STALL_CHECK_MS));
  }
}

function openSpoolers({ dir, maxBytes, budget, sinks, isRestart }: SpoolTask): Spooler[] {
  const folders = sinks.map(({ name }) => folderOf(name));
  if (!isRestart) warnOfUnconfiguredSinks(dir, folders);
  return sinks.map((sink, index) => {
    const segments = new SegmentStore(join(dir, folders[index]!), maxBytes / sinks.length, sink.name);
    return new Spooler(sink, segments, budget, isRestart);
  });
}

function folderOf(sink: string): string {
  return encodeURIComponent(sink).replace(/^\./, '%2E');
}

function warnOfUnconfiguredSinks(dir: string, folders: string[]): void {
  for (const name of readdirSync(dir)) {
    if (folders.includes(name) || !existsSync(join(dir, name, CHECKPOINT_NAME))) continue;
    log(
      'warn',
      { folder: join(dir, name) },
      'the notice spool holds lines for a sink that is not configured',
    );
  }
}
