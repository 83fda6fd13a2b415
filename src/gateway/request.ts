import type { QueryBody } from '../api/query-request.js';
import type { ValueFormat } from '../values/row-encoder.js';

/** Parameters that are already encoded, as a client of the Postgres protocol sends them. */
export interface BoundValues {
  paramTypes: number[];
  /** The body of a Bind after its two names. */
  bindTail: Buffer;
}

export type { Sql } from '../api/query-request.js';

export type ReduceRequest = NonNullable<QueryBody['reduce']>;

/** One fan-out, as docs/api.md describes it. A front door has checked its shape. */
export interface QueryRequest extends QueryBody {
  /** Stands in for the last statement's `params`. Only the Postgres protocol listener gives it. */
  bound?: BoundValues;
}

export function valueFormatOf(request: QueryRequest): ValueFormat {
  const { rowFormat = 'array', values = 'json', bigNumbers = 'string' } = request;
  return { rowFormat, values, bigNumbers };
}

/** Whether nothing that the request does is kept. */
export function alwaysRollsBack(request: QueryRequest): boolean {
  return request.readOnly === true || request.dryRun === true;
}
