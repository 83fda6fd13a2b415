// The start of a client's connection: TLS, the startup packet and authentication.
import { TLSSocket, type SecureContext } from 'node:tls';
import type { WireConfig } from '../../config/types.js';
import { SqlError } from '../../errors.js';
import { replies } from '../../wire/backend-messages.js';
import {
  clientProtocolViolation,
  MessageReader,
  parseStartup,
  FrontendType,
} from '../../wire/frontend-messages.js';
import { mechanismsFor, ScramServer } from '../../wire/scram-server.js';
import { isProtocolOption } from '../client-settings.js';
import type { ClientSocket, ClientHandler } from '../client-socket.js';
import { wrongPassword, type WireUsers } from './users.js';
import { NOT_AUTHORIZED } from '../sql-states.js';

/** Postgres's own limits, for a startup packet, a SCRAM message, and a password or token. */
const MAX_STARTUP_BYTES = 10_000;
const MAX_SCRAM_BYTES = 1024;
const MAX_PASSWORD_BYTES = 65_535;

/** What a client may send before it has been answered. */
const MAX_EARLY_BYTES = 128 * 1024;

/** Loopback addresses, as the kernel spells them. */
const LOOPBACK = /^(?:::ffff:)?127\.|^::1$/;

const TLS_HANDSHAKE = 0x16;
const ALPN = 'postgresql';
const NO = Buffer.from('N');
const YES = Buffer.from('S');
const NOTHING = Buffer.alloc(0);
const ASK_SCRAM_UNBOUND = replies.askSasl(mechanismsFor(undefined));

export interface ListenerTls {
  context: SecureContext;
  /** The hash for channel binding, where the certificate allows it. */
  certificateHash: Buffer | undefined;
}

export interface HandshakeOptions {
  auth: WireConfig['auth'];
  requireTls: boolean;
  users: WireUsers;
  tls: ListenerTls | undefined;
}

export type StartupRequest =
  | { kind: 'cancel'; pid: number; secretKey: number }
  | {
      kind: 'login';
      user: string;
      parameters: Map<string, string>;
      /** Set with passthrough, where no server has checked it yet. */
      password?: string;
      /** The messages that end the authentication. They are held back until the login has succeeded or failed. */
      authReplies: Buffer[];
    };

/** The client closed its socket, or was closed, before its login had ended. */
export class ClientLeft extends Error {}

export class Handshake implements ClientHandler {
  readonly idle = true;
  /** Bytes that have arrived and that no step has taken. */
  unread: Buffer = NOTHING;
  /** Set if the client was ended for what it sent between two steps. */
  refusal: SqlError | undefined;
  onClosed: (() => void) | undefined;
  private wake: (() => void) | undefined;
  private tls: ListenerTls | undefined;

  constructor(
    private readonly client: ClientSocket,
    private readonly options: HandshakeOptions,
  ) {}

  read(bytes: Buffer): void {
    this.unread = this.unread.length === 0 ? bytes : Buffer.concat([this.unread, bytes]);
    if (this.unread.length > MAX_EARLY_BYTES)
      throw (this.refusal = clientProtocolViolation('it sent too much before its login had ended'));
    this.wake?.();
  }

  closed(): void {
    this.wake?.();
    this.onClosed?.();
  }

  /** Rejects with a SqlError to be sent, or with ClientLeft. */
  async negotiate(): Promise<StartupRequest> {
    while (this.unread.length === 0) await this.more();
    const isDirect = this.unread[0] === TLS_HANDSHAKE;
    if (isDirect) this.startDirectTls();
    const asked = new Set<string>();
    for (;;) {
      const startup = parseStartup(await this.startupPacket());
      // Without ALPN, a client of another protocol could be led here with the same certificate.
      if (isDirect && (this.client.socket as TLSSocket).alpnProtocol !== ALPN)
        throw clientProtocolViolation(`direct TLS needs the ALPN protocol "${ALPN}"`);
      if (startup.kind === 'cancel') return startup;
      if (startup.kind === 'login') return this.authenticate(startup.minorVersion, startup.parameters);
      if (asked.has(startup.kind) || this.tls) throw clientProtocolViolation('it asked for encryption twice');
      asked.add(startup.kind);
      if (startup.kind === 'tls' && this.options.tls) this.agreeToTls(this.options.tls);
      else this.client.write(NO);
    }
  }

