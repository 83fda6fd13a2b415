// Lets each server check a client's own password, and gives each user pools of their own.
import { randomBytes } from 'node:crypto';
import { connect } from '../../connection/connect.js';
import type { Conninfo } from '../../conninfo/conninfo.js';
import { SqlError } from '../../errors.js';
import type { Gateway } from '../../gateway/gateway.js';
import { Target } from '../../gateway/targets/target.js';
import { interruptible, newClaim, type Claim } from '../../pool/claim.js';
import { hmac } from '../../wire/scram.js';

/** Short-lived tokens overlap, so one user can have several that are valid. */
const PASSWORDS_PER_USER = 8;

const SWEEP_MS = 60_000;

/** What one server has accepted of one user. */
interface Account {
  /** When each password was last accepted, by its digest. */
  accepted: Map<string, number>;
  /** The one that new backends log in with. */
  latest: string;
  /** The user's own pools there, by the target that they stand for. */
  targets: Map<Target, Target>;
  clients: number;
}

export class Passthrough {
  private readonly accounts = new Map<string, Account>();
  /** Checks under way, shared by clients that bring the same password. No other client waits for one. */
  private readonly checks = new Map<string, Promise<void>>();
  private readonly secret = randomBytes(32);
  private readonly sweeper = setInterval(() => this.sweep(), SWEEP_MS).unref();

  constructor(
    private readonly gateway: Gateway,
    private readonly recheckMs: number,
  ) {}

  /** What one client may do with its password. Call `leave` when it has gone. */
  enter(
    user: string,
    password: string,
  ): {
    admit: (targets: readonly Target[], claim: Claim) => Promise<void> | undefined;
    own: (target: Target) => Target;
    leave: () => void;
  } {
    const digest = hmac(this.secret, password).toString('base64');
    const admitted = new Map<string, Account>();
    let left = false;
    const tryAdmit = (key: string): boolean => {
      const account = this.accounts.get(key);
      if (!account || left) return false;
      if (!admitted.has(key)) account.clients++;
      admitted.set(key, account);
      return true;
    };

    const admit = (targets: readonly Target[], claim: Claim): Promise<void> | undefined => {
      const unchecked = new Map<string, Target>();
      for (const target of targets) {
        const key = keyOf(target, user);
        if (admitted.has(key) || unchecked.has(key) || (this.isFresh(key, digest) && tryAdmit(key))) continue;
        unchecked.set(key, target);
      }
      if (unchecked.size === 0) return undefined;
      const checks = [...unchecked].map(([key, target]) =>
        this.check(target, user, password, digest).then(() => tryAdmit(key)),
      );
      return interruptible(claim, Promise.all(checks)).then(() => undefined);
    };
    const own = (target: Target): Target => {
      const account = admitted.get(keyOf(target, user));
      if (!account)
        throw new SqlError(
          '28000',
          `${target.name} has moved to a server that has not checked this login; connect again`,
        );
      return this.targetOf(account, target, user);
    };
    const leave = (): void => {
      left = true;
      for (const account of admitted.values()) account.clients--;
    };
    return { admit, own, leave };
  }

  async close(): Promise<void> {
    clearInterval(this.sweeper);
    const targets = [...this.accounts.values()].flatMap((account) => [...account.targets.values()]);
    await Promise.all(targets.map(({ pool }) => pool.close()));
  }

  private isFresh(key: string, digest: string): boolean {
    return performance.now() - (this.accounts.get(key)?.accepted.get(digest) ?? -Infinity) < this.recheckMs;
  }

  private check(target: Target, user: string, password: string, digest: string): Promise<void> {
    const key = keyOf(target, user);
    const id = JSON.stringify([key, target.conninfo.database, digest]);
    let check = this.checks.get(id);
    if (!check) {
      check = logInOnce(target, conninfoOf(target, user, password))
        .then(() => this.accept(key, password, digest))
        .finally(() => this.checks.delete(id));
      this.checks.set(id, check);
    }
    return check;
  }

  private accept(key: string, password: string, digest: string): void {
    const account = this.accounts.get(key) ?? {
      accepted: new Map<string, number>(),
      latest: password,
      targets: new Map<Target, Target>(),
      clients: 0,
    };
    this.accounts.set(key, account);
    const { accepted } = account;
    // A password not seen before may have replaced the others, so each is checked again at its next use.
    if (!accepted.delete(digest)) for (const other of accepted.keys()) accepted.set(other, -Infinity);
    accepted.set(digest, performance.now());
    if (accepted.size > PASSWORDS_PER_USER) accepted.delete(accepted.keys().next().value!);
    account.latest = password;
  }

  private targetOf(account: Account, shared: Target, user: string): Target {
    let target = account.targets.get(shared);
    if (!target) {
      const { pipeline, servers, config } = this.gateway;
      target = new Target(shared.name, shared.config, conninfoOf(shared, user, account.latest), {
        pipeline,
        servers,
        limits: config.limits,
      });
      account.targets.set(shared, target);
    }
    if (target.config !== shared.config) target.reconfigure(shared.config);
    target.notices = shared.notices;
    target.unavailable = shared.unavailable;
    target.conninfo.password = account.latest;
    return target;
  }

  private sweep(): void {
    for (const [key, { targets, clients }] of this.accounts) {
      if (clients > 0) continue;
      for (const [shared, { pool }] of targets) if (pool.stats.open === 0) targets.delete(shared);
      if (targets.size === 0) this.accounts.delete(key);
    }
  }
}

/** A role and its password belong to a server, not to one of its databases. */
function keyOf({ conninfo }: Target, user: string): string {
  return JSON.stringify([conninfo.hosts, user]);
}

/** A server that asks for no password has checked nothing, and would let any client be any role. */
function conninfoOf({ conninfo }: Target, user: string, password: string): Conninfo {
  const allowedAuth = conninfo.allowedAuth.filter((method) => method !== 'none');
  return { ...conninfo, user, password, allowedAuth };
}

/** It may go beyond the server's budget for a moment, or a login would wait for other clients' transactions. */
async function logInOnce(target: Target, conninfo: Conninfo): Promise<void> {
  const { server } = target.pool;
  const claim = newClaim(conninfo);
  const endLogin = await server.beginLogin(claim);
  await server.occupy(claim, true);
  const release = (): void => {
    server.vacate();
    endLogin();
  };
  try {
    const backend = await connect(conninfo, {
      timeoutMs: target.config.pool.connectTimeoutMs,
      maxMessageBytes: 64 * 1024,
    });
    void backend.close().then(release);
  } catch (error) {
    release();
    throw error;
  }
}
