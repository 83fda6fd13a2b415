// Node reads every ready socket dry before it looks for new work, and a large result keeps many ready at once.
// So sockets with a lot to say take turns, and between turns the event loop serves everyone else.

/** A shorter read has emptied its socket. TLS delivers at most 16 kB at a time. */
export const BULK_READ_BYTES = 16_000;

const TURN_MS = 1.5;
const SOCKETS_PER_TURN = 4;

/** Each resumes one socket, the longest waiting first. A socket is here at most once. */
const waiting: (() => void)[] = [];
let turnEndsAt: number | undefined;

/** Asked after a bulk read: whether the socket must now stop reading and `awaitTurn`. */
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
