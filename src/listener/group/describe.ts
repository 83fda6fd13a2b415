// Describes a statement's parameters and columns on one target, without running it.
import { command } from '../../connection/command.js';
import { describeStatement } from '../../connection/describe.js';
import { SqlError } from '../../errors.js';
import type { EachTable } from '../../gateway/phases/each-table.js';
import { loadTable } from '../../gateway/phases/results-table.js';
import { formatCorrections } from '../../gateway/plan/text-settings.js';
import { columnOf } from '../../gateway/run/held-results.js';
import { schemaSql } from '../../gateway/targets/search-path.js';
import type { Target } from '../../gateway/targets/target.js';
import { interruptible, type AcquireContext } from '../../pool/acquire-context.js';
import type { PooledBackend } from '../../pool/pooled-backend.js';
import { quoteLiteral } from '../../sql/quote.js';
import type { PgColumn } from '../../values/row-encoder.js';
import type { PgType } from '../../values/types.js';

export interface DescribeRequest {
  sql: string;
  paramTypes: number[];
  settings: Record<string, string>;
  /** The statements that give the client's settings to a transaction. */
  prelude: string[];
  /** The table that the statement reads. Once it is loaded, its outer query stands in for `sql`. */
  table?: EachTable;
}

export interface Description {
  params: PgType[];
  /** Undefined for a statement that gives no rows. */
  columns: PgColumn[] | undefined;
}

export interface GroupDescription extends Description {
  /** The client gets `pgfan_target` after the columns. */
  addsTarget: boolean;
}

/** A server's refusal comes with the target's name. */
export async function describeOn(
  target: Target,
  request: DescribeRequest,
  acquireContext: AcquireContext,
  onLeased: () => void,
): Promise<Description> {
  try {
    if (target.unavailable) throw target.unavailable;
    const lease = await target.acquire(acquireContext);
    onLeased();
    try {
      const description = await interruptible(
        acquireContext,
        describeWithSettings(target, lease.pooled, request),
      );
      lease.release();
      return description;
    } catch (error) {
      if (acquireContext.interrupt.reason) lease.release({ reset: 'close' });
      else lease.release();
      throw error;
    }
  } catch (error) {
    throw error instanceof SqlError
      ? new SqlError(error.code, `${target.name}: ${error.message}`, error.fields)
      : error;
  }
}

async function describeWithSettings(
  target: Target,
  pooled: PooledBackend,
  { sql, paramTypes, settings, prelude, table }: DescribeRequest,
): Promise<Description> {
  const { backend } = pooled;
  const locals = Object.entries(settings).map(
    ([name, value]) => `SELECT pg_catalog.set_config(${quoteLiteral(name)}, ${quoteLiteral(value)}, true)`,
  );
  if (table) await loadTable(pooled, { layout: table, temp: 'unlisted' }, target.schemaPath);
  const opening = table ? ['SET TRANSACTION READ ONLY'] : ['BEGIN READ ONLY', ...formatCorrections(backend)];
  await command(backend, [...opening, 'SELECT', ...locals].join('; '));
  // The extended protocol makes the server take each text as one statement or refuse it.
  for (const statement of prelude) await command(backend, statement, []);
  if (target.schemaPath) await command(backend, schemaSql(target.schemaPath, 'local'));
  const { paramTypes: oids, fields } = await describeStatement(backend, table?.outer.sql ?? sql, paramTypes);
  const types = await target.types.resolve(backend, [...oids, ...(fields ?? []).map(({ oid }) => oid)]);
  return {
    params: oids.map((oid) => types.get(oid)!),
    columns: fields?.map((field) => columnOf(field, types.get(field.oid)!)),
  };
}
