// What the columns of a group's targets have in common.
import type { PgColumn } from '../../values/row-encoder.js';
import { builtinType, type PgType } from '../../values/types.js';

/** No type modifier, or no fixed size. */
const NONE = -1;

const MONEY_OID = 790;

/** Types are compared by name, since a database's own types have other OIDs in each database. */
export function shapeOf(columns: PgColumn[]): string {
  return columns.map(({ name, type }) => `${name} ${labelOf(type)}`).join(', ');
}

function labelOf(type: PgType): string {
  const base = type.kind === 'array' ? type.element.base : undefined;
  return `${type.name ?? type.oid}${base ? ` of ${labelOf(base)}` : ''}`;
}

/** As in a UNION, a modifier holds only where both have it. The types are those of `first`. */
export function mergeColumns(first: PgColumn[], other: PgColumn[]): PgColumn[] {
  return first.map((column, index) => ({
    ...column,
    typmod: column.typmod === other[index]!.typmod ? column.typmod : NONE,
    size: column.size === other[index]!.size ? column.size : NONE,
  }));
}

export function withoutModifiers(columns: PgColumn[]): PgColumn[] {
  return columns.map((column) => ({ ...column, typmod: NONE }));
}

export function hasModifier({ typmod = NONE }: PgColumn): boolean {
  return typmod !== NONE;
}

export function hasOwnType({ type }: PgColumn): boolean {
  return !builtinType(type.oid);
}

export function holdsMoney({ type }: { type: PgType }): boolean {
  return type.kind === 'array' ? holdsMoney({ type: type.element }) : (type.base ?? type).oid === MONEY_OID;
}

/** Whether what a client was told is true of these columns. */
export function fitsDescription(described: PgColumn[] | undefined, columns: PgColumn[]): boolean {
  if (!described || shapeOf(described) !== shapeOf(columns)) return false;
  return described.every((column, index) => !hasModifier(column) || column.typmod === columns[index]!.typmod);
}
