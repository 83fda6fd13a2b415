// Splits a group client's SQL into statements, on a request thread if it is long.
import { packStrings, stringAt, type PackedStrings } from '../../gateway/plan/packed-strings.js';
import { runOnThread } from '../../gateway/request-thread.js';
import { newAcquireContext } from '../../pool/acquire-context.js';
import { splitStatements, type Statement } from '../../sql/statements.js';
import type { ScanOptions } from '../../sql/tokenizer.js';

/** The most SQL that the main thread splits, which takes it a few milliseconds. */
const INLINE_CHARACTERS = 16 * 1024;

/** What a group reads of a statement. */
export type QueryStatement = Pick<Statement, 'text' | 'offset' | 'control'>;

export interface QueryStatements {
  readonly length: number;
  at(index: number): QueryStatement | undefined;
}

interface PackedStatements {
  texts: PackedStrings;
  /** The empty string stands for no control. */
  controls: PackedStrings;
  offsets: Uint32Array;
}

/** The threads serve each `owner` in turn. */
export function splitQuery(
  sql: string,
  options: ScanOptions,
  owner: object,
): QueryStatements | Promise<QueryStatements> {
  if (sql.length <= INLINE_CHARACTERS) return splitStatements(sql, options);
  const task = { name: 'splitQuery', input: { sql, options }, bytes: sql.length };
  return runOnThread<PackedStatements>(task, newAcquireContext(owner)).then(unpackStatements);
}

/** The request thread's part. */
export function packStatements({ sql, options }: { sql: string; options: ScanOptions }): PackedStatements {
  const statements = splitStatements(sql, options);
  return {
    texts: packStrings(statements.map(({ text }) => text)),
    controls: packStrings(statements.map(({ control }) => control ?? '')),
    offsets: Uint32Array.from(statements, ({ offset }) => offset),
  };
}

function unpackStatements({ texts, controls, offsets }: PackedStatements): QueryStatements {
  const statementAt = (index: number): QueryStatement => ({
    text: stringAt(texts, index),
    offset: offsets[index]!,
    control: (stringAt(controls, index) || undefined) as Statement['control'],
  });
  return { length: offsets.length, at: (index) => (index < offsets.length ? statementAt(index) : undefined) };
}
