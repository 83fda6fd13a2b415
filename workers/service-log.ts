// Writes the service's own log to stderr, and tells the main thread whenever it has caught up.
import { parentPort, workerData } from 'node:worker_threads';
import { LineWriter, openWithoutBlocking, pauseForReader } from '../src/telemetry/line-writer.js';
import { LogCell, type LogThreadData } from '../src/telemetry/log-cells.js';
import { WriteLock } from '../src/telemetry/write-lock.js';

/** Stderr counts as refusing after this many tries, about 50 ms, so a busy reader still gets the last lines. */
const TRIES_BEFORE_REFUSED = 30;

const { cells, lock } = workerData as LogThreadData;
const stderr = new LineWriter(openWithoutBlocking(2), new WriteLock(lock));
let written = Promise.resolve();

parentPort!.on('message', (lines: string[]) => {
  for (const line of lines) written = written.then(() => writeLine(Buffer.from(line)));
});

async function writeLine(line: Buffer): Promise<void> {
  for (let tries = 0; !tryWrite(line); tries++) {
    if (tries === TRIES_BEFORE_REFUSED) Atomics.store(cells, LogCell.refused, 1);
    await pauseForReader(tries);
  }
  Atomics.store(cells, LogCell.refused, 0);
  if (Atomics.sub(cells, LogCell.queuedBytes, line.length) === line.length) parentPort!.postMessage(null);
}

function tryWrite(line: Buffer): boolean {
  Atomics.add(cells, LogCell.writeSequence, 1);
  try {
    return stderr.write(line) > 0;
  } catch {
    // The line is retried, because a full disk may recover and the error cannot be logged.
    return false;
  } finally {
    Atomics.add(cells, LogCell.writeSequence, 1);
  }
}
