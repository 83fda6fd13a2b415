import { realpathSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { isMap, type ConfigReader, type KeyPath } from './reader.js';
import { commonSinkSchema, sinkSchemas, sinkType } from './schema.js';
import type { SinkConfig } from './types.js';

const SINKS: KeyPath = ['notices', 'sinks'];
const EXAMPLE = '{ type: file, path: notices.ndjson }';

type WithOptionalName<Sink> = Sink extends unknown
  ? Omit<Sink, 'name'> & { name: string | undefined }
  : never;

interface SinkEntry {
  path: KeyPath;
  sink: WithOptionalName<SinkConfig>;
}

export function readSinks(reader: ConfigReader): SinkConfig[] {
  if (reader.rawValue(SINKS) === undefined) return [{ name: 'stdout', type: 'stdout' }];
  const paths = reader.entries(SINKS, `[${EXAMPLE}]`);
  if (paths.length === 0) {
    reader.problems.add(SINKS, 'needs at least one sink; to log no notices, set defaults.notices.log to off');
  }
  const entries = paths.flatMap((path) => {
    const sink = readSink(reader, path);
    return sink ? [{ path, sink }] : [];
  });
  reportRepeats(reader, entries, 'has the same name as', (sink) => sink.name);
  reportRepeats(reader, entries, 'writes to the same file as', fileOf);
  return nameSinks(entries);
}

function readSink(reader: ConfigReader, path: KeyPath): SinkEntry['sink'] | undefined {
  if (!isMap(reader.rawValue(path))) reader.problems.add(path, `must be a map, such as ${EXAMPLE}`);
  const type = reader.value([...path, 'type'], sinkType);
  switch (type) {
    case undefined:
      return undefined;
    case 'stdout':
      return { type, name: reader.section(path, commonSinkSchema).name };
    case 'file': {
      const { name, path: file } = reader.section(path, { ...commonSinkSchema, ...sinkSchemas.file });
      return file === null ? undefined : { type, name, path: reader.absolute([...path, 'path'], file) };
    }
    case 'postgres': {
      const { name, dsn, table } = reader.section(path, { ...commonSinkSchema, ...sinkSchemas.postgres });
      if (dsn === null) return undefined;
      reader.checkDsn(dsn, [...path, 'dsn']);
      return { type, name, dsn, table };
    }
    case 'transport': {
      const { name, target } = reader.section(path, { ...commonSinkSchema, ...sinkSchemas.transport });
      const options = reader.freeForm([...path, 'options']);
      return target === null ? undefined : { type, name, target, options, resolveFrom: reader.source.folder };
    }
  }
}

function reportRepeats(
  reader: ConfigReader,
  entries: SinkEntry[],
  relation: string,
  keyOf: (sink: SinkEntry['sink']) => string | undefined,
): void {
  const keys = entries.map(({ sink }) => keyOf(sink));
  entries.forEach(({ path }, index) => {
    const first = keys[index] === undefined ? undefined : entries[keys.indexOf(keys[index])];
    if (!first || first.path === path) return;
    reader.problems.add(path, `${relation} another sink (${reader.problems.describe(first.path)})`);
  });
}

function fileOf(sink: SinkEntry['sink']): string | undefined {
  if (sink.type === 'stdout') return 'stdout';
  return sink.type === 'file' ? resolveSymlinks(sink.path) : undefined;
}

/** Resolves symbolic links in the part of the path that already exists. */
function resolveSymlinks(path: string): string {
  try {
    return realpathSync(path);
  } catch {
    return dirname(path) === path ? path : join(resolveSymlinks(dirname(path)), basename(path));
  }
}

function nameSinks(entries: SinkEntry[]): SinkConfig[] {
  const taken = new Set(entries.map(({ sink }) => sink.name));
  const freeName = (type: string): string => {
    let name = type;
    for (let number = 2; taken.has(name); number++) name = `${type}_${number}`;
    taken.add(name);
    return name;
  };
  return entries.map(({ sink }) => ({ ...sink, name: sink.name ?? freeName(sink.type) }));
}
