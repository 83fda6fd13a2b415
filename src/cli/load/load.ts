// `pgfan load`: uploads a file, and follows its fan-out as `pgfan query` does.
import { createReadStream, openSync } from 'node:fs';
import { addAbortSignal, type Readable } from 'node:stream';
import type { Gateway, LoadRequest } from '../../client/types.js';
import { cannotRead } from '../../config/text-file.js';
import { Exit } from '../exit-status.js';
import { gatewayInProcess, runsInProcess, serviceClient } from '../open-client.js';
import { explainUnreachable, QueryRunner } from '../query/query.js';
import type { QueryFlags } from '../query/request.js';
import { onInterrupts, type StopSignal } from '../stop-signals.js';

type ReadingFlags = 'separator' | 'encoding' | 'decimal' | 'dateOrder' | 'headerLine' | 'emptyRows';
export type LoadFlags = QueryFlags & Pick<LoadRequest, 'table' | 'replace' | 'onConflict' | ReadingFlags>;

const READ_BYTES = 256 * 1024;

export async function load(path: string, flags: LoadFlags): Promise<number> {
  const input = path === '-' ? process.stdin : openFile(path);
  const request = requestOf(flags);
  const gateway = runsInProcess(flags) ? await gatewayWithThread(flags) : undefined;
  const client = gateway ?? serviceClient(flags);

  // Until the file has left there is no fan-out to cancel, and cutting the upload loads nothing.
  const upload = new AbortController();
  let stoppedBy: StopSignal | undefined;
  const restoreSignals = onInterrupts(
    (signal) => {
      if (input.readableEnded) return;
      stoppedBy = signal;
      upload.abort();
    },
    () => undefined,
  );
  const file = chunksOf(addAbortSignal(upload.signal, input), path);
  try {
    return await new QueryRunner(client, request, undefined, flags, {
      writes: true,
      events: (options) => client.loadStream({ ...request, progress: true }, file, options),
    }).run();
  } catch (error) {
    if (!stoppedBy) throw explainUnreachable(error, flags);
    process.stderr.write('Nothing was loaded.\n');
    return Exit[stoppedBy];
  } finally {
    restoreSignals();
    input.destroy();
    await gateway?.close({ drainMs: 0 });
  }
}

/** The load thread starts while the gateway's modules load. */
async function gatewayWithThread(flags: LoadFlags): Promise<Gateway> {
  const thread = (await import('../../gateway/load/thread.js')).LoadThread.join();
  try {
    const gateway = await gatewayInProcess(flags);
    return { ...gateway, close: (options) => gateway.close(options).finally(() => thread.leave()) };
  } catch (error) {
    thread.leave();
    throw error;
  }
}

function requestOf(flags: LoadFlags): LoadRequest {
  const { table, replace, onConflict, atomic, once, dryRun, waves, concurrency, label, exclude } = flags;
  const { separator, encoding, decimal, dateOrder, headerLine, emptyRows } = flags;
  return {
    targets: flags.target ?? '*',
    ...{ table, replace, onConflict, atomic, once, dryRun, waves, concurrency, label, exclude },
    ...{ separator, encoding, decimal, dateOrder, headerLine, emptyRows },
    onError: flags.stopOnError ? 'stop' : undefined,
    timeoutMs: flags.timeout,
    targetTimeoutMs: flags.targetTimeout,
  };
}

function openFile(path: string): Readable {
  try {
    return createReadStream(path, { fd: openSync(path, 'r'), highWaterMark: READ_BYTES });
  } catch (error) {
    throw cannotRead(path, error);
  }
}

async function* chunksOf(input: Readable, path: string): AsyncGenerator<Buffer> {
  try {
    yield* input as AsyncIterable<Buffer>;
  } catch (error) {
    throw cannotRead(path === '-' ? 'stdin' : path, error);
  }
}
