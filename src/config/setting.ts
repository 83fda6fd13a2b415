import type { SettingFormat } from './formats.js';

/** A leaf of a convict schema. */
export interface SettingSchema<T = unknown> {
  doc: string;
  format: string;
  /** The default as a user would write it. Null means that the key is required. */
  default: string | null | undefined;
  env?: string;
  /** Marks a list or a free-form map, which convict cannot validate. */
  compound?: true;
  /** This field is never set. It only carries the value's type. */
  type?: T;
}

export interface SectionSchema {
  [key: string]: SettingSchema | SectionSchema;
}

export type ValuesOf<S> = { [K in keyof S]: S[K] extends SettingSchema<infer T> ? T : ValuesOf<S[K]> };

export function setting<T>(format: SettingFormat<T>, fallback: string, doc: string): SettingSchema<T> {
  return { doc, format: format.expects, default: fallback };
}

export function optional<T>(format: SettingFormat<T>, doc: string): SettingSchema<T | undefined> {
  return { doc, format: format.expects, default: undefined };
}

/** A required setting reads as null once it has been reported as missing or invalid. */
export function required<T>(format: SettingFormat<T>, doc: string): SettingSchema<T | null> {
  return { doc, format: format.expects, default: null };
}

export function compound(doc: string): SettingSchema<undefined> {
  return { doc, format: '*', default: undefined, compound: true };
}

export function isSetting(node: SettingSchema | SectionSchema): node is SettingSchema {
  return 'default' in node;
}

/** Every setting in `schema`, with its dotted key. */
export function settingsOf(schema: SectionSchema, prefix = ''): [string, SettingSchema][] {
  return Object.entries(schema).flatMap(([key, node]): [string, SettingSchema][] =>
    isSetting(node) ? [[prefix + key, node]] : settingsOf(node, `${prefix}${key}.`),
  );
}

/** Copies `schema` and names each scalar's variable: notices.bufferBytes gets PGFAN_NOTICES_BUFFER_BYTES. */
export function withVariables<S extends SectionSchema>(schema: S, prefix = 'PGFAN'): S {
  const entries = Object.entries(schema).map(([key, node]) => {
    const env = `${prefix}_${key.replace(/[A-Z]/g, '_$&').toUpperCase()}`;
    if (!isSetting(node)) return [key, withVariables(node, env)];
    return [key, node.compound ? node : { ...node, env }];
  });
  return Object.fromEntries(entries) as S;
}
