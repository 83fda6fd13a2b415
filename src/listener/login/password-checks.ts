// Logs in to a server once, to learn whether it takes a password.
import { connect } from '../../connection/connect.js';
import type { Conninfo } from '../../conninfo/conninfo.js';
import { SqlError } from '../../errors.js';
import type { Target } from '../../gateway/targets/target.js';
import { newAcquireContext, type AcquireContext } from '../../pool/acquire-context.js';
import { Semaphore, type Release } from '../../pool/semaphore.js';

const CHECKS_PER_SERVER = 8;

/** Postgres checks these limits once it has taken the password. Making room is then the task of the user's pool. */
const LIMITS_AFTER_AUTHENTICATION = ['InitializeSessionUserId', 'CheckMyDatabase', 'InitPostgres'];

/** So that guesses at one user's password leave room for other users. */
const NEW_PASSWORDS_PER_USER = 4;

/**
 * Checks stay outside the server's budget and its pools' logins. Inside, a login would wait for
 * other clients' transactions, and a wrong password would close other users' idle backends.
 */
export class PasswordChecks {
  private readonly gates = new Map<string, { slots: Semaphore; claims: number }>();

  /** A password that was accepted before goes first. Triggering `claim` withdraws a check that has not begun. */
  start(
    target: Target,
    conninfo: Conninfo,
    acceptedBefore: boolean,
  ): { claim: AcquireContext; done: Promise<void> } {
    const claim = newAcquireContext(conninfo, { priority: +acceptedBefore });
    const { address } = target.pool.server;
    const timeoutMs = target.config.pool.connectTimeoutMs;
    const onServer = (): Promise<void> =>
      this.through(address, CHECKS_PER_SERVER, claim, () => logInOnce(conninfo, timeoutMs));
    const done = acceptedBefore
      ? onServer()
      : this.through(`${address}\0${conninfo.user}`, NEW_PASSWORDS_PER_USER, claim, onServer);
    return { claim, done };
  }

  private async through(
    key: string,
    limit: number,
    claim: AcquireContext,
    work: () => Promise<void>,
  ): Promise<void> {
    const gate = this.gates.get(key) ?? { slots: new Semaphore(limit), claims: 0 };
    this.gates.set(key, gate);
    gate.claims++;
    let release: Release | undefined;
    try {
      release = await gate.slots.acquire(claim);
      await work();
    } finally {
      release?.();
      if (--gate.claims === 0) this.gates.delete(key);
    }
  }
}

async function logInOnce(conninfo: Conninfo, timeoutMs: number): Promise<void> {
  try {
    const backend = await connect(conninfo, { timeoutMs, maxMessageBytes: 64 * 1024 });
    await backend.close();
  } catch (error) {
    const isFull = error instanceof SqlError && error.code === '53300';
    if (!isFull || !LIMITS_AFTER_AUTHENTICATION.includes(error.fields.routine ?? '')) throw error;
  }
}
