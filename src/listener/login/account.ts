import type { Conninfo } from '../../conninfo/conninfo.js';
import type { ListenerApi } from '../../gateway/api.js';
import { Target } from '../../gateway/targets/target.js';
import type { AcquireContext } from '../../pool/acquire-context.js';
import type { PasswordChecks } from './password-checks.js';

/** Short-lived tokens overlap, so one user can have several that are valid. */
const PASSWORDS_KEPT = 8;

export interface Password {
  text: string;
  /** Stands for it in maps, whose lookups do not take constant time. */
  digest: string;
}

export interface AccountServices {
  gateway: ListenerApi;
  checks: PasswordChecks;
  recheckMs: number;
}

/**
 * One user on one target: the passwords that it has accepted, and the user's own pool there.
 * It says nothing of the server's other databases, which pg_hba.conf or a proxy may treat differently.
 */
export class Account {
  /** The clients that use it or wait for its checks, each with its password's digest. */
  private readonly clients = new Map<string, number>();
  /** When each password was last accepted. */
  private readonly accepted = new Map<string, number>();
  /** Under way, and shared by the clients that bring the same password. */
  private readonly checks = new Map<string, { claim: AcquireContext; done: Promise<void> }>();
  private own: Target | undefined;

  constructor(
    private readonly shared: Target,
    private readonly user: string,
    private readonly services: AccountServices,
  ) {}

  get isUnused(): boolean {
    return this.clients.size === 0 && this.checks.size === 0 && !this.own?.pool.stats.open;
  }

  /** Only for a client whose password has been accepted. */
  get target(): Target {
    const { shared } = this;
    const own = this.own!;
    if (own.config !== shared.config) own.reconfigure(shared.config);
    own.notices = shared.notices;
    own.unavailable = shared.unavailable;
    return own;
  }

  join({ digest }: Password): void {
    this.clients.set(digest, (this.clients.get(digest) ?? 0) + 1);
  }

  leave({ digest }: Password): void {
    const left = this.clients.get(digest)! - 1;
    if (left > 0) return void this.clients.set(digest, left);
    this.clients.delete(digest);
    this.checks.get(digest)?.claim.interrupt.trigger(new Error('no client waits for this check'));
    this.checks.delete(digest);
  }

  /** Undefined if it was accepted a moment ago. Otherwise the server is asked, and a refusal rejects. */
  check(password: Password): Promise<void> | undefined {
    const { digest } = password;
    const acceptedAt = this.accepted.get(digest);
    if (performance.now() - (acceptedAt ?? -Infinity) < this.services.recheckMs) return undefined;
    const underWay = this.checks.get(digest);
    if (underWay) return underWay.done;

    const conninfo = this.conninfoWith(password);
    const { claim, done } = this.services.checks.start(this.shared, conninfo, acceptedAt !== undefined);
    const isCurrent = (): boolean => this.checks.get(digest)?.claim === claim;
    const recorded = done
      .then(() => void (isCurrent() && this.accept(password, conninfo)))
      .finally(() => isCurrent() && this.checks.delete(digest));
    this.checks.set(digest, { claim, done: recorded });
    return recorded;
  }

  async close(): Promise<void> {
    await this.own?.pool.close();
  }

  private accept({ text, digest }: Password, conninfo: Conninfo): void {
    const { accepted, shared } = this;
    // A password not seen before may have replaced the others, so each is checked again at its next use.
    if (!accepted.delete(digest)) for (const other of accepted.keys()) accepted.set(other, -Infinity);
    accepted.set(digest, performance.now());
    if (accepted.size > PASSWORDS_KEPT) accepted.delete(accepted.keys().next().value!);
    this.own ??= this.services.gateway.targetWithLogin(shared, conninfo);
    this.own.conninfo.password = text;
  }

  /** A server that asks for no password has checked nothing, and would let any client be any role. */
  private conninfoWith({ text }: Password): Conninfo {
    const { conninfo } = this.shared;
    const allowedAuth = conninfo.allowedAuth.filter((method) => method !== 'none');
    return { ...conninfo, user: this.user, password: text, allowedAuth };
  }
}
