// Reads from a migration's SQL how it must run: in which transactions, and with what care for each statement.
import { blank } from './migration-sections.js';
import { mapScript, type Statement } from './statements.js';
import { Tokenizer, type ScanOptions } from './tokenizer.js';

export const StatementKind = {
  plain: 0,
  /** It changes only the session. */
  setting: 1,
  /** SET TRANSACTION, which must lead its transaction. */
  mode: 2,
  /** A CALL, or a DO block that may commit. */
  mayCommit: 3,
  /** A CONCURRENTLY that commits in stages. */
  concurrent: 4,
  /** COMMIT AND CHAIN. */
  chain: 5,
} as const;

/** An index that a statement builds. Both names are as the SQL spells them. */
export interface IndexBuild {
  /** The table, or the index that REINDEX INDEX names. */
  relation: string;
  /** Undefined for REINDEX, and where the server chooses the name. */
  name: string | undefined;
}

export interface MigrationScan {
  /** Set for a file that is one transaction of its own: its BEGIN, and its SQL with spaces for that and the COMMIT. */
  unwrapped?: { begin: string; sql: string };
  /** Why the file cannot run in one transaction, if its text shows that. It completes "it ...". */
  outsideTransaction?: string;
  /** The file begins or ends transactions, and is not just one. */
  controlsTransactions: boolean;
  /** The place of a BEGIN that nothing ends. */
  unclosedBegin?: number;
  /** The file has statements that mean nothing outside a transaction, such as SET LOCAL. */
  needsTransaction: boolean;
  /** The SQL may drop, create or change the history table. */
  namesHistory: boolean;
  /** The SQL may free the runner's advisory lock. */
  freesLocks: boolean;
  /** The SQL may call setval. */
  setsSequences: boolean;
  /** For each statement, its StatementKind and the line of its first token. */
  kinds: Uint8Array;
  lines: Uint32Array;
  /** For each statement, the first line of its COPY data, or 0. */
  dataLines: Uint32Array;
  /** Where each line starts, in code points. */
  lineStarts: Uint32Array;
  /** By statement, the builds that can succeed beside an invalid index. */
  indexes: Map<number, IndexBuild>;
}

interface ScannedStatement {
  kind: number;
  /** In code points: where the statement's text starts, and its first token. */
  offset: number;
  firstToken: number;
  /** Where it ends, if COPY data follows. */
  copyEnd?: number;
  /** Set for a statement that begins or ends a transaction. `plain` is false for a chain, a rollback or two phases. */
  boundary?: { begins: boolean; plain: boolean; text: string };
  outsideTransaction?: string;
  needsTransaction: boolean;
  index?: IndexBuild;
}

/** Enough tokens for the longest opening that matters, which is that of CREATE INDEX up to its table. */
const HEAD_TOKENS = 20;

const LONGEST_NAME = 1000;
const MAX_INDEXES = 10_000;

/** Matched against a statement's first tokens. What depends on the catalog is left for the server to refuse. */
const REFUSED_IN_TRANSACTION: [RegExp, string][] = [
  [/^vacuum\b/, 'VACUUM'],
  [/^reindex (?:\(.*?\) )?(?:schema|database|system)\b/, 'REINDEX'],
  [/^cluster(?: verbose| \(.*\))?$/, 'CLUSTER'],
  [/^(?:create|drop) database\b/, 'CREATE or DROP DATABASE'],
  [/^(?:create|drop) tablespace\b/, 'CREATE or DROP TABLESPACE'],
  [/^alter database \S+ (?:set |with )?tablespace\b/, 'ALTER DATABASE SET TABLESPACE'],
  [/^alter system\b/, 'ALTER SYSTEM'],
  [/^discard all\b/, 'DISCARD ALL'],
];

