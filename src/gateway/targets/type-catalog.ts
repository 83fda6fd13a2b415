import type { Backend } from '../../connection/backend.js';
import { command } from '../../connection/command.js';
import {
  builtinType,
  TYPE_LOOKUP_SQL,
  typesFromLookup,
  unknownType,
  type PgType,
} from '../../values/types.js';

/** Another client may rename a type, and nothing tells pgfan. */
const KEEP_MS = 60_000;
const MAX_TYPES = 5000;

/** The types of one database's own making, looked up when first seen. */
export class TypeCatalog {
  private types: Map<number, PgType> | undefined;
  private expiresAt = 0;

  known(oid: number): PgType | undefined {
    return builtinType(oid) ?? (performance.now() < this.expiresAt ? this.types?.get(oid) : undefined);
  }

  forget(): void {
    this.types = undefined;
  }

  /** Gives a type for every oid, asking `backend` about those not yet known. Rejects if that query fails. */
  async resolve(backend: Backend, oids: Iterable<number>): Promise<Map<number, PgType>> {
    const resolved = new Map<number, PgType>();
    const missing: number[] = [];
    for (const oid of new Set(oids)) {
      const type = this.known(oid);
      resolved.set(oid, type ?? unknownType(oid));
      if (!type) missing.push(oid);
    }
    if (missing.length === 0) return resolved;

    const found = typesFromLookup(await command(backend, TYPE_LOOKUP_SQL, [`{${missing.join(',')}}`]));
    if (!this.types || this.types.size > MAX_TYPES || performance.now() >= this.expiresAt) {
      this.types = new Map();
      this.expiresAt = performance.now() + KEEP_MS;
    }
    for (const [oid, type] of found) {
      this.types.set(oid, type);
      resolved.set(oid, type);
    }
    return resolved;
  }
}
