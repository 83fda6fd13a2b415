export type Path = readonly (string | number)[];

/** Settings as plain data, before any check. */
export interface Source {
  root: unknown;
  /** Where relative paths start. */
  folder: string;
  /** Absent for settings that were not read from a file. */
  file?: { name: string; lineOf(path: Path): number };
}

export function isMap(value: unknown): value is Record<string, unknown> {
  return Object.prototype.toString.call(value) === '[object Object]';
}

/** A key with nothing after it counts as absent. */
export function valueAt(root: unknown, path: Path): unknown {
  let value = root;
  for (const key of path) {
    if (typeof value !== 'object' || value === null || !Object.hasOwn(value, key)) return undefined;
    value = (value as Record<string, unknown>)[key];
  }
  return value ?? undefined;
}
