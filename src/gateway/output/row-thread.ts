// Encodes large rows off the main thread, one at a time. The thread starts with its first row and ends when it is idle.
import { Piscina } from 'piscina';
import { workerFile } from '../../telemetry/threads.js';
import type { EncodedRow, RowEncoding } from '../../values/row-encoding.js';

const IDLE_MS = 2000;

let pool: Piscina | undefined;
/** Every row that waits here has been charged to the answers' memory, which bounds the queue. */
let lastTask: Promise<unknown> = Promise.resolve();

/** The thread takes over all the memory that `row` lies in. Rejects if `signal` is aborted before the row's turn. */
export function encodeOnThread(encoding: RowEncoding, row: Buffer, signal: AbortSignal): Promise<EncodedRow> {
  const task = lastTask.then(async () => {
    signal.throwIfAborted();
    // Piscina's type for a transfer list does not match that of Node 20.
    const options = { transferList: [row.buffer] as never };
    const encoded = (await (pool ??= startPool()).run({ encoding, row }, options)) as EncodedRow;
    // A Buffer arrives from another thread as a plain Uint8Array.
    const chunks = encoded.chunks.map(({ buffer, byteOffset, length }) =>
      Buffer.from(buffer, byteOffset, length),
    );
    return { ...encoded, chunks };
  });
  const ignore = (): void => undefined;
  lastTask = task.then(ignore, ignore);
  return task;
}

function startPool(): Piscina {
  const started = new Piscina({
    filename: workerFile('row'),
    minThreads: 0,
    maxThreads: 1,
    idleTimeout: IDLE_MS,
    atomics: 'disabled',
    recordTiming: false,
    execArgv: [],
    resourceLimits: { maxYoungGenerationSizeMb: 6 },
  });
  // A task would wait forever for a thread that has failed to start, and `destroy` rejects it.
  return started.on('error', () => {
    if (pool === started) pool = undefined;
    started.destroy().catch(() => undefined);
  });
}
