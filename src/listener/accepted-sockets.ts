// Makes Node's accepted sockets cheaper, without a change in what their peers see.
import { Buffer } from 'node:buffer';
import { Socket } from 'node:net';
import { Readable } from 'node:stream';

type PrivateFields = Record<symbol, unknown> & { _handle?: { useUserBuffer?: (buffer: Buffer) => void } };

const sharedBuffer = Buffer.allocUnsafeSlow(64 * 1024);

/** The keys under which this version of Node keeps the two parts of `onread`. */
const [BUFFER_KEY, CALLBACK_KEY] = findOnreadKeys();

/**
 * With `onread`, a socket's own methods stop reading at a pause, and a peer that left would go unnoticed. These read on up
 * to the stream's high-water mark, as any other socket does.
 */
// eslint-disable-next-line @typescript-eslint/unbound-method -- They become methods of a stream again.
const { pause, resume, read } = Readable.prototype;

/**
 * Does what `socket.on('data', listener)` does, for an unencrypted socket. For each read, a stream allocates 64 KB, shrinks
 * that, and schedules a tick. The `onread` option avoids all three, but Node offers it only for sockets that connect. An
 * accepted socket gets it through private fields, where those are found.
 */
export function listenForData(socket: Socket, listener: (bytes: Buffer) => void): void {
  socket.on('data', listener);
  const fields = socket as unknown as PrivateFields;
  if (!BUFFER_KEY || !CALLBACK_KEY || !fields._handle?.useUserBuffer) return;
  socket.pause = pause as Socket['pause'];
  socket.resume = resume as Socket['resume'];
  socket.read = read;
  fields[BUFFER_KEY] = sharedBuffer;
  fields[CALLBACK_KEY] = (length: number): boolean => {
    const bytes = Buffer.allocUnsafe(length);
    sharedBuffer.copy(bytes, 0, 0, length);
    if (!socket.readableFlowing || socket.readableLength > 0) return socket.push(bytes);
    listener(bytes);
    return true;
  };
  fields._handle.useUserBuffer(sharedBuffer);
}

/** A failed socket then only closes. To emit the error, Node would first format its stack, which no one reads. */
export function closeWithoutError(socket: Socket): void {
  socket.destroy = destroyWithoutError;
}

function destroyWithoutError(this: Socket): Socket {
  return Socket.prototype.destroy.call(this);
}

/**
 * Socket's constructor copies its options with a spread. Until that spread has seen many shapes, Node 20's V8 gives each copy
 * new hidden classes, which makes the constructor seven times as slow.
 */
export function warmUpSocketConstructor(): void {
  for (let shape = 0; shape < 32; shape++) new Socket({ [`unused${shape}`]: true });
}

function findOnreadKeys(): (symbol | undefined)[] {
  const onread = { buffer: sharedBuffer, callback: (): boolean => true };
  const probe = new Socket({ onread } as object) as unknown as PrivateFields;
  const keys = Object.getOwnPropertySymbols(probe);
  return [onread.buffer, onread.callback].map((part) => keys.find((key) => probe[key] === part));
}
