// The row thread, which encodes rows that are too large for one turn of the main thread.
import { MessageChannel } from 'node:worker_threads';
import { move, transferableSymbol, valueSymbol } from 'piscina';
import { encodeLargeRow, type RowEncoding } from '../src/values/row-encoding.js';

/** Memory that is transferred to a closed port is freed at once, without waiting for a garbage collection. */
const closedPort = new MessageChannel().port1;
closedPort.close();

export default function encode({ encoding, row }: { encoding: RowEncoding; row: Uint8Array }): unknown {
  const encoded = encodeLargeRow(encoding, Buffer.from(row.buffer, row.byteOffset, row.length));
  closedPort.postMessage(undefined, [row.buffer as ArrayBuffer]);
  return move({ [transferableSymbol]: encoded.chunks.map(({ buffer }) => buffer), [valueSymbol]: encoded });
}
