// What Postgres clients leave on a backend for each other: their settings and their prepared statements.
import { textOf, type SchemaPath } from '../../gateway/targets/search-path.js';
import type { PooledBackend } from '../../pool/pooled-backend.js';
import { LABEL_SETTINGS, NO_SETTINGS, type ClientSettings } from '../client-settings.js';
import type { StatementTypes } from './client-statements.js';
import { IDENTITY, NOTHING_FOLLOWED, type FollowedSettings } from './followed-settings.js';

export const MESSAGE_LEVEL = 'client_min_messages';

/** Starts pgfan's own transaction, which under a client's default of SERIALIZABLE could wait for a snapshot or fail. */
export const READ_COMMITTED = 'SET TRANSACTION ISOLATION LEVEL READ COMMITTED';

/** A setting's new value, or null to reset it. */
type Change = [name: string, value: string | null];

/** A statement on a backend, as far as the requests sent so far will have made it. */
export interface BackendStatement {
  /** The sequence number of the statement's Parse, or 0 if that failed or was skipped. */
  parsedAt: number;
  /** Set once the server has parsed and described the statement. */
  description: StatementTypes | undefined;
  /** The `parsedAt` of the client's statement for which this one was last made or reserved. */
  madeFor: number;
  /** The statement's literals may have been read under settings that only that client had. */
  reserved: boolean;
}

export class BackendSessionState {
  /** The startup parameters that were set after the login. */
  settings = NO_SETTINGS;
  /** What the latest client had set on top of those. */
  followed = NOTHING_FOLLOWED;
  /** Set while the session serves a schema target: what its client's search_path starts as. */
  schemaPath: SchemaPath | undefined;
  /** The `parsedAt` of the client's statement that is the unnamed one, if that is known. */
  unnamed: number | undefined;
  /** The statements by their name on the backend, with the least recently used first. */
  readonly statements = new Map<string, BackendStatement>();

  constructor(
    /** The DSN's settings that a proxy kept from the login. */
    readonly ofDsn: ReadonlyMap<string, string>,
    /** Whether the login's options reached the server. If so, only labels and the encoding are SET afterwards. */
    readonly gotOptions: boolean,
  ) {}

  /** Whether a reset that pgfan cannot follow could change what SQL means. */
  get mayLoseDefaults(): boolean {
    return !this.gotOptions || !isLoginEncoding(this.settings.values.get('client_encoding') ?? 'UTF8');
  }

  /** The values that a reset must return to, and that the server does not know as defaults. */
  get defaults(): ReadonlyMap<string, string> {
    const defaults = new Map([...this.ofDsn, ...this.settings.values]);
    return this.schemaPath ? defaults.set('search_path', this.schemaPath.searchPath) : defaults;
  }
}

/** Every backend logs in with UTF8. */
export function isLoginEncoding(encoding: string): boolean {
  return encoding === 'UTF8' || /^'?(?:utf-?8|unicode)'?$/i.test(encoding);
}

const bySession = new WeakMap<object, BackendSessionState>();

export function sessionStateOf(pooled: PooledBackend): BackendSessionState {
  let sessionState = bySession.get(pooled.session);
  if (!sessionState)
    bySession.set(
      pooled.session,
      (sessionState = new BackendSessionState(setAfterLogin(pooled), pooled.login.gotOptions === true)),
    );
  return sessionState;
}

/** The settings that the pool has SET because a proxy kept them from the login. */
function setAfterLogin({ login, backend }: PooledBackend): ReadonlyMap<string, string> {
  const name = login.restore && backend.parameters.get('application_name');
  return name ? new Map([['application_name', name], ...login.droppedSettings]) : login.droppedSettings;
}

export function hasSettings(
  pooled: PooledBackend,
  settings: ClientSettings,
  messageLevel: string | undefined,
  followed: FollowedSettings,
): boolean {
  const sessionState = sessionStateOf(pooled);
  const sameLevel = messageLevel === undefined || pooled.hasMessageLevel(messageLevel);
  return (
    sameLevel &&
    sessionState.settings.signature === settings.signature &&
    sessionState.followed.signature === followed.signature
  );
}

