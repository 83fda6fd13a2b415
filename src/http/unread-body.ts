// Closing a socket with unread bytes resets it, and a caller that is still sending then loses the answer.
import type { Readable } from 'node:stream';
import type { Limits } from '../config/types.js';

const DISCARD_BYTES = 256 * 1024 * 1024;
const DISCARD_MS = 30_000;

/** Reads a refused request to its end and keeps none of it. Past the bounds it destroys `input`, and so the socket. */
export function discardRest(input: Readable, { requestBytes }: Limits): void {
  let bytesLeft = Math.max(DISCARD_BYTES, 2 * requestBytes);
  const timer = setTimeout(() => input.destroy(), DISCARD_MS).unref();
  input.once('close', () => clearTimeout(timer));
  input.on('data', (chunk: Buffer) => {
    bytesLeft -= chunk.length;
    if (bytesLeft < 0) input.destroy();
  });
  input.resume();
}
