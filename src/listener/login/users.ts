import { randomBytes, timingSafeEqual } from 'node:crypto';
import type { WireConfig } from '../../config/types.js';
import { SqlError } from '../../errors.js';
import type { Caller } from '../../gateway/caller.js';
import { parseVerifier, type ScramVerifier } from '../../wire/scram-server.js';
import { deriveKeys, hmac } from '../../wire/scram.js';
import { INVALID_PASSWORD, NOT_AUTHORIZED } from '../sql-states.js';

/** Postgres's default. */
const ITERATIONS = 4096;

export const EVERY_TARGET: Caller = { name: 'wire', access: 'read', targets: ['*'] };

interface WireUser {
  caller: Caller;
  /** The caller of its commands in the admin database, if it may use that. */
  admin: Caller | undefined;
  verifier: ScramVerifier | Promise<ScramVerifier> | undefined;
}

/** Callers for names that are not listed are kept, since the fleet caches each caller's targets. */
const MAX_UNLISTED = 1000;

/** The users of `wire.users`. Keys are derived when the settings load, on the thread pool. */
export class WireUsers {
  private byName = new Map<string, WireUser>();
  private readonly unlisted = new Map<string, Caller>();

  /** `secret` makes salts that stay the same across reloads, and that do not show which names exist. */
  constructor(private readonly secret: Buffer = randomBytes(32)) {}

  configure(users: WireConfig['users']): void {
    this.byName = new Map(
      users.map(({ name, password, targets, admin }) => {
        const caller = callerOf(name, targets);
        const user: WireUser = {
          caller,
          admin: admin ? { ...caller, access: 'admin' } : undefined,
          verifier: undefined,
        };
        if (password !== undefined)
          user.verifier =
            parseVerifier(password) ?? this.derive(name, password).then((made) => (user.verifier = made));
        return [name, user];
      }),
    );
  }

  /** With no users listed, any name may use every target. */
  callerOf(name: string): Caller | undefined {
    if (this.byName.size > 0) return this.byName.get(name)?.caller;
    if (this.unlisted.size >= MAX_UNLISTED) this.unlisted.clear();
    if (!this.unlisted.has(name)) this.unlisted.set(name, callerOf(name, ['*']));
    return this.unlisted.get(name);
  }

  adminOf(name: string): Caller | undefined {
    return this.byName.get(name)?.admin;
  }

  /** Checks a password that was sent in clear text against the user's own in the settings. */
  async hasPassword(name: string, password: string): Promise<boolean> {
    const { salt, iterations, storedKey } = await this.verifierOf(name);
    const keys = await deriveKeys(password, Buffer.from(salt, 'base64'), iterations);
    return timingSafeEqual(keys.storedKey, storedKey);
  }

  /** An unknown name gets a verifier that no password fits, so that its login looks like any other. */
  verifierOf(name: string): ScramVerifier | Promise<ScramVerifier> {
    const verifier = this.byName.get(name)?.verifier;
    if (verifier) return verifier;
    const unmatchable = randomBytes(32);
    return {
      salt: this.saltOf(name).toString('base64'),
      iterations: ITERATIONS,
      storedKey: unmatchable,
      serverKey: unmatchable,
    };
  }

  private saltOf(name: string): Buffer {
    return hmac(this.secret, name).subarray(0, 16);
  }

  private async derive(name: string, password: string): Promise<ScramVerifier> {
    const salt = this.saltOf(name);
    const { storedKey, serverKey } = await deriveKeys(password, salt, ITERATIONS);
    return { salt: salt.toString('base64'), iterations: ITERATIONS, storedKey, serverKey };
  }
}

/** A token's name cannot hold a slash, so no token owns a wire user's notices. */
function callerOf(name: string, targets: string[]): Caller {
  return { isWireUser: true, name: `wire/${name}`, access: 'write', targets };
}

export function notListed(user: string): SqlError {
  return new SqlError(NOT_AUTHORIZED, `"${user}" is not among wire.users`);
}

export function notAnAdmin(user: string): SqlError {
  return new SqlError(NOT_AUTHORIZED, `"${user}" is no longer an admin`);
}

export function wrongPassword(user: string): SqlError {
  return new SqlError(INVALID_PASSWORD, `password authentication failed for user "${user}"`);
}
