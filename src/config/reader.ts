// Reads raw settings one section at a time. Convict layers the defaults, the file, the variables and the flags,
// and coerces the values; the reader ties each problem to its line, variable or flag.
import { resolve } from 'node:path';
import convict from 'convict';
import { messageOf, SetupError } from '../errors.js';
import { INVALID, type SettingFormat } from './formats.js';
import { nearest } from './nearest.js';
import { isSetting, settingsOf, type SectionSchema, type SettingSchema, type ValuesOf } from './setting.js';

export type KeyPath = readonly (string | number)[];

/** The settings as plain data, before validation. */
export interface RawConfig {
  root: unknown;
  /** Set where `root` holds numbers and booleans as text. Here a boolean is one, and a number is a SpelledNumber. */
  typedRoot?: () => unknown;
  /** The folder against which relative paths are resolved. */
  folder: string;
  /** The file's name and line numbers, if the settings were read from one. */
  file?: { name: string; lineOf(path: KeyPath): number };
}

/** A number as the file spells it, with every digit. */
export class SpelledNumber {
  constructor(readonly text: string) {}
}

export function isMap(value: unknown): value is Record<string, unknown> {
  return Object.prototype.toString.call(value) === '[object Object]';
}

/** Returns the value at `path`. A key without a value counts as absent. */
export function valueAt(root: unknown, path: KeyPath): unknown {
  let value = root;
  for (const key of path) {
    if (typeof value !== 'object' || value === null || !Object.hasOwn(value, key)) return undefined;
    value = (value as Record<string, unknown>)[key];
  }
  return value ?? undefined;
}

interface SectionOverrides {
  /** Validated values that replace the schema's defaults. */
  inherited?: object;
  /** Command-line values by dotted key. */
  flags?: Record<string, unknown>;
}

/** Kubernetes sets PGFAN_HTTP_PORT=tcp://... in every pod near a service named pgfan-http. */
const SERVICE_LINK = /^tcp:\/\/.*:\d+$/;

export class ConfigReader {
  readonly problems: ConfigProblems;
  /** The variable or flag that overrode a dotted key. */
  private readonly overriddenBy = new Map<string, string>();

  constructor(
    readonly source: RawConfig,
    private readonly env: NodeJS.ProcessEnv,
    private readonly validateDsn: ((dsn: string) => void) | undefined,
  ) {
    this.problems = new ConfigProblems(source.file);
  }

  /** Reads the map at `path`. An invalid value is reported and replaced by its default, so that reading can go on. */
  section<S extends SectionSchema>(
    path: KeyPath,
    schema: S,
    { inherited = {}, flags = {} }: SectionOverrides = {},
  ): ValuesOf<S> {
    const config = convict<Record<string, unknown>>(schema, { args: [], env: this.variablesOf(schema) });
    config.load(inherited).load(this.knownScalars(path, schema));
    for (const [key, value] of this.knownFlags(flags, schema)) config.set(key, value);
    // Convict's validate() joins all its findings into one text, and each problem needs its own key and line.
    for (const [key, { format }] of shallowestFirst(settingsOf(schema))) {
      const value: unknown = config.get(key);
      if (value !== null && value !== INVALID) continue;
      const cause = value === null ? 'is missing' : `must be ${format}`;
      this.problems.add(this.originOf([...path, ...key.split('.')]), cause);
      config.reset(key);
    }
    return config.getProperties() as ValuesOf<S>;
  }

  /** Returns the path of each entry of a list. */
  entries(path: KeyPath, example: string): KeyPath[] {
    const list = this.rawValue(path) ?? [];
    if (Array.isArray(list)) return Array.from(list, (_, index) => [...path, index]);
    this.problems.add(path, `must be a list, such as ${example}`);
    return [];
  }

  /** Reads one value that belongs to no section, or that is needed to choose a section's schema. */
  value<T>(path: KeyPath, format: SettingFormat<T>): T | undefined {
    const value = format.parse(this.scalar(path) ?? '');
    if (value === undefined) this.problems.add(path, `must be ${format.expects}`);
    return value;
  }

