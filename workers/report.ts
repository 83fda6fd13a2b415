import { parentPort } from 'node:worker_threads';
import type { Report } from '../src/notices/tasks.js';

export function report(message: Report): void {
  parentPort!.postMessage(message);
}

/** Adds a line to the service's log. */
export function log(
  level: 'info' | 'warn' | 'error',
  fields: Record<string, unknown>,
  message: string,
): void {
  report({ kind: 'log', level, fields, message });
}
