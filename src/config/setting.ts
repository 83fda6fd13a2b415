import type { Format } from './formats.js';

/** A leaf of a convict schema. */
export interface Setting<T = unknown> {
  doc: string;
  format: string;
  /** As a user would write it. Null: the key is required. */
  default: string | null | undefined;
  env?: string;
  /** Keeps the value out of convict's errors. A slip in indentation can put a DSN under any key. */
  sensitive: true;
  /** A list or free-form map, which convict cannot look into. */
  compound?: true;
  /** Never set: it carries the value's type. */
  type?: T;
}

export interface Schema {
  [key: string]: Setting | Schema;
}

export type ValuesOf<S> = { [K in keyof S]: S[K] extends Setting<infer T> ? T : ValuesOf<S[K]> };

export function setting<T>(format: Format<T>, fallback: string, doc: string): Setting<T> {
  return { doc, format: format.expects, default: fallback, sensitive: true };
}

export function optional<T>(format: Format<T>, doc: string): Setting<T | undefined> {
  return { doc, format: format.expects, default: undefined, sensitive: true };
}

/** Its value is null after a problem was reported. */
export function required<T>(format: Format<T>, doc: string): Setting<T | null> {
  return { doc, format: format.expects, default: null, sensitive: true };
}

export function compound(doc: string): Setting<undefined> {
  return { doc, format: '*', default: undefined, sensitive: true, compound: true };
}

export function isSetting(node: Setting | Schema): node is Setting {
  return 'default' in node;
}

/** Every setting in `schema`, with its dotted key. */
export function settingsOf(schema: Schema, prefix = ''): [string, Setting][] {
  return Object.entries(schema).flatMap(([key, node]): [string, Setting][] =>
    isSetting(node) ? [[prefix + key, node]] : settingsOf(node, `${prefix}${key}.`),
  );
}

/** A copy in which each scalar has its variable: notices.bufferBytes gets PGFAN_NOTICES_BUFFER_BYTES. */
export function withVariables<S extends Schema>(schema: S, prefix = 'PGFAN'): S {
  const entries = Object.entries(schema).map(([key, node]) => {
    const env = `${prefix}_${key.replace(/[A-Z]/g, '_$&').toUpperCase()}`;
    if (!isSetting(node)) return [key, withVariables(node, env)];
    return [key, node.compound ? node : { ...node, env }];
  });
  return Object.fromEntries(entries) as S;
}
