import { FrontendType } from '../../wire/frontend-messages.js';

/** A message's body, or with no type more of the last message's body. */
export interface InputPiece {
  type: number | undefined;
  bytes: Buffer;
  start: number;
  end: number;
}

/** Each piece counts as this much more, so that a flood of empty messages is bounded too. */
const PIECE_BYTES = 64;

/** Past this size, the client is not read. */
const MAX_BYTES = 256 * 1024;

/** What a client has sent that cannot go to a backend yet. */
export class InputQueue {
  private pieces: InputPiece[] = [];
  private bytes = 0;

  get empty(): boolean {
    return this.pieces.length === 0;
  }

  get full(): boolean {
    return this.bytes > MAX_BYTES;
  }

  /** Whether the queue only prepares or closes statements, and has not yet asked for a response. */
  get isUnfinishedPreparation(): boolean {
    return this.pieces.every(prepares);
  }

  /** Whether the queue only prepares or closes statements, and ends with a Sync. */
  get isPreparation(): boolean {
    return (
      this.pieces.at(-1)?.type === FrontendType.sync &&
      this.pieces.every((piece) => prepares(piece) || piece.type === FrontendType.sync)
    );
  }

  /** The text of the first query or Parse that waits. */
  get firstSql(): string | undefined {
    const piece = this.pieces.find(({ type }) => type === FrontendType.query || type === FrontendType.parse);
    const body = piece?.bytes.subarray(piece.start, piece.end);
    return (
      body && startOfText(piece!.type === FrontendType.parse ? body.subarray(body.indexOf(0) + 1) : body)
    );
  }

  add(piece: InputPiece): void {
    this.pieces.push(piece);
    this.bytes += sizeOf(piece);
  }

  /** Takes pieces off in order, up to the first for which `send` returns false. */
  sendWhile(send: (piece: InputPiece) => boolean): void {
    const stop = this.pieces.findIndex((piece) => !send(piece));
    for (const piece of this.pieces.splice(0, stop < 0 ? Infinity : stop)) this.bytes -= sizeOf(piece);
  }

  take(): InputPiece[] {
    const { pieces } = this;
    this.pieces = [];
    this.bytes = 0;
    return pieces;
  }
}

function sizeOf({ start, end }: InputPiece): number {
  return end - start + PIECE_BYTES;
}

function prepares({ type }: InputPiece): boolean {
  return type === FrontendType.parse || type === FrontendType.close;
}

/** As much of a statement as the activity can show. */
export const SHOWN_BYTES = 1024;

export function startOfText(bytes: Buffer): string {
  return bytes.toString('utf8', 0, SHOWN_BYTES).split('\0')[0]!;
}
