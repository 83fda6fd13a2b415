// Follows standard_conforming_strings through a script, since it decides where later strings end.
import type { TransactionControl } from './classifier.js';

const NAME = /standard_conforming_strings/i;
const COMMENT = /--.*|\/\*[^]*?\*\//g;
const SET = /^set\s+(?:(local)\s+|session\s+)?"?standard_conforming_strings"?\s*(?:=|to)\s*e?["']?(\w+)/i;
const RESET = /^(?:reset\s+"?(?:all|standard_conforming_strings)|discard\s+all)\b/i;
const SET_CONFIG = /\bset_config\s*\(\s*'standard_conforming_strings'\s*,\s*'(\w+)'\s*,\s*'?(\w+)/i;

/** How much is read of a SET, a RESET or a savepoint command. */
const HEAD_CHARACTERS = 2000;

/** Parses a Boolean setting's value as Postgres does, or returns undefined. */
export function parseBoolean(value: string): boolean | undefined {
  if (/^(?:on|1|t|tr|tru|true|y|ye|yes)$/i.test(value)) return true;
  return /^(?:off?|0|f|fa|fal|fals|false|no?)$/i.test(value) ? false : undefined;
}

interface ScopedValues {
  current: boolean;
  /** The value that remains after COMMIT, which excludes SET LOCAL. */
  session: boolean;
}

/**
 * The tracker reads only the text, so it misses a change made inside a function. The server reads each statement
 * by the true setting, and refuses one that was split in the wrong place.
 */
export class StandardStringsTracker {
  private values: ScopedValues;
  private committed: boolean;
  private savepoints: { name: string; values: ScopedValues }[] = [];

  constructor(private readonly initial: boolean) {
    this.values = { current: initial, session: initial };
    this.committed = initial;
  }

  /** Returns undefined if the script never names the setting. */
  static of(sql: string, initial: boolean): StandardStringsTracker | undefined {
    return NAME.test(sql) ? new StandardStringsTracker(initial) : undefined;
  }

  /** Returns the setting's value after the statement `text`, which must start at its first token. */
  after(text: string, control: TransactionControl | undefined): boolean {
    if (control === 'commit') this.endTransaction(this.values.session);
    else if (control === 'rollback') this.endTransaction(this.committed);
    else if (control === 'begin') this.committed = this.values.session;
    else if (control === 'savepoint')
      this.followSavepoint(text.slice(0, HEAD_CHARACTERS).replace(COMMENT, ' ').trim().toLowerCase());
    else if (RESET.test(text.slice(0, HEAD_CHARACTERS))) this.assign(this.initial, false);
    else if (NAME.test(text)) this.followSet(text);
    return this.values.current;
  }

  private followSet(text: string): void {
    if (/^set\b/i.test(text)) {
      const [, local, value] = SET.exec(text.slice(0, HEAD_CHARACTERS).replace(COMMENT, ' ')) ?? [];
      if (value) this.assign(parseBoolean(value) ?? this.initial, local !== undefined);
    } else if (/^select\b/i.test(text)) {
      const [, value, local = ''] = SET_CONFIG.exec(text) ?? [];
      if (value) this.assign(parseBoolean(value) ?? this.initial, parseBoolean(local) ?? false);
    }
  }

  private assign(value: boolean, local: boolean): void {
    this.values = { current: value, session: local ? this.values.session : value };
  }

  private endTransaction(value: boolean): void {
    this.committed = value;
    this.savepoints = [];
    this.assign(value, false);
  }

  private followSavepoint(text: string): void {
    const words = text.replaceAll('"', ' ').trim().split(/\s+/);
    const name = words.at(-1)!;
    if (words[0] === 'savepoint') return void this.savepoints.push({ name, values: this.values });
    // Popping as it searches keeps a script of many savepoints linear.
    let savepoint = this.savepoints.pop();
    while (savepoint && savepoint.name !== name) savepoint = this.savepoints.pop();
    if (!savepoint || words[0] === 'release') return;
    this.savepoints.push(savepoint);
    this.values = savepoint.values;
  }
}
