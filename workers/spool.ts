// The piscina task of the spool. It has a thread to itself, so it keeps going while a sink's thread is blocked.
import { existsSync, mkdirSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { Bell } from '../src/notices/shared-state.js';
import { SpoolPhase, type SpoolTask } from '../src/notices/tasks.js';
import { log, report } from './report.js';
import { lockFolder } from './spool/lock.js';
import { CHECKPOINT_NAME, Segments } from './spool/segments.js';
import { Spooler } from './spool/spooler.js';

/** A sink that stalls rings no bell, so the spool looks. */
const STALL_CHECK_MS = 200;

export default async function runSpool(task: SpoolTask): Promise<void> {
  if (!existsSync(task.dir)) mkdirSync(task.dir, { mode: 0o700 });
  const unlock = await lockFolder(task.dir);
  const spoolers = openSpoolers(task);
  report({ kind: 'started', backlogs: spoolers.map((spooler) => spooler.backlog) });

  const bell = new Bell(task.bell);
  for (;;) {
    const { rings } = bell;
    const phase = Atomics.load(task.phase, 0);
    const hasMore = spoolers.map((spooler) => spooler.step(phase !== SpoolPhase.running)).includes(true);
    if (!hasMore && phase === SpoolPhase.stopping) return unlock();
    await (hasMore ? nextTurn() : bell.wait(rings, STALL_CHECK_MS));
  }
}

function openSpoolers({ dir, maxBytes, share, sinks, isRestart }: SpoolTask): Spooler[] {
  const folders = sinks.map(({ name }) => folderOf(name));
  if (!isRestart) reportStrays(dir, folders);
  return sinks.map((sink, index) => {
    const segments = new Segments(join(dir, folders[index]!), maxBytes / sinks.length, sink.name);
    return new Spooler(sink, segments, share, isRestart);
  });
}

function folderOf(sink: string): string {
  return encodeURIComponent(sink).replace(/^\./, '%2E');
}

function reportStrays(dir: string, folders: string[]): void {
  for (const name of readdirSync(dir)) {
    if (folders.includes(name) || !existsSync(join(dir, name, CHECKPOINT_NAME))) continue;
    log(
      'warn',
      { folder: join(dir, name) },
      'the notice spool holds lines for a sink that is not configured',
    );
  }
}
