// Finds SQL's effects on a pool: state that survives DISCARD ALL, and commands that concern other backends. In
// doubt the scan reports the effect, which costs no more than a login.
import { Tokenizer, type ScanOptions, type Token } from './tokenizer.js';

/** A command that concerns other backends of its server. A name that is missing stands for all. */
export interface ClusterCommand {
  /**
   * `defaults` changes the settings that a login gets; `exclusive` fails while others are connected to the database;
   * `prepare` and `commitPrepared` are the two phases of a commit, which may hold a change of defaults.
   */
  kind: 'defaults' | 'exclusive' | 'prepare' | 'commitPrepared';
  /** The command tag that the server sends when the command succeeds. */
  tag: string;
  database?: string;
  role?: string;
  /** The name of a prepared transaction. */
  gid?: string;
  /** The command may have committed even if it fails. */
  commitsInside?: boolean;
}

export interface BackendEffects {
  /** The SQL leaves a dblink connection, a loaded library, a random seed or a size of temp_buffers. */
  outlastsDiscard: boolean;
  /** The SQL may fail or behave differently on a backend where an earlier caller's function left state. */
  needsNewBackend: boolean;
  usesTempTables: boolean;
  resetsAuthorization: boolean;
  createsExtension: boolean;
  /** The custom settings that the SQL defines, in lower case. Afterwards they read as empty and not as missing. */
  placeholders: Set<string>;
  /** The custom settings that the SQL sets before anything can read them. */
  placeholdersSetFirst: Set<string>;
  commands: ClusterCommand[];
}

export interface SqlText {
  text: string;
  params?: readonly unknown[];
}

/** Stands for the name of a custom setting that the text does not show. */
export const UNKNOWN_PLACEHOLDER = '?';

/** SQL without any of these words, which is nearly all SQL, is not tokenized. */
const PREFILTER =
  /\b(?:alter|database|prepared?|extension|discard|authorization|load|(?:set)?seed|set_config|dblink\w*|(?:pg_)?temp(?:orary|_buffers)?)\b|set\b[^=;.]{0,200}\./i;

