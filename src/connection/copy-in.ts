import { serialize } from 'pg-protocol';
import type { Backend } from './backend.js';
import { protocolViolation, toSqlError, type SqlError } from '../errors.js';

/** Runs a COPY FROM STDIN, taking `data` no faster than the server does. Rejects with a SqlError. */
export function copyIn(
  backend: Backend,
  sql: string,
  data: AsyncIterable<Buffer> | Iterable<Buffer>,
): Promise<void> {
  const { socket } = backend.transport;
  let failure: SqlError | undefined;
  let state: 'asked' | 'sending' | 'sent' | 'over' = 'asked';

  async function sendData(): Promise<void> {
    for await (const chunk of data) {
      if (state === 'over') return;
      if (!backend.write(serialize.copyData(chunk))) await drained();
    }
    if (state === 'over') return;
    state = 'sent';
    backend.write(serialize.copyDone());
  }

  function drained(): Promise<void> {
    return new Promise((resolve) => {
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
      else resolve();
    };
    backend.send(serialize.query(sql), {
      row: unexpectedRow,
      oversizedRow: unexpectedRow,
      message(message) {
        if (message.name === 'error') failure = message.error;
        if (message.name !== 'copyInResponse' || state !== 'asked') return;
        state = 'sending';
        // Once it is over, the backend may be another caller's.
        sendData().catch((error: unknown) => state === 'over' || backend.destroy(toSqlError(error)));
      },
      ready: () =>
        end(failure ?? (state === 'sent' ? undefined : protocolViolation('it ended a COPY before its data'))),
      lost: (reason) => end(failure ?? reason),
    });
  });
}
