// Logs in with as many startup options as the server, or a proxy in front of it, accepts.
import { createHash } from 'node:crypto';
import type { Backend, BodyListener } from '../connection/backend.js';
import { connect } from '../connection/connect.js';
import { parseStartupOptions } from '../connection/startup-options.js';
import type { Conninfo } from '../conninfo/conninfo.js';
import { SqlError, SqlState } from '../errors.js';

/** Settings that a caller needs as the session's defaults. */
export interface LoginSettings {
  readonly values: ReadonlyMap<string, string>;
  /** Equal values give equal signatures. */
  readonly signature: string;
}

export interface LoginOptions {
  loginSettings?: LoginSettings;
  conninfo: Conninfo;
  /** The connection has `pooler: transaction`. */
  behindPooler: boolean;
  /** The default search_path is to be empty, so that SQL which resets a schema's finds no other schema's tables. */
  emptySearchPath?: boolean;
  /** The value of client_min_messages. */
  messageLevel: string;
  timeoutMs: number;
  maxMessageBytes: number;
  signal?: AbortSignal;
  onNotice?: BodyListener;
}

export interface StartedBackend {
  backend: Backend;
  /** The value that `OPTIONS_DIGEST` has on the server if every option arrived. Undefined if not all were sent. */
  digest: string | undefined;
}

/** A setting that goes with the options, so that the server can be asked whether it got them. */
export const OPTIONS_DIGEST = 'pgfan.options_digest';

/** Without it, a statement whose client is gone runs on and commits. Postgres 13 and some systems lack it. */
export const CONNECTION_CHECK = ['client_connection_check_interval', '1000'] as const;

/** A server that is set below this rounds floats. */
export const EXACT_FLOATS = ['extra_float_digits', '1'] as const;

/** What a login sends as `options`, from the most to the least. */
type OptionsLevel = 'all' | 'withoutConnectionCheck' | 'dsnOnly' | 'none';

/** The level that worked where a higher one was refused, so that a server logs one refusal and not one for each login. */
const acceptedLevels = new Map<string, OptionsLevel>();
const MAX_ACCEPTED_LEVELS = 10_000;

/** `parameters` are further startup parameters. */
export async function startUp(
  options: LoginOptions,
  parameters: Record<string, string> = {},
): Promise<StartedBackend> {
  const { conninfo, behindPooler } = options;
  const key = JSON.stringify([conninfo.hosts, conninfo.options, behindPooler]);
  const first = acceptedLevels.get(key) ?? (behindPooler && !conninfo.options ? 'none' : 'all');
  for (let level = first; ;) {
    try {
      const startup = await startUpAt(level, options, parameters);
      if (acceptedLevels.size >= MAX_ACCEPTED_LEVELS) acceptedLevels.clear();
      // A caller's own settings may be what was refused.
      const holdsForAll = !options.loginSettings || level === 'withoutConnectionCheck';
      if (level !== first && holdsForAll) acceptedLevels.set(key, level);
      return startup;
    } catch (error) {
      const lower = error instanceof SqlError && levelAfter(level, error, conninfo);
      if (!lower) throw error;
      level = lower;
    }
  }
}

async function startUpAt(
  level: OptionsLevel,
  options: LoginOptions,
  startup: Record<string, string>,
): Promise<StartedBackend> {
  const { conninfo } = options;
  const switches = switchesAt(level, options);
  const isWhole = level === 'all' || level === 'withoutConnectionCheck';
  // A pooler client that is another pgfan has sent a digest of its own, and looks for that one.
  const ofCaller = options.loginSettings?.values.get(OPTIONS_DIGEST);
  const digest = isWhole
    ? ofCaller || createHash('sha256').update(switches.join(' ')).digest('hex').slice(0, 16)
    : undefined;
  if (digest) switches.push(switchOf([OPTIONS_DIGEST, digest]));
  // A parameter of its own would hold over a switch.
  const given = digest ? options.loginSettings?.values : undefined;
  const timeZone = given?.get('timezone') ?? conninfo.timeZone;
  const backend = await connect(
    { ...conninfo, timeZone, options: switches.join(' ') },
    { ...options, startup },
  );
  return { backend, digest };
}

/** DISCARD ALL returns to the startup options, so what pgfan needs of a backend costs nothing for each query. */
function switchesAt(level: OptionsLevel, options: LoginOptions): string[] {
  const { conninfo, behindPooler, messageLevel, loginSettings } = options;
  const ofDsn = conninfo.options ? [conninfo.options] : [];
  if (level === 'none') return [];
  if (level === 'dsnOnly' || behindPooler) return ofDsn;
  // Of two switches for one setting, the later holds.
  return [
    switchOf(EXACT_FLOATS),
    ...(level === 'all' ? [switchOf(CONNECTION_CHECK)] : []),
    ...ofDsn,
    ...(conninfo.timeZone ? [switchOf(['TimeZone', conninfo.timeZone])] : []),
    switchOf(['client_min_messages', messageLevel]),
    ...(options.emptySearchPath ? [switchOf(['search_path', ''])] : []),
    ...[...(loginSettings?.values ?? [])].map(switchOf),
  ];
}

function switchOf([name, value]: readonly [string, string]): string {
  return `-c ${`${name}=${value}`.replace(/[\s\\]/g, '\\$&')}`;
}

/** The level to try after `error`, if the error is about the options and leaving some out can help. */
function levelAfter(
  level: OptionsLevel,
  error: SqlError,
  { options = '' }: Conninfo,
): OptionsLevel | undefined {
  const isFromServer = error.fields.severity !== undefined;
  if (!isFromServer || level === 'none') return undefined;
  if (level === 'all' && error.message.includes(CONNECTION_CHECK[0])) return 'withoutConnectionCheck';
  const isAboutOptions =
    error.code === SqlState.notSupported || /startup (param|option|packet)|\boptions\b/i.test(error.message);
  if (!isAboutOptions) return undefined;
  if (level !== 'dsnOnly' && options) return 'dsnOnly';
  // Only a setting can be made up for after the login.
  return parseStartupOptions(options).otherSwitches.length === 0 ? 'none' : undefined;
}
