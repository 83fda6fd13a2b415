// Finds the settings that SQL sets or resets, and changes to settings that affect how later SQL is read.
import { setConfigCalls, type SetConfigCall } from './set-config-calls.js';
import { STRING, termOf, Tokenizer, UNICODE_NAME, type ScanOptions, type Term } from './tokenizer.js';

/** The names that stand for RESET ALL and DISCARD ALL. No setting has a space in its name. */
export const RESET_ALL = 'reset all';
export const DISCARD_ALL = 'discard all';

/** A statement that returns settings to their defaults. */
export interface Reset {
  /** The setting's name, in lower case. */
  name: string;
  local: boolean;
  /** The offset after the statement's last token. */
  end: number;
  /** How many SET and RESET statements come before this one. */
  ordinal: number;
}

export interface SettingChanges {
  resets: Reset[];
  /** The names reset by set_config or in a DO block, where no statement can be put after the reset. */
  nestedResets: string[];
  isOneStatement: boolean;
  /** The SQL may change the value that a literal stands for, as setting TimeZone does. */
  altersLiterals: boolean;
  /** The SQL may change how later text is lexed, as setting standard_conforming_strings does. */
  altersLexing: boolean;
}

/** What SQL may set for the rest of the session. */
export interface SessionSets {
  /** The names in SET statements, in lower case. Undefined stands for one that cannot be read. */
  names: (string | undefined)[];
  calls: SetConfigCall[];
  /** Every statement is a SET. */
  onlySets: boolean;
  /** A statement turns `PIN_SETTING` on. */
  asksForPin: boolean;
  /** A value may have more digits than the server shows: it is computed, or the SQL has a `LONG_NUMBER`. */
  mayBeRounded: boolean;
}

/** A pooler client sets this to keep its backend. */
export const PIN_SETTING = 'pgfan.pin';

/** The server shows a setting of type real with six digits, though it keeps more. */
export const LONG_NUMBER = new RegExp(
  [
    /(?<![\d.])(?=[\d.]{8})\d*\.\d+(?![\d.])/,
    // An integer with seven significant digits, unless it is part of a word or a UUID.
    /(?<![\w.-])(?=0*[1-9](?:_?\d){5}[0_]*[1-9])[\d_]+(?:e[-+]?\d+)?(?![\w-])/,
    /\b0[xob][\da-f_]{5}/,
  ]
    .map(({ source }) => source)
    .join('|'),
  'i',
);

const PREFILTER = /(?:^|[;/\n\r])[^\S\n\r]*set\b|reset|discard|set_config|\bdo\b|pg_settings/i;
export const LEXING_SETTINGS = /^(?:standard_conforming_strings|client_encoding)$/;
export const LITERAL_SETTINGS =
  /^(?:datestyle|intervalstyle|timezone\w*|lc_monetary|array_nulls|xmloption|transform_null_equals)$/;

const SPELLINGS: [string, string][] = [
  ['time zone', 'timezone'],
  ['session authorization', 'session_authorization'],
  ['session characteristics', 'characteristics'],
  ['xml option', 'xmloption'],
  ['names', 'client_encoding'],
  ['schema', 'search_path'],
];

/** SET SESSION CHARACTERISTICS may set each of these. */
const CHARACTERISTICS = ['isolation', 'read_only', 'deferrable'].map((mode) => `default_transaction_${mode}`);

/** Matches may overlap, since one that starts in a comment must not hide the statement after it. */
const STARTS_IN_BLOCK =
  /(?<=[;'$]|\*\/|--.*\r?\n|\b(?:begin|then|else|loop))\s*(?=((?:re)?set[\s"/-][^;'$]{1,200}))/gi;
const SET_CONFIG = /\bset_config"?\s*\(\s*(?:'+([\w.]+)'+(?:::text)?\s*,\s*(null\b)?)?/gi;

/** Sixteen terms cover the longest SET ... TO DEFAULT. */
const HEAD_TERMS = 16;

