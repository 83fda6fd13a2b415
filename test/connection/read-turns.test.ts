import { Writable } from 'node:stream';
import { expect, onTestFinished, test } from 'vitest';
import { connect } from '../../src/connection/connect.js';
import { PacedWriter, PIECE_BYTES } from '../../src/connection/paced-writer.js';
import { parseConninfo } from '../../src/conninfo/conninfo.js';
import { frames, send, startScriptedBackend, waitFor } from '../support/scripted-backend.js';

const SOCKETS = 24;
const ROWS = 800;
const ROWS_PER_READ = 66;

// The servers are scripted, so that every socket is full before the first is read.
test('sockets with large results take turns, and the event loop turns between them', async () => {
  const rows = Array(ROWS).fill(frames.dataRow('x'.repeat(1000)));
  const answer = send(...rows, frames.commandComplete(`SELECT ${ROWS}`), frames.readyForQuery());
  const server = await startScriptedBackend([waitFor('Q'), answer]);
  onTestFinished(() => server.close());
  const open = () => connect(parseConninfo(server.dsn), { timeoutMs: 10_000, maxMessageBytes: 1 << 20 });
  const backends = await Promise.all(Array.from({ length: SOCKETS }, open));

  let thisTurn = 0;
  const perTurn: number[] = [];
  let ticker = setImmediate(function tick() {
    perTurn.push(thisTurn);
    thisTurn = 0;
    ticker = setImmediate(tick);
  });
  const row = () => {
    thisTurn++;
    // One read then takes longer than a whole turn, however fast the machine.
    for (const until = performance.now() + 0.04; performance.now() < until;);
  };
  const query = Buffer.from('Q\0\0\0\x05\0');
  await Promise.all(
    backends.map(
      (backend) =>
        new Promise<void>((ready, lost) =>
          backend.send(query, { row, ready, lost, message() {}, oversizedRow() {} }),
        ),
    ),
  );
  clearImmediate(ticker);

  expect(perTurn.reduce((sum, count) => sum + count, thisTurn)).toBe(SOCKETS * ROWS);
  expect(Math.max(...perTurn)).toBeLessThan(3 * SOCKETS * ROWS_PER_READ);
  await Promise.all(backends.map((backend) => backend.close()));
});

/** Counts steps that each outlast a turn, and finds the most that one pass of the event loop had. */
function slowSteps() {
  const counts = { total: 0, current: 0, most: 0 };
  let ticker = setImmediate(function tick() {
    counts.current = 0;
    ticker = setImmediate(tick);
  });
  onTestFinished(() => clearImmediate(ticker));
  const step = () => {
    counts.total++;
    counts.most = Math.max(counts.most, ++counts.current);
    for (const until = performance.now() + 2; performance.now() < until;);
  };
  return { counts, step };
}

test('a full read of statements is split after a few of them', async () => {
  const statements = Array(40).fill(frames.commandComplete('x'.repeat(1000)));
  const server = await startScriptedBackend([waitFor('Q'), send(...statements, frames.readyForQuery())]);
  onTestFinished(() => server.close());
  const backend = await connect(parseConninfo(server.dsn), { timeoutMs: 10_000, maxMessageBytes: 1 << 20 });
  const { counts, step } = slowSteps();
  await new Promise<void>((ready, lost) =>
    backend.send(Buffer.from('Q\0\0\0\x05\0'), { message: step, ready, lost, row() {}, oversizedRow() {} }),
  );
  expect(counts.total).toBe(40);
  expect(counts.most).toBeLessThan(16);
  await backend.close();
});

test('sockets with large requests take turns', async () => {
  const { counts, step } = slowSteps();
  const request = Buffer.alloc(2 * PIECE_BYTES);
  const writeRequest = () =>
    new Promise<void>((resolve) => {
      const socket = new Writable({ write: (_chunk, _encoding, done) => (step(), done()) });
      new PacedWriter(socket, resolve).add([request]);
    });
  await Promise.all(Array.from({ length: SOCKETS }, writeRequest));
  expect(counts.total).toBe(2 * SOCKETS);
  expect(counts.most).toBeLessThan(SOCKETS / 2);
});
