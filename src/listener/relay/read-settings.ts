// Asks a backend what its client has set. The SQL is ASCII and the values come as hex, whatever the client's encoding.
import type { Backend } from '../../connection/backend.js';
import { command } from '../../connection/command.js';
import { literal, READ_COMMITTED, setConfig } from './backend-session-state.js';
import { IDENTITY, MAX_FOLLOWED_CHARACTERS } from './followed-settings.js';

/** These could disturb the reading of the others, so they are read first, and then reset for the transaction. */
const READ_FIRST = ['statement_timeout', ...IDENTITY];

const hexOf = (text: string): string =>
  `pg_catalog.encode(pg_catalog.convert_to(pg_catalog.left(${text}, ${MAX_FOLLOWED_CHARACTERS}), 'UTF8'), 'hex')`;
const valueOf = (name: string): string => hexOf(`pg_catalog.current_setting(${literal(name)}, true)`);
const decode = (hex: string | null | undefined): string | undefined =>
  typeof hex === 'string' ? Buffer.from(hex, 'hex').toString() : undefined;

/** What is known of the settings before they are read. */
export interface ReadOptions {
  /** The values that pgfan has set. One that the client's SQL has reset unseen is set again. */
  defaults: ReadonlyMap<string, string>;
  /** The names that count as set, without asking. */
  stillSet: ReadonlySet<string>;
  /** A setting of type real may have more digits than the server shows. */
  mayBeRounded: boolean;
}

/**
 * Gives the values of those `names` that the session has set. Gives undefined or rejects if a value could not be set
 * again on another backend.
 */
export async function readSettings(
  backend: Backend,
  names: string[],
  { defaults, stillSet, mayBeRounded }: ReadOptions,
): Promise<Map<string, string> | undefined> {
  const others = names.filter((name) => !READ_FIRST.includes(name));
  const inDoubt = others.filter((name) => mayBeRounded || !stillSet.has(name));
  const resets = READ_FIRST.map((name) => hexOf(setConfig(name, defaults.get(name) ?? null, true)));
  const statements = [
    READ_COMMITTED,
    `SELECT ${[...READ_FIRST.map(valueOf), ...resets].join(', ')}`,
    `SELECT ${others.map(valueOf).join(', ')}`,
    ...(inDoubt.length > 0 ? [sourcesSql(inDoubt)] : []),
  ];
  const [first = [], ofOthers = [], ...sources] = await command(backend, statements.join(';'));

  const values = new Map<string, string>();
  for (const [at, name] of READ_FIRST.entries()) {
    const isSet =
      first[at] !== first[at + READ_FIRST.length] || (stillSet.has(name) && !IDENTITY.includes(name));
    if (isSet && names.includes(name)) values.set(name, decode(first[at])!);
  }
  if (mayBeRounded && sources.some(([, isSet, type]) => isSet === 't' && type === 'real')) return undefined;
  const restores: string[] = [];
  const isSetByName = new Map(sources.map(([name, isSet]) => [name, isSet === 't']));
  for (const [at, name] of others.entries()) {
    const value = decode(ofOthers[at]);
    if (value === undefined || value === defaults.get(name)) continue;
    // pg_settings lacks custom settings, which count as set. It also lacks old aliases and internal settings.
    const isSet = stillSet.has(name) || (isSetByName.get(name) ?? (name.includes('.') || undefined));
    if (isSet === undefined) return undefined;
    if (isSet) values.set(name, value);
    else if (defaults.has(name)) restores.push(setConfig(name, defaults.get(name)!));
  }
  if (restores.length > 0)
    await command(backend, `${READ_COMMITTED};SELECT ${restores.join(' IS NULL, ')} IS NULL`);
  return values;
}

/** Says of each setting whether the session has set it, and its type. It fails if the login's role may not set it. */
function sourcesSql(names: string[]): string {
  const lowerName = 'pg_catalog.lower(name COLLATE pg_catalog."C")';
  const setAgain = 'pg_catalog.set_config(name, pg_catalog.current_setting(name), true) IS NOT NULL';
  return `SELECT ${lowerName}, CASE WHEN source OPERATOR(pg_catalog.=) 'session' THEN ${setAgain} END, vartype
    FROM pg_catalog.pg_settings WHERE ${lowerName} OPERATOR(pg_catalog.=) ANY (ARRAY[${names.map(literal).join(', ')}])`;
}
