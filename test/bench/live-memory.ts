import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { promisify } from 'node:util';
import { program } from './child.js';
import type { ServerProcess } from './server-process.js';
import { MB } from './usage.js';

/** Node's own flag: an inspector on a free loopback port, whose address goes to stderr alone. */
export const INSPECTOR_FLAGS = ['--inspect=127.0.0.1:0', '--inspect-publish-uid=stderr'];

/** Returns the memory that a process started with INSPECTOR_FLAGS holds after a forced garbage collection. */
export async function liveMemory({ outputFile }: ServerProcess) {
  const address = /ws:\/\/127\.0\.0\.1:\S+/.exec(readFileSync(outputFile, 'utf8'))?.[0];
  assert(address, 'the service has no inspector');
  const args = ['--experimental-websocket', program('live-memory'), address];
  const { heapUsed, external, rss } = JSON.parse((await promisify(execFile)(process.execPath, args)).stdout);
  return { heapMb: heapUsed / MB, buffersMb: external / MB, rssMb: rss / MB };
}
