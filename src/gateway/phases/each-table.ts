// The temporary table behind pgfan_each. Unlike `results`, it shows the outer query the columns as the CTE has them.
import type { Backend } from '../../connection/backend.js';
import { command } from '../../connection/command.js';
import { EACH, outerQueryOf, type EachStatement, type OuterQuery } from '../../sql/each-statement.js';
import { quoteIdentifier, quoteLiteral } from '../../sql/quote.js';
import { portableType } from '../../values/copy-text.js';
import type { PgColumn } from '../../values/row-encoder.js';
import { builtinType, type PgType } from '../../values/types.js';
import { TARGET_COLUMN } from '../output/output.js';
import type { TableLayout } from './results-table.js';

export const NO_MODIFIER = -1;

/** What the targets' statement says of itself. */
export interface CteDescription {
  columns: PgColumn[];
  /** The OIDs of the columns' types are those of the database that gets the table. */
  hasLocalOids: boolean;
  /** By column, the quoted name of any collation but the default. */
  collations: readonly (string | undefined)[];
  /** By the CTE's own numbers. Only those that the outer query shares are needed. */
  paramTypes: readonly (PgType | undefined)[];
}

/** The name that stands for a column of the CTE, whose own may be repeated or reserved. */
export function aliasOf(index: number): string {
  return `c${index + 1}`;
}

/** Whether the type is an enum, a composite or an extension's, or an array of those. */
export function hasOwnType({ type }: PgColumn): boolean {
  const scalar = type.kind === 'array' ? type.element : type;
  return !builtinType((scalar.base ?? scalar).oid);
}

/** The name by which the targets' types must agree. */
export function typeNameOf(column: PgColumn): string | null {
  return hasOwnType(column) ? column.type.name : portableType(column);
}

export class EachTable implements TableLayout {
  readonly name = EACH;
  readonly outer: OuterQuery;
  /** The columns that became text, because no column of this database can have their type. Known once the table is defined. */
  readonly columnsAsText: PgColumn[] = [];

  constructor(
    each: EachStatement,
    private readonly cte: CteDescription,
  ) {
    const columns = cte.columns.map(({ name }, index) => `${aliasOf(index)} AS ${quoteIdentifier(name)}`);
    // As in the whole statement, a parameter has the type of its first use.
    const types = new Map(each.cteParams.map((index, at) => [index, cte.paramTypes[at]]));
    const casts = each.outerParams.flatMap((index, at) => {
      const type = types.get(index);
      const name = type && builtinType((type.base ?? type).oid)?.name;
      return name ? [` OR $${at + 1}::pg_catalog.${quoteIdentifier(name)} IS NULL`] : [];
    });
    const list = [...columns, TARGET_COLUMN].join(', ');
    this.outer = outerQueryOf(each, `SELECT ${list} FROM pg_temp.${EACH} WHERE true${casts.join('')}`);
  }

  async define(backend: Backend): Promise<string[]> {
    const { columns, collations } = this.cte;
    const lookups = columns.map((column) => this.typeLookup(column));
    const [types = []] = lookups.some(Boolean)
      ? await command(backend, `SELECT ${lookups.map((sql) => sql ?? 'NULL').join(', ')}`)
      : [];
    return columns.map((column, index) => {
      if (!types[index] && (hasOwnType(column) || column.type.composite)) this.columnsAsText.push(column);
      const type = types[index] ?? `pg_catalog.${quoteIdentifier(portableType(column))}`;
      return `${aliasOf(index)} ${type}${collations[index] ? ` COLLATE ${collations[index]}` : ''}`;
    });
  }

  /** SQL for the type's name with its modifier. Undefined where the portable type says it all. */
  private typeLookup(column: PgColumn): string | undefined {
    const { type, typmod = NO_MODIFIER } = column;
    if (!hasOwnType(column)) {
      const keepsModifier = typmod !== NO_MODIFIER && portableType(column) === type.name;
      return keepsModifier ? `pg_catalog.format_type(${type.oid}, ${typmod})` : undefined;
    }
    if (type.name === null) return undefined;
    const isSame = this.cte.hasLocalOids ? `oid = ${type.oid}` : 'oid IS NULL';
    return `(SELECT pg_catalog.format_type(oid, ${typmod}) FROM (
      SELECT oid, pg_catalog.count(*) OVER () AS namesakes FROM pg_catalog.pg_type
      WHERE typname = ${quoteLiteral(type.name)} AND (typtype = 'c') = ${type.composite === true}
    ) AS types WHERE ${isSame} OR pg_catalog.pg_type_is_visible(oid) OR namesakes = 1 ORDER BY ${isSame} DESC LIMIT 1)`;
  }
}
