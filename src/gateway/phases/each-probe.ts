// Asks the targets what their rows do not tell of pgfan_each: collations, the parameters' types, and how types are defined.
import { readTextRow, type TextRow } from '../../connection/command.js';
import { EACH, type EachStatement } from '../../sql/each-statement.js';
import { quoteIdentifier } from '../../sql/quote.js';
import type { PgColumn } from '../../values/row-encoder.js';
import { builtinType, type PgType } from '../../values/types.js';
import type { TargetOutput } from '../output/output.js';
import type { Sql } from '../request.js';
import { collationSql } from './each-locale.js';
import { aliasOf, type CteDescription } from './each-table.js';
import { definitionSql, mayBeText, needsLocalType } from './each-types.js';

/** A target that has given rows. Its two ways to run SQL keep nothing, and reject if the SQL fails. */
export interface ProbedTarget {
  name: string;
  columns: PgColumn[];
  /** Runs under the CTE's settings. SQL that is no list gets the CTE's parameters. */
  runLikeCte(sql: Sql, output: TargetOutput): Promise<void>;
  readCatalog(sql: string, output: TargetOutput): Promise<void>;
}

export interface CteProbe extends Pick<CteDescription, 'collations' | 'paramTypes'> {
  /** By column, the locale of its collation. */
  locales: readonly (string | undefined)[];
}

/** The server reads no row of the CTE. */
export async function probeCte(
  each: EachStatement,
  target: ProbedTarget,
  mayWrite: boolean,
): Promise<CteProbe> {
  const { columns } = target;
  const outerParams = new Set(each.outerParams);
  const shared = each.cteParams.flatMap((index, at) => (outerParams.has(index) ? [at] : []));
  const texts = columns.flatMap((column, at) => (mayBeText(column) ? [at] : []));
  const collations: string[] = [];
  const locales: string[] = [];
  const paramTypes: PgType[] = [];
  if (shared.length + texts.length === 0) return { collations, locales, paramTypes };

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
    const [locale, ...name] = JSON.parse(answer.values[at]!) as string[];
    locales[column] = locale!;
    if (name.length > 0) collations[column] = name.map(quoteIdentifier).join('.');
  });
  shared.forEach((param, at) => (paramTypes[param] = answer.types[texts.length + at]!));
  return { collations, locales, paramTypes };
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

function isDefinedLocally(type: PgType): boolean {
  return needsLocalType(type) && !builtinType(type.oid);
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
