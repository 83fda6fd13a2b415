import type { NoticeSettings } from '../config/types.js';
import type { BindValue } from '../values/params.js';
import type { ValueFormat } from '../values/row-encoder.js';

/** Parameters that are already encoded, as a client of the Postgres protocol sends them. */
export interface BoundValues {
  paramTypes: number[];
  /** The body of a Bind after its two names. */
  bindTail: Buffer;
}

export type Sql = string | (string | { sql: string; params?: BindValue[] })[];

export interface NoticeRequest extends Partial<NoticeSettings> {
  max?: number;
}

export interface ReduceRequest {
  on: string;
  sql: string;
  allowPartial?: boolean;
}

/** One fan-out, as docs/api.md describes it. A front door has checked its shape. */
export interface QueryRequest extends Partial<ValueFormat> {
  targets?: string | string[];
  exclude?: string | string[];
  sql?: Sql;
  params?: BindValue[];
  /** For the last statement, in place of `params`. Only the Postgres protocol listener gives it. */
  bound?: BoundValues;
  perTarget?: Record<string, { sql?: Sql; params?: BindValue[] }>;
  transaction?: boolean;
  settings?: Record<string, string | number | boolean>;
  once?: string;
  session?: string;
  queue?: { name: string; concurrency: number };
  label?: string;
  concurrency?: number;
  priority?: number;
  timeoutMs?: number;
  targetTimeoutMs?: number;
  onError?: 'continue' | 'stop';
  readOnly?: boolean;
  dryRun?: boolean;
  maxRows?: number;
  notices?: NoticeRequest;
  progress?: boolean;
  reduce?: ReduceRequest;
  compare?: boolean;
  csv?: { escapeFormulas?: boolean };
}

export function valueFormatOf(request: QueryRequest): ValueFormat {
  const { rowFormat = 'array', values = 'json', bigNumbers = 'string' } = request;
  return { rowFormat, values, bigNumbers };
}

/** Whether nothing that the request does is kept. */
export function alwaysRollsBack(request: QueryRequest): boolean {
  return request.readOnly === true || request.dryRun === true;
}
