// The spool's lock is a listening socket, because the kernel frees it when its process dies. A pid in a file could be
// reused.
import { once } from 'node:events';
import { openSync, rmSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { SetupError } from '../../src/errors.js';
import { errnoOf } from '../../src/telemetry/line-writer.js';

const LOCK_NAME = '.lock';
const LONGEST_SOCKET_PATH_BYTES = 103;

/** Holds `dir` until the returned function is called, or the thread ends. */
export async function lockFolder(dir: string): Promise<() => void> {
  const path = socketPathIn(dir);
  if (await isListening(path)) throw new SetupError('another running pgfan uses it');
  const server = createServer((socket) => socket.destroy());
  await once(server.listen(path), 'listening');
  return () => server.close();
}

function socketPathIn(dir: string): string {
  const path = join(dir, LOCK_NAME);
  if (Buffer.byteLength(path) <= LONGEST_SOCKET_PATH_BYTES) return path;
  if (process.platform === 'linux') return `/proc/self/fd/${openSync(dir, 'r')}/${LOCK_NAME}`;
  throw new SetupError('its path is too long to hold a lock');
}

/** Whether a live process listens on `path`. A socket that a dead process left is removed. */
async function isListening(path: string): Promise<boolean> {
  const socket = connect(path);
  try {
    await once(socket, 'connect');
    return true;
  } catch (error) {
    if (errnoOf(error) === 'ECONNREFUSED') rmSync(path, { force: true });
    else if (errnoOf(error) !== 'ENOENT') throw error;
    return false;
  } finally {
    socket.destroy();
  }
}
