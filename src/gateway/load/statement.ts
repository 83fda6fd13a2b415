import { serialize } from 'pg-protocol';
import type { Backend, BodyListener } from '../../connection/backend.js';
import type { SqlError } from '../../errors.js';

/** Runs SQL whose triggers may send notices, and resolves to its row count. Rejects with a SqlError. */
export function execute(backend: Backend, sql: string, onNotice: BodyListener): Promise<number> {
  return new Promise((resolve, reject) => {
    let rowCount = 0;
    let failure: SqlError | undefined;
    backend.send(serialize.query(sql), {
      row() {},
      oversizedRow() {},
      notice: onNotice,
      message(message) {
        if (message.name === 'error') failure = message.error;
        if (message.name === 'commandComplete') rowCount = Number(/\d+$/.exec(message.text)?.[0] ?? 0);
      },
      ready: () => (failure ? reject(failure) : resolve(rowCount)),
      lost: (reason) => reject(failure ?? reason),
    });
  });
}
