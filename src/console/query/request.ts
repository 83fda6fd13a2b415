// Turns what the user has written and chosen into a request.
import { parseWaves } from '../../api/waves.js';
import type { QueryRequest } from '../../client/types.js';
import { MAX_ROWS } from '../ui/grid/merge.js';
import type { Selection } from './selection.js';

export const ANSWER_FORMS = ['rows', 'totals', 'compare'] as const;
export type AnswerForm = (typeof ANSWER_FORMS)[number];

/** A query as the user composes it. */
export interface Draft {
  sql: string;
  selection: Selection;
  form: AnswerForm;
  totalsSql: string;
  /** The target that runs the totals. Empty: the first selected one. */
  totalsOn: string;
  allowPartial: boolean;
}

export interface WriteOptions {
  commit: 'each' | 'waves' | 'atomic';
  /** As on the command line, such as `1,10%`. */
  waves: string;
  stopsOnError: boolean;
  hasTransaction: boolean;
}

export const DEFAULT_WRITE_OPTIONS: WriteOptions = {
  commit: 'each',
  waves: '1, 10%',
  stopsOnError: false,
  hasTransaction: true,
};

/** One row more than the console keeps tells it that a result is cut. */
const maxRows = MAX_ROWS + 1;

/** Values come as Postgres prints them, so that every digit is kept, inside JSON too. */
function baseRequest(
  { sql, form, totalsSql, totalsOn, allowPartial }: Draft,
  names: readonly string[],
): QueryRequest {
  return {
    sql,
    label: 'console',
    values: 'text',
    progress: true,
    ...(form === 'rows' && { maxRows }),
    ...(form === 'compare' && { compare: true }),
    ...(form === 'totals' && {
      reduce: { on: totalsOn || names[0]!, sql: totalsSql, allowPartial, maxRows },
    }),
  };
}

/** `names` are the targets that the draft's selection matches. */
export function readRequest(draft: Draft, names: readonly string[]): QueryRequest {
  return { ...baseRequest(draft, names), ...draft.selection, readOnly: true };
}

/**
 * A write names its targets one by one, so that it reaches none but those that the user has confirmed.
 * Throws a RangeError for waves that cannot be read.
 */
export function writeRequest(
  draft: Draft,
  names: readonly string[],
  options: WriteOptions,
  dryRun: boolean,
): QueryRequest {
  const { commit, waves, stopsOnError, hasTransaction } = options;
  return {
    ...baseRequest(draft, names),
    targets: names,
    ...(commit === 'waves' && { waves: parseWaves(waves) }),
    ...(commit !== 'atomic' && stopsOnError && { onError: 'stop' }),
    ...(dryRun
      ? { dryRun }
      : commit === 'atomic'
        ? { atomic: true }
        : !hasTransaction && { transaction: false }),
  };
}

/** Whether the request can change anything. */
export const commits = ({ readOnly, dryRun }: QueryRequest): boolean => !readOnly && !dryRun;

/** The request for every row of a read, as CSV. Undefined for anything else, which must never be sent again. */
export function wholeTableRequest(request: QueryRequest): QueryRequest | undefined {
  if (!request.readOnly) return undefined;
  const reduce = request.reduce && { ...request.reduce, maxRows: undefined };
  return { ...request, reduce, maxRows: undefined, compare: undefined };
}
