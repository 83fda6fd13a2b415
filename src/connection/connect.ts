import { setMaxListeners } from 'node:events';
import type { Conninfo, Host } from '../conninfo/conninfo.js';
import { isUnixSocket } from '../conninfo/hosts.js';
import { requiresTls } from '../conninfo/tls-settings.js';
import { messageOf, SqlError, SqlState } from '../errors.js';
import { resolveHost, shuffled, socketPath } from './addresses.js';
import { Attempt } from './attempt.js';
import { Authenticator } from './authenticator.js';
import { Backend, type BodyListener } from './backend.js';
import { logIn, LOGIN_MESSAGE_BYTES, LoginRefused, startupPacket } from './login.js';
import { findMismatch, type RequiredKind } from './session-kind.js';
import { SocketTransport } from './socket-transport.js';

export interface ConnectOptions {
  /** Bounds each host's attempt, from DNS to ReadyForQuery. The DSN's connect_timeout wins over it. */
  timeoutMs: number;
  maxMessageBytes: number;
  /** More startup parameters. `client_encoding` is always UTF8. */
  startup?: Record<string, string>;
  signal?: AbortSignal;
  /** Becomes the backend's `onStrayNotice` before the login. */
  onNotice?: BodyListener;
}

/** The server is starting, stopping or recovering: the one refusal that sends libpq to the next host. */
const CANNOT_CONNECT_NOW = '57P03';
/** What pg_hba.conf answers to the wrong kind of encryption. */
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

/** Logs in to the first host that suits. Rejects with a SqlError, or with the signal's reason. */
export async function connect(conninfo: Conninfo, options: ConnectOptions): Promise<Backend> {
  const { signal } = options;
  signal?.throwIfAborted();
  // One signal may serve a whole fan-out, which Node would report as a leak.
  if (signal) setMaxListeners(0, signal);
  const startup = startupPacket(conninfo, options.startup);
  const hosts = conninfo.shuffleHosts ? shuffled(conninfo.hosts) : conninfo.hosts;
  const { targetSession } = conninfo;
  const passes: RequiredKind[] = targetSession === 'prefer-standby' ? ['standby', 'any'] : [targetSession];

  const failures = new Map<Host, unknown>();
  const attempts: Attempt[] = [];
  for (const wanted of passes) {
    for (const host of hosts) {
      const connector = new HostConnector(conninfo, host, startup, options);
      attempts.push(connector.attempt);
      try {
        return await connector.connect(wanted);
      } catch (error) {
        signal?.throwIfAborted();
        if (error instanceof LoginRefused && error.error.code !== CANNOT_CONNECT_NOW) throw error.error;
        failures.set(host, error);
      }
    }
  }
  const failure = summarize(failures);
  if (attempts.some((attempt) => attempt.heardBack)) throw failure;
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

/** One host's attempt: its addresses, its kinds of encryption, the login, and the kind of session. */
class HostConnector {
  readonly attempt: Attempt;

  constructor(
    private readonly conninfo: Conninfo,
    private readonly host: Host,
    private readonly startup: Buffer,
    private readonly options: ConnectOptions,
  ) {
    this.attempt = new Attempt(conninfo.connectTimeoutMs ?? options.timeoutMs);
  }

  async connect(wanted: RequiredKind): Promise<Backend> {
    const { attempt } = this;
    const { signal } = this.options;
    const abort = (): void => attempt.interrupt(new Error('aborted'));
    signal?.addEventListener('abort', abort);
    try {
      const backend = await this.logInByMode(await this.reach());
      const mismatch = await attempt.step('checking target_session_attrs', () =>
        findMismatch(backend, wanted),
      );
      if (mismatch) {
        await attempt.step('leaving an unsuitable server', () => backend.close());
        throw new Error(`${mismatch}, and target_session_attrs is ${wanted}`);
      }
      if (backend.closedBy) throw backend.closedBy;
      signal?.throwIfAborted();
      return backend;
    } catch (error) {
      attempt.dropSockets();
      throw error;
    } finally {
      attempt.finish();
      signal?.removeEventListener('abort', abort);
    }
  }

  /** Opens a socket to the first address that answers. Each gets an equal share of the time left. */
  private async reach(): Promise<SocketTransport> {
    const { attempt, host } = this;
    const { tls, keepaliveIdleMs, shuffleHosts } = this.conninfo;
    const found = await attempt.step('looking up its name', () => resolveHost(host));
    const causes: string[] = [];
    for (const address of shuffleHosts ? shuffled(found) : found) {
      const left = found.length - causes.length;
      const route = { address, serverName: host.host, tls, keepaliveIdleMs };
      try {
        return await SocketTransport.open(route, attempt, left > 1 ? attempt.remainingMs / left : undefined);
      } catch (error) {
        causes.push(messageOf(error));
        if (attempt.interrupted) break;
      }
    }
    throw new Error(causes.join(', then '));
  }

  /** `allow` tries plain text and then TLS, `prefer` the reverse, each on a socket of its own. */
  private async logInByMode(transport: SocketTransport): Promise<Backend> {
    const { attempt } = this;
    const mode = isUnixSocket(this.host) ? 'disable' : this.conninfo.tls.mode;
    const useTls = mode !== 'disable' && mode !== 'allow' && (await transport.offerTls(attempt));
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
      if (!hasFallback || !mayHelp || attempt.interrupted) throw error;
      attempt.dropSockets();
      return this.fallBack(transport, !useTls, error);
    }
  }

  private async fallBack(failed: SocketTransport, useTls: boolean, firstError: unknown): Promise<Backend> {
    const { attempt } = this;
    try {
      const transport = await SocketTransport.open(failed.route, attempt);
      if (useTls && !(await transport.offerTls(attempt))) throw firstError;
      if (useTls) await transport.startTls(attempt);
      return await this.logIn(transport);
    } catch (error) {
      throw error === firstError ? error : moreTelling(firstError, error);
    }
  }

  private async logIn(transport: SocketTransport): Promise<Backend> {
    if (transport.socket.errored) throw transport.socket.errored;
    const backend = new Backend(transport, LOGIN_MESSAGE_BYTES);
    backend.onStrayNotice = this.options.onNotice;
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

/** Of two tries, one often fails only for its kind of encryption, and must not hide a wrong password. */
function moreTelling(first: unknown, second: unknown): unknown {
  if (first instanceof LoginRefused && first.error.code !== NOT_AUTHORIZED) return first;
  if (second instanceof LoginRefused && second.error.code !== NOT_AUTHORIZED) return second;
  const message = [...new Set([messageOf(first), messageOf(second)])].join('; then ');
  if (!(second instanceof LoginRefused)) return new Error(message);
  return new LoginRefused(new SqlError(second.error.code, message, second.error.fields), false);
}
