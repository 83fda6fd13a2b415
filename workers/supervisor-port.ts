// The messages that a sink, spool or tail thread sends to its supervisor.
import { parentPort } from 'node:worker_threads';
import type { WorkerMessage } from '../src/notices/worker-protocol.js';

export function postToSupervisor(message: WorkerMessage, transfer?: ArrayBuffer[]): void {
  parentPort!.postMessage(message, transfer);
}

/** Adds a line to the service's log. */
export function log(
  level: 'info' | 'warn' | 'error',
  fields: Record<string, unknown>,
  message: string,
): void {
  postToSupervisor({ kind: 'log', level, fields, message });
}
