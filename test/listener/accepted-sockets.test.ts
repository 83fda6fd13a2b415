import { once } from 'node:events';
import { connect, createServer, type Socket } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { closeWithoutError, listenForData } from '../../src/listener/accepted-sockets.js';
import { eventually } from '../support/service.js';

async function socketPair() {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const peer = connect((server.address() as any).port, '127.0.0.1');
  const [[socket]] = (await Promise.all([once(server, 'connection'), once(peer, 'connect')])) as Socket[][];
  server.close();
  onTestFinished(() => [peer, socket].forEach((each) => each.destroy()));
  return { peer, socket };
}

test("reads pass by the stream, so this version of Node's private fields were found", async () => {
  const { peer, socket } = await socketPair();
  let events = 0;
  socket.on('data', () => events++);
  peer.write('hello');
  expect(String(await new Promise((resolve) => listenForData(socket, resolve)))).toBe('hello');
  expect(events).toBe(0);
});

test('bytes that are kept stay whole and in order across pauses', async () => {
  const { peer, socket } = await socketPair();
  const sent = Buffer.from(Uint32Array.from({ length: 1_000_000 }, (_, index) => index).buffer);
  const kept: Buffer[] = [];
  listenForData(socket, (bytes) => {
    expect(socket.isPaused()).toBe(false);
    if (kept.push(bytes) % 3 > 0) return;
    socket.pause();
    setTimeout(() => socket.resume(), 1);
  });
  peer.end(sent);
  await once(socket, 'end');
  expect(Buffer.concat(kept).equals(sent)).toBe(true);
});

test('a paused socket stops reading at its high-water mark', async () => {
  const { peer, socket } = await socketPair();
  listenForData(socket, () => expect.unreachable());
  socket.pause();
  peer.write(Buffer.alloc(4_000_000));
  await eventually(async () => expect((socket as any)._handle.reading).toBe(false));
  expect(socket.bytesRead).toBeLessThanOrEqual(socket.readableHighWaterMark + 65_536);
});

test.each(['end', 'resetAndDestroy'] as const)("a paused socket notices its peer's %s", async (leave) => {
  const { peer, socket } = await socketPair();
  listenForData(socket, () => expect.unreachable());
  closeWithoutError(socket);
  socket.pause();
  peer[leave]();
  await once(socket, 'close');
  expect(socket.destroyed).toBe(true);
});
