import { SqlError, SqlState } from '../../errors.js';
import type { ScanOptions } from '../../sql/tokenizer.js';
import type { TransactionStatus } from '../../wire/messages.js';
import type { ClientSettings } from '../client-settings.js';
import { TARGET_SETTINGS } from './chosen-targets.js';
import { FORMAT_SETTINGS, setLocalSql } from './formats.js';
import { NO_ACTIVE_TRANSACTION, UNKNOWN_SAVEPOINT } from '../sql-states.js';

const MAX_SETTINGS = 100;
const MAX_SETTING_LENGTH = 16 * 1024;
const MAX_SAVEPOINTS = 10_000;

export interface GroupSetting {
  name: string;
  local: boolean;
  /** The statements that repeat the setting. A format setting has none, and is repeated by its value. */
  statements: string[];
  /** The resulting values of the settings that pgfan tracks. */
  values: ReadonlyMap<string, string>;
}

/** A group client's settings and transaction status. A transaction holds nothing on the servers. */
export class GroupState {
  status: TransactionStatus = 'I';
  /** The latest setting of each name, in order. The array is replaced and never changed in place. */
  private settings: readonly GroupSetting[] = [];
  private committed = this.settings;
  private savepoints: { name: string; settings: readonly GroupSetting[] }[] = [];

  /** The values, before any SET, of the reported, the format and pgfan's own settings. Names are in lower case. */
  readonly initial = new Map<string, string>();

  constructor(reported: ReadonlyMap<string, string>, startup: ClientSettings) {
    for (const [name, value] of startup.values)
      if (FORMAT_SETTINGS.includes(name)) this.initial.set(name, value);
    for (const name of TARGET_SETTINGS) this.initial.set(name, startup.values.get(name) ?? '');
    for (const [name, value] of reported) this.initial.set(name.toLowerCase(), value);
  }

  current(name: string): string | undefined {
    return (
      this.settings.findLast(({ values }) => values.has(name))?.values.get(name) ?? this.initial.get(name)
    );
  }

  get scanOptions(): ScanOptions {
    return { standardStrings: !/^(?:of|[fn0])/i.test(this.current('standard_conforming_strings') ?? 'on') };
  }

  /** Whether every date and float is printed so that another server reads the same value. */
  get printsExactly(): boolean {
    return (
      /^iso/i.test(this.current('datestyle') ?? 'ISO') && Number(this.current('extra_float_digits') ?? 1) > 0
    );
  }

  /** The SQL that runs before each statement. */
  get prelude(): string[] {
    const values = [...FORMAT_SETTINGS, 'default_transaction_read_only'].flatMap((name) => {
      const value = this.current(name);
      return value === undefined ? [] : [[name, value] as const];
    });
    return [...this.settings.flatMap(({ statements }) => statements), setLocalSql(values)];
  }

  set(setting: GroupSetting): void {
    const others = this.settings.filter(
      ({ name, local }) => name !== setting.name || local !== setting.local,
    );
    if (others.length >= MAX_SETTINGS || setting.statements.some(({ length }) => length > MAX_SETTING_LENGTH))
      throw overLimit(`${MAX_SETTINGS} settings, each of up to ${MAX_SETTING_LENGTH} characters`);
    this.settings = [...others, setting];
  }

  /** As in Postgres, RESET ALL leaves the role as it is. */
  resetAll(): void {
    this.settings = this.settings.filter(({ name }) => name === 'role' || name === 'session_authorization');
  }

  discardAll(): void {
    this.settings = [];
  }

  begin(): void {
    this.status = 'T';
  }

  end(commit: boolean): void {
    if (commit && this.status !== 'E') this.committed = this.settings.filter(({ local }) => !local);
    this.settings = this.committed;
    this.savepoints = [];
    this.status = 'I';
  }

  /** Outside BEGIN, a transaction lasts for one Query or up to one Sync. */
  endRequest(): void {
    if (this.status === 'I') this.end(true);
  }

  /** Drivers count on a transaction failing with its statement. */
  fail(): void {
    if (this.status === 'I') this.end(false);
    else this.status = 'E';
  }

  savepoint(name: string): void {
    if (this.status === 'I')
      throw new SqlError(NO_ACTIVE_TRANSACTION, 'SAVEPOINT can only be used in transaction blocks');
    if (this.savepoints.length >= MAX_SAVEPOINTS) throw overLimit(`${MAX_SAVEPOINTS} savepoints`);
    this.savepoints.push({ name, settings: this.settings });
  }

  release(name: string): void {
    this.savepoints.length = this.indexOf(name);
  }

  rollBackTo(name: string): void {
    this.savepoints.length = this.indexOf(name) + 1;
    this.settings = this.savepoints.at(-1)!.settings;
    this.status = 'T';
  }

  private indexOf(name: string): number {
    const index = this.savepoints.findLastIndex((savepoint) => savepoint.name === name);
    if (index < 0) throw new SqlError(UNKNOWN_SAVEPOINT, `savepoint "${name}" does not exist`);
    return index;
  }
}

function overLimit(what: string): SqlError {
  return new SqlError(SqlState.overLimit, `a group session keeps at most ${what}`);
}
