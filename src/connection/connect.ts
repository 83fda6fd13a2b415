// Opens a backend as libpq does: tries the DSN's hosts in turn, negotiates TLS, logs in and checks
// target_session_attrs.
import { randomInt } from 'node:crypto';
import { setMaxListeners } from 'node:events';
import type { Conninfo, Host, TargetSessionAttrs } from '../conninfo/conninfo.js';
import { isUnixSocket } from '../conninfo/hosts.js';
import { requiresTls } from '../conninfo/tls-settings.js';
import { messageOf, SqlError, SqlState } from '../errors.js';
import { DESCRIPTOR_REMEDY, isOutOfDescriptors, throwIfOutOfDescriptors } from '../telemetry/open-files.js';
import { resolveHost, socketPath } from './addresses.js';
import { ConnectAttempt } from './attempt.js';
import { Backend, type BodyListener } from './backend.js';
import { command } from './command.js';
import { Authenticator, logIn, LOGIN_MESSAGE_BYTES, LoginRefused, startupPacket } from './login.js';
import { Transport } from './transport.js';

export interface ConnectOptions {
  /** The deadline of each host's attempt, from DNS to ReadyForQuery. The DSN's connect_timeout overrides it. */
  timeoutMs: number;
  maxMessageBytes: number;
  /** More startup parameters. `client_encoding` is always UTF8. */
  startup?: Record<string, string>;
  signal?: AbortSignal;
  /** Receives the notices of the login, and stays the backend's `onUnclaimedNotice`. */
  onNotice?: BodyListener;
}

/** The server is starting, stopping or recovering. Only after this refusal does libpq try the next host. */
const CANNOT_CONNECT_NOW = '57P03';
/** The SQLSTATE with which pg_hba.conf rejects the wrong kind of encryption. */
const NOT_AUTHORIZED = '28000';

/** No host sent a single byte, so the cause is not in the user, the database or the certificates. */
export class Unreachable extends SqlError {
  constructor(
    message: string,
    readonly timedOut: boolean,
  ) {
    super(SqlState.couldNotConnect, message);
  }
}

/** This process could not open a socket or a file, which says nothing about the server. */
export class OutOfDescriptors extends SqlError {
  constructor() {
    super(SqlState.couldNotConnect, 'could not connect: pgfan has run out of file descriptors', {
      hint: `To give it more, ${DESCRIPTOR_REMEDY}.`,
    });
  }
}

/** Logs in to the first host that suits. Rejects with a SqlError, or with the signal's reason. */
export async function connect(conninfo: Conninfo, options: ConnectOptions): Promise<Backend> {
  const { signal } = options;
  signal?.throwIfAborted();
  // One signal may serve a whole fan-out, which Node would report as a leak.
  if (signal) setMaxListeners(0, signal);
  const startup = startupPacket(conninfo, options.startup);
  const hosts = conninfo.shuffleHosts ? shuffled(conninfo.hosts) : conninfo.hosts;
  const { targetSession } = conninfo;
  const passes: RequiredSessionAttrs[] =
    targetSession === 'prefer-standby' ? ['standby', 'any'] : [targetSession];

  const failures = new Map<Host, unknown>();
  const attempts: ConnectAttempt[] = [];
  for (const wanted of passes) {
    for (const host of hosts) {
      const connector = new HostConnector(conninfo, host, startup, options);
      attempts.push(connector.attempt);
      try {
        return await connector.connect(wanted);
      } catch (error) {
        signal?.throwIfAborted();
        // The next host is not tried, since this one may be the right one.
        if (isOutOfDescriptors(error)) throw new OutOfDescriptors();
        if (error instanceof LoginRefused && error.error.code !== CANNOT_CONNECT_NOW) throw error.error;
        failures.set(host, error);
      }
    }
  }
  const failure = summarize(failures);
  if (attempts.some((attempt) => attempt.serverResponded)) throw failure;
  throw new Unreachable(
    failure.message,
    attempts.some((attempt) => attempt.interrupted),
  );
}

