// Lets each target's server check a client's own password, and gives each user pools of their own.
import { randomBytes } from 'node:crypto';
import { performance } from 'node:perf_hooks';
import type { Conninfo } from '../../conninfo/conninfo.js';
import { SqlError, SqlState, toSqlError } from '../../errors.js';
import type { ListenerApi } from '../../gateway/api.js';
import type { Target } from '../../gateway/targets/target.js';
import { interruptible, type AcquireContext } from '../../pool/acquire-context.js';
import { hmacsOf } from '../../wire/sha256.js';
import { PasswordChecks } from './password-checks.js';
import { wrongPassword } from './users.js';
import {
  CONNECTION_DOES_NOT_EXIST,
  INVALID_PASSWORD,
  NOT_AUTHORIZED,
  UNKNOWN_DATABASE,
} from '../sql-states.js';

const SWEEP_MS = 10_000;

/** Until a password is verified, a missing database must look like a wrong password. */
const REPORTED_AS_WRONG_PASSWORD = [INVALID_PASSWORD, UNKNOWN_DATABASE];

/** Short-lived tokens overlap, so one user can have several that are valid. */
const PASSWORDS_KEPT = 8;

interface Password {
  text: string;
  /** The password's key in maps, whose lookups do not take constant time. */
  digest: string;
}

interface UserPoolServices {
  gateway: ListenerApi;
  checks: PasswordChecks;
  recheckMs: number;
}

export class Passthrough {
  /** The keys are the shared target and then the user's name. */
  private readonly userPools = new Map<Target, Map<string, UserPool>>();
  private readonly services: UserPoolServices;
  private readonly secret = randomBytes(32);
  private readonly sweeper = setInterval(() => this.sweep(), SWEEP_MS).unref();

  constructor(gateway: ListenerApi, recheckMs: number) {
    this.services = { gateway, recheckMs, checks: new PasswordChecks() };
  }

  credentialFor(user: string, text: string): PassthroughCredential {
    const digest = hmacsOf(text)(this.secret, 'base64');
    return new PassthroughCredential(user, { text, digest }, (target) => this.userPoolOf(target, user));
  }

  async close(): Promise<void> {
    clearInterval(this.sweeper);
    const all = [...this.userPools.values()].flatMap((byUser) => [...byUser.values()]);
    await Promise.all(all.map((userPool) => userPool.close()));
  }

  private userPoolOf(target: Target, user: string): UserPool {
    let byUser = this.userPools.get(target);
    if (!byUser) this.userPools.set(target, (byUser = new Map<string, UserPool>()));
    let userPool = byUser.get(user);
    if (!userPool) byUser.set(user, (userPool = new UserPool(target, user, this.services)));
    return userPool;
  }

  private sweep(): void {
    for (const [target, byUser] of this.userPools) {
      for (const [user, userPool] of byUser) {
        if (!userPool.isUnused) continue;
        byUser.delete(user);
        void userPool.close();
      }
      if (byUser.size === 0) this.userPools.delete(target);
    }
  }
}

/** One client's password, and the targets that have accepted it. */
export class PassthroughCredential {
  private readonly joined = new Map<Target, UserPool>();
  /** The targets that have accepted the password. */
  private readonly authorized = new Map<Target, UserPool>();
  private left = false;

  constructor(
    private readonly user: string,
    private readonly password: Password,
    private readonly userPoolOn: (target: Target) => UserPool,
  ) {}

  /** Rejects with the first refusal, which names its target. */
  authorize(targets: readonly Target[], acquireContext: AcquireContext): Promise<void> | undefined {
    if (this.left) throw new SqlError(CONNECTION_DOES_NOT_EXIST, 'the client has left');
    // The schemas of one database share a check and a pool.
    const owners = new Set(targets.map(({ poolOwner }) => poolOwner));
    const checks = [...owners].flatMap((target) => this.authorizeOn(target) ?? []);
    return checks.length === 0
      ? undefined
      : interruptible(acquireContext, Promise.all(checks)).then(() => undefined);
  }

  targetFor(target: Target): Target {
    const userPool = this.authorized.get(target.poolOwner);
    // Every query on an unavailable target fails before it reaches a pool.
    if (userPool) return target.unavailable ? target : target.through(userPool.target);
    throw new SqlError(
      NOT_AUTHORIZED,
      `${target.name} has changed since this login was checked; connect again`,
    );
  }

  /** Whether any server has accepted the password. */
  get isVerified(): boolean {
    return this.authorized.size > 0;
  }

  /** The error that the client gets for a failed login. Until its password is verified, that has no name or address. */
  conceal(error: SqlError): SqlError {
    if (this.isVerified || error.code === SqlState.notSupported) return error;
    if (REPORTED_AS_WRONG_PASSWORD.includes(error.code)) return wrongPassword(this.user);
    return new SqlError(error.code, "the server could not check this password; pgfan's log says why");
  }

