// Asks the targets what their rows do not tell of pgfan_each: collations, the parameters' types, and how types are defined.
import { readTextRow, type TextRow } from '../../connection/command.js';
import { SqlError, SqlState } from '../../errors.js';
import { EACH, type EachStatement } from '../../sql/each-statement.js';
import { quoteIdentifier } from '../../sql/quote.js';
import type { PgColumn } from '../../values/row-encoder.js';
import { builtinType, type PgType } from '../../values/types.js';
import { listMissingRows, type MissingRows } from '../output/missing-rows.js';
import type { TargetOutput } from '../output/output.js';
import type { Sql } from '../request.js';
import { DEFAULT_LOCALE_SQL } from './each-locale.js';
import { aliasOf, type CteDescription } from './each-table.js';
import { definitionSql, holdsComposite, mayBeText, needsLocalType } from './each-types.js';

const PROBES_AT_ONCE = 16;

/** A target that has given rows. Its two ways to run SQL keep nothing, and reject if the SQL fails. */
export interface ProbedTarget {
  name: string;
  columns: PgColumn[];
  /** Runs under the CTE's settings. SQL that is no list gets the CTE's parameters. */
  runLikeCte(sql: Sql, output: TargetOutput): Promise<void>;
  readCatalog(sql: string, output: TargetOutput): Promise<void>;
}

/** The server reads no row of the CTE. */
export async function probeCte(
  each: EachStatement,
  target: ProbedTarget,
  mayWrite: boolean,
): Promise<Pick<CteDescription, 'collations' | 'paramTypes'>> {
  const { columns } = target;
  const outerParams = new Set(each.outerParams);
  const shared = each.cteParams.flatMap((index, at) => (outerParams.has(index) ? [at] : []));
  const texts = columns.flatMap((column, at) => (mayBeText(column) ? [at] : []));
  const collations: string[] = [];
  const paramTypes: PgType[] = [];
  if (shared.length + texts.length === 0) return { collations, paramTypes };

  const parts = [
    ...texts.map((at) => `${aliasOf(at)}::pg_catalog.text AS t${at}`),
    ...shared.map((at) => `CASE WHEN false THEN $${at + 1} END AS p${at}`),
  ];
  const aliases = columns.length > 0 ? `(${columns.map((_, at) => aliasOf(at)).join(', ')})` : '';
  const partsSql = `SELECT ${parts.join(', ')} FROM ${EACH} AS cte ${aliases} LIMIT 0`;
  const list = [...texts.map((at) => collationSql(`t${at}`)), ...shared.map((at) => `p${at}`)].join(', ');
  const oneRowOf = (table: string): string =>
    `SELECT ${list} FROM (SELECT) AS one LEFT JOIN ${table} AS parts ON true`;
  const answer = new LastRow();
  // A CTE that writes runs even if no row of it is read, except under WITH NO DATA.
  await target.runLikeCte(
    each.writes && mayWrite
      ? [
          {
            sql: `CREATE TEMP TABLE pgfan_probe AS ${each.cte} ${partsSql} WITH NO DATA`,
            params: each.cteParams.map(() => null),
          },
          oneRowOf('pg_temp.pgfan_probe'),
        ]
      : `${each.cte} ${oneRowOf(`(${partsSql})`)}`,
    answer,
  );
  texts.forEach((column, at) => {
    const name = answer.values[at];
    if (name) collations[column] = (JSON.parse(name) as string[]).map(quoteIdentifier).join('.');
  });
  shared.forEach((param, at) => (paramTypes[param] = answer.types[texts.length + at]!));
  return { collations, paramTypes };
}

/** Undefined if the CTE has no text. */
export async function probeLocale(target: ProbedTarget): Promise<string | undefined> {
  const answer = new LastRow();
  if (target.columns.some(mayBeText)) await target.readCatalog(DEFAULT_LOCALE_SQL, answer);
  return answer.values[0] ?? undefined;
}

/** The definitions of those `types` that are the target's own, by OID. */
export async function probeDefinitions(
  target: ProbedTarget,
  types: PgType[],
): Promise<Map<number, string | null>> {
  const oids = [...new Set(types.filter(isDefinedLocally).map(({ oid }) => oid))];
  const answer = new LastRow();
  if (oids.length > 0) await target.readCatalog(`SELECT ${oids.map(definitionSql).join(', ')}`, answer);
  return new Map(oids.map((oid, at) => [oid, answer.values[at] ?? null]));
}

/** Rejects if a target's composite has other fields than the sample's, or has them in another order. */
export async function refuseMixedComposites(sample: ProbedTarget, others: ProbedTarget[]): Promise<void> {
  const places = sample.columns.flatMap(({ type }, at) =>
    holdsComposite(type) && isDefinedLocally(type) ? [at] : [],
  );
  if (places.length === 0 || others.length === 0) return;
  const definitionsOn = async (target: ProbedTarget): Promise<unknown[]> => {
    const types = places.map((at) => target.columns[at]!.type);
    const byOid = await probeDefinitions(target, types);
    return types.map(({ oid }) => byOid.get(oid));
  };
  const expected = await definitionsOn(sample);
  const faults: MissingRows[] = [];
  const compare = async (target: ProbedTarget): Promise<void> => {
    const differing = (await definitionsOn(target)).findIndex(
      (definition, at) => definition !== expected[at],
    );
    if (differing < 0) return;
    const { name, type } = target.columns[places[differing]!]!;
    const cause = `the type "${type.name}" of the column "${name}" has other fields than on ${sample.name}`;
    faults.push({ target: target.name, cause });
  };
  for (let at = 0; at < others.length; at += PROBES_AT_ONCE) {
    const results = await Promise.allSettled(others.slice(at, at + PROBES_AT_ONCE).map(compare));
    for (const result of results) if (result.status === 'rejected') throw result.reason;
  }
  if (faults.length === 0) return;
  throw new SqlError(
    SqlState.datatypeMismatch,
    `reduce was refused, since the targets' columns differ: ${listMissingRows(faults)}`,
    { hint: `Select the fields one by one inside ${EACH}.` },
  );
}

function isDefinedLocally(type: PgType): boolean {
  return needsLocalType(type) && !builtinType(type.oid);
}

/** Gives the schema and the name as a JSON array, or NULL for the default collation, whose OID is fixed. */
function collationSql(column: string): string {
  return `(SELECT pg_catalog.json_build_array(n.nspname, c.collname)
    FROM pg_catalog.pg_collation c JOIN pg_catalog.pg_namespace n ON n.oid = c.collnamespace
    WHERE c.oid = pg_catalog.to_regcollation(pg_catalog.pg_collation_for(${column})) AND c.oid <> 100)`;
}

class LastRow implements TargetOutput {
  readonly streams = false;
  types: PgType[] = [];
  values: TextRow = [];

  columns(columns: PgColumn[]): void {
    this.types = columns.map(({ type }) => type);
  }

  row(bytes: Buffer, start: number, end: number): void {
    this.values = readTextRow(bytes, start, end);
  }

  complete(): void {}
  notice(): void {}
  chargeBytes(): void {}
  finish(): void {}
}
