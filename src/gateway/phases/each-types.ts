// The types that each database defines for itself. Values travel as text, so a type of the same name may read them differently.
import type { PgColumn } from '../../values/row-encoder.js';
import { portableType } from '../../values/copy-text.js';
import { builtinType, type PgType } from '../../values/types.js';

/** By a type's OID and then by its `definitionSql`, the targets that define it so. Null stands for a dropped type. */
export type TypeDefinitions = Map<number, Map<string | null, string[]>>;

/** A type, or one that it holds, as `definitionSql` lists them. */
type Part = [depth: number, field: unknown, name: string, typtype: string, labels: string[]];

/** Whether no built-in type can stand for this one, as for an enum, a composite, an extension's type, or an array of those. */
export function needsLocalType(type: PgType): boolean {
  if (type.kind === 'array') return type.element.kind === 'array' || needsLocalType(type.element);
  return type.composite === true || !builtinType((type.base ?? type).oid);
}

/** Whether the column may have a collation. Of a database's own types, only the catalog can say. */
export function mayBeText(column: PgColumn): boolean {
  return /^_?(?:text|varchar|bpchar|name)$/.test(portableType(column));
}

export function holdsEnum(type: PgType): boolean {
  return type.kind === 'array' ? holdsEnum(type.element) : type.enumerated === true;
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
        UNION ALL
        SELECT 1, NULL, rngsubtype FROM pg_catalog.pg_range r
        WHERE t.typtype IN ('r', 'm') AND t.oid IN (rngtypid, (pg_catalog.to_jsonb(r) ->> 'rngmultitypid')::pg_catalog.oid)
      ) AS child (place, field, oid))
    SELECT pg_catalog.json_agg(pg_catalog.json_build_array(pg_catalog.cardinality(path), field, t.typname, t.typtype,
      ARRAY(SELECT enumlabel FROM pg_catalog.pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder)) ORDER BY path)
    FROM part JOIN pg_catalog.pg_type t USING (oid))`;
}

export function hasLabelsOrFields(definition: string | null): boolean {
  return partsOf(definition).some(([, , , typtype]) => typtype === 'e' || typtype === 'c');
}

/** Why a value of `theirs` would be read or sorted in another way as one of `own`. A label that only one has is no reason. */
export function conflictBetween(own: string, theirs: string | null): string | undefined {
  const [ownParts, theirParts] = [partsOf(own), partsOf(theirs)];
  const shapeOf = (parts: Part[]): string => JSON.stringify(parts.map((part) => part.slice(0, -1)));
  if (shapeOf(ownParts) !== shapeOf(theirParts)) return 'it has other fields';
  for (const [at, [, , , , ownLabels]] of ownParts.entries()) {
    const ranks = new Map(ownLabels.map((label, rank) => [label, rank]));
    const shared = theirParts[at]![4].filter((label) => ranks.has(label));
    const late = shared.findIndex(
      (label, place) => place > 0 && ranks.get(label)! < ranks.get(shared[place - 1]!)!,
    );
    if (late > 0) return `it sorts "${shared[late - 1]}" before "${shared[late]}"`;
  }
  return undefined;
}

/** The labels that `theirs` has and `own` lacks. The two must have no conflict. */
export function labelsBeyond(own: string, theirs: string | null): string[] {
  const ownParts = partsOf(own);
  return partsOf(theirs).flatMap(([, , , , labels], at) => {
    const known = new Set(ownParts[at]![4]);
    return labels.filter((label) => !known.has(label));
  });
}

function partsOf(definition: string | null): Part[] {
  return JSON.parse(definition ?? '[]') as Part[];
}
