// A stream's write costs several times the JavaScript of a plain system call. So while nothing is queued, an unencrypted
// socket is written through its descriptor. Only a private field gives that, and without it the stream takes everything.
import { writeSync } from 'node:fs';
import type { Socket } from 'node:net';
import { TLSSocket } from 'node:tls';

export class SocketWriter {
  private readonly fd: number;
  private directBytes = 0;

  /** The socket must be connected. */
  constructor(private readonly socket: Socket) {
    const fd = socket instanceof TLSSocket ? -1 : (socket as { _handle?: { fd?: unknown } })._handle?.fd;
    this.fd = typeof fd === 'number' ? fd : -1;
  }

  get bytesWritten(): number {
    return this.directBytes + this.socket.bytesWritten;
  }

  /** Does what the socket's own `write` does. False asks to wait for 'drain'. */
  write(bytes: Uint8Array): boolean {
    const written = this.writeAtOnce(bytes, 0, bytes.length);
    return written === bytes.length || this.socket.write(written === 0 ? bytes : bytes.subarray(written));
  }

  /** The same for `bytes[start..end)`, which the caller may overwrite afterwards. */
  writeBorrowed(bytes: Buffer, start: number, end: number): boolean {
    const rest = start + this.writeAtOnce(bytes, start, end);
    return rest === end || this.socket.write(Buffer.from(bytes.subarray(rest, end)));
  }

  /** Returns how many bytes the kernel took. */
  private writeAtOnce(bytes: Uint8Array, start: number, end: number): number {
    const { socket, fd } = this;
    // A socket that is no longer writable may have lost its descriptor to another.
    if (fd < 0 || !socket.writable || socket.writableLength > 0 || socket.writableCorked > 0) return 0;
    try {
      const written = writeSync(fd, bytes, start, end - start);
      this.directBytes += written;
      return written;
    } catch {
      // The socket is full or broken, and the stream deals with both.
      return 0;
    }
  }
}
