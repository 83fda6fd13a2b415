// Logs a backend in, and checks what the login really got: a proxy may refuse or drop any startup parameter.
import type { Backend } from '../connection/backend.js';
import { command, type TextRow } from '../connection/command.js';
import { dsnSettings, parseStartupOptions } from '../connection/startup-options.js';
import type { Conninfo } from '../conninfo/conninfo.js';
import { SqlError, SqlState } from '../errors.js';
import { quoteLiteral } from '../sql/quote.js';
import { findPoolingMode, KEEP_SESSION, transactionPoolerRefusal, type PoolingMode } from './pooling-mode.js';
import {
  CONNECTION_CHECK,
  EXACT_FLOATS,
  OPTIONS_DIGEST,
  startUp,
  type LoginOptions,
  type StartedBackend,
} from './startup.js';

export interface Login {
  backend: Backend;
  /** The server got the startup options. */
  gotOptions?: boolean;
  /** The signature of the caller's settings that went with them. */
  settingsSignature?: string;
  /** The server process's own pid. Behind a proxy, `backend.pid` is only a key for cancels. */
  pid: number;
  /** Settings of the DSN that a proxy kept from the server, so that they are not the session's defaults. */
  droppedSettings: ReadonlyMap<string, string>;
  /** The server's default is to round floats, and no startup option overrides that. */
  roundsFloats: boolean;
  /** Behind a session proxy: must follow each DISCARD ALL or RESET. Rejects if the backend can no longer be used. */
  restore?: () => Promise<void>;
}

const NO_SETTINGS: ReadonlyMap<string, string> = new Map();

const CHECK_LOGIN = `SELECT pg_catalog.pg_backend_pid(), pg_catalog.current_setting('${OPTIONS_DIGEST}', true), pg_catalog.current_setting('${EXACT_FLOATS[0]}')`;

/** A pooler's mode can be changed while it runs, so a refusal is not for ever. */
const KEEP_REFUSAL_MS = 60_000;

/** These facts are found out once for all the logins of a pool, which share their Conninfo. */
const poolingModes = new WeakMap<Conninfo, Promise<PoolingMode>>();
const floatRounding = new WeakMap<Conninfo, boolean>();

export async function logInAndCheck(options: LoginOptions): Promise<Login> {
  const startedAt = performance.now();
  const startup = options.behindPooler ? await startUpWithIsoDates(options) : await startUp(options);
  const { backend } = startup;
  const { signal, conninfo } = options;
  const timeoutMs = conninfo.connectTimeoutMs ?? options.timeoutMs;
  const giveUp = (): void => backend.destroy(noAnswer(timeoutMs));
  const timer = setTimeout(giveUp, timeoutMs);
  signal?.addEventListener('abort', giveUp);
  try {
    signal?.throwIfAborted();
    return options.behindPooler
      ? await checkBehindPooler(startup, conninfo)
      : await checkSession(startup, options, performance.now() - startedAt);
  } catch (error) {
    await backend.close();
    signal?.throwIfAborted();
    throw error;
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener('abort', giveUp);
  }
}

/** A simple query that runs `sql` under the DSN's settings, which behind a transaction pooler must go with it. */
export function withDsnSettings({ droppedSettings, restore }: Login, sql: string): string {
  if (restore) return sql;
  const set = ([name, value]: readonly [string, string]): string =>
    `SELECT WHERE pg_catalog.set_config(${quoteLiteral(name)}, ${quoteLiteral(value)}, true) IS NULL;`;
  return [...droppedSettings].map(set).join('') + sql;
}

/** A bare `DateStyle=ISO` at login would also replace the database's order of day and month, so that is read first. */
async function startUpWithIsoDates(options: LoginOptions): Promise<StartedBackend> {
  const startup = await startUp(options);
  const [style, order] = (startup.backend.parameters.get('DateStyle') ?? 'ISO').split(',');
  if (style === 'ISO') return startup;
  await startup.backend.close();
  return startUp(options, { DateStyle: order ? `ISO,${order}` : 'ISO' });
}

/** A query here can wait behind the pooler's other clients, so it is sent only where there is something to learn. */
async function checkBehindPooler({ backend, digest }: StartedBackend, conninfo: Conninfo): Promise<Login> {
  let arrived = false;
  if (digest !== undefined || !floatRounding.has(conninfo)) {
    const answer = await askServer(backend);
    arrived = digest !== undefined && answer?.[1] === digest;
    floatRounding.set(conninfo, roundsFloatsBy(answer, conninfo));
  }
  const droppedSettings = new Map(arrived ? [] : findDropped(conninfo));
  // A pooler that reports a setting keeps it for its client. PGTZ is sent apart from the options, so it is checked apart.
  if (conninfo.timeZone) droppedSettings.set('timezone', conninfo.timeZone);
  for (const [name, value] of backend.parameters) {
    const key = name.toLowerCase();
    if (droppedSettings.get(key)?.toLowerCase() === value.toLowerCase()) droppedSettings.delete(key);
  }
  return { backend, pid: backend.pid, droppedSettings, roundsFloats: floatRounding.get(conninfo)! };
}

