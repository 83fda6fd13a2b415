import { splitScript, type Statement } from '../../sql/statements.js';
import type { Param } from '../../values/params.js';
import type { BoundValues, QueryRequest, Sql } from '../request.js';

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

export function scriptSteps(sql: string, dialect: Dialect): { script: string; steps: Step[] } {
  const { text, statements } = splitScript(sql, dialect);
  return { script: text, steps: statements.map((statement) => ({ ...statement, params: [], own: false })) };
}

/** Each item goes to the server whole. One that holds several statements is the server's to refuse. */
export function listSteps(items: Exclude<Sql, string>, dialect: Dialect): Step[] {
  return items.map((item) => {
    const { sql, params = [] } = typeof item === 'string' ? { sql: item } : item;
    const { text, statements } = splitScript(sql, dialect);
    return { ...(statements[0] ?? ownStep(sql)), text, offset: 0, params, own: false };
  });
}

/** The value that the request's `settings` give, where the last of several spellings holds. */
export function settingOf(request: QueryRequest, lowerCaseName: string): string | undefined {
  const entries = Object.entries(request.settings ?? {});
  return entries
    .filter(([name]) => name.toLowerCase() === lowerCaseName)
    .at(-1)?.[1]
    .toString();
}

export function ownStep(text: string, params: Param[] = []): Step {
  const plain = { control: undefined, commitsInside: false, copiesFromClient: false, writes: false };
  return { text, offset: 0, hasEscapes: false, ...plain, params, own: true };
}

/** Whether it begins or ends a transaction. */
export function isBoundary({ control }: Step): boolean {
  return control === 'begin' || control === 'commit' || control === 'rollback';
}