/** A DO block's body is not parsed and may build statements from pieces, so matching words count as the effect. */
const IN_BLOCK = {
  outlastsDiscard: /\b(?:load\s+(?:e?'|[$%])|setseed|dblink_connect|temp_buffers)|(?:\bset\s+|')seed\b/i,
  tempTables: /\b(?:temp|temporary|pg_temp)\b/i,
  placeholder: /set\s+(?:local\s+|session\s+)?"?(?:[\w$]+"?\s*\.|%)|set_config\s*\((?!\s*'+\w+')/i,
  defaults: /\balter\s+(?:database|role|user)\b[^;]{0,500}?\b(?:re)?set\b/i,
  exclusive: /\balter\s+database\b[^;]{0,500}?\brename\b/i,
};

const BEFORE_TEMPORARY = new Set(['create', 'replace', 'global', 'local', 'into']);
const ANY_ROLE = new Set(['all', 'current_user', 'current_role', 'session_user']);

/** How many of a statement's tokens are kept, which is enough for every option of CREATE DATABASE. */
const HEAD_TOKENS = 80;

interface Lexeme {
  /** A bare word in lower case, or a symbol. Empty for any other token. */
  keyword: string;
  /** The name or string that the token stands for, if it can be read without evaluation. */
  value: string | undefined;
}

const NO_LEXEME: Lexeme = { keyword: '', value: undefined };

/** Returns undefined for SQL that certainly has no such effects. */
export function backendEffectsOf(sql: string, options: ScanOptions): BackendEffects | undefined {
  return PREFILTER.test(sql) ? backendEffectsOfAll([{ text: sql }], options) : undefined;
}

/** Like `backendEffectsOf`, for texts that run one after another. */
export function backendEffectsOfAll(
  texts: readonly SqlText[],
  options: ScanOptions,
): BackendEffects | undefined {
  let scan: BackendEffectsScanner | undefined;
  let onlySetsSoFar = true;
  for (const each of texts) {
    if (PREFILTER.test(each.text))
      onlySetsSoFar = (scan ??= new BackendEffectsScanner(options)).read(each, onlySetsSoFar);
    else onlySetsSoFar &&= /^\s*begin\s*$/i.test(each.text);
  }
  return scan?.effects;
}

/**
 * Returns a SET statement for each name, so that settings given outside SQL can be scanned. The statements
 * cannot be run.
 */
export function asSetStatements(names: Iterable<string>): SqlText[] {
  return [...names].map((name) => ({ text: `SET "${name.replaceAll('"', '""')}"` }));
}

class BackendEffectsScanner {
  readonly effects: BackendEffects = {
    outlastsDiscard: false,
    needsNewBackend: false,
    usesTempTables: false,
    resetsAuthorization: false,
    createsExtension: false,
    placeholders: new Set(),
    placeholdersSetFirst: new Set(),
    commands: [],
  };
  private head: Lexeme[] = [];
  /** The statement's last three lexemes, the latest first. */
  private recent: [Lexeme, Lexeme, Lexeme] = [NO_LEXEME, NO_LEXEME, NO_LEXEME];
  private setByStatement: string[] = [];
  private onlySetsSoFar = true;

  constructor(private readonly options: ScanOptions) {}

  /** Returns whether all statements so far have only set settings. */
  read({ text, params = [] }: SqlText, onlySetsSoFar: boolean): boolean {
    this.onlySetsSoFar = onlySetsSoFar;
    const tokenizer = new Tokenizer(text, this.options);
    for (let token = tokenizer.next(); token; token = tokenizer.next()) {
      const written = text.slice(token.start, token.end);
      if (written === ';') this.endStatement();
      else if (token.kind === 'string' && this.head[0]?.keyword === 'do') this.readBlock(written);
      else this.add(lexemeOf(token, written, params));
    }
    this.endStatement();
    return this.onlySetsSoFar;
  }

  private add(lexeme: Lexeme): void {
    const { effects, head } = this;
    const { keyword, value } = lexeme;
    const [last, second, third] = this.recent;
    this.recent = [lexeme, last, second];
    if (head.length < HEAD_TOKENS) head.push(lexeme);

    if (head.length === 1) this.onlySetsSoFar &&= ['begin', 'set', 'select'].includes(keyword);
    if (keyword === 'from' || (keyword === '(' && last.value !== 'set_config')) this.onlySetsSoFar = false;
    if (value === 'pg_temp') effects.usesTempTables = true;
    if ((keyword === 'temp' || keyword === 'temporary') && BEFORE_TEMPORARY.has(last.keyword))
      effects.usesTempTables = true;
    if (keyword === '(' && /^(?:setseed|dblink_connect(?:_u)?)$/.test(last.value ?? ''))
      effects.outlastsDiscard = true;
    if (third.value === 'set_config' && second.keyword === '(')
      this.set(keyword === ',' || keyword === ':' ? last.value : undefined);
    // Without a connection's name, dblink's functions use the unnamed connection, which no query can detect.
    if (keyword === ')' && second.keyword === '(' && /^dblink(?:_exec)?$/.test(third.value ?? ''))
      effects.needsNewBackend = true;
    if (keyword === ')' && second.value === 'dblink_disconnect') effects.needsNewBackend = true;
  }

  private set(name: string | undefined): void {
    const { effects } = this;
    const lower = name?.toLowerCase();
    if (lower === undefined) effects.placeholders.add(UNKNOWN_PLACEHOLDER);
    else if (lower === 'seed') effects.outlastsDiscard = true;
    else if (lower === 'temp_buffers') effects.outlastsDiscard = effects.needsNewBackend = true;
    else if (lower.includes('.')) {
      effects.placeholders.add(lower);
      this.setByStatement.push(lower);
    }
  }

  private readBlock(body: string): void {
    const { effects } = this;
    effects.outlastsDiscard ||= IN_BLOCK.outlastsDiscard.test(body);
    effects.needsNewBackend ||= /temp_buffers/i.test(body);
    effects.usesTempTables ||= IN_BLOCK.tempTables.test(body);
    effects.createsExtension ||= /\bextension\b/i.test(body);
    if (IN_BLOCK.placeholder.test(body)) this.set(undefined);
    if (IN_BLOCK.defaults.test(body))
      effects.commands.push({ kind: 'defaults', tag: 'DO', commitsInside: /\bcommit\b/i.test(body) });
    if (IN_BLOCK.exclusive.test(body)) effects.commands.push({ kind: 'exclusive', tag: 'DO' });
  }

  private endStatement(): void {
    const { effects, head } = this;
    this.head = [];
    this.recent = [NO_LEXEME, NO_LEXEME, NO_LEXEME];
    const [verb, object, third] = head.map(({ keyword }) => keyword);
    if (verb === 'load') effects.outlastsDiscard = true;
    if (verb === 'discard' || third === 'authorization') effects.resetsAuthorization = true;
    if (object === 'extension') effects.createsExtension = true;
    if (verb === 'set' || verb === 'reset') this.set(settingName(head));
    if (this.onlySetsSoFar) for (const name of this.setByStatement) effects.placeholdersSetFirst.add(name);
    this.setByStatement = [];
    const command = clusterCommandOf(head);
    if (command) effects.commands.push(command);
  }
}

function settingName(head: Lexeme[]): string | undefined {
  const isScope = ['local', 'session'].includes(head[1]?.keyword ?? '') && head[2]?.keyword !== '.';
  let at = isScope ? 2 : 1;
  const parts = [head[at]?.value];
  for (; head[at + 1]?.keyword === '.'; at += 2) parts.push(head[at + 2]?.value);
  return parts.includes(undefined) ? undefined : parts.join('.');
}

function clusterCommandOf(head: Lexeme[]): ClusterCommand | undefined {
  const keyword = (at: number): string => head[at]?.keyword ?? '';
  const value = (at: number): string | undefined => head[at]?.value;
  const setsAt = (at: number): boolean => keyword(at) === 'set' || keyword(at) === 'reset';
  const tag = `${keyword(0)} ${keyword(1)}`.toUpperCase();
  switch (tag) {
    case 'COMMIT PREPARED':
      return { kind: 'commitPrepared', tag, gid: value(2) };
    case 'PREPARE TRANSACTION':
      return { kind: 'prepare', tag, gid: value(2) };
    case 'DROP DATABASE':
      return { kind: 'exclusive', tag, database: value(keyword(3) === 'exists' ? 4 : 2) };
    case 'CREATE DATABASE': {
      const option = head.findIndex((lexeme, at) => at > 2 && lexeme.keyword === 'template');
      const at = option + (keyword(option + 1) === '=' ? 2 : 1);
      const isDefault = option < 0 || keyword(at) === 'default';
      return { kind: 'exclusive', tag, database: isDefault ? 'template1' : value(at) };
    }
    case 'ALTER DATABASE':
      if (keyword(3) === 'rename' || keyword(3) === 'tablespace' || keyword(4) === 'tablespace')
        return { kind: 'exclusive', tag, database: value(2) };
      return setsAt(3) ? { kind: 'defaults', tag, database: value(2) } : undefined;
    case 'ALTER ROLE':
    case 'ALTER USER': {
      const inDatabase = keyword(3) === 'in' && keyword(4) === 'database';
      if (!setsAt(inDatabase ? 6 : 3)) return undefined;
      const role = ANY_ROLE.has(keyword(2)) ? undefined : value(2);
      return { kind: 'defaults', tag: 'ALTER ROLE', role, database: inDatabase ? value(5) : undefined };
    }
    default:
      return undefined;
  }
}

function lexemeOf({ kind }: Token, written: string, params: readonly unknown[]): Lexeme {
  switch (kind) {
    case 'word': {
      const word = written.toLowerCase();
      return { keyword: word, value: word };
    }
    case 'symbol':
      return { keyword: written, value: undefined };
    case 'quotedName':
      return { keyword: '', value: written.slice(1, -1).replaceAll('""', '"') };
    case 'string':
      return /^'[^'\\]*'$/.test(written) ? { keyword: '', value: written.slice(1, -1) } : NO_LEXEME;
    case 'parameter': {
      const param = params[Number(written.slice(1)) - 1];
      return typeof param === 'string' ? { keyword: '', value: param } : NO_LEXEME;
    }
    default:
      return NO_LEXEME;
  }
}
