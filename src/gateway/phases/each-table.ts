// The table behind pgfan_each. Unlike `results`, it shows the outer query the columns as the CTE has them.
import type { Backend } from '../../connection/backend.js';
import { command } from '../../connection/command.js';
import { SqlError, SqlState } from '../../errors.js';
import { EACH, outerQueryOf, type EachStatement, type OuterQuery } from '../../sql/each-statement.js';
import { quoteIdentifier, quoteLiteral } from '../../sql/quote.js';
import { portableType } from '../../values/copy-text.js';
import type { PgColumn } from '../../values/row-encoder.js';
import { builtinType, type PgType } from '../../values/types.js';
import { listMissingRows, type MissingRows } from '../output/missing-rows.js';
import { TARGET_COLUMN } from '../output/output.js';
import { arrayRowsSql, loadArrays, type ArrayColumn } from './each-arrays.js';
import { collationFor } from './each-locale.js';
import {
  conflictBetween,
  definitionSql,
  labelsBeyond,
  mayBeText,
  needsLocalType,
  type TypeDefinitions,
} from './each-types.js';
import type { TableLayout } from './results-table.js';

export const NO_MODIFIER = -1;

const INVALID_TEXT_REPRESENTATION = '22P02';

/** Whether a function casts text to the type `found`. */
const HAS_CAST_FUNCTION = `EXISTS (SELECT FROM pg_catalog.pg_cast
  WHERE castsource = 'pg_catalog.text'::pg_catalog.regtype AND casttarget = found.oid AND castmethod = 'f')`;

/** What the targets' statement says of itself. */
export interface CteDescription {
  columns: PgColumn[];
  /** The OIDs of the types are those of the database that gets the table. */
  hasLocalOids: boolean;
  /** By column, the quoted name of any collation but the default. */
  collations: readonly (string | undefined)[];
  /** By the CTE's own numbers. Only those that the outer query shares are needed. */
  paramTypes: readonly (PgType | undefined)[];
  /** The definitions with which the table's types must agree. */
  definitions?: TypeDefinitions;
  /** The locale that text in the default collation must have. */
  locale?: string | undefined;
}

interface LocalType {
  name: string;
  isText: boolean;
  hasCastFunction: boolean;
  /** Null unless it is to be compared. */
  definition: string | null;
}

interface TableColumn {
  alias: string;
  column: PgColumn;
  /** What an error calls it. */
  subject: string;
  /** Empty, or a COLLATE clause. */
  collate: string;
  /** It holds no values, and only lends its type to a parameter. */
  isEmpty?: true;
}

interface TypedColumn extends TableColumn {
  typeName: string;
  hasCastFunction: boolean | undefined;
}

/** The name that stands for a column of the CTE, whose own may be repeated or reserved. */
export function aliasOf(index: number): string {
  return `c${index + 1}`;
}

export class EachTable implements TableLayout {
  readonly name = EACH;
  /** It changes if the rows are loaded as arrays. */
  outer: OuterQuery;
  private readonly outerOver: (table: string) => OuterQuery;
  private readonly columns: TableColumn[];
  /** The targets with labels that the table's types lack, which matters only if a row has one. */
  private extraLabels: MissingRows[] = [];

  constructor(
    each: EachStatement,
    private readonly cte: CteDescription,
  ) {
    this.columns = cte.columns.map((column, index) => ({
      alias: aliasOf(index),
      column,
      subject: `the column "${column.name}"`,
      collate: cte.collations[index] ? `COLLATE ${cte.collations[index]}` : '',
    }));
    const list = this.columns.map(({ alias, column }) => `${alias} AS ${quoteIdentifier(column.name)}`);
    // As in the whole statement, a parameter has the type of its first use.
    const types = new Map(each.cteParams.map((index, at) => [index, cte.paramTypes[at]]));
    const uses = each.outerParams.flatMap((index, at) => {
      const type = types.get(index);
      return type ? [` OR ${this.typedUse(`$${at + 1}`, type.base ?? type, index)} IS NULL`] : [];
    });
    this.outerOver = (table) =>
      outerQueryOf(
        each,
        `SELECT ${[...list, TARGET_COLUMN].join(', ')} FROM ${table} WHERE true${uses.join('')}`,
      );
    this.outer = this.outerOver(`pg_temp.${EACH}`);
  }

