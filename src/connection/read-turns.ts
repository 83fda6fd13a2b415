// Node drains every ready socket before it looks for new work, and a large result keeps many sockets ready at
// once. Busy sockets therefore take turns, and between turns the event loop serves everything else.

/** A shorter read has emptied its socket. TLS delivers at most 16 kB at a time. */
export const BULK_READ_BYTES = 16_000;

const TURN_MS = 1.5;
const SOCKETS_PER_TURN = 4;

/** Callbacks that each resume one socket, oldest first. A socket has at most one for reading and one for writing. */
const waiting: (() => void)[] = [];
let turnEndsAt: number | undefined;

/** Tells a socket that reads or writes in bulk whether it must pause and call `awaitTurn`. */
export function turnIsOver(): boolean {
  if (turnEndsAt === undefined) beginTurn();
  return performance.now() > turnEndsAt!;
}

export function awaitTurn(resume: () => void): void {
  waiting.push(resume);
}

function beginTurn(): void {
  turnEndsAt = performance.now() + TURN_MS;
  setImmediate(endTurn);
}

function endTurn(): void {
  turnEndsAt = undefined;
  if (waiting.length === 0) return;
  beginTurn();
  for (const resume of waiting.splice(0, SOCKETS_PER_TURN)) resume();
}
