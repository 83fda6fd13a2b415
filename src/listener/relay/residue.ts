// What Postgres clients leave on a backend for each other: their startup settings and their prepared statements.
import type { PooledBackend } from '../../pool/pooled-backend.js';
import { LABELS, NO_SETTINGS, type ClientSettings } from '../client-settings.js';
import type { Description } from './description.js';

/** A statement on a backend, as far as the requests sent so far will have made it. */
export interface Preparation {
  /** When its Parse was sent, by `tick`; or 0 if that came to nothing. */
  parsedAt: number;
  /** Set once the server has parsed and described it. */
  description: Description | undefined;
  /** The `parsedAt` of the client's statement that it was last made or reserved for. */
  madeFor: number;
  /** Its literals may have been read under settings that only that client had. */
  reserved: boolean;
}

export class Residue {
  /** The startup parameters that were set after the login. */
  settings = NO_SETTINGS;
  /** The `parsedAt` of the client's statement that is the unnamed one, if that is known. */
  unnamed: number | undefined;
  /** By name on the server, the least recently used first. */
  readonly statements = new Map<string, Preparation>();

  /** `ofDsn` has the DSN's settings that a proxy kept from the login. */
  constructor(
    readonly ofDsn: ReadonlyMap<
      string,
      string
    > /** What is SET on it leaves the meaning of SQL as the login had it, the encoding apart. */,
    readonly gotOptions: boolean,
  ) {}

  /** Whether a reset that pgfan cannot follow could change what SQL means. */
  get mayLoseDefaults(): boolean {
    return !this.gotOptions || !isLoginEncoding(this.settings.values.get('client_encoding') ?? 'UTF8');
  }

  /** The values that a reset must return to, and that the server does not know as defaults. */
  get defaults(): ReadonlyMap<string, string> {
    return new Map([...this.ofDsn, ...this.settings.values]);
  }
}

/** Every backend logs in with UTF8. */
export function isLoginEncoding(encoding: string): boolean {
  return encoding === 'UTF8' || /^'?(?:utf-?8|unicode)'?$/i.test(encoding);
}

const bySession = new WeakMap<object, Residue>();

export function residueOf(pooled: PooledBackend): Residue {
  let residue = bySession.get(pooled.session);
  if (!residue)
    bySession.set(
      pooled.session,
      (residue = new Residue(setAfterLogin(pooled), pooled.login.gotOptions === true)),
    );
  return residue;
}

/** What the pool has set, because a proxy kept it from the login. */
function setAfterLogin({ login, backend }: PooledBackend): ReadonlyMap<string, string> {
  const name = login.restore && backend.parameters.get('application_name');
  return name ? new Map([['application_name', name], ...login.droppedSettings]) : login.droppedSettings;
}

export function isDressed(
  pooled: PooledBackend,
  settings: ClientSettings,
  messageLevel: string | undefined,
): boolean {
  const residue = residueOf(pooled);
  const sameLevel = messageLevel === undefined || pooled.hasMessageLevel(messageLevel);
  return sameLevel && residue.settings.signature === settings.signature;
}

/** Gives a backend a client's settings. It is one transaction, so a failure changes none. */
export async function dress(
  pooled: PooledBackend,
  settings: ClientSettings,
  messageLevel: string | undefined,
  timeoutMs: number,
): Promise<void> {
  if (isDressed(pooled, settings, messageLevel)) return;
  const residue = residueOf(pooled);
  const before = residue.settings.values;
  const changes: [string, string | null][] = [];
  // Undone first, so that a role which is being left does not refuse the others.
  for (const name of before.keys())
    if (!settings.values.has(name) && (name !== MESSAGE_LEVEL || messageLevel === undefined))
      changes.push([name, residue.ofDsn.get(name) ?? null]);
  for (const [name, value] of settings.values) {
    if (name === MESSAGE_LEVEL || before.get(name) !== value) changes.push([name, value]);
  }
  // A partial value, such as DateStyle's "ISO", must not keep the rest from the last client.
  const calls = changes.flatMap(([name, value]) =>
    value !== null && before.has(name)
      ? [setConfig(name, null), setConfig(name, value)]
      : [setConfig(name, value)],
  );
  residue.unnamed = undefined;
  pooled.recordSettings(settings.values.keys());
  await pooled.within(
    timeoutMs,
    pooled.configure(
      messageLevel,
      calls.map((call) => `SELECT ${call}`),
    ),
  );
  residue.settings = settings;
  if (messageLevel === undefined && (before.has(MESSAGE_LEVEL) || settings.values.has(MESSAGE_LEVEL)))
    pooled.forgetMessageLevel();
}

/** SQL without rows that gives back the LABELS that a reset took, and leaves those that were SET. */
export function restoringSql({ values }: ClientSettings, messageLevel: string): string {
  const labels = new Map([
    [MESSAGE_LEVEL, messageLevel],
    ...[...values].filter(([name]) => LABELS.has(name)),
  ]);
  const statements = [...labels].map(([name, value]) => {
    const wasReset = `SELECT source <> 'session' FROM pg_catalog.pg_settings WHERE name = ${literal(name)}`;
    return `SELECT WHERE CASE WHEN (${wasReset}) THEN ${setConfig(name, value)} IS NULL END;`;
  });
  return statements.join('');
}

const MESSAGE_LEVEL = 'client_min_messages';

function setConfig(name: string, value: string | null): string {
  return `pg_catalog.set_config(${literal(name)}, ${value === null ? 'NULL' : literal(value)}, false)`;
}

/** In ASCII alone, since the backend's client_encoding is still the last client's. */
export function literal(text: string): string {
  const escape = (character: string): string =>
    `\\U${character.codePointAt(0)!.toString(16).padStart(8, '0')}`;
  return `E'${text.replace(/[^ -&(-[\]-~]/gu, escape)}'`;
}
