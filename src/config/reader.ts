// Hands convict one section at a time, and ties what it refuses to a line, a variable or a flag.
import { resolve } from 'node:path';
import convict from 'convict';
import { messageOf } from '../errors.js';
import { expandVariables } from './expand.js';
import type { Format } from './formats.js';
import { nearest } from './nearest.js';
import { Problems, type Place } from './problems.js';
import { isSetting, settingsOf, type Schema, type ValuesOf } from './setting.js';
import { isMap, valueAt, type Path, type Source } from './source.js';

interface Layers {
  /** Checked values that stand in for the schema's defaults. */
  inherited?: object;
  /** By dotted key. */
  flags?: Record<string, unknown>;
}

/** Kubernetes sets PGFAN_HTTP_PORT=tcp://... in every pod near a service named pgfan-http. */
const SERVICE_LINK = /^tcp:\/\/.*:\d+$/;

export class Reader {
  readonly problems: Problems;
  /** The variable or flag that overrode a dotted key. */
  private readonly overriders = new Map<string, string>();

  constructor(
    readonly source: Source,
    private readonly env: NodeJS.ProcessEnv,
  ) {
    this.problems = new Problems(source.file);
  }

  /** A value that is refused is reported and replaced by its default, so that checking can go on. */
  section<S extends Schema>(path: Path, schema: S, { inherited = {}, flags = {} }: Layers = {}): ValuesOf<S> {
    const config = convict<Record<string, unknown>>(schema, { args: [], env: this.variablesOf(schema) });
    config.load(inherited).load(this.knownScalars(path, schema));
    for (const [key, value] of this.knownFlags(flags, schema)) config.set(key, value);
    try {
      config.validate({ allowed: 'strict' });
    } catch (error) {
      for (const [, key = '', cause = ''] of messageOf(error).matchAll(/^(.+?): (.+)$/gm)) {
        this.problems.add(this.placeOf([...path, ...key.split('.')]), cause);
        config.reset(key);
      }
    }
    return config.getProperties() as ValuesOf<S>;
  }

  /** The path of each entry of a list. */
  entries(path: Path, example: string): Path[] {
    const list = this.peek(path) ?? [];
    if (Array.isArray(list)) return Array.from(list, (_, index) => [...path, index]);
    this.problems.add(path, `must be a list, such as ${example}`);
    return [];
  }

  /** One value that no section holds, or that is needed to choose a section's schema. */
  value<T>(path: Path, format: Format<T>): T | undefined {
    const value = format.parse(this.scalar(path) ?? '');
    if (value === undefined) this.problems.add(path, `must be ${format.expects}`);
    return value;
  }

  /** A list of values. One alone may stand for a list of one. */
  values<T>(path: Path, format: Format<T>, example: string): T[] {
    const paths = typeof this.peek(path) === 'string' ? [path] : this.entries(path, example);
    return paths.flatMap((entry) => this.value(entry, format) ?? []);
  }

  /** A map of any shape, with its types kept and its variables expanded. */
  freeForm(path: Path): Record<string, unknown> {
    const map = this.peek(path) ?? {};
    if (isMap(map)) return this.source.file ? (this.expandAll(map, path) as typeof map) : map;
    this.problems.add(path, 'must be a map of keys and values');
    return {};
  }

  peek(path: Path): unknown {
    return valueAt(this.source.root, path);
  }

  /** A file's paths start at its folder; a variable's or a flag's at the working directory. */
  absolute(path: Path, value: string): string {
    return typeof this.placeOf(path) === 'string' ? resolve(value) : resolve(this.source.folder, value);
  }

  isGiven(path: Path): boolean {
    return this.peek(path) !== undefined || this.overriders.has(path.join('.'));
  }

  placeOf(path: Path): Place {
    return this.overriders.get(path.join('.')) ?? path;
  }

  /** Convict sees only known keys, and only text: it trips over dots in keys, and coerces nothing else. */
  private knownScalars(path: Path, schema: Schema): Record<string, unknown> {
    const section = this.peek(path) ?? {};
    const known = Object.keys(schema);
    if (!isMap(section)) {
      this.problems.add(path, `must be a map, with keys among: ${known.join(', ')}`);
      return {};
    }
    const scalars: Record<string, unknown> = {};
    for (const key of Object.keys(section)) {
      const at = [...path, key];
      const node = known.includes(key) ? schema[key] : undefined;
      if (!node) {
        this.problems.add(at, unknownKey(key, known));
      } else if (!isSetting(node)) {
        scalars[key] = this.knownScalars(at, node);
      } else if (!node.compound) {
        const text = this.scalar(at);
        if (text !== undefined) scalars[key] = text;
      }
    }
    return scalars;
  }

  private scalar(path: Path): string | undefined {
    const value = this.peek(path);
    if (value === undefined) return undefined;
    const text = textOf(value);
    if (text !== undefined) return this.expand(text, path);
    this.problems.add(path, 'must be a single value, not a list or a map');
    return undefined;
  }

  private variablesOf(schema: Schema): NodeJS.ProcessEnv {
    const variables: NodeJS.ProcessEnv = {};
    for (const [key, { env: name }] of settingsOf(schema)) {
      const value = name && this.env[name];
      if (!value || SERVICE_LINK.test(value)) continue;
      variables[name] = value;
      this.overriders.set(key, `variable ${name}: ${key}`);
    }
    return variables;
  }

  private knownFlags(flags: Record<string, unknown>, schema: Schema): [string, string][] {
    const known = settingsOf(schema).flatMap(([key, setting]) => (setting.compound ? [] : [key]));
    return Object.entries(flags).flatMap(([key, value]): [string, string][] => {
      if (value === undefined) return [];
      const place = `command line: ${key}`;
      if (!known.includes(key)) {
        this.problems.add(place, unknownKey(key, known));
        return [];
      }
      this.overriders.set(key, place);
      return [[key, textOf(value) ?? '']];
    });
  }

  private expand(text: string, path: Path): string {
    if (!this.source.file) return text;
    return expandVariables(text, this.env, (cause) => this.problems.add(path, cause));
  }

  private expandAll(value: unknown, path: Path): unknown {
    if (typeof value === 'string') return this.expand(value, path);
    if (Array.isArray(value)) return value.map((item, index) => this.expandAll(item, [...path, index]));
    if (!isMap(value)) return value;
    return Object.fromEntries(
      Object.entries(value).map(([key, item]) => [key, this.expandAll(item, [...path, key])]),
    );
  }
}

function textOf(value: unknown): string | undefined {
  return typeof value === 'string' || typeof value === 'number' || typeof value === 'boolean'
    ? String(value)
    : undefined;
}

function unknownKey(key: string, known: string[]): string {
  return `unknown key; the nearest known key is "${nearest(key, known)}"`;
}
