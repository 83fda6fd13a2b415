import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { promisify } from 'node:util';
import { program } from './child.js';
import type { Service } from './service.js';
import { MB } from './usage.js';

/** Node's own flag: an inspector on a free loopback port, whose address goes to stderr alone. */
export const INSPECTOR_FLAGS = ['--inspect=127.0.0.1:0', '--inspect-publish-uid=stderr'];

/** What a service started with those flags still holds, once it has been made to collect its garbage. */
export async function liveMemory({ outputFile }: Service) {
  const address = /ws:\/\/127\.0\.0\.1:\S+/.exec(readFileSync(outputFile, 'utf8'))?.[0];
  assert(address, 'the service has no inspector');
  const args = ['--experimental-websocket', program('live-memory'), address];
  const { heapUsed, external, rss } = JSON.parse((await promisify(execFile)(process.execPath, args)).stdout);
  return { heapMb: heapUsed / MB, buffersMb: external / MB, rssMb: rss / MB };
}
