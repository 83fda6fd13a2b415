import type { Socket } from 'node:net';

/** Gets `bytes[0..length)`, which the next read of any socket overwrites. */
export type Reader = (bytes: Buffer, length: number) => void;

/** An open socket to a server, with TLS already agreed or declined. */
export interface Transport {
  readonly socket: Socket;
  /** Sends all further input to `reader`. */
  read(reader: Reader): void;
  /** Sends `request` to the same address on a new socket. Resolves once the server has closed that one. */
  sendAside(request: Buffer, timeoutMs: number): Promise<void>;
}
