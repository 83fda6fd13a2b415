// Asks one target what its rows do not tell of pgfan_each: the columns' collations and the parameters' types.
import { readTextRow, type TextRow } from '../../connection/command.js';
import { EACH, type EachStatement } from '../../sql/each-statement.js';
import { quoteIdentifier } from '../../sql/quote.js';
import { portableType } from '../../values/copy-text.js';
import type { PgColumn } from '../../values/row-encoder.js';
import type { PgType } from '../../values/types.js';
import type { TargetOutput } from '../output/output.js';
import { aliasOf, type CteDescription } from './each-table.js';

const COLLATABLE = /^_?(?:text|varchar|bpchar|name)$/;

/** Runs `sql` on the target with the CTE's parameters and settings, and rejects if it fails. */
export type ProbeRunner = (sql: string, output: TargetOutput) => Promise<void>;

/** The server plans the CTE and reads no row of it. One that writes would run all the same, and so is not asked about. */
export async function probeCte(
  each: EachStatement,
  columns: PgColumn[],
  run: ProbeRunner,
): Promise<Pick<CteDescription, 'collations' | 'paramTypes'>> {
  const outerParams = new Set(each.outerParams);
  const shared = each.cteParams.flatMap((index, at) => (outerParams.has(index) ? [at] : []));
  const texts = columns.flatMap((column, at) => (COLLATABLE.test(portableType(column)) ? [at] : []));
  const collations: string[] = [];
  const paramTypes: PgType[] = [];
  if (each.writes || shared.length + texts.length === 0) return { collations, paramTypes };

  const list = [
    ...texts.map((at) => collationSql(aliasOf(at))),
    ...shared.map((at) => `CASE WHEN false THEN $${at + 1} END`),
  ];
  const aliases = columns.length > 0 ? `(${columns.map((_, at) => aliasOf(at)).join(', ')})` : '';
  const answer = new LastRow();
  await run(
    `${each.cte} SELECT ${list.join(', ')} FROM (SELECT) AS one LEFT JOIN (TABLE ${EACH} LIMIT 0) AS cte ${aliases} ON true`,
    answer,
  );
  texts.forEach((column, at) => {
    const name = answer.values[at];
    if (name) collations[column] = (JSON.parse(name) as string[]).map(quoteIdentifier).join('.');
  });
  shared.forEach((param, at) => (paramTypes[param] = answer.types[texts.length + at]!));
  return { collations, paramTypes };
}

/** Gives the schema and the name as a JSON array, or NULL for the default collation, whose OID is fixed. */
function collationSql(column: string): string {
  return `(SELECT pg_catalog.json_build_array(n.nspname, c.collname)
    FROM pg_catalog.pg_collation c JOIN pg_catalog.pg_namespace n ON n.oid = c.collnamespace
    WHERE c.oid = pg_catalog.to_regcollation(pg_catalog.pg_collation_for(${column}::pg_catalog.text)) AND c.oid <> 100)`;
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