const NAME = String.raw`(?:"(?:[^"]|"")*"|[^ ".(),&]+)`;
const QUALIFIED_NAME = String.raw`${NAME}(?: \. ${NAME})*`;
const CREATE_INDEX = new RegExp(
  String.raw`^create (?:unique )?index (concurrently )?(if not exists )?(?:(${NAME}) )??on (?:only )?(${QUALIFIED_NAME}) `,
);
const REINDEX = new RegExp(
  String.raw`^reindex (?:\(.*?\) )?(?:table|index) (?:concurrently )?(${QUALIFIED_NAME})$`,
);
const SETTING = /^(?:set|reset|select (?:pg_catalog \. )?set_config \( ' , ' , \w+ \)$)/;
const PLAIN_COMMIT = /^(?:commit|end)(?: work| transaction)?(?: and no chain)?$/;
const BEFORE_A_STATEMENT = new Set([';', 'begin', 'then', 'else', 'loop']);

/** Throws a SqlError for a file with too many statements. */
export function scanMigration(sql: string, options: ScanOptions): MigrationScan {
  const all = mapScript(sql, options, (statement) => scanStatement(statement, options)).statements;
  const lineStarts = lineStartsOf(sql);
  const boundaries = all.filter(({ boundary }) => boundary);
  const refused = all.find((statement) => statement.outsideTransaction)?.outsideTransaction;
  // A file that starts by ending a transaction was written to run inside one, and hands one back.
  const leavesOpen = boundaries[0]?.boundary!.begins && boundaries.at(-1)!.boundary!.begins;
  const isWrapped = !refused && isOneTransaction(all, boundaries);
  const statements = isWrapped ? all.filter(({ boundary }) => !boundary) : all;
  const controlsTransactions = boundaries.length > 0 && !isWrapped;
  const indexes = new Map<number, IndexBuild>();
  statements.forEach(({ index }, place) => index && indexes.size < MAX_INDEXES && indexes.set(place, index));
  return {
    unwrapped: isWrapped ? unwrap(sql, boundaries) : undefined,
    outsideTransaction: refused ?? (controlsTransactions ? 'has several transactions of its own' : undefined),
    controlsTransactions,
    unclosedBegin: leavesOpen ? all.indexOf(boundaries.at(-1)!) : undefined,
    needsTransaction: isWrapped || all.some((statement) => statement.needsTransaction),
    namesHistory: /pgfan_migrations/i.test(sql),
    freesLocks: /\bdiscard\s+all\b|advisory_unlock_all/i.test(sql),
    setsSequences: /\bsetval"?\s*\(/i.test(sql),
    kinds: Uint8Array.from(statements, ({ kind }) => kind),
    lines: Uint32Array.from(statements, ({ firstToken }) => lineAt(lineStarts, firstToken)),
    dataLines: Uint32Array.from(statements, ({ copyEnd }) => (copyEnd ? lineAt(lineStarts, copyEnd) + 1 : 0)),
    lineStarts,
    indexes,
  };
}

/** The line, from 1, of the code point at `offset`. */
export function lineAt(lineStarts: Uint32Array, offset: number): number {
  let [low, high] = [1, lineStarts.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (lineStarts[middle]! <= offset) low = middle + 1;
    else high = middle;
  }
  return low;
}

