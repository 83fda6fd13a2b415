// What pgfan sends to a backend: statements, grouped into rounds.
import { mapScript, splitScript, type Statement } from '../../sql/statements.js';
import type { ScanOptions } from '../../sql/tokenizer.js';
import type { BindValue } from '../../values/params.js';
import type { BoundValues, Sql } from '../request.js';
import type { SchemaAction } from '../targets/search-path.js';

/** One statement, as it will be sent. */
export interface Step extends Statement {
  params: BindValue[];
  /** Parameters that are already encoded, in place of `params`. */
  bound?: BoundValues;
  /** `params` are only the outline of the request's values, whose Bind all its plans share. */
  sharesParams?: boolean;
  /** pgfan's own statement, whose result the caller never sees. */
  own: boolean;
  /** The step stands for a statement that each schema target writes for itself. */
  schemaAction?: SchemaAction;
  /** The statement's place among the caller's statements, where those are sent one by one. */
  index?: number;
}

/** Steps that are written at once and answered by one ReadyForQuery. After a round fails, no more are sent. */
export interface Round {
  steps: Step[];
  /** The text of all steps, to be sent as one simple query. Otherwise each takes the extended protocol. */
  script?: string;
  /** The round opens the transaction in which the `once` key is recorded, before the next round. */
  opensOnce?: boolean;
  /** The round commits that transaction. */
  closesOnce?: boolean;
  /** The round opens a transaction whose id the journal gets before the next round. It may hold a SET or a LOCK of the caller's. */
  opensTracked?: { hasCallersSql: boolean } | undefined;
  /** The round commits that transaction. */
  closesTracked?: boolean;
  /** Floats in its result may be rounded. */
  mayRoundFloats?: boolean;
}

const NO_PARAMS: BindValue[] = [];

const PLAIN: Statement = {
  text: '',
  offset: 0,
  hasEscapes: false,
  control: undefined,
  commitsInside: false,
  copiesFromClient: false,
  writes: false,
};

/** There is no `script` if the steps have COPY data, which goes between them. */
export function scriptSteps(
  sql: string,
  dialect: ScanOptions,
): { script: string | undefined; steps: Step[] } {
  const { text, statements } = mapScript(sql, dialect, (each) =>
    stepOf(each, each.text, each.offset, NO_PARAMS, false),
  );
  return { script: statements.some((step) => step.copyData) ? undefined : text, steps: statements };
}

/** Each item goes to the server whole. One that holds several statements is the server's to refuse. */
export function listSteps(items: Exclude<Sql, string>, dialect: ScanOptions): Step[] {
  return items.map((item) => {
    const { sql, params = NO_PARAMS } = typeof item === 'string' ? { sql: item } : item;
    const { text, statements } = splitScript(sql, dialect);
    const [first = PLAIN] = statements;
    if (first.copyData && statements.length === 1)
      return stepOf(first, first.text, first.offset, params, false);
    return stepOf(first, text, 0, params, false);
  });
}

export function ownStep(text: string, params: BindValue[] = NO_PARAMS): Step {
  return stepOf(PLAIN, text, 0, params, true);
}

/** One literal keeps the steps of a long script at half the size that a spread gives them. */
function stepOf(statement: Statement, text: string, offset: number, params: BindValue[], own: boolean): Step {
  const { hasEscapes, control, commitsInside, copiesFromClient, copyData, writes } = statement;
  return {
    text,
    offset,
    hasEscapes,
    control,
    commitsInside,
    copiesFromClient,
    copyData,
    writes,
    params,
    own,
    index: undefined,
  };
}

/** Whether the step begins or ends a transaction. */
export function isBoundary({ control }: Step): boolean {
  return control === 'begin' || control === 'commit' || control === 'rollback';
}