  async define(backend: Backend): Promise<string[]> {
    return (await this.typeColumns(backend)).map(
      ({ alias, typeName, collate, isEmpty }) =>
        `${alias} ${typeName} ${isEmpty ? 'GENERATED ALWAYS AS (NULL) STORED' : collate}`,
    );
  }

  async loadOnStandby(backend: Backend, lines: AsyncIterable<Buffer> | undefined): Promise<void> {
    const columns: ArrayColumn[] = [
      { alias: TARGET_COLUMN, typeName: 'pg_catalog.text', collate: '', needsReprint: false },
      ...(await this.typeColumns(backend)).map((typed) => ({
        ...typed,
        needsReprint: needsLocalType(typed.column.type) || portableType(typed.column).endsWith('interval'),
      })),
    ];
    if (lines) await loadArrays(backend, columns, lines);
    this.outer = this.outerOver(`(${arrayRowsSql(columns)}) AS loaded`);
  }

  explain(error: SqlError): SqlError {
    if (error.code !== INVALID_TEXT_REPRESENTATION || this.extraLabels.length === 0) return error;
    return new SqlError(
      SqlState.datatypeMismatch,
      `${error.message}, since this database lacks labels of ${listMissingRows(this.extraLabels)}`,
      {
        hint: `Run the outer query on a target that has every label, or cast the column to text inside ${EACH}.`,
      },
    );
  }

  /** Rejects with a SqlError if this database cannot read a column's values as the targets meant them. */
  private async typeColumns(backend: Backend): Promise<TypedColumn[]> {
    const { locale } = this.cte;
    const localTypes = await this.findLocalTypes(backend);
    const typed = this.columns.map((each, index) => {
      const { column, subject } = each;
      const local = localTypes.get(index);
      if (!local && needsLocalType(column.type))
        throw unusableType(subject, column.type, 'which this database lacks');
      if (local?.definition) this.compareDefinitions(each, local.definition);
      const typeName = local?.name ?? `pg_catalog.${quoteIdentifier(portableType(column))}`;
      return {
        ...each,
        typeName,
        hasCastFunction: local?.hasCastFunction,
        hasDefaultCollation: !each.collate && (local?.isText ?? mayBeText(column)),
      };
    });
    const needsLocale = locale !== undefined && typed.some((each) => each.hasDefaultCollation);
    const collation = needsLocale ? await collationFor(backend, locale) : undefined;
    // The default is spelled out, since the type `name` would otherwise get "C".
    const collate = `COLLATE ${collation ?? 'pg_catalog."default"'}`;
    return typed.map((each) => (each.hasDefaultCollation ? { ...each, collate } : each));
  }

  private compareDefinitions({ column: { type }, subject }: TableColumn, own: string): void {
    const faultsBy = (causeOf: (theirs: string | null) => string | undefined): MissingRows[] =>
      [...this.cte.definitions!.get(type.oid)!].flatMap(([theirs, targets]) => {
        const cause = causeOf(theirs);
        return cause ? targets.map((target) => ({ target, cause })) : [];
      });
    const conflicts = faultsBy((theirs) => conflictBetween(own, theirs));
    if (conflicts.length > 0) {
      throw new SqlError(
        SqlState.datatypeMismatch,
        `${subject} has the type "${type.name}", whose labels or fields differ between this database and ${listMissingRows(conflicts)}`,
        { hint: `Inside ${EACH}, cast an enum to text, and select a composite's fields one by one.` },
      );
    }
    const extra = faultsBy((theirs) =>
      labelsBeyond(own, theirs)
        .map((label) => `"${label}"`)
        .join(', '),
    );
    this.extraLabels = this.extraLabels.concat(extra);
  }

