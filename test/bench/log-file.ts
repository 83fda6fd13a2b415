import assert from 'node:assert/strict';
import { readFileSync, statSync, truncateSync } from 'node:fs';
import { setTimeout as delay } from 'node:timers/promises';

const QUIET_MS = 25;
const TIMEOUT_MS = 30_000;

/**
 * Waits until the file holds `message` exactly `count` times, and empties it, so that the disk has no backlog
 * to write during later rounds. Only the size is watched until it rests: reading would slow the writer.
 */
export async function takeLines(file: string, message: string, count: number) {
  const deadline = performance.now() + TIMEOUT_MS;
  let size = -1;
  let grewAt = 0;
  for (let restsAt = Infinity; ; await delay(1)) {
    const now = performance.now();
    const sizeNow = statSync(file).size;
    if (sizeNow !== size) [size, grewAt, restsAt] = [sizeNow, now, now + QUIET_MS];
    if (now < restsAt) continue;

    const found = occurrences(readFileSync(file), Buffer.from(message));
    if (found >= count || now > deadline) {
      assert.equal(found, count, `${file} has ${found} notices, and ${count} were raised`);
      truncateSync(file);
      return { writtenAt: grewAt, bytesPerNotice: size / count };
    }
    restsAt = performance.now() + QUIET_MS;
  }
}

function occurrences(bytes: Buffer, needle: Buffer) {
  let count = 0;
  for (let at = bytes.indexOf(needle); at >= 0; at = bytes.indexOf(needle, at + needle.length)) count++;
  return count;
}
