import { SqlError, SqlState } from '../../errors.js';
import type { TransactionStatus } from '../../wire/messages.js';
import type { ClientSettings } from '../client-settings.js';
import { FORMAT_SETTINGS, setLocalSql } from './formats.js';
import type { Dialect } from './group-sql.js';

const MAX_SETTINGS = 100;
const MAX_SETTING_LENGTH = 16 * 1024;
const MAX_SAVEPOINTS = 10_000;

export interface Setting {
  name: string;
  local: boolean;
  /** The statements that repeat it. A format setting has none, and is repeated by its value. */
  statements: string[];
  /** What it made of the settings whose values pgfan keeps. */
  values: ReadonlyMap<string, string>;
}

/** What stands for a group client's session. Its transactions hold nothing on the servers, and govern only its settings. */
export class GroupState {
  status: TransactionStatus = 'I';
  /** The latest for each name, in order. Replaced, never changed in place. */
  private settings: readonly Setting[] = [];
  private committed = this.settings;
  private savepoints: { name: string; settings: readonly Setting[] }[] = [];

  /** The values, before any SET, of the reported and the format settings. Names are in lower case. */
  readonly initial = new Map<string, string>();

  constructor(told: ReadonlyMap<string, string>, startup: ClientSettings) {
    for (const [name, value] of startup.values)
      if (FORMAT_SETTINGS.includes(name)) this.initial.set(name, value);
    for (const [name, value] of told) this.initial.set(name.toLowerCase(), value);
  }

  current(name: string): string | undefined {
    return (
      this.settings.findLast(({ values }) => values.has(name))?.values.get(name) ?? this.initial.get(name)
    );
  }

  get dialect(): Dialect {
    return { standardStrings: !/^(?:of|[fn0])/i.test(this.current('standard_conforming_strings') ?? 'on') };
  }

  /** What runs before each statement. */
  get prelude(): string[] {
    const values = [...FORMAT_SETTINGS, 'default_transaction_read_only'].flatMap((name) => {
      const value = this.current(name);
      return value === undefined ? [] : [[name, value] as const];
    });
    return [...this.settings.flatMap(({ statements }) => statements), setLocalSql(values)];
  }

  set(setting: Setting): void {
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
    if (this.status === 'I') throw new SqlError('25P01', 'SAVEPOINT can only be used in transaction blocks');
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
    if (index < 0) throw new SqlError('3B001', `savepoint "${name}" does not exist`);
    return index;
  }
}

function overLimit(what: string): SqlError {
  return new SqlError(SqlState.overLimit, `a group session keeps at most ${what}`);
}
