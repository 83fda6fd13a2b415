// The types that each database defines for itself. Values travel as text, so a type of the same name may read them differently.
import type { PgColumn } from '../../values/row-encoder.js';
import { portableType } from '../../values/copy-text.js';
import { builtinType, type PgType } from '../../values/types.js';

/** Whether no built-in type can stand for this one, as for an enum, a composite, an extension's type, or an array of those. */
export function needsLocalType(type: PgType): boolean {
  if (type.kind === 'array') return type.element.kind === 'array' || needsLocalType(type.element);
  return type.composite === true || !builtinType((type.base ?? type).oid);
}

/** Whether the column may have a collation. Of a database's own types, only the catalog can say. */
export function mayBeText(column: PgColumn): boolean {
  return /^_?(?:text|varchar|bpchar|name)$/.test(portableType(column));
}

/** A composite's text has its fields by position alone. */
export function holdsComposite(type: PgType): boolean {
  return type.kind === 'array' ? holdsComposite(type.element) : type.composite === true;
}

/** The name by which the targets' types must agree. */
export function typeNameOf(column: PgColumn): string | null {
  return needsLocalType(column.type) ? column.type.name : portableType(column);
}

/** An expression that is the same text in any two databases where the type has the same fields and labels, at every depth. */
export function definitionSql(oid: number | string): string {
  return `(WITH RECURSIVE part (path, field, oid) AS (
      SELECT ARRAY[0], NULL::pg_catalog.json, ${oid}::pg_catalog.oid
      UNION ALL
      SELECT path || child.place, child.field, child.oid FROM part JOIN pg_catalog.pg_type t USING (oid), LATERAL (
        SELECT 0, NULL, COALESCE(NULLIF(t.typbasetype, 0), t.typelem)
        UNION ALL
        SELECT attnum, pg_catalog.json_build_array(attname, atttypmod), atttypid FROM pg_catalog.pg_attribute
        WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped
      ) AS child (place, field, oid))
    SELECT pg_catalog.json_agg(pg_catalog.json_build_array(pg_catalog.cardinality(path), field, t.typname, t.typtype,
      ARRAY(SELECT enumlabel FROM pg_catalog.pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder)) ORDER BY path)
    FROM part JOIN pg_catalog.pg_type t USING (oid))`;
}
