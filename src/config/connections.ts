import * as formats from './formats.js';
import type { ConfigOrigin, ConfigProblems, ConfigReader, KeyPath } from './reader.js';
import { connectionSchema } from './schema.js';
import type { Config, ConnectionConfig } from './types.js';

const EXAMPLE_DSN = 'postgres://user@localhost/app';
const EXAMPLE_LIST = `[{ name: main, dsn: "${EXAMPLE_DSN}" }]`;

/** Matches NAME=DSN. The DSN must start like one, or `host=db user=app` would pass for a connection named host. */
const NAMED_DSN = /^([^=]*)=\s*((?:(?:jdbc:)?(?:postgres(?:ql)?|postgis|pgsql)(?:\+\w+)?:\/\/|\w+\s*=).*)$/s;

/** Reads the `connections` list, followed by the NAME=DSN arguments. */
export function readConnections(
  reader: ConfigReader,
  defaults: Config['defaults'],
  args: string[],
): ConnectionConfig[] {
  const entries = reader.entries(['connections'], EXAMPLE_LIST);
  if (entries.length + args.length === 0) {
    reader.problems.add(
      ['connections'],
      `there are none; give one as an argument, main=${EXAMPLE_DSN}, or in a settings file, connections: ${EXAMPLE_LIST}`,
    );
  }
  const names = new TargetNamespace(reader.problems);
  const connections = [
    ...entries.map((path) => readEntry(reader, defaults, names, path)),
    ...args.map((arg, index) =>
      readArgument(reader, defaults, names, arg, `connection argument ${index + 1}`),
    ),
  ];
  names.reportClashes();
  return connections.filter((connection) => connection !== undefined);
}

function readEntry(
  reader: ConfigReader,
  defaults: Config['defaults'],
  names: TargetNamespace,
  path: KeyPath,
): ConnectionConfig | undefined {
  const { name, dsn, notices, pool, pooler, discover } = reader.section(path, connectionSchema, {
    inherited: defaults,
  });
  const groups = readGroups(reader, names, [...path, 'groups']);
  if (name !== null) names.addConnection(name, [...path, 'name']);
  if (dsn !== null) reader.checkDsn(dsn, [...path, 'dsn']);
  const { kind, sql, everyMs } = discover;
  const searchPath = readSearchPath(reader, kind, [...path, 'discover', 'searchPath']);
  if (sql === undefined && reader.isGiven([...path, 'discover']))
    reader.problems.add([...path, 'discover', 'sql'], 'is missing');
  if (name === null || dsn === null) return undefined;
  return {
    name,
    dsn,
    groups,
    notices,
    pool,
    pooler,
    ...(sql !== undefined && { discover: { sql, everyMs, ...(kind === 'schemas' && { kind, searchPath }) } }),
  };
}

function readSearchPath(reader: ConfigReader, kind: string, path: KeyPath): string[] {
  const given = reader.rawValue(path);
  if (given !== undefined && kind !== 'schemas') reader.problems.add(path, 'needs "kind: schemas"');
  // One text with commas is how Postgres writes a path, and would be taken for one schema's name.
  if (typeof given === 'string' && given.includes(','))
    reader.problems.add(path, 'must be a list, such as [shared, public]');
  return reader.values(path, formats.schemaName, '[public]');
}

function readGroups(reader: ConfigReader, names: TargetNamespace, path: KeyPath): string[] {
  const isOneName = typeof reader.rawValue(path) === 'string';
  const groups = new Set<string>();
  for (const entry of isOneName ? [path] : reader.entries(path, '[shards, eu]')) {
    const group = reader.value(entry, formats.name);
    if (group === undefined) continue;
    groups.add(group);
    names.addGroup(group, entry);
  }
  return [...groups];
}

function readArgument(
  reader: ConfigReader,
  defaults: Config['defaults'],
  names: TargetNamespace,
  arg: string,
  origin: string,
): ConnectionConfig | undefined {
  const [, label = '', dsn] = NAMED_DSN.exec(arg) ?? [];
  const name = formats.name.parse(label);
  if (dsn === undefined) {
    reader.problems.add(
      origin,
      `must be NAME=DSN, such as main=${EXAMPLE_DSN} or "main=host=localhost dbname=app"`,
    );
    return undefined;
  }
  if (name === undefined) {
    reader.problems.add(origin, `must be NAME=DSN, where NAME is ${formats.name.expects}`);
    return undefined;
  }
  names.addConnection(name, origin);
  reader.checkDsn(dsn, origin);
  return { name, dsn, groups: [], pooler: 'none', ...structuredClone(defaults) };
}

/** Connections and groups share one namespace, since a request's `targets` takes either. */
class TargetNamespace {
  private readonly connections = new Map<string, ConfigOrigin>();
  private readonly groups = new Map<string, ConfigOrigin>();

  constructor(private readonly problems: ConfigProblems) {}

  addConnection(name: string, origin: ConfigOrigin): void {
    const first = this.connections.get(name);
    if (first) this.reportTaken(name, origin, first);
    else this.connections.set(name, origin);
  }

  addGroup(name: string, origin: ConfigOrigin): void {
    if (!this.groups.has(name)) this.groups.set(name, origin);
  }

  reportClashes(): void {
    for (const [name, origin] of this.groups) {
      const connection = this.connections.get(name);
      if (connection) this.reportTaken(name, origin, connection);
    }
  }

  private reportTaken(name: string, origin: ConfigOrigin, owner: ConfigOrigin): void {
    this.problems.add(
      origin,
      `"${name}" is already the name of a connection (${this.problems.describe(owner)})`,
    );
  }
}
