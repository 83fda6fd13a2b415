import { serialize } from 'pg-protocol';
import type { Backend } from '../../connection/backend.js';
import { PIECE_BYTES } from '../../connection/paced-writer.js';
import { awaitTurn, turnIsOver } from '../../connection/read-turns.js';
import { protocolViolation } from '../../errors.js';
import { FrontendType } from '../../wire/frontend-messages.js';

/**
 * Writes a round that has COPY data, one piece at a time and at the server's pace. It waits at each Flush until the
 * server asks for the data. The round has no Sync before its end, since a server may or may not ignore one during a COPY.
 */
export class CopyRoundWriter {
  /** Each holds whole messages. All targets share their bytes. */
  private parts: Buffer[];
  /** How much of the first part is written, and where the last message that was begun ends. */
  private written = 0;
  private messageEnd = 0;
  /** The Flushes that were begun, less the server's requests for data. */
  private unanswered = 0;
  private isWriting = false;

  constructor(
    private readonly backend: Backend,
    request: readonly Uint8Array[],
    private copiesLeft: number,
  ) {
    this.parts = request
      .filter(({ length }) => length > 0)
      .map(({ buffer, byteOffset, length }) => Buffer.from(buffer, byteOffset, length));
  }

  get isDone(): boolean {
    return this.parts.length === 0;
  }

  start(): void {
    if (this.isWriting) return;
    this.isWriting = true;
    this.writeInTurn();
  }

  /** Answers a CopyInResponse. */
  sendData(): void {
    if (this.copiesLeft-- === 0) throw protocolViolation('it asked for more COPY data than the script has');
    this.unanswered--;
    this.start();
  }

  /** After an error the server discards all that comes before the Sync, so only a message that was begun is finished. */
  skipToSync(): void {
    const { parts, written, messageEnd } = this;
    if (this.isDone || (parts.length === 1 && messageEnd === parts[0]!.length)) return;
    const begun = parts[0]!.subarray(written, messageEnd);
    this.parts = begun.length > 0 ? [begun, serialize.sync()] : [serialize.sync()];
    this.written = this.unanswered = 0;
    this.messageEnd = begun.length;
    this.start();
  }

  private readonly writeInTurn = (): void => (turnIsOver() ? awaitTurn(this.writePiece) : this.writePiece());

  private readonly writePiece = (): void => {
    const piece = this.backend.closedBy ? undefined : this.nextPiece();
    if (piece?.length) this.backend.transport.socket.write(piece, () => setImmediate(this.writeInTurn));
    else this.isWriting = false;
  };

  private nextPiece(): Buffer | undefined {
    const [part] = this.parts;
    if (!part) return undefined;
    const start = this.written;
    const limit = Math.min(start + PIECE_BYTES, part.length);
    while (this.messageEnd < limit && this.unanswered <= 0) {
      if (part[this.messageEnd] === FrontendType.flush) this.unanswered++;
      this.messageEnd += 1 + part.readUInt32BE(this.messageEnd + 1);
    }
    const end = (this.written = Math.min(this.messageEnd, limit));
    if (end === part.length) {
      this.parts.shift();
      this.written = this.messageEnd = 0;
    }
    return part.subarray(start, end);
  }
}
