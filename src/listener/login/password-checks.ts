// Logs in to a server once, to learn whether it takes a password.
import PQueue from 'p-queue';
import { connect } from '../../connection/connect.js';
import type { Conninfo } from '../../conninfo/conninfo.js';
import { SqlError } from '../../errors.js';
import type { Target } from '../../gateway/targets/target.js';
import { TOO_MANY_CONNECTIONS } from '../sql-states.js';

const CHECKS_PER_SERVER = 8;

/** Postgres checks these limits once it has taken the password. Making room is then the task of the user's pool. */
const LIMITS_AFTER_AUTHENTICATION = ['InitializeSessionUserId', 'CheckMyDatabase', 'InitPostgres'];

/** This limit keeps guesses at one user's password from holding up other users. */
const NEW_PASSWORDS_PER_USER = 4;

/**
 * Checks stay outside the server's budget and its pools' logins. Inside, a login would wait for
 * other clients' transactions, and a wrong password would close other users' idle backends.
 */
export class PasswordChecks {
  /** There is one queue for each server, and one for each user's new passwords there. An idle queue is dropped. */
  private readonly queues = new Map<string, PQueue>();

  /** A password that was accepted before goes first. `signal` withdraws a check that has not begun. */
  run(target: Target, conninfo: Conninfo, acceptedBefore: boolean, signal: AbortSignal): Promise<void> {
    const { address } = target.pool.server;
    const timeoutMs = target.config.pool.connectTimeoutMs;
    const options = { priority: +acceptedBefore, signal };
    const onServer = (): Promise<void> =>
      enqueue(this.queueOf(address, CHECKS_PER_SERVER), () => logInOnce(conninfo, timeoutMs), options);
    if (acceptedBefore) return onServer();
    return enqueue(this.queueOf(`${address}\0${conninfo.user}`, NEW_PASSWORDS_PER_USER), onServer, options);
  }

  private queueOf(key: string, concurrency: number): PQueue {
    let queue = this.queues.get(key);
    if (!queue) {
      this.queues.set(key, (queue = new PQueue({ concurrency })));
      queue.once('idle', () => this.queues.delete(key));
    }
    return queue;
  }
}

/**
 * `signal` reaches p-queue only while the task waits. p-queue frees the slot of a running task that is aborted,
 * so clients that hang up could otherwise start any number of logins.
 */
function enqueue(
  queue: PQueue,
  task: () => Promise<void>,
  { priority, signal }: { priority: number; signal: AbortSignal },
): Promise<void> {
  const whileQueued = new AbortController();
  const withdraw = (): void => whileQueued.abort(signal.reason);
  signal.addEventListener('abort', withdraw);
  const start = (): Promise<void> => {
    signal.removeEventListener('abort', withdraw);
    return task();
  };
  return queue.add(start, { priority, signal: whileQueued.signal });
}

async function logInOnce(conninfo: Conninfo, timeoutMs: number): Promise<void> {
  try {
    const backend = await connect(conninfo, { timeoutMs, maxMessageBytes: 64 * 1024 });
    await backend.close();
  } catch (error) {
    const isFull = error instanceof SqlError && error.code === TOO_MANY_CONNECTIONS;
    if (!isFull || !LIMITS_AFTER_AUTHENTICATION.includes(error.fields.routine ?? '')) throw error;
  }
}
