// What each statement means on a group, where no backend is kept from one statement to the next.
import { SqlError, SqlState } from '../../errors.js';
import { sessionEffectsOf } from '../../sql/session-state.js';
import { Tokenizer, type ScanOptions } from '../../sql/tokenizer.js';
import type { QueryStatement } from './split-query.js';

export type GroupCommand =
  /** The statement runs on every target, or on the first where drivers take nothing but a single row. */
  | { kind: 'query'; onFirstOnly?: boolean }
  /** The statement is tried on every target, and then repeated before each later statement. */
  | { kind: 'setting'; local: boolean; name: string; resets: boolean; tag: string }
  /** pgfan answers these statements by itself. */
  | { kind: 'begin' | 'nothing' | 'resetAll' | 'discardAll'; tag: string }
  | { kind: 'end'; tag: string; chain: boolean }
  | { kind: 'savepoint' | 'release' | 'rollBackTo'; tag: string; name: string }
  | { kind: 'deallocate'; tag: string; name: string | undefined };

const TWO_PHASE = ['prepare transaction', 'commit prepared', 'rollback prepared'];

/** The settings that SET and RESET also know by words of their own. */
const SETTINGS_BY_PHRASE = new Map([
  ['session authorization', 'session_authorization'],
  ['time zone', 'timezone'],
  ['xml option', 'xmloption'],
]);

/** Like SET TRANSACTION, these settings have no effect on a group. */
const TRANSACTION_MODES = ['transaction', 'transaction_isolation', 'transaction_deferrable'];

/** Postgres cuts longer names. */
const MAX_NAME_LENGTH = 63;

const READABLE_ENCODING = /^'?(?:utf-?8|unicode|sql_ascii|default)'?$/i;

export function refuseUnreadableEncoding(encoding: string): void {
  if (!READABLE_ENCODING.test(encoding)) throw refusal(`a client_encoding of ${encoding}`, 'Use UTF8.');
}

/** Throws a 0A000 for what would need a backend of its own. */
export function groupCommandOf({ text, control }: QueryStatement, scanOptions: ScanOptions): GroupCommand {
  const words = firstWords(text, 12, scanOptions);
  const [verb = '', second = ''] = words;
  if (TWO_PHASE.includes(`${verb} ${second}`)) throw refusal('two-phase commit');
  switch (control) {
    case 'begin':
      return { kind: 'begin', tag: verb === 'start' ? 'START TRANSACTION' : 'BEGIN' };
    case 'commit':
    case 'rollback':
      return {
        kind: 'end',
        tag: control.toUpperCase(),
        chain: words.includes('chain') && !words.includes('no'),
      };
    case 'savepoint': {
      const kind = verb === 'savepoint' || verb === 'release' ? verb : 'rollBackTo';
      return { kind, tag: verb.toUpperCase(), name: words.at(-1)!.slice(0, MAX_NAME_LENGTH) };
    }
    case 'mode':
      return { kind: 'nothing', tag: verb.toUpperCase() };
    case undefined:
  }

  if (verb === 'reset' && second === 'all') return { kind: 'resetAll', tag: 'RESET' };
  if (verb === 'discard' && second === 'all') return { kind: 'discardAll', tag: 'DISCARD ALL' };
  if (verb === 'set' || verb === 'reset') return settingOf(words, text);
  if (verb === 'deallocate') {
    const name = second === 'prepare' ? words[2] : second;
    return name === 'all'
      ? { kind: 'deallocate', tag: 'DEALLOCATE ALL', name: undefined }
      : { kind: 'deallocate', tag: 'DEALLOCATE', name };
  }
  if (verb === 'copy') throw refusal('COPY', 'Use SELECT.');
  if (verb === 'declare') throw cursorRefusal();
  const { state } = sessionEffectsOf(text, scanOptions);
  if (state === 'prepare' || state === 'listen')
    throw refusal(verb.toUpperCase(), 'Connect to one target instead.');
  // JDBC asks this for targetServerType, and libpq before 14 for target_session_attrs.
  return { kind: 'query', onFirstOnly: verb === 'show' && second === 'transaction_read_only' };
}

/** A foreign server that names a group gets this error, and its user has written no DECLARE. */
export function cursorRefusal(): SqlError {
  return new SqlError(
    SqlState.notSupported,
    'DECLARE is not supported on a group of databases, which keeps no backend between statements; postgres_fdw reads through cursors, so it cannot be used on a group',
    {
      hint: 'Use dblink() on the group, with pgfan_each for totals. Or connect to one target, as postgres_fdw can.',
    },
  );
}

function settingOf(words: string[], text: string): GroupCommand {
  const local = words[1] === 'local';
  const [first = '', ...rest] = words.slice(
    local || (words[1] === 'session' && words[2] !== 'authorization') ? 2 : 1,
  );
  let name =
    SETTINGS_BY_PHRASE.get(`${first} ${rest[0]}`) ??
    (first === 'schema' && rest[0] !== '.' ? 'search_path' : first);
  for (let at = 0; rest[at] === '.'; at += 2) name += `.${rest[at + 1]}`;
  name = name.toLowerCase();
  const tag = words[0]!.toUpperCase();
  if (TRANSACTION_MODES.includes(name)) return { kind: 'nothing', tag };
  const toDefault = rest.at(-1) === 'default' && !text.includes('"default"');
  const resets = tag === 'RESET' || toDefault || rest.join(' ') === 'zone local';
  if (name !== 'client_encoding' && name !== 'names') return { kind: 'setting', local, name, resets, tag };
  if (words[0] === 'set') refuseUnreadableEncoding(rest.at(-1) ?? 'default');
  return { kind: 'nothing', tag };
}

function firstWords(text: string, count: number, scanOptions: ScanOptions): string[] {
  const tokenizer = new Tokenizer(text, scanOptions);
  const words: string[] = [];
  for (let token = tokenizer.next(); token && words.length < count; token = tokenizer.next()) {
    const word = text.slice(token.start, token.end);
    if (word === ';') break;
    words.push(token.kind === 'quotedName' ? word.slice(1, -1) : word.toLowerCase());
  }
  return words;
}

function refusal(what: string, hint?: string): SqlError {
  return new SqlError(SqlState.notSupported, `${what} is not supported on a group of databases`, { hint });
}