  /** Must be called when the client has gone. */
  leave(): void {
    for (const userPool of this.joined.values()) userPool.leave(this.password);
    this.joined.clear();
    this.left = true;
  }

  private authorizeOn(target: Target): Promise<void> | undefined {
    if (this.authorized.has(target)) return undefined;
    const userPool = this.join(target);
    const check = userPool.check(this.password);
    const authorize = (): void => void (this.left || this.authorized.set(target, userPool));
    if (!check) return void authorize();
    return check.then(authorize, (reason: unknown) => {
      const { code, message, fields } = toSqlError(reason);
      throw new SqlError(code, `${target.name}: ${message}`, fields);
    });
  }

  private join(target: Target): UserPool {
    let userPool = this.joined.get(target);
    if (!userPool) {
      this.joined.set(target, (userPool = this.userPoolOn(target)));
      userPool.join(this.password);
    }
    return userPool;
  }
}

/**
 * One user's own pool on one target, and the passwords that this target has accepted.
 * Each database is asked separately, since pg_hba.conf or a proxy may treat them differently.
 */
class UserPool {
  /** How many clients use the pool or wait for a check, by their password's digest. */
  private readonly clients = new Map<string, number>();
  /** When each password was last accepted. */
  private readonly accepted = new Map<string, number>();
  /** The checks under way, by digest. Clients with the same password share one. */
  private readonly checks = new Map<string, { controller: AbortController; done: Promise<void> }>();
  /** The user's copy of the shared target, which exists once a password has been accepted. */
  private copy: { target: Target; conninfo: Conninfo } | undefined;
  /** The shared target's settings that the copy has. */
  private copied: Pick<Target, 'config' | 'notices'> | undefined;

  constructor(
    private readonly shared: Target,
    private readonly user: string,
    private readonly services: UserPoolServices,
  ) {}

  get isUnused(): boolean {
    return this.clients.size === 0 && this.checks.size === 0 && !this.copy?.target.pool.stats.open;
  }

  /** The target to run on, for a client whose password has been accepted. */
  get target(): Target {
    const { shared, copied } = this;
    const { target } = this.copy!;
    const { config, notices } = shared;
    if (copied?.config !== config || copied.notices !== notices) {
      target.reconfigure({ ...config, notices });
      this.copied = { config, notices };
    }
    return target;
  }

  join({ digest }: Password): void {
    this.clients.set(digest, (this.clients.get(digest) ?? 0) + 1);
  }

  leave({ digest }: Password): void {
    const left = this.clients.get(digest)! - 1;
    if (left > 0) return void this.clients.set(digest, left);
    this.clients.delete(digest);
    this.checks.get(digest)?.controller.abort(new Error('no client waits for this check'));
    this.checks.delete(digest);
  }

  /** Returns undefined if the password was accepted lately. Otherwise the server is asked, and a refusal rejects. */
  check(password: Password): Promise<void> | undefined {
    const { digest } = password;
    const acceptedAt = this.accepted.get(digest);
    if (performance.now() - (acceptedAt ?? -Infinity) < this.services.recheckMs) return undefined;
    const underWay = this.checks.get(digest);
    if (underWay) return underWay.done;

    const conninfo = this.conninfoWith(password);
    const controller = new AbortController();
    const done = this.services.checks.run(this.shared, conninfo, acceptedAt !== undefined, controller.signal);
    const isCurrent = (): boolean => this.checks.get(digest)?.controller === controller;
    const recorded = done
      .then(() => void (isCurrent() && this.accept(password, conninfo)))
      .finally(() => isCurrent() && this.checks.delete(digest));
    this.checks.set(digest, { controller, done: recorded });
    return recorded;
  }

  async close(): Promise<void> {
    await this.copy?.target.pool.close();
  }

  private accept({ text, digest }: Password, conninfo: Conninfo): void {
    const { accepted, shared } = this;
    // A password not seen before may have replaced the others, so each is checked again at its next use.
    if (!accepted.delete(digest)) for (const other of accepted.keys()) accepted.set(other, -Infinity);
    accepted.set(digest, performance.now());
    if (accepted.size > PASSWORDS_KEPT) accepted.delete(accepted.keys().next().value!);
    this.copy ??= { target: this.services.gateway.targetWithLogin(shared, conninfo), conninfo };
    // The pool's later logins use the password that was accepted last.
    this.copy.conninfo.password = text;
  }

  /** A server that asks for no password has checked nothing, and would let any client be any role. */
  private conninfoWith({ text }: Password): Conninfo {
    const { conninfo } = this.shared;
    const allowedAuth = conninfo.allowedAuth.filter((method) => method !== 'none');
    return { ...conninfo, user: this.user, password: text, allowedAuth };
  }
}