  private startDirectTls(): void {
    const { tls } = this.options;
    if (!tls) throw clientProtocolViolation('it began a TLS handshake, and wire.tls is not set');
    this.client.socket.pause().unshift(this.take(0, this.unread.length));
    this.startTls(tls);
  }

  private agreeToTls(tls: ListenerTls): void {
    // Bytes sent before the handshake would be taken as having come through TLS.
    if (this.unread.length > 0)
      throw clientProtocolViolation('it sent unencrypted data after asking for TLS');
    this.client.write(YES);
    this.startTls(tls);
  }

  private startTls(tls: ListenerTls): void {
    this.tls = tls;
    this.client.upgrade(
      (socket) =>
        new TLSSocket(socket, { isServer: true, secureContext: tls.context, ALPNProtocols: [ALPN] }),
    );
  }

  private async authenticate(minorVersion: number, parameters: Map<string, string>): Promise<StartupRequest> {
    const { client, options } = this;
    const user = parameters.get('user');
    if (!user) throw new SqlError(NOT_AUTHORIZED, 'the startup packet names no user');
    if (options.requireTls && !this.tls)
      throw new SqlError(NOT_AUTHORIZED, 'this listener takes only TLS; use sslmode=require');
    const unknownOptions = [...parameters.keys()].filter(isProtocolOption);
    if (minorVersion > 0 || unknownOptions.length > 0) client.write(replies.negotiateVersion(unknownOptions));

    const request = { kind: 'login' as const, user, parameters, authReplies: [replies.authenticationOk] };
    if (options.auth === 'scram-sha-256') {
      request.authReplies.unshift(replies.saslFinal(await this.scram(user)));
      return request;
    }
    const isProtected = options.auth === 'passthrough' && this.tls !== undefined;
    if (!isProtected && !LOOPBACK.test(client.socket.remoteAddress ?? '')) {
      throw new SqlError(
        NOT_AUTHORIZED,
        options.auth === 'trust'
          ? 'trust is for loopback only'
          : 'passthrough sends the password itself, so it needs TLS',
      );
    }
    if (options.auth === 'trust') return request;
    client.write(replies.askCleartext);
    const password = new MessageReader(await this.passwordMessage(MAX_PASSWORD_BYTES)).string();
    if (password === '') throw wrongPassword(user);
    return { ...request, password };
  }

  /** Resolves to the server's final message. */
  private async scram(user: string): Promise<string> {
    const certificateHash = this.tls?.certificateHash;
    this.client.write(certificateHash ? replies.askSasl(mechanismsFor(certificateHash)) : ASK_SCRAM_UNBOUND);
    const first = new MessageReader(await this.passwordMessage(MAX_SCRAM_BYTES));
    const mechanism = first.string();
    const text = first.take(first.int32()).toString();
    const scram = new ScramServer(
      await this.options.users.verifierOf(user),
      mechanism,
      text,
      certificateHash,
    );
    this.client.write(replies.saslContinue(scram.challenge));
    const signature = scram.verify((await this.passwordMessage(MAX_SCRAM_BYTES)).toString());
    if (signature === undefined) throw wrongPassword(user);
    return signature;
  }

  private async startupPacket(): Promise<Buffer> {
    while (this.unread.length < 4) await this.more();
    const length = this.unread.readInt32BE(0);
    if (length < 8 || length > MAX_STARTUP_BYTES)
      throw clientProtocolViolation(`its startup packet claims a length of ${length >>> 0} bytes`);
    while (this.unread.length < length) await this.more();
    return this.take(4, length);
  }

  private async passwordMessage(maxBytes: number): Promise<Buffer> {
    while (this.unread.length < 5) await this.more();
    if (this.unread[0] === FrontendType.terminate) throw new ClientLeft();
    const length = this.unread.readInt32BE(1);
    if (this.unread[0] !== FrontendType.password || length < 4 || length > maxBytes) {
      throw clientProtocolViolation('it did not answer the request for a password');
    }
    while (this.unread.length < 1 + length) await this.more();
    return this.take(5, 1 + length);
  }

  private take(start: number, end: number): Buffer {
    const taken = this.unread.subarray(start, end);
    this.unread = end === this.unread.length ? NOTHING : this.unread.subarray(end);
    return taken;
  }

  private more(): Promise<void> {
    if (this.client.closed) throw new ClientLeft();
    return new Promise((resolve) => (this.wake = resolve));
  }
}