  /** Reads a list of values. A single value counts as a list of one. */
  values<T>(path: KeyPath, format: SettingFormat<T>, example: string): T[] {
    const paths = typeof this.rawValue(path) === 'string' ? [path] : this.entries(path, example);
    return paths.flatMap((entry) => this.value(entry, format) ?? []);
  }

  /** Reads a map of any shape, keeping its types and expanding its variables. */
  freeForm(path: KeyPath): Record<string, unknown> {
    const map = this.rawValue(path) ?? {};
    if (isMap(map)) return this.source.file ? (this.expandAll(map, path) as typeof map) : map;
    this.problems.add(path, 'must be a map of keys and values');
    return {};
  }

  /** Expands the variables in text that may be SQL, where `$${1,2}$$` is a dollar quote and `${2}` part of a pattern. */
  expandBesideSql(text: string, path: KeyPath): string {
    return text.replace(QUOTE_OR_REFERENCE, (match, quote?: string) => quote ?? this.expand(match, path));
  }

  checkDsn(dsn: string, origin: ConfigOrigin): void {
    try {
      this.validateDsn?.(dsn);
    } catch (error) {
      this.problems.add(origin, messageOf(error));
    }
  }

  rawValue(path: KeyPath): unknown {
    return valueAt(this.source.root, path);
  }

  /**
   * Resolves a path from the settings file against the file's folder, and any other against the working
   * directory.
   */
  absolute(path: KeyPath, value: string): string {
    return typeof this.originOf(path) === 'string' ? resolve(value) : resolve(this.source.folder, value);
  }

  isGiven(path: KeyPath): boolean {
    return this.rawValue(path) !== undefined || this.overriddenBy.has(path.join('.'));
  }

  originOf(path: KeyPath): ConfigOrigin {
    return this.overriddenBy.get(path.join('.')) ?? path;
  }