/** Gives a backend a client's settings in one transaction, so that a failure changes none. */
export async function applySettings(
  pooled: PooledBackend,
  settings: ClientSettings,
  messageLevel: string | undefined,
  timeoutMs: number,
  followed = NOTHING_FOLLOWED,
): Promise<void> {
  if (hasSettings(pooled, settings, messageLevel, followed)) return;
  const sessionState = sessionStateOf(pooled);
  const before = sessionState.settings.values;
  const changes: Change[] = [];
  // The last client's settings are undone first, so that its role cannot refuse the new ones.
  for (const name of before.keys())
    if (!settings.values.has(name) && (name !== MESSAGE_LEVEL || messageLevel === undefined))
      changes.push([name, sessionState.ofDsn.get(name) ?? null]);
  for (const [name, value] of settings.values) {
    if (name === MESSAGE_LEVEL || before.get(name) !== value) changes.push([name, value]);
  }
  // A partial value, such as DateStyle's "ISO", must not keep the rest from the last client.
  const calls = changes.flatMap(([name, value]) =>
    value !== null && before.has(name)
      ? [setConfig(name, null), setConfig(name, value)]
      : [setConfig(name, value)],
  );
  const statements = [
    ...(sessionState.followed.values.size > 0 ? [READ_COMMITTED] : []),
    ...settingSql(undoingFollowed(sessionState)),
    ...calls.map((call) => `SELECT ${call}`),
    ...settingSql(
      applyingFollowed(followed, settings.values.get('role') ?? sessionState.ofDsn.get('role') ?? null),
    ),
  ];
  sessionState.unnamed = undefined;
  pooled.recordSettings([...settings.values.keys(), ...followed.values.keys()]);
  await pooled.within(timeoutMs, pooled.configure(messageLevel, statements));
  sessionState.settings = settings;
  sessionState.followed = followed;
  if (messageLevel === undefined && (before.has(MESSAGE_LEVEL) || settings.values.has(MESSAGE_LEVEL)))
    pooled.forgetMessageLevel();
}

/** The identity is undone first, since the client's role may lack the rights for the rest. */
function undoingFollowed({ followed, defaults }: BackendSessionState): Change[] {
  // The message level has just been set.
  const plain = [...followed.values.keys()].filter(
    (name) => !IDENTITY.includes(name) && name !== MESSAGE_LEVEL,
  );
  // A partial default, such as DateStyle's "ISO", must not keep the rest from the client.
  return [...identityOf(followed), ...plain].flatMap((name): Change[] => {
    const reset: Change = [name, null];
    return defaults.has(name) ? [reset, [name, defaults.get(name)!]] : [reset];
  });
}

/** `defaultRole` is one that was set after the login. A null returns to the login's, which the session's user may be unable to set. */
function applyingFollowed(followed: FollowedSettings, defaultRole: string | null): Change[] {
  const takesRole = identityOf(followed).includes('role') && !followed.values.has('role');
  return takesRole ? [...followed.values, ['role', defaultRole]] : [...followed.values];
}

/** Setting the session's user also changes its role. */
function identityOf({ values }: FollowedSettings): string[] {
  return values.has('session_authorization') ? IDENTITY : IDENTITY.filter((name) => values.has(name));
}

/** One statement for all, so that a statement_timeout among them does not apply to the rest. */
function settingSql(changes: Change[]): string[] {
  const calls = changes.map(([name, value]) => `${setConfig(name, value)} IS NULL`);
  return calls.length > 0 ? [`SELECT ${calls.join(', ')}`] : [];
}

/** SQL without rows that restores the labels that a reset took, and leaves those that were SET since. */
export function restoringSql({ values }: ClientSettings, messageLevel: string): string {
  const labels = new Map([
    [MESSAGE_LEVEL, messageLevel],
    ...[...values].filter(([name]) => LABEL_SETTINGS.has(name)),
  ]);
  const statements = [...labels].map(([name, value]) => {
    const wasReset = `SELECT source OPERATOR(pg_catalog.<>) 'session' FROM pg_catalog.pg_settings
      WHERE name OPERATOR(pg_catalog.=) ${literal(name)}`;
    return `SELECT WHERE CASE WHEN (${wasReset}) THEN ${setConfig(name, value)} IS NULL END;`;
  });
  // The client's own timeout must not stop this.
  return `${READ_COMMITTED};SET LOCAL statement_timeout = 0;${statements.join('')}`;
}

/** A call of set_config in ASCII alone. */
export function setConfig(name: string, value: string | null, isLocal = false): string {
  return `pg_catalog.set_config(${literal(name)}, ${value === null ? 'NULL' : textOf(value)}, ${isLocal})`;
}

/** Quotes text in ASCII alone, since the backend's client_encoding may still be the last client's. */
export function literal(text: string): string {
  const escape = (character: string): string =>
    `\\U${character.codePointAt(0)!.toString(16).padStart(8, '0')}`;
  return `E'${text.replace(/[^ -&(-[\]-~]/gu, escape)}'`;
}
