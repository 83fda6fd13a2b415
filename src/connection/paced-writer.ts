import type { Writable } from 'node:stream';
import { awaitTurn, turnIsOver } from './read-turns.js';

/** TLS encrypts and buffers a whole write at once, so a large request would be copied for every backend that sends it. */
export const PIECE_BYTES = 128 * 1024;

/** Writes bytes that other sockets may share, one piece in a turn, each after the last has left the process. */
export class PacedWriter {
  private readonly parts: Uint8Array[] = [];

  constructor(
    private readonly socket: Writable,
    private readonly onEmpty: () => void,
  ) {
    process.nextTick(this.writeInTurn);
  }

  add(parts: readonly Uint8Array[]): void {
    this.parts.push(...parts);
  }

  private readonly writeInTurn = (): void => (turnIsOver() ? awaitTurn(this.writePiece) : this.writePiece());

  private readonly writePiece = (): void => {
    const part = this.parts.shift();
    if (!part || this.socket.destroyed) return this.onEmpty();
    if (part.length > PIECE_BYTES) this.parts.unshift(part.subarray(PIECE_BYTES));
    const isLast = this.parts.length === 0;
    this.socket.write(part.subarray(0, PIECE_BYTES), () => isLast || setImmediate(this.writeInTurn));
    if (isLast) this.onEmpty();
  };
}
