import { SqlError, SqlState, toSqlError } from '../../errors.js';
import type { Target } from '../../gateway/targets/target.js';
import { interruptible, type AcquireContext } from '../../pool/acquire-context.js';
import type { Account, Password } from './account.js';
import { wrongPassword } from './users.js';

/** A wrong password, and a database that does not exist for this user. */
const TOLD_AS_WRONG_PASSWORD = ['28P01', '3D000'];

/** What one passthrough client may do with its password. */
export class Pass {
  private readonly joined = new Map<Target, Account>();
  /** Those that have accepted the password. */
  private readonly admitted = new Map<Target, Account>();
  private left = false;

  constructor(
    private readonly user: string,
    private readonly password: Password,
    private readonly accountOn: (target: Target) => Account,
  ) {}

  /** Rejects with the first refusal, which names its target. */
  admit(targets: readonly Target[], claim: AcquireContext): Promise<void> | undefined {
    if (this.left) throw new SqlError('08003', 'the client has left');
    const checks = targets.flatMap((target) => this.admitTo(target) ?? []);
    return checks.length === 0 ? undefined : interruptible(claim, Promise.all(checks)).then(() => undefined);
  }

  own(target: Target): Target {
    const account = this.admitted.get(target);
    if (account) return account.target;
    throw new SqlError('28000', `${target.name} has changed since this login was checked; connect again`);
  }

  /** A server has accepted the password. */
  get isProved(): boolean {
    return this.admitted.size > 0;
  }

  /** What the client is told of a failed login. Until its password is proved, that is no name and no address. */
  conceal(error: SqlError): SqlError {
    if (this.isProved || error.code === SqlState.notSupported) return error;
    if (TOLD_AS_WRONG_PASSWORD.includes(error.code)) return wrongPassword(this.user);
    return new SqlError(error.code, "the server could not check this password; pgfan's log says why");
  }

  /** Call it when the client has gone. */
  leave(): void {
    for (const account of this.joined.values()) account.leave(this.password);
    this.joined.clear();
    this.left = true;
  }

  private admitTo(target: Target): Promise<void> | undefined {
    if (this.admitted.has(target)) return undefined;
    const account = this.join(target);
    const check = account.check(this.password);
    const admit = (): void => void (this.left || this.admitted.set(target, account));
    if (!check) return void admit();
    return check.then(admit, (reason: unknown) => {
      const { code, message, fields } = toSqlError(reason);
      throw new SqlError(code, `${target.name}: ${message}`, fields);
    });
  }

  private join(target: Target): Account {
    let account = this.joined.get(target);
    if (!account) {
      this.joined.set(target, (account = this.accountOn(target)));
      account.join(this.password);
    }
    return account;
  }
}
