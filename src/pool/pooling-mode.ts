// Finds out whether a proxy keeps one server process for each of its clients, or lends them by the transaction.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Backend } from '../connection/backend.js';
import { command } from '../connection/command.js';
import { SqlError, SqlState } from '../errors.js';

export type PoolingMode = 'session' | 'transaction';

/** Some proxies, such as RDS Proxy, keep a server process for a client only once that client has set something. */
export const KEEP_SESSION = `SET pgfan.session = on`;

/** Closing a connection to a proxy does not end its server process, but this does. */
export const END_PROCESS = 'SELECT pg_catalog.pg_terminate_backend(pg_catalog.pg_backend_pid())';

/** Two servers behind one proxy can each have a process of the same pid. */
const IDENTIFY = `SELECT pg_catalog.pg_backend_pid(), pg_catalog.date_part('epoch', pg_catalog.pg_postmaster_start_time())::pg_catalog.int8`;

/** Which of two clients asks next. The order is uneven, so that it cannot match a pooler's own rotation. */
const TURNS = [0, 0, 1, 0, 1, 1, 0, 1, 0, 0, 1, 0] as const;

/** How long a second client may be kept waiting before the first asks alone, beside a multiple of its login's time. */
const SECOND_CLIENT_WAIT_MS = 250;
const SECOND_CLIENT_WAIT_LOGINS = 4;

const TOO_MANY_CONNECTIONS = '53300';

/**
 * Asks through `first` and a second client in turns. Under session pooling each always meets its own server process.
 * A second client that is refused or kept waiting while the first is idle shows session pooling too.
 */
export async function findPoolingMode(
  first: Backend,
  loginMs: number,
  logIn: (signal: AbortSignal) => Promise<Backend>,
): Promise<PoolingMode> {
  const identify = async (client: Backend): Promise<string> =>
    String(await command(client, `${KEEP_SESSION}; ${IDENTIFY}`));
  const ofFirst = await identify(first);

  const done = new AbortController();
  let mode: PoolingMode | undefined;
  let second: Backend | undefined;
  let ofSecond: string | undefined;
  const secondAnswered = (async (): Promise<void> => {
    second = await logIn(done.signal);
    if (done.signal.aborted) return second.close();
    ofSecond = await identify(second);
  })().catch((error: unknown) => {
    if (!done.signal.aborted && !isFull(error)) throw error;
  });
  try {
    const waitMs = SECOND_CLIENT_WAIT_MS + SECOND_CLIENT_WAIT_LOGINS * loginMs;
    await Promise.race([secondAnswered, sleep(waitMs, undefined, { signal: done.signal })]);
    for (const turn of TURNS) {
      if (ofSecond === ofFirst) return 'transaction';
      const [client, expected] = turn === 1 && ofSecond ? [second!, ofSecond] : [first, ofFirst];
      if ((await Promise.race([identify(client), first.gone])) !== expected) {
        if (first.closedBy) throw first.closedBy;
        return 'transaction';
      }
    }
    return (mode = ofSecond === ofFirst ? 'transaction' : 'session');
  } finally {
    done.abort();
    // The proxy would keep the second client's server process, and later give pgfan its outdated defaults.
    if (second && ofSecond && mode === 'session') second.sqlAtClose = END_PROCESS;
    await second?.close();
  }
}

/** Poolers have no one code for this: Supavisor and PgBouncer each say it in words. */
function isFull(error: unknown): boolean {
  if (!(error instanceof SqlError)) return false;
  return error.code === TOO_MANY_CONNECTIONS || /max.?clients?|no more connections/i.test(error.message);
}

export function transactionPoolerRefusal(): SqlError {
  return new SqlError(
    SqlState.notSupported,
    'this server is behind a transaction pooler, where settings and locks would reach other clients, and the connection lacks "pooler: transaction"',
    { hint: 'Set "pooler: transaction" on this connection.' },
  );
}