  /** Returns the known keys as text, since convict mishandles dots in keys and coerces only strings. */
  private knownScalars(path: KeyPath, schema: SectionSchema): Record<string, unknown> {
    const section = this.rawValue(path) ?? {};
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

  private scalar(path: KeyPath): string | undefined {
    const value = this.rawValue(path);
    if (value === undefined) return undefined;
    const text = textOf(value);
    if (text !== undefined) return this.expand(text, path);
    this.problems.add(path, 'must be a single value, not a list or a map');
    return undefined;
  }

  private variablesOf(schema: SectionSchema): NodeJS.ProcessEnv {
    const variables: NodeJS.ProcessEnv = {};
    for (const [key, { env: name }] of settingsOf(schema)) {
      const value = name && this.env[name];
      if (!value || SERVICE_LINK.test(value)) continue;
      variables[name] = value;
      this.overriddenBy.set(key, `variable ${name}: ${key}`);
    }
    return variables;
  }

  private knownFlags(flags: Record<string, unknown>, schema: SectionSchema): [string, string][] {
    const known = settingsOf(schema).flatMap(([key, setting]) => (setting.compound ? [] : [key]));
    return Object.entries(flags).flatMap(([key, value]): [string, string][] => {
      if (value === undefined) return [];
      const origin = `command line: ${key}`;
      if (!known.includes(key)) {
        this.problems.add(origin, unknownKey(key, known));
        return [];
      }
      this.overriddenBy.set(key, origin);
      return [[key, textOf(value) ?? '']];
    });
  }

  private expand(text: string, path: KeyPath): string {
    if (!this.source.file) return text;
    return expandVariables(text, this.env, (cause) => this.problems.add(path, cause));
  }

  private expandAll(value: unknown, path: KeyPath): unknown {
    if (typeof value === 'string') return this.expand(value, path);
    if (Array.isArray(value)) return value.map((item, index) => this.expandAll(item, [...path, index]));
    if (!isMap(value)) return value;
    return Object.fromEntries(
      Object.entries(value).map(([key, item]) => [key, this.expandAll(item, [...path, key])]),
    );
  }
}

/** Problems that have no line are listed in this order. */
function shallowestFirst(settings: [string, SettingSchema][]): [string, SettingSchema][] {
  return settings.toSorted(([a], [b]) => a.split('.').length - b.split('.').length);
}

function textOf(value: unknown): string | undefined {
  return typeof value === 'string' || typeof value === 'number' || typeof value === 'boolean'
    ? String(value)
    : undefined;
}

function unknownKey(key: string, known: string[]): string {
  return `unknown key; the nearest known key is "${nearest(key, known)}"`;
}

const VARIABLE_REFERENCE = /\$\$\{|\$\{(?:([A-Za-z_]\w*)(:uri)?\})?/g;

/** The start of a dollar quote that has an end, or else a whole reference to a variable, which may be escaped. */
const QUOTE_OR_REFERENCE = /(\$(?:[\p{L}_][\p{L}\d_]*)?\$)(?=.*?\1)|\$?\$\{[A-Za-z_]\w*(?::uri)?\}/gsu;

/** Replaces `${NAME}` and `${NAME:uri}` in one pass, so that a variable's value is never expanded again. */
function expandVariables(text: string, env: NodeJS.ProcessEnv, report: (cause: string) => void): string {
  const causes = new Set<string>();
  const expanded = text.replace(VARIABLE_REFERENCE, (match, name?: string, uri?: string) => {
    if (match === '$${') return '${';
    const value = name === undefined ? undefined : env[name];
    if (typeof value === 'string') return uri ? encodeURIComponent(value) : value;
    causes.add(
      name === undefined
        ? 'a ${ must start ${NAME} or ${NAME:uri}; write $${ for those two characters themselves'
        : `the environment variable ${name} is not set`,
    );
    return match;
  });
  if (causes.size > 0) report([...causes].join('; '));
  return expanded;
}

/** Where a value was given: a key in the settings, or the name of a variable, flag or argument. */
export type ConfigOrigin = KeyPath | string;

interface ConfigProblem {
  line: number;
  text: string;
}

const MAX_SHOWN = 50;
const NO_LINE = Number.MAX_SAFE_INTEGER;

/** Collects every problem in the settings, so that one run shows them all. A cause never quotes a value. */
export class ConfigProblems {
  private readonly byOrigin = new Map<string, ConfigProblem>();

  constructor(private readonly file: RawConfig['file']) {}

  get count(): number {
    return this.byOrigin.size;
  }

  /** Records only the first problem at a key and none below it, since the others follow from that one. */
  add(origin: ConfigOrigin, cause: string): void {
    const enclosing =
      typeof origin === 'string' ? [origin] : origin.map((_, index) => origin.slice(0, index + 1));
    if (enclosing.some((outer) => this.byOrigin.has(JSON.stringify(outer)))) return;
    const line = typeof origin === 'string' ? undefined : this.file?.lineOf(origin);
    const text = [this.describe(origin), cause].filter(Boolean).join(': ');
    this.byOrigin.set(JSON.stringify(origin), { line: line ?? NO_LINE, text });
  }

  describe(origin: ConfigOrigin): string {
    if (typeof origin === 'string') return origin;
    const position = this.file && `${this.file.name}:${this.file.lineOf(origin)}`;
    return [position, showPath(origin)].filter(Boolean).join(': ');
  }

  throwIfAny(): void {
    if (this.byOrigin.size > 0) throw setupErrorOf([...this.byOrigin.values()]);
  }
}

export function setupErrorOf(problems: ConfigProblem[]): SetupError {
  const lines = problems.toSorted((a, b) => a.line - b.line).map(({ text }) => text);
  const hidden = lines.splice(MAX_SHOWN).length;
  if (hidden > 0) lines.push(`and ${hidden} more`);
  return new SetupError(lines.join('\n'));
}

/** A key that does not look like one may be a stray DSN, so it is not shown. */
function showPath(path: KeyPath): string {
  const steps = path.map((step) => {
    if (typeof step === 'number') return `[${step}]`;
    return /^[\w.$-]{1,40}$/.test(step) ? `.${step}` : '.(not shown)';
  });
  return steps.join('').replace(/^\./, '');
}