function summarize(failures: Map<Host, unknown>): SqlError {
  const errors = [...failures.values()];
  if (errors.length === 1 && errors[0] instanceof LoginRefused) return errors[0].error;
  const causes = [...failures].map(([host, error]) => `${describeHost(host)}: ${messageOf(error)}`);
  const code = errors.every(isProtocolViolation) ? SqlState.protocolViolation : SqlState.couldNotConnect;
  return new SqlError(code, `could not connect to ${causes.join('; nor to ')}`);
}

function isProtocolViolation(error: unknown): boolean {
  return error instanceof SqlError && error.code === SqlState.protocolViolation;
}

function describeHost(host: Host): string {
  if (isUnixSocket(host)) return `socket ${socketPath(host)}`;
  const name = host.host.includes(':') ? `[${host.host}]` : host.host;
  return `${name}:${host.port}${host.address && host.address !== host.host ? ` (${host.address})` : ''}`;
}

/** Connects to one host: tries its addresses and kinds of encryption, logs in, and checks target_session_attrs. */
class HostConnector {
  readonly attempt: ConnectAttempt;

  constructor(
    private readonly conninfo: Conninfo,
    private readonly host: Host,
    private readonly startup: Buffer,
    private readonly options: ConnectOptions,
  ) {
    this.attempt = new ConnectAttempt(conninfo.connectTimeoutMs ?? options.timeoutMs);
  }

  async connect(wanted: RequiredSessionAttrs): Promise<Backend> {
    const { attempt } = this;
    const { signal } = this.options;
    const abort = (): void => attempt.interrupt(new Error('aborted'));
    signal?.addEventListener('abort', abort);
    try {
      const backend = await this.logInByMode(await this.openTransport());
      const mismatch = await attempt.step('checking target_session_attrs', () =>
        sessionAttrsMismatch(backend, wanted),
      );
      if (mismatch) {
        await attempt.step('leaving an unsuitable server', () => backend.close());
        throw new Error(`${mismatch}, and target_session_attrs is ${wanted}`);
      }
      if (backend.closedBy) throw backend.closedBy;
      signal?.throwIfAborted();
      return backend;
    } catch (error) {
      attempt.destroySockets();
      throw error;
    } finally {
      attempt.finish();
      signal?.removeEventListener('abort', abort);
    }
  }

  /** Opens a socket to the first address that answers. Each gets an equal share of the time left. */
  private async openTransport(): Promise<Transport> {
    const { attempt, host } = this;
    const { tls, keepaliveIdleMs, shuffleHosts } = this.conninfo;
    const found = await attempt.step('looking up its name', () =>
      resolveHost(host).catch((error: unknown) => {
        // A resolver that cannot open its files may report only that it found no such name.
        throwIfOutOfDescriptors();
        throw error;
      }),
    );
    const causes: string[] = [];
    for (const address of shuffleHosts ? shuffled(found) : found) {
      const left = found.length - causes.length;
      const socketOptions = { address, serverName: host.host, tls, keepaliveIdleMs };
      try {
        return await Transport.open(
          socketOptions,
          attempt,
          left > 1 ? attempt.remainingMs / left : undefined,
        );
      } catch (error) {
        if (isOutOfDescriptors(error)) throw error;
        causes.push(messageOf(error));
        if (attempt.interrupted) break;
      }
    }
    throw new Error(causes.join(', then '));
  }

  /** `allow` tries plain text and then TLS, `prefer` the reverse, each on a socket of its own. */
  private async logInByMode(transport: Transport): Promise<Backend> {
    const { attempt } = this;
    const mode = isUnixSocket(this.host) ? 'disable' : this.conninfo.tls.mode;
    const useTls = mode !== 'disable' && mode !== 'allow' && (await transport.requestTls(attempt));
    if (requiresTls(mode) && !useTls)
      throw new Error(`the server does not support TLS, and sslmode is ${mode}`);
    const hasFallback = mode === 'allow' || (mode === 'prefer' && useTls);

    let inHandshake = useTls;
    try {
      if (useTls) await transport.startTls(attempt);
      inHandshake = false;
      return await this.logIn(transport);
    } catch (error) {
      const mayHelp = inHandshake ? !isProtocolViolation(error) : mayBeAboutEncryption(error);
      if (!hasFallback || !mayHelp || attempt.interrupted || isOutOfDescriptors(error)) throw error;
      attempt.destroySockets();
      return this.fallBack(transport, !useTls, error);
    }
  }

