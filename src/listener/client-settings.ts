// A client's startup parameters, which follow it from backend to backend.
import { SqlError, SqlState } from '../errors.js';

const NOT_SETTINGS = new Set(['user', 'database', 'options', 'replication']);

/** The settings that change no statement's meaning. */
export const LABEL_SETTINGS: ReadonlySet<string> = new Set(['application_name', 'client_min_messages']);

export class ClientSettings {
  /** Clients with the same settings have the same signature. */
  readonly signature: string;

  /** The keys of `values` are in lower case. */
  constructor(readonly values: ReadonlyMap<string, string>) {
    this.signature = JSON.stringify([...values]);
  }

  static fromStartup(parameters: ReadonlyMap<string, string>): ClientSettings {
    if (/^(?:true|on|yes|1|database)$/i.test(parameters.get('replication') ?? '')) {
      throw new SqlError(SqlState.notSupported, 'pgfan does not relay replication connections');
    }
    const values = new Map(parseOptions(parameters.get('options') ?? ''));
    for (const [name, value] of parameters) {
      if (!NOT_SETTINGS.has(name) && !isProtocolOption(name)) values.set(name.toLowerCase(), value);
    }
    return new ClientSettings(values);
  }
}

export const NO_SETTINGS = new ClientSettings(new Map());

export function isProtocolOption(name: string): boolean {
  return name.startsWith('_pq_.');
}

/** Reads `-c name=value` and `--name=value`, which are separated by unescaped spaces. */
function parseOptions(options: string): [string, string][] {
  if (options === '') return [];
  const words = (options.match(/(?:\\.|[^\s\\])+/gs) ?? []).map((word) => word.replace(/\\(.)/gs, '$1'));
  const settings: [string, string][] = [];
  for (let at = 0; at < words.length; at++) {
    const word = words[at] === '-c' ? `-c${words[++at] ?? ''}` : words[at]!;
    const [, name, value] = /^-[c-]([^=]+)=(.*)$/s.exec(word) ?? [];
    if (name === undefined) {
      throw new SqlError(
        SqlState.notSupported,
        `pgfan takes only "-c name=value" in options, not ${JSON.stringify(word)}`,
      );
    }
    settings.push([name.replaceAll('-', '_').toLowerCase(), value!]);
  }
  return settings;
}
