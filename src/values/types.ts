import { BUILTIN_TYPES } from './builtin-types.js';

/** How a type's text becomes JSON. A `vector` is int2vector or oidvector: elements between spaces. */
type TypeShape =
  | { readonly kind: ScalarKind }
  | { readonly kind: 'array'; readonly element: PgType; readonly delimiter: string }
  | { readonly kind: 'vector'; readonly element: PgType };

type ScalarKind = 'text' | 'bool' | 'number' | 'bigNumber' | 'timestamp' | 'json' | 'hstore';

/** A domain has its own OID and name, and the shape of its `base`: the first type below it that is no domain. */
export type PgType = TypeShape & {
  readonly oid: number;
  readonly name: string | null;
  readonly base?: PgType;
  readonly composite?: true;
  readonly enumerated?: true;
};

// The date, time and oid types are absent because to_json leaves their text as it is.
const SCALAR_KINDS: Record<string, ScalarKind> = {
  bool: 'bool',
  int2: 'number',
  int4: 'number',
  float4: 'number',
  float8: 'number',
  int8: 'bigNumber',
  numeric: 'bigNumber',
  timestamp: 'timestamp',
  timestamptz: 'timestamp',
  json: 'json',
  jsonb: 'json',
};

const INT2_OID = 21;
const TEXT_OID = 25;
const OID_OID = 26;

/** The depth limit ends a cycle of types, which only a broken catalog can have. */
const MAX_TYPE_DEPTH = 64;

const builtins = new Map<number, PgType>();

for (const [name, oid, arrayOid] of BUILTIN_TYPES) {
  const type: PgType = { ...builtinShape(name), oid, name, ...(name === 'record' && { composite: true }) };
  builtins.set(oid, type);
  if (arrayOid === undefined) continue;
  const delimiter = name === 'box' ? ';' : ',';
  builtins.set(arrayOid, { kind: 'array', element: type, delimiter, oid: arrayOid, name: `_${name}` });
}

function builtinShape(name: string): TypeShape {
  if (name === 'int2vector') return { kind: 'vector', element: builtins.get(INT2_OID)! };
  if (name === 'oidvector') return { kind: 'vector', element: builtins.get(OID_OID)! };
  // An anyarray, as in pg_stats, is read as text[], since the protocol does not give the type of its elements.
  if (name === 'anyarray') return { kind: 'array', element: builtins.get(TEXT_OID)!, delimiter: ',' };
  return { kind: SCALAR_KINDS[name] ?? 'text' };
}

export function builtinType(oid: number): PgType | undefined {
  return builtins.get(oid);
}

export function unknownType(oid: number): PgType {
  return { kind: 'text', oid, name: null };
}

/**
 * Looks up the types in $1, an oid[]. Even the operators are qualified, since the query runs under the caller's
 * search_path.
 */
export const TYPE_LOOKUP_SQL = `with recursive wanted (oid) as (
  select pg_catalog.unnest($1::pg_catalog.oid[])
  union
  select part.oid
  from wanted
  join pg_catalog.pg_type t on t.oid operator(pg_catalog.=) wanted.oid
  cross join lateral (values (t.typbasetype), (t.typelem)) part (oid)
)
select t.oid, t.typname, t.typbasetype, t.typelem, t.typdelim, t.typoutput
from pg_catalog.pg_type t
where t.oid operator(pg_catalog.=) any (array(select oid from wanted))`;

/** Builds the types from the rows of TYPE_LOOKUP_SQL. A type that no longer exists is absent. */
export function typesFromLookup(rows: (string | null)[][]): Map<number, PgType> {
  const rowsByOid = new Map(rows.map((row) => [Number(row[0]), row]));

  function resolve(oid: number, depth: number): PgType {
    const builtin = builtins.get(oid);
    if (builtin) return builtin;
    const row = rowsByOid.get(oid);
    if (!row || depth > MAX_TYPE_DEPTH) return unknownType(oid);

    const [, name = null, baseOid, elementOid, delimiter, output] = row;
    const base = Number(baseOid) > 0 ? resolve(Number(baseOid), depth + 1) : undefined;
    if (base) return { base, ...base, oid, name };
    // The output function decides what the text looks like. Its schema shows if it is off the search_path.
    const outputName = output?.slice(output.lastIndexOf('.') + 1);
    if (outputName === 'array_out') {
      const element = resolve(Number(elementOid), depth + 1);
      return { kind: 'array', element, delimiter: delimiter || ',', oid, name };
    }
    if (outputName === 'record_out') return { kind: 'text', oid, name, composite: true };
    if (outputName === 'enum_out') return { kind: 'text', oid, name, enumerated: true };
    return { kind: outputName === 'hstore_out' ? 'hstore' : 'text', oid, name };
  }

  return new Map([...rowsByOid.keys()].map((oid) => [oid, resolve(oid, 0)]));
}
