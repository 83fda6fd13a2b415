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

const LASTS_ONE_TRANSACTION = /^set\s+(?:local|transaction|constraints)\s/i;

/** In a string for EXECUTE, the rest of the name comes from format() or from the next string. */
const UNFINISHED_NAME = /^set\s+(?:session\s+)?[\w."]*(?:%|$)|^reset\s+(?:[\w."]*%|(?:[\w"]+\.)*$)/i;

/** A string that ends within an UPDATE or an ALTER, so that the SET in a later string may be its clause. */
const AWAITS_SET_CLAUSE = /(?:^|[\s;(])(?:update|alter)\s(?:(?!\bset\b)[^;]){0,200}$/i;

/** In a language that pgfan cannot lex, a string that starts as a SET does, or the name of set_config. */
const SETS_IN_OTHER_LANGUAGE = /["'`]\s*(?:re)?set\s+(?!\s|local\b|transaction\b|constraints\b)|set_config/i;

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

/** `continuesStatement` says that the text is a string whose first SET may be a clause of an earlier string's statement. */
function scan(text: string, sets: RoutineSets, nesting: number, continuesStatement: boolean): void {
  if (!/set/i.test(text)) return;
  const tokenizer = new Tokenizer(text, BODY_OPTIONS);
  const strings: { content: string; continuesStatement: boolean }[] = [];
  let [executes, isRaise, callsBegun] = [false, false, 0];
  /** Whether the body has left an UPDATE unfinished, and whether a string here would be joined to earlier text. */
  let [awaitsSetClause, isJoined] = [false, false];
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
      statement ??= { start: token.start, mayBeClause: continuesStatement && previous === undefined };
    if (BEFORE_STATEMENT.has(term)) isJoined = false;
    if (term === 'raise' && BEFORE_STATEMENT.has(previous)) isRaise = true;
    if (term === ';') isRaise = false;
    if (token.kind === 'string' && !isRaise) {
      const content = contentOf(text, token);
      strings.push({ content, continuesStatement: awaitsSetClause && isJoined });
      awaitsSetClause ||= AWAITS_SET_CLAUSE.test(content);
    }
    isJoined ||= term === '|' || token.kind === 'string';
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
    sets.mayBeRounded ||= mayReset;
  }
  sets.mayBeRounded ||= calls.length > 0 && LONG_NUMBER.test(text);
  if (executes && nesting < MAX_NESTING)
    for (const each of strings) scan(each.content, sets, nesting + 1, each.continuesStatement);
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
