// Checks a body's `reduce`, and turns a statement with pgfan_each into one.
import { Refusal, SqlError } from '../../errors.js';
import {
  definesEach,
  EACH,
  paramCountOf,
  splitEach,
  targetSqlOf,
  type EachStatement,
} from '../../sql/each-statement.js';
import { splitScript } from '../../sql/statements.js';
import { parseBoolean } from '../../sql/string-mode.js';
import type { ScanOptions } from '../../sql/tokenizer.js';
import type { BindValue } from '../../values/params.js';
import { settingOf } from '../plan/settings.js';
import type { QueryRequest, Sql } from '../request.js';

/** Takes a valid body that has not been made compact. Throws a Refusal. */
export function withReduceResolved(body: QueryRequest): QueryRequest {
  const { sql, perTarget, migrations, reduce } = body;
  const strings = body.settings && settingOf(body, 'standard_conforming_strings');
  const scan = { standardStrings: parseBoolean(strings ?? '') ?? true };
  if (reduce?.write) refuseWriteConflicts(body);
  for (const name in perTarget)
    if (usesEach(perTarget[name]!.sql as Sql | undefined, scan)) refuseEachIn(`perTarget.${name}.sql`);
  if (migrations?.some((file) => usesEach(file.sql, scan))) refuseEachIn('migrations');
  if (usesEach(reduce?.sql, scan)) refuseEachIn('reduce.sql');
  if (usesEach(sql as Sql | undefined, scan)) return asReduce(body, scan);
  if (reduce && reduce.on === undefined) refuse('reduce.on: is required');
  if (reduce && reduce.sql === undefined) refuse(`reduce.sql: is required, unless sql begins with ${EACH}`);
  return body;
}

function usesEach(sql: Sql | undefined, scan: ScanOptions): boolean {
  if (typeof sql === 'string') return definesEach(sql, scan);
  return sql?.some((item) => usesEach(typeof item === 'string' ? item : item.sql, scan)) ?? false;
}

function asReduce({ maxRows, ...body }: QueryRequest, scan: ScanOptions): QueryRequest {
  const { reduce, perTarget, session } = body;
  if (reduce?.sql !== undefined)
    refuse(`reduce.sql: the query after ${EACH} takes its place, so leave it out`);
  if (reduce?.params) refuse(`reduce.params: with ${EACH}, params serves the whole statement`);
  if (perTarget) refuse(`perTarget: it cannot go with ${EACH}; use reduce.sql`);
  if (session !== undefined)
    refuse(`session: the query after ${EACH} would see none of a session's state; use reduce.sql`);

  const { each, params } = splitOnlyStatement(body, scan);
  if (params.length !== paramCountOf(each))
    refuse(`params: the statement takes ${paramCountOf(each)}, but the request gives ${params.length}`);
  const choosesFormats = ['datestyle', 'extra_float_digits'].some((name) => settingOf(body, name));
  return {
    ...body,
    sql: targetSqlOf(each, choosesFormats),
    params: each.cteParams.map((index) => params[index]!),
    reduce: { maxRows, ...reduce, each, params: each.outerParams.map((index) => params[index]!) },
  };
}

function splitOnlyStatement(
  request: QueryRequest,
  scan: ScanOptions,
): { each: EachStatement; params: BindValue[] } {
  const given = request.sql as Sql;
  const params = (request.params ?? []) as BindValue[];
  if (typeof given !== 'string' && params.length > 0)
    refuse('params: a list of statements takes them in each item, as {sql, params}');
  const items = typeof given === 'string' ? [{ sql: given, params }] : given;
  const item = typeof items[0] === 'string' ? { sql: items[0] } : items[0]!;
  try {
    const [statement, other] = splitScript(item.sql, scan).statements;
    if (other || items.length > 1)
      refuse(`sql: a statement with ${EACH} must be the only one; in place of SET, use settings`);
    const each = splitEach(' '.repeat(statement!.offset) + statement!.text, scan)!;
    return { each, params: item.params ?? [] };
  } catch (error) {
    if (!(error instanceof SqlError)) throw error;
    const { position, hint } = error.fields;
    refuse(`sql: ${error.message}${position ? ` (at character ${position})` : ''}${hint ? `. ${hint}` : ''}`);
  }
}

function refuseWriteConflicts({ reduce, readOnly, atomic, session }: QueryRequest): void {
  const refuseWith = (what: string): never => refuse(`reduce.write: it cannot go with ${what}`);
  if (reduce!.on === undefined) refuse('reduce.on: is required with reduce.write, to say where it writes');
  if (readOnly) refuseWith('readOnly, under which a request writes nothing');
  if (atomic) refuseWith('atomic, since it would commit after the targets and could fail alone');
  if (session !== undefined) refuseWith("session, since it would commit outside the session's transaction");
}

function refuseEachIn(field: string): never {
  refuse(`${field}: ${EACH} can be defined only in the request's own sql`);
}

function refuse(message: string): never {
  throw new Refusal('invalid_request', message);
}