async function checkSession(
  { backend, digest }: StartedBackend,
  options: LoginOptions,
  loginMs: number,
): Promise<Login> {
  const { conninfo } = options;
  const login: Login = { backend, pid: backend.pid, droppedSettings: NO_SETTINGS, roundsFloats: false };
  const answer = await askServer(backend);
  if (!answer && !conninfo.options) return login;
  const arrived = digest !== undefined && answer?.[1] === digest;
  if (arrived) {
    login.gotOptions = true;
    login.settingsSignature = options.loginSettings?.signature;
  }
  if (arrived && Number(answer[0]) === backend.pid) return login;

  const droppedSettings = arrived ? NO_SETTINGS : findDropped(conninfo);
  if ((await poolingModeOf(backend, options, loginMs)) === 'transaction') throw transactionPoolerRefusal();
  const sql = [KEEP_SESSION, ...(arrived ? [] : settingsSql(droppedSettings, options))].join('; ');
  const apply = async (): Promise<number> =>
    Number((await command(backend, `${sql}; SELECT pg_catalog.pg_backend_pid()`)).at(-1)?.[0]);
  const pid = await apply();
  const restore = async (): Promise<void> => {
    if ((await apply()) === pid) return;
    poolingModes.delete(conninfo);
    throw new SqlError(SqlState.connectionLost, 'the proxy moved the session to another server process');
  };
  return { ...login, pid, droppedSettings, restore, roundsFloats: roundsFloatsBy(answer, conninfo) };
}

function roundsFloatsBy(answer: TextRow | undefined, conninfo: Conninfo): boolean {
  return Number(answer?.[2] ?? 1) < 1 && !dsnSettings(conninfo).has(EXACT_FLOATS[0]);
}

/** Asks what the login got. Undefined from a server that speaks the protocol but cannot answer as Postgres does. */
async function askServer(backend: Backend): Promise<TextRow | undefined> {
  const [row] = await command(backend, CHECK_LOGIN).catch((error: unknown) => {
    if (backend.closedBy) throw error;
    return [];
  });
  return row?.length === 3 ? row : undefined;
}

/** Logins that are under way together share one answer. One that fails for its own reasons leaves the others to ask. */
async function poolingModeOf(backend: Backend, options: LoginOptions, loginMs: number): Promise<PoolingMode> {
  const { conninfo } = options;
  for (let known; (known = poolingModes.get(conninfo));) {
    const mode = await Promise.race([known.catch(() => undefined), backend.gone]);
    if (backend.closedBy) throw backend.closedBy;
    if (mode) return mode;
  }
  const forget = (): void => void poolingModes.delete(conninfo);
  const logIn = async (signal: AbortSignal): Promise<Backend> =>
    (await startUp({ ...options, signal })).backend;
  const asked = findPoolingMode(backend, loginMs, logIn);
  asked.then((mode) => mode === 'transaction' && setTimeout(forget, KEEP_REFUSAL_MS).unref(), forget);
  poolingModes.set(conninfo, asked);
  return asked;
}

/** Throws if the DSN has a switch for the server process that no SET can make up for. */
function findDropped(conninfo: Conninfo): ReadonlyMap<string, string> {
  // A word without a dash, such as Neon's endpoint=..., is meant for the proxy.
  const lost = parseStartupOptions(conninfo.options ?? '').otherSwitches.find((word) => word.startsWith('-'));
  if (lost === undefined) return dsnSettings(conninfo);
  throw new SqlError(
    SqlState.notSupported,
    `a proxy keeps the DSN's options from the server, and pgfan cannot apply ${lost.slice(0, 2)} after the login`,
    { hint: 'Write each option as -c name=value.' },
  );
}

/** Statements that give a session what its startup options would have. The role comes last, as it may lack the rights. */
function settingsSql(
  dropped: ReadonlyMap<string, string>,
  { conninfo, messageLevel }: LoginOptions,
): string[] {
  const setConfig = ([name, value]: readonly [string, string]): string =>
    `SELECT pg_catalog.set_config(${quoteLiteral(name)}, ${quoteLiteral(value)}, false)`;
  const settings = new Map([
    EXACT_FLOATS,
    ['application_name', conninfo.applicationName ?? 'pgfan'],
    ...dropped,
    ['client_min_messages', messageLevel],
  ]);
  const isRole = ([name]: [string, string]): number => Number(name === 'role');
  return [
    `${setConfig(CONNECTION_CHECK)} WHERE pg_catalog.current_setting('${CONNECTION_CHECK[0]}', true) OPERATOR(pg_catalog.=) '0'`,
    ...[...settings].sort((a, b) => isRole(a) - isRole(b)).map(setConfig),
  ];
}

function noAnswer(timeoutMs: number): SqlError {
  return new SqlError(
    SqlState.couldNotConnect,
    `could not connect: the login was accepted, but a first query got no answer within ${timeoutMs} ms`,
    { hint: 'If a session pooler is in the way, keep pool.max within its pool size.' },
  );
}