function scanStatement(statement: Statement, options: ScanOptions): ScannedStatement {
  const { text, offset, control, commitsInside } = statement;
  const tokenizer = new Tokenizer(text, options);
  const words: string[] = [];
  let firstToken = offset;
  let blockCommits = false;
  for (let token; words.length < HEAD_TOKENS && (token = tokenizer.next());) {
    if (words.length === 0) firstToken += codePointsIn(text.slice(0, token.start));
    const written = text.slice(token.start, token.end);
    if (token.kind === 'string' && words[0] === 'do') blockCommits ||= commitsIn(written);
    if (token.kind === 'string' || written.length > LONGEST_NAME) words.push("'");
    else words.push(token.kind === 'word' ? written.replace(/[A-Z]+/g, (up) => up.toLowerCase()) : written);
  }
  const head = words.join(' ');
  const [verb] = words;
  const isConcurrent = commitsInside && verb !== 'call' && verb !== 'do' && verb !== 'refresh';
  const refused = isConcurrent
    ? 'CONCURRENTLY'
    : blockCommits
      ? 'a DO block that commits'
      : REFUSED_IN_TRANSACTION.find(([pattern]) => pattern.test(head))?.[1];
  const begins = control === 'begin';
  const isBoundary = begins || control === 'commit' || control === 'rollback';
  let kind: number = StatementKind.plain;
  if (isConcurrent) kind = StatementKind.concurrent;
  else if (verb === 'call' || blockCommits || (verb === 'do' && /\bcall\b/i.test(text)))
    kind = StatementKind.mayCommit;
  else if (control === 'commit' && head.endsWith(' and chain')) kind = StatementKind.chain;
  else if (control === 'mode') kind = StatementKind.mode;
  else if (SETTING.test(head) || control === 'rollback') kind = StatementKind.setting;
  return {
    kind,
    offset,
    firstToken,
    copyEnd: statement.copyData && offset + codePointsIn(text),
    boundary: isBoundary ? { begins, plain: begins || PLAIN_COMMIT.test(head), text } : undefined,
    outsideTransaction: refused && `has ${refused}`,
    needsTransaction:
      control === 'savepoint' ||
      /^(?:set (?:local|transaction|constraints)|lock) |set_config \( ' , ' , true/.test(head) ||
      (verb === 'create' && /\bon\s+commit\s+d/i.test(text)),
    index: indexBuiltBy(head, isConcurrent),
  };
}

function indexBuiltBy(head: string, isConcurrent: boolean): IndexBuild | undefined {
  const [, concurrently, ifNotExists, name, table] = CREATE_INDEX.exec(head) ?? [];
  if (table && (concurrently || ifNotExists)) return { relation: table, name };
  const reindexed = isConcurrent ? REINDEX.exec(head)?.[1] : undefined;
  return reindexed === undefined ? undefined : { relation: reindexed, name: undefined };
}

/** Whether the quoted body of a DO block has a COMMIT or a ROLLBACK. */
function commitsIn(quoted: string): boolean {
  if (!/commit|rollback/i.test(quoted)) return false;
  const body = quoted.startsWith('$')
    ? quoted.slice(quoted.indexOf('$', 1) + 1)
    : quoted.slice(quoted.indexOf("'") + 1).replaceAll("''", "'");
  const tokenizer = new Tokenizer(body, { standardStrings: true });
  let [second, last] = ['', ''];
  for (let token; (token = tokenizer.next());) {
    const word = body.slice(token.start, token.end).toLowerCase();
    const ends = word === ';' || word === 'and';
    if (ends && (last === 'commit' || last === 'rollback') && BEFORE_A_STATEMENT.has(second)) return true;
    [second, last] = [last, word];
  }
  return false;
}

/** Whether one COMMIT, with or without a BEGIN, encloses all but settings. */
function isOneTransaction(all: ScannedStatement[], boundaries: ScannedStatement[]): boolean {
  const commit = boundaries.at(-1);
  const begin = boundaries.length === 2 ? boundaries[0] : undefined;
  if (!commit?.boundary!.plain || commit.boundary.begins || boundaries.length > 2) return false;
  if (begin && !begin.boundary!.begins) return false;
  const outside = all.slice(0, begin ? all.indexOf(begin) : 0).concat(all.slice(all.indexOf(commit) + 1));
  return outside.every(({ kind }) => kind === StatementKind.setting);
}

function unwrap(sql: string, boundaries: ScannedStatement[]): { begin: string; sql: string } {
  let unwrapped = '';
  let [kept, at, codePoints] = [0, 0, 0];
  for (const { offset, boundary } of boundaries) {
    for (; codePoints < offset; codePoints++) at += sql.codePointAt(at)! > 0xffff ? 2 : 1;
    unwrapped += sql.slice(kept, at) + blank(boundary!.text);
    kept = at + boundary!.text.length;
  }
  const { begins, text } = boundaries[0]!.boundary!;
  const begin = begins ? text.slice(new Tokenizer(text, { standardStrings: true }).next()!.start) : 'BEGIN';
  return { begin, sql: unwrapped + sql.slice(kept) };
}

function lineStartsOf(sql: string): Uint32Array {
  const starts = [0];
  for (let at = 0, codePoints = 1; at < sql.length; at++, codePoints++) {
    const code = sql.codePointAt(at)!;
    if (code > 0xffff) at++;
    else if (code === 0x0a) starts.push(codePoints);
  }
  return Uint32Array.from(starts);
}

function codePointsIn(text: string): number {
  return text.replace(/[\ud800-\udbff][\udc00-\udfff]/g, ' ').length;
}