  private async fallBack(failed: Transport, useTls: boolean, firstError: unknown): Promise<Backend> {
    const { attempt } = this;
    try {
      const transport = await Transport.open(failed.socketOptions, attempt);
      if (useTls && !(await transport.requestTls(attempt))) throw firstError;
      if (useTls) await transport.startTls(attempt);
      return await this.logIn(transport);
    } catch (error) {
      throw error === firstError || isOutOfDescriptors(error) ? error : errorToReport(firstError, error);
    }
  }

  private async logIn(transport: Transport): Promise<Backend> {
    if (transport.socket.errored) throw transport.socket.errored;
    const backend = new Backend(transport, LOGIN_MESSAGE_BYTES);
    backend.onUnclaimedNotice = this.options.onNotice;
    const authenticator = new Authenticator(this.conninfo, this.host, transport.certificate);
    await this.attempt.step('logging in', () => logIn(backend, this.startup, authenticator));
    backend.maxMessageBytes = this.options.maxMessageBytes;
    return backend;
  }
}

function mayBeAboutEncryption(error: unknown): boolean {
  return (
    error instanceof LoginRefused && !error.afterAuthentication && error.error.code !== CANNOT_CONNECT_NOW
  );
}

/**
 * Picks the error to report after a fallback. One try often fails only for its encryption, and must not hide a
 * wrong password.
 */
function errorToReport(first: unknown, second: unknown): unknown {
  if (first instanceof LoginRefused && first.error.code !== NOT_AUTHORIZED) return first;
  if (second instanceof LoginRefused && second.error.code !== NOT_AUTHORIZED) return second;
  const message = [...new Set([messageOf(first), messageOf(second)])].join('; then ');
  if (!(second instanceof LoginRefused)) return new Error(message);
  return new LoginRefused(new SqlError(second.error.code, message, second.error.fields), false);
}

function shuffled<Item>(items: readonly Item[]): Item[] {
  const result: Item[] = [];
  for (const item of items) result.splice(randomInt(result.length + 1), 0, item);
  return result;
}

type RequiredSessionAttrs = Exclude<TargetSessionAttrs, 'prefer-standby'>;

/** Says why this backend does not suit `target_session_attrs`, if it does not. */
async function sessionAttrsMismatch(
  backend: Backend,
  wanted: RequiredSessionAttrs,
): Promise<string | undefined> {
  switch (wanted) {
    case 'any':
      return undefined;
    case 'read-write':
      return (await isReadOnly(backend)) ? 'the session is read-only' : undefined;
    case 'read-only':
      return (await isReadOnly(backend)) ? undefined : 'the session is not read-only';
    case 'primary':
      return (await isStandby(backend)) ? 'the server is a standby' : undefined;
    case 'standby':
      return (await isStandby(backend)) ? undefined : 'the server is not a standby';
  }
}

// Postgres 14 and later report both settings at login. Older servers and poolers have to be asked.

async function isReadOnly(backend: Backend): Promise<boolean> {
  const reported = ['default_transaction_read_only', 'in_hot_standby'].map((name) =>
    backend.parameters.get(name),
  );
  if (!reported.includes(undefined)) return reported.includes('on');
  return (await command(backend, 'show transaction_read_only'))[0]?.[0] === 'on';
}

export async function isStandby(backend: Backend): Promise<boolean> {
  const reported = backend.parameters.get('in_hot_standby');
  if (reported !== undefined) return reported === 'on';
  return (await command(backend, 'select pg_catalog.pg_is_in_recovery()'))[0]?.[0] === 't';
}
