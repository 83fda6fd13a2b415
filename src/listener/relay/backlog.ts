import { FrontendType } from '../../wire/frontend-messages.js';
import type { Link } from './link.js';

/** A frame's body, or with no type more of the last one's. */
export interface Piece {
  type: number | undefined;
  bytes: Buffer;
  start: number;
  end: number;
}

/** Counted for each piece, so that a flood of empty messages is bounded too. */
const PIECE_BYTES = 64;

/** Past this, the client is not read. */
const MAX_BYTES = 256 * 1024;

/** What a client has sent that cannot go to a backend yet. */
export class Backlog {
  private pieces: Piece[] = [];
  private bytes = 0;

  get empty(): boolean {
    return this.pieces.length === 0;
  }

  get full(): boolean {
    return this.bytes > MAX_BYTES;
  }

  /** It only prepares or closes statements, and has not yet asked for an answer. */
  get isUnfinishedPreparation(): boolean {
    return this.pieces.every(prepares);
  }

  /** It only prepares or closes statements, and ends with a Sync. */
  get isPreparation(): boolean {
    return (
      this.pieces.at(-1)?.type === FrontendType.sync &&
      this.pieces.every((piece) => prepares(piece) || piece.type === FrontendType.sync)
    );
  }

  add(piece: Piece): void {
    this.pieces.push(piece);
    this.bytes += sizeOf(piece);
  }

  /** Sends pieces in order, up to one that must wait. */
  passTo(link: Link): void {
    const stop = this.pieces.findIndex(
      ({ type, bytes, start, end }) => !link.forward(type, bytes, start, end),
    );
    for (const piece of this.pieces.splice(0, stop < 0 ? Infinity : stop)) this.bytes -= sizeOf(piece);
  }

  take(): Piece[] {
    const { pieces } = this;
    this.pieces = [];
    this.bytes = 0;
    return pieces;
  }
}

function sizeOf({ start, end }: Piece): number {
  return end - start + PIECE_BYTES;
}

function prepares({ type }: Piece): boolean {
  return type === FrontendType.parse || type === FrontendType.close;
}