  /** By column, for those that have a modifier or a type of the database's own. */
  private async findLocalTypes(backend: Backend): Promise<Map<number, LocalType>> {
    const lookups = this.columns.flatMap(({ column }, index) => {
      const oid = this.typeLookup(column);
      if (!oid) return [];
      const definition = this.cte.definitions?.has(column.type.oid) ? definitionSql('found.oid') : 'NULL';
      return `SELECT ${index}, ${typeNameSql(column.typmod ?? NO_MODIFIER)}, typcollation <> 0, ${HAS_CAST_FUNCTION}, ${definition}
        FROM pg_catalog.pg_type AS found WHERE oid = (${oid})`;
    });
    const rows = lookups.length > 0 ? await command(backend, lookups.join('; ')) : [];
    return new Map(
      rows.map(([index, name, isText, hasCastFunction, definition = null]) => [
        Number(index),
        { name: name!, isText: isText === 't', hasCastFunction: hasCastFunction === 't', definition },
      ]),
    );
  }

  /** The name of a database's own type is not known yet, so the parameter takes it from a column, which COPY leaves out. */
  private typedUse(param: string, type: PgType, index: number): string {
    const builtin = builtinType(type.oid);
    if (builtin) return `${param}::pg_catalog.${quoteIdentifier(builtin.name!)}`;
    const alias = aliasOf(this.columns.length);
    this.columns.push({
      alias,
      column: { name: alias, type, binary: false },
      subject: `the parameter $${index + 1}`,
      collate: '',
      isEmpty: true,
    });
    return `COALESCE(${param}, ${alias})`;
  }

  /** A query for the OID of the column's type in this database. Undefined where the portable type says it all. */
  private typeLookup(column: PgColumn): string | undefined {
    const { type, typmod = NO_MODIFIER } = column;
    if (!needsLocalType(type))
      return typmod !== NO_MODIFIER && portableType(column) === type.name ? `SELECT ${type.oid}` : undefined;
    if (type.name === null || builtinType(type.oid)) return undefined;
    const isSame = this.cte.hasLocalOids ? `oid = ${type.oid}` : 'oid IS NULL';
    return `SELECT oid FROM (
      SELECT oid, pg_catalog.count(*) OVER () AS namesakes FROM pg_catalog.pg_type
      WHERE typname = ${quoteLiteral(type.name)} AND (typtype = 'c') = ${type.composite === true}
    ) AS types WHERE ${isSame} OR pg_catalog.pg_type_is_visible(oid) OR namesakes = 1 ORDER BY ${isSame} DESC LIMIT 1`;
  }
}

/** The name of a row of pg_type, with its schema, since the outer query may have another search_path. */
function typeNameSql(typmod: number): string {
  const schema = 'typnamespace::pg_catalog.regnamespace::pg_catalog.text';
  return `CASE WHEN pg_catalog.pg_type_is_visible(oid) AND ${schema} <> 'pg_catalog' THEN ${schema} || '.' ELSE '' END
    || pg_catalog.format_type(oid, ${typmod})`;
}

/** As text, such a value would compare and sort in another way. */
function unusableType(subject: string, type: PgType, cause: string): SqlError {
  const isRecord = builtinType(type.oid) !== undefined;
  const problem = isRecord ? 'holds anonymous records' : `has the type "${type.name ?? type.oid}", ${cause}`;
  const remedy = isRecord ? 'select their fields one by one' : 'run the outer query on one of the targets';
  return new SqlError(SqlState.datatypeMismatch, `${subject} ${problem}`, {
    hint: `Cast it to text inside ${EACH}, or ${remedy}.`,
  });
}