/** Returns undefined if the SQL shows no such change. */
export function settingChangesOf(sql: string, options: ScanOptions): SettingChanges | undefined {
  if (!PREFILTER.test(sql)) return undefined;
  const changes: SettingChanges = {
    resets: [],
    nestedResets: [],
    isOneStatement: true,
    altersLiterals: false,
    altersLexing: false,
  };
  const recordChange = (name: string): void => {
    changes.altersLexing ||= LEXING_SETTINGS.test(name);
    changes.altersLiterals ||= changes.altersLexing || LITERAL_SETTINGS.test(name);
  };
  let [count, ordinal] = [0, 0];
  for (const { head, start, end, callsSetConfig } of statementsOf(sql, options)) {
    changes.isOneStatement = ++count === 1;
    const [verb] = head;
    const change = changeOf(head.join(' '));
    if (change) recordChange(change.name);
    if (change?.toDefault) changes.resets.push({ name: change.name, local: change.local, end, ordinal });
    if (verb === 'set' || verb === 'reset') ordinal++;
    if (verb === 'update' && head.some((term) => term.endsWith('pg_settings'))) changes.altersLiterals = true;
    if (verb !== 'do' && (!callsSetConfig || verb === 'create')) continue;

    const text = sql.slice(start, end);
    for (const [, name, toNull] of text.matchAll(SET_CONFIG)) {
      if (name === undefined) changes.altersLiterals = true;
      else recordChange(name.toLowerCase());
      if (toNull) changes.nestedResets.push(name!.toLowerCase());
    }
    for (const [, inner] of verb === 'do' ? text.matchAll(STARTS_IN_BLOCK) : []) {
      const [statement] = statementsOf(inner!, options);
      const nested = changeOf(statement!.head.join(' '));
      if (nested) recordChange(nested.name);
      if (nested?.toDefault) changes.nestedResets.push(nested.name);
    }
  }
  const { resets, nestedResets, altersLiterals } = changes;
  return resets.length > 0 || nestedResets.length > 0 || altersLiterals ? changes : undefined;
}

export function sessionSetsOf(sql: string, options: ScanOptions): SessionSets {
  const calls = setConfigCalls(sql, options).filter(({ isLocal }) => !isLocal);
  const mayBeRounded =
    LONG_NUMBER.test(sql) ||
    calls.some(({ mayReset, valueParameter }) => mayReset && valueParameter === undefined);
  const sets: SessionSets = { names: [], calls, onlySets: true, asksForPin: false, mayBeRounded };
  for (const { head, start, end } of statementsOf(sql, options)) {
    sets.onlySets &&= head[0] === 'set';
    if (head[0] !== 'set') continue;
    const change = showsWholeName(head) ? changeOf(head.join(' ')) : undefined;
    const name = change?.name;
    if (change?.local || name === 'transaction' || name === 'constraints') continue;
    sets.names.push(...(name === 'characteristics' ? CHARACTERISTICS : [name]));
    sets.asksForPin ||= name === PIN_SETTING && /\b(?:on|true)'?$/i.test(sql.slice(start, end));
  }
  return sets;
}

/** `changeOf` would misread a quoted name that has a space or a quote in it, or that the server cuts to 63 bytes. */
const MISREAD_NAME = /^"(?:.*[ "]|.{64})/s;

/** A name may also have more parts than the head holds. */
function showsWholeName(head: Term[]): boolean {
  const valueAt = head.findIndex((term) => term === '=' || term === 'to' || term === 'from');
  return valueAt < 0
    ? !head.includes('.')
    : !head.slice(0, valueAt).some((term) => MISREAD_NAME.test(term) || term === UNICODE_NAME);
}

interface StatementHead {
  head: Term[];
  start: number;
  end: number;
  callsSetConfig: boolean;
}

function* statementsOf(sql: string, options: ScanOptions): Generator<StatementHead> {
  const tokenizer = new Tokenizer(sql, options);
  let statement: StatementHead | undefined;
  for (let token = tokenizer.next(); token; token = tokenizer.next()) {
    const term = termOf(sql, token, undefined);
    if (term === ';') {
      if (statement) yield statement;
      statement = undefined;
      continue;
    }
    statement ??= { head: [], start: token.start, end: 0, callsSetConfig: false };
    if (statement.head.length < HEAD_TERMS) statement.head.push(term);
    statement.end = token.end;
    statement.callsSetConfig ||= term === 'set_config' || term === '"set_config';
  }
  if (statement) yield statement;
}

/** Reads a statement's terms, joined by spaces. */
function changeOf(words: string): { name: string; local: boolean; toDefault: boolean } | undefined {
  if (words === RESET_ALL || words === DISCARD_ALL) return { name: words, local: false, toDefault: true };
  const [, verb, scope, rest] =
    /^(reset|set) (?:(local|session) (?!authorization(?: |$)|\.))?(.*)$/.exec(words) ?? [];
  if (rest === undefined) return undefined;
  const local = scope === 'local';
  const spelling = SPELLINGS.find(
    ([spelled]) => `${rest} `.startsWith(`${spelled} `) && rest[spelled.length + 1] !== '.',
  );
  if (spelling) {
    const value = rest.slice(spelling[0].length).trim();
    return { name: spelling[1], local, toDefault: ['', 'default', 'local'].includes(value) };
  }
  const [written = '', value] = rest.startsWith(UNICODE_NAME)
    ? [UNICODE_NAME, rest.slice(UNICODE_NAME.length + 1) || undefined]
    : rest.replaceAll(' . ', '.').split(/ (.*)/);
  if (written === STRING) return undefined;
  const toDefault = verb === 'reset' ? value === undefined : value === 'to default' || value === '= default';
  return { name: written.replaceAll('"', ''), local, toDefault };
}
