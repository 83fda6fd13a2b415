// Finds the settings that a routine's body may change for the rest of the session.
import { MAX_NESTING } from './object-uses.js';
import { setConfigCalls } from './set-config-calls.js';
import { LONG_NUMBER, RESET_ALL, sessionSetsOf, settingChangesOf } from './setting-changes.js';
import { contentOf, mayName, termOf, Tokenizer, type ScanOptions, type Term } from './tokenizer.js';

export interface RoutineSets {
  /** The names of the settings, in lower case. */
  names: string[];
  /** How the body sets something whose name it does not show, if it does. */
  unknown: 'set' | 'set_config' | undefined;
  resetsAll: boolean;
  /** One of the settings may return to its default. */
  mayReset: boolean;
  /** A value may have more digits than the server shows. */
  mayBeRounded: boolean;
}

/** A body is lexed by the settings of whoever calls it, which are taken to be the usual ones. */
export const BODY_OPTIONS: ScanOptions = { standardStrings: true };

const BEFORE_STATEMENT = new Set([undefined, ';', 'begin', 'then', 'else', 'loop']);
const BEFORE_MESSAGE = new Set(['raise', 'debug', 'log', 'info', 'notice', 'warning', 'exception']);

const LASTS_ONE_TRANSACTION = /^set\s+(?:local|transaction|constraints)\s/i;

/** In a string for EXECUTE, the rest of the name comes from format() or from the next string. */
const UNFINISHED_NAME = /^set\s+(?:session\s+)?[\w."]*(?:%|$)|^reset\s+(?:[\w."]*%|(?:[\w"]+\.)*$)/i;

/** In a language that pgfan cannot lex, a string that starts as a SET does, or the name of set_config. */
const SETS_IN_OTHER_LANGUAGE = /["'`]\s*(?:re)?set\s+(?!local\b|transaction\b|constraints\b)|set_config/i;

export function isSql(language: string): boolean {
  return language === 'sql' || language === 'plpgsql';
}

/** Returns undefined if the body shows no such change. */
export function routineSetsOf(body: string, language: string): RoutineSets | undefined {
  const sets: RoutineSets = {
    names: [],
    unknown: undefined,
    resetsAll: false,
    mayReset: false,
    mayBeRounded: false,
  };
  if (isSql(language)) scan(body, sets, 0, false);
  else if (SETS_IN_OTHER_LANGUAGE.test(body)) sets.unknown = 'set';
  sets.names = [...new Set(sets.names)];
  return sets.names.length > 0 || sets.unknown || sets.resetsAll ? sets : undefined;
}

/** `isAppended` says that the text is a string after `||`, whose first SET may be that of an UPDATE. */
function scan(text: string, sets: RoutineSets, nesting: number, isAppended: boolean): void {
  if (!/set/i.test(text)) return;
  const tokenizer = new Tokenizer(text, BODY_OPTIONS);
  const strings: { content: string; isAppended: boolean }[] = [];
  let [executes, callsBegun] = [false, 0];
  let statement: { start: number; mayBeClause: boolean } | undefined;
  let previous: Term | undefined;
  const endStatement = (end: number): void => {
    if (statement) addStatement(text.slice(statement.start, end), sets, nesting > 0, statement.mayBeClause);
    statement = undefined;
  };
  for (let token = tokenizer.next(); token; token = tokenizer.next()) {
    const term = termOf(text, token, previous);
    if (term === ';') endStatement(token.start);
    if ((term === 'set' || term === 'reset') && BEFORE_STATEMENT.has(previous))
      statement ??= { start: token.start, mayBeClause: isAppended && previous === undefined };
    if (token.kind === 'string' && !BEFORE_MESSAGE.has(previous ?? ''))
      strings.push({ content: contentOf(text, token), isAppended: previous === '|' });
    if (term === '(' && mayName(previous, 'set_config')) callsBegun++;
    executes ||= term === 'execute' || (term === 'do' && BEFORE_STATEMENT.has(previous));
    previous = term;
  }
  endStatement(text.length);

  if (/\bupdate\s+(?:pg_catalog\.)?pg_settings\b/i.test(text)) sets.unknown ??= 'set';
  const calls = setConfigCalls(text, BODY_OPTIONS, true);
  // A call that ends in another string shows neither its name nor whether it is local.
  if (calls.length < callsBegun) sets.unknown ??= 'set_config';
  for (const { name, isLocal, mayReset } of calls) {
    if (isLocal) continue;
    if (typeof name === 'string') sets.names.push(name.toLowerCase());
    else sets.unknown ??= 'set_config';
    sets.mayReset ||= mayReset;
    sets.mayBeRounded ||= mayReset || LONG_NUMBER.test(text);
  }
  if (executes && nesting < MAX_NESTING)
    for (const each of strings) scan(each.content, sets, nesting + 1, each.isAppended);
}

function addStatement(sql: string, sets: RoutineSets, isInString: boolean, mayBeClause: boolean): void {
  if (LASTS_ONE_TRANSACTION.test(sql)) return;
  const { names, mayBeRounded } = sessionSetsOf(sql, BODY_OPTIONS);
  const resets = settingChangesOf(sql, BODY_OPTIONS)?.resets.map(({ name }) => name) ?? [];
  const isUnfinished = isInString && UNFINISHED_NAME.test(sql);
  for (const name of isUnfinished ? [undefined] : [...names, ...resets]) {
    if (name === RESET_ALL) sets.resetsAll = true;
    else if (name !== undefined && /^\w/.test(name)) sets.names.push(name);
    else if (!mayBeClause) sets.unknown ??= 'set';
  }
  // The value of a statement in a string may be computed.
  sets.mayReset ||= resets.length > 0 || isInString;
  sets.mayBeRounded ||= mayBeRounded || isInString;
}
