import { Request } from '../../wire/requests.js';

/** A frame's body, or with no type more of the last one's. */
export interface Piece {
  type: number | undefined;
  bytes: Buffer;
  start: number;
  end: number;
}

/** Counted for each piece, so that a flood of empty messages is bounded too. */
const PIECE_BYTES = 64;

/** What a client has sent while it has no backend to send it to. */
export class Backlog {
  pieces: Piece[] = [];
  bytes = 0;

  get empty(): boolean {
    return this.pieces.length === 0;
  }

  /** It only prepares or closes statements, and has not yet asked for an answer. */
  get isUnfinishedPreparation(): boolean {
    return this.pieces.every(prepares);
  }

  /** It only prepares or closes statements, and ends with a Sync. */
  get isPreparation(): boolean {
    return (
      this.pieces.at(-1)?.type === Request.sync &&
      this.pieces.every((piece) => prepares(piece) || piece.type === Request.sync)
    );
  }

  add(piece: Piece): void {
    this.pieces.push(piece);
    this.bytes += piece.end - piece.start + PIECE_BYTES;
  }

  take(): Piece[] {
    const { pieces } = this;
    this.pieces = [];
    this.bytes = 0;
    return pieces;
  }
}

function prepares({ type }: Piece): boolean {
  return type === Request.parse || type === Request.close;
}
