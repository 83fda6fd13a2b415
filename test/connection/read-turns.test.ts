import { expect, onTestFinished, test } from 'vitest';
import { connect } from '../../src/connection/connect.js';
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
