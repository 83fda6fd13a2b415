// The load thread, which decodes and parses the files of loads.
import { MessageChannel, parentPort } from 'node:worker_threads';
import { messageOf, Refusal } from '../src/errors.js';
import { LOAD_TASKS } from '../src/gateway/load/tasks.js';
import type { LoadReply, LoadTask } from '../src/gateway/load/thread.js';

/** Memory that is transferred to a closed port is freed at once, without waiting for a garbage collection. */
const closedPort = new MessageChannel().port1;
closedPort.close();

function buffersIn(values: unknown[]): ArrayBuffer[] {
  return values.filter((value) => ArrayBuffer.isView(value)).map(({ buffer }) => buffer as ArrayBuffer);
}

parentPort!.on('message', ({ name, input }: LoadTask) => {
  try {
    const value = (LOAD_TASKS[name] as (...input: unknown[]) => object | undefined)(...input);
    parentPort!.postMessage({ value } satisfies LoadReply, buffersIn(Object.values(value ?? {})));
  } catch (error) {
    const code = error instanceof Refusal ? error.code : undefined;
    parentPort!.postMessage({ error: { code, message: messageOf(error) } } satisfies LoadReply);
  }
  closedPort.postMessage(undefined, buffersIn(input));
});
