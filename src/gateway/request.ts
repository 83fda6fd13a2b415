import type { MigrateOptions } from '../api/migrations.js';
import type { QueryBody, Sql } from '../api/query-request.js';
import type { EachStatement } from '../sql/each-statement.js';
import type { BindValue } from '../values/params.js';
import type { ValueFormat } from '../values/row-encoder.js';
import type { MigrationFile } from './migrations/files.js';

/** Parameters that are already encoded, as a client of the Postgres protocol sends them. */
export interface BoundValues {
  paramTypes: number[];
  /** The body of a Bind after its two names. */
  bindTail: Buffer;
}

export type { Sql };

/** Bytes are the field's JSON, which is how all but small requests hold it. See compact-request.ts. */
export type HeldSql = Sql | Uint8Array;
export type HeldParams = BindValue[] | Uint8Array;

export interface ReduceRequest extends Omit<NonNullable<QueryBody['reduce']>, 'params'> {
  params?: HeldParams;
  /** Stands in for `sql`. The request's own SQL is then the CTE. */
  each?: EachStatement;
  /** With `each`, the request's `bound` applies to the outer query, and so does its `maxRows` by default. */
  maxRows?: number;
  bound?: BoundValues;
}

/** One fan-out, as docs/api.md describes it. A front door has checked its shape. */
export interface QueryRequest extends Omit<QueryBody, 'sql' | 'params' | 'perTarget' | 'reduce'> {
  sql?: HeldSql;
  params?: HeldParams;
  perTarget?: Record<string, { sql?: HeldSql; params?: HeldParams }>;
  reduce?: ReduceRequest;
  /** The SQL runs in a transaction that is already open, and pgfan then commits that. Only `reduce.write` gives it. */
  commitsOpenTransaction?: boolean;
  /** The fingerprint of a request that had an Idempotency-Key, taken before it was made compact. */
  fingerprint?: string;
  /** Stands in for `migrations` in a compact request. */
  migrationFiles?: MigrationFile[];
  /** Stands in for the last statement's `params`. Only the Postgres protocol listener gives it. */
  bound?: BoundValues;
  /** What a load does, for its audit line. */
  load?: { table: string; replace?: boolean; onConflict?: string };
}

export function valueFormatOf(request: QueryRequest): ValueFormat {
  const { rowFormat = 'array', values = 'json', bigNumbers = 'string' } = request;
  return { rowFormat, values, bigNumbers };
}

/** Undefined for a request without migrations. */
export function migrateActionOf({
  migrations,
  migrationFiles,
  migrate,
}: QueryRequest): MigrateOptions['action'] {
  return (migrations ?? migrationFiles) && (migrate?.action ?? 'up');
}

/** Whether nothing that the request does is kept. */
export function alwaysRollsBack(request: QueryRequest): boolean {
  return request.readOnly === true || request.dryRun === true;
}

/** Whether the request's reduce commits what it writes. */
export function storesAnswer(request: QueryRequest): boolean {
  return request.reduce?.write === true && !alwaysRollsBack(request);
}

/** Whether the targets prepare, and then commit together. A request that keeps nothing has nothing to prepare. */
export function isAtomic(request: QueryRequest): boolean {
  return request.atomic === true && !alwaysRollsBack(request);
}
