import { serialize } from 'pg-protocol';
import type { Backend, BodyListener } from './backend.js';
import { protocolViolation, toSqlError, type SqlError } from '../errors.js';

const COPY_DATA = 0x64;

export type CopyPieces = AsyncIterable<Buffer> | Iterable<Buffer>;

/**
 * Runs a COPY FROM STDIN, taking `data` no faster than the server does, and resolves to its row count. Rejects with a
 * SqlError. If `data` throws, the server is told to fail the COPY.
 */
export function copyIn(
  backend: Backend,
  sql: string,
  data: CopyPieces,
  onNotice?: BodyListener,
): Promise<number> {
  const { socket } = backend.transport;
  let failure: SqlError | undefined;
  let rowCount = 0;
  let state: 'asked' | 'sending' | 'sent' | 'over' = 'asked';

  async function sendData(): Promise<void> {
    for await (const chunk of data) {
      if (state === 'over' || failure) return;
      // The header goes apart, so that the data is not copied.
      const header = Buffer.from([COPY_DATA, 0, 0, 0, 0]);
      header.writeInt32BE(4 + chunk.length, 1);
      let hasRoom = true;
      backend.corked(() => {
        backend.write(header);
        hasRoom = backend.write(chunk);
      });
      if (!hasRoom) await drained();
    }
    if (state === 'over' || failure) return;
    state = 'sent';
    backend.write(serialize.copyDone());
  }

  function giveUp(error: unknown): void {
    // Once it is over, the backend may be another caller's.
    if (state === 'over' || failure) return;
    failure = toSqlError(error);
    backend.write(serialize.copyFail('pgfan has no more data'));
  }

  function drained(): Promise<void> {
    return new Promise((resolve) => {
      if (!socket.writableNeedDrain) return resolve();
      const wake = (): void => {
        socket.off('drain', wake).off('close', wake);
        resolve();
      };
      socket.on('drain', wake).on('close', wake);
    });
  }

  const unexpectedRow = (): never => {
    throw protocolViolation('a row in answer to COPY FROM');
  };

  return new Promise((resolve, reject) => {
    const end = (error: SqlError | undefined): void => {
      state = 'over';
      if (error) reject(error);
      else resolve(rowCount);
    };
    backend.send(serialize.query(sql), {
      row: unexpectedRow,
      oversizedRow: unexpectedRow,
      ...(onNotice && { notice: onNotice }),
      message(message) {
        if (message.name === 'error') failure ??= message.error;
        if (message.name === 'commandComplete') rowCount = Number(/\d+$/.exec(message.text)?.[0] ?? 0);
        if (message.name !== 'copyInResponse' || state !== 'asked') return;
        state = 'sending';
        sendData().catch(giveUp);
      },
      ready: () =>
        end(failure ?? (state === 'sent' ? undefined : protocolViolation('it ended a COPY before its data'))),
      lost: (reason) => end(failure ?? reason),
    });
  });
}
