import { splitStatements, type Statement } from '../../sql/statements.js';
import type { Param } from '../../values/params.js';
import type { BoundValues, Sql } from '../request.js';

/** One statement, as it will be sent. */
export interface Step extends Statement {
  params: Param[];
  /** In place of `params`. */
  bound?: BoundValues;
  /** pgfan's own statement, whose result the caller never sees. */
  own: boolean;
  /** Its place among the caller's statements, where those are sent one by one. */
  index?: number;
}

interface Dialect {
  standardStrings: boolean;
}

export function scriptSteps(sql: string, dialect: Dialect): Step[] {
  return splitStatements(sql, dialect).map((statement) => ({ ...statement, params: [], own: false }));
}

/** Each item goes to the server whole. One that holds several statements is the server's to refuse. */
export function listSteps(items: Exclude<Sql, string>, dialect: Dialect): Step[] {
  return items.map((item) => {
    const { sql, params = [] } = typeof item === 'string' ? { sql: item } : item;
    const statement = splitStatements(sql, dialect)[0] ?? ownStep(sql);
    return { ...statement, text: sql, offset: 0, params, own: false };
  });
}

export function ownStep(text: string, params: Param[] = []): Step {
  const plain = { control: undefined, commitsInside: false, copiesFromClient: false, writes: false };
  return { text, offset: 0, ...plain, params, own: true };
}

/** Whether it begins or ends a transaction. */
export function isBoundary({ control }: Step): boolean {
  return control === 'begin' || control === 'commit' || control === 'rollback';
}
