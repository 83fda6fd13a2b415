// Lets each target's server check a client's own password, and gives each user pools of their own.
import { randomBytes } from 'node:crypto';
import type { ListenerApi } from '../../gateway/api.js';
import type { Target } from '../../gateway/targets/target.js';
import { hmac } from '../../wire/scram.js';
import { Account, type AccountServices } from './account.js';
import { Pass } from './pass.js';
import { PasswordChecks } from './password-checks.js';

const SWEEP_MS = 10_000;

export class Passthrough {
  /** By target, then by user. */
  private readonly accounts = new Map<Target, Map<string, Account>>();
  private readonly services: AccountServices;
  private readonly secret = randomBytes(32);
  private readonly sweeper = setInterval(() => this.sweep(), SWEEP_MS).unref();

  constructor(gateway: ListenerApi, recheckMs: number) {
    this.services = { gateway, recheckMs, checks: new PasswordChecks() };
  }

  passFor(user: string, text: string): Pass {
    const digest = hmac(this.secret, text).toString('base64');
    return new Pass(user, { text, digest }, (target) => this.accountOf(target, user));
  }

  async close(): Promise<void> {
    clearInterval(this.sweeper);
    const all = [...this.accounts.values()].flatMap((byUser) => [...byUser.values()]);
    await Promise.all(all.map((account) => account.close()));
  }

  private accountOf(target: Target, user: string): Account {
    let byUser = this.accounts.get(target);
    if (!byUser) this.accounts.set(target, (byUser = new Map<string, Account>()));
    let account = byUser.get(user);
    if (!account) byUser.set(user, (account = new Account(target, user, this.services)));
    return account;
  }

  private sweep(): void {
    for (const [target, byUser] of this.accounts) {
      for (const [user, account] of byUser) {
        if (!account.isUnused) continue;
        byUser.delete(user);
        void account.close();
      }
      if (byUser.size === 0) this.accounts.delete(target);
    }
  }
}
