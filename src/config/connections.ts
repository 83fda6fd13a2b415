import * as formats from './formats.js';
import type { Place, Problems } from './problems.js';
import type { Reader } from './reader.js';
import { connectionSchema } from './schema.js';
import type { Path } from './source.js';
import type { Config, ConnectionConfig } from './types.js';

export type DsnCheck = (dsn: string, place: Place) => void;

interface Context {
  reader: Reader;
  defaults: Config['defaults'];
  checkDsn: DsnCheck;
}

const EXAMPLE_DSN = 'postgres://user@localhost/app';
const EXAMPLE_LIST = `[{ name: main, dsn: "${EXAMPLE_DSN}" }]`;

/** The second half must start like a DSN, or `host=db user=app` would pass for a connection named host. */
const NAMED_DSN = /^([^=]*)=\s*((?:postgres(?:ql)?:\/\/|\w+\s*=).*)$/s;

/** The source's connections, then those of the NAME=DSN arguments. */
export function readConnections(context: Context, args: string[]): ConnectionConfig[] {
  const { reader } = context;
  const entries = reader.entries(['connections'], EXAMPLE_LIST);
  if (entries.length + args.length === 0) {
    reader.problems.add(
      ['connections'],
      `there are none; give one as an argument, main=${EXAMPLE_DSN}, or in a settings file, connections: ${EXAMPLE_LIST}`,
    );
  }
  const names = new Names(reader.problems);
  const connections = [
    ...entries.map((path) => readEntry(context, names, path)),
    ...args.map((arg, index) => readArgument(context, names, arg, `connection argument ${index + 1}`)),
  ];
  names.reportClashes();
  return connections.filter((connection) => connection !== undefined);
}

function readEntry(
  { reader, defaults, checkDsn }: Context,
  names: Names,
  path: Path,
): ConnectionConfig | undefined {
  const { name, dsn, notices, pool, pooler, discover } = reader.section(path, connectionSchema, {
    inherited: defaults,
  });
  const groups = readGroups(reader, names, [...path, 'groups']);
  if (name !== null) names.addConnection(name, [...path, 'name']);
  if (dsn !== null) checkDsn(dsn, [...path, 'dsn']);
  const { sql, everyMs } = discover;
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
    ...(sql !== undefined && { discover: { sql, everyMs } }),
  };
}

function readGroups(reader: Reader, names: Names, path: Path): string[] {
  const isOneName = typeof reader.peek(path) === 'string';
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
  context: Context,
  names: Names,
  arg: string,
  place: string,
): ConnectionConfig | undefined {
  const { reader, defaults, checkDsn } = context;
  const [, label = '', dsn] = NAMED_DSN.exec(arg) ?? [];
  const name = formats.name.parse(label);
  if (dsn === undefined) {
    reader.problems.add(
      place,
      `must be NAME=DSN, such as main=${EXAMPLE_DSN} or "main=host=localhost dbname=app"`,
    );
    return undefined;
  }
  if (name === undefined) {
    reader.problems.add(place, `must be NAME=DSN, where NAME is ${formats.name.expects}`);
    return undefined;
  }
  names.addConnection(name, place);
  checkDsn(dsn, place);
  return { name, dsn, groups: [], pooler: 'none', ...structuredClone(defaults) };
}

/** Connections and groups share one namespace, since a request's `targets` takes either. */
class Names {
  private readonly connections = new Map<string, Place>();
  private readonly groups = new Map<string, Place>();

  constructor(private readonly problems: Problems) {}

  addConnection(name: string, place: Place): void {
    const first = this.connections.get(name);
    if (first) this.reportTaken(name, place, first);
    else this.connections.set(name, place);
  }

  addGroup(name: string, place: Place): void {
    if (!this.groups.has(name)) this.groups.set(name, place);
  }

  reportClashes(): void {
    for (const [name, place] of this.groups) {
      const connection = this.connections.get(name);
      if (connection) this.reportTaken(name, place, connection);
    }
  }

  private reportTaken(name: string, place: Place, owner: Place): void {
    this.problems.add(
      place,
      `"${name}" is already the name of a connection (${this.problems.describe(owner)})`,
    );
  }
}
