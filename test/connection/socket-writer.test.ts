import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { connect, createServer, type AddressInfo, type Socket } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { SocketWriter } from '../../src/connection/socket-writer.js';

async function socketPair() {
  const server = createServer().listen(0, '127.0.0.1');
  onTestFinished(() => void server.close());
  await once(server, 'listening');
  const socket = connect((server.address() as AddressInfo).port, '127.0.0.1');
  const [[peer]] = await Promise.all([once(server, 'connection'), once(socket, 'connect')]);
  return { socket, peer: peer as Socket, writer: new SocketWriter(socket) };
}

test('this Node lets a write pass the stream by', async () => {
  const { socket, peer, writer } = await socketPair();
  writer.write(Buffer.from('abc'));
  expect([socket.bytesWritten, writer.bytesWritten]).toEqual([0, 3]);
  socket.end();
  expect(String(await peer.toArray())).toBe('abc');
});

test('bytes keep their order through a cork and a full socket, and borrowed ones are copied', async () => {
  const { socket, peer, writer } = await socketPair();
  const all = randomBytes(24 * 1024 * 1024);
  const borrowed = Buffer.alloc(1024 * 1024);
  socket.cork();
  writer.write(all.subarray(0, 10));
  socket.uncork();
  let hasRoom = true;
  for (let at = 10; at < all.length; at += borrowed.length - 1)
    hasRoom = writer.writeBorrowed(borrowed, 1, 1 + all.copy(borrowed, 1, at));
  expect(hasRoom).toBe(false);
  socket.end();
  expect(Buffer.concat(await peer.toArray()).equals(all)).toBe(true);
});

test('a destroyed socket writes nothing to the next owner of its descriptor', async () => {
  const old = await socketPair();
  old.socket.on('error', () => {}).destroy();
  await once(old.peer.resume(), 'close');
  const { socket, peer } = await socketPair();
  expect(old.writer.write(Buffer.from('stray'))).toBe(false);
  socket.end();
  expect(await peer.toArray()).toEqual([]);
});
