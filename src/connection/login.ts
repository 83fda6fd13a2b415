// The client's side of a login: the startup packet, and authentication up to the first ReadyForQuery.
import { createHash, type X509Certificate } from 'node:crypto';
import { serialize } from 'pg-protocol';
import type { AuthMethod, Conninfo, Host } from '../conninfo/conninfo.js';
import { findPassword } from '../conninfo/password-file.js';
import { protocolViolation, SqlError, SqlState, toSqlError } from '../errors.js';
import type { ServerMessage } from '../wire/messages.js';
import {
  deriveKeys,
  SCRAM,
  SCRAM_PLUS,
  ScramClient,
  type ChannelBinding,
  type ScramChallenge,
  type ScramKeys,
} from '../wire/scram.js';
import type { Backend } from './backend.js';
import { endPointHash } from './certificate.js';
import { PromiseCache } from './promise-cache.js';

/** No valid login message is longer. The limit keeps an unauthenticated server from making pgfan allocate more. */
export const LOGIN_MESSAGE_BYTES = 64 * 1024;

/** Postgres closes the connection without an error if the startup packet is longer. */
const MAX_STARTUP_BYTES = 10_000;

/** The server answered the login with an ErrorResponse. */
export class LoginRefused extends Error {
  constructor(
    readonly error: SqlError,
    readonly afterAuthentication: boolean,
  ) {
    super(error.message);
  }
}

export function startupPacket(conninfo: Conninfo, extra: Record<string, string> = {}): Buffer {
  const options = [conninfo.options, extra.options].filter(Boolean).join(' ');
  const parameters = {
    application_name: conninfo.applicationName ?? 'pgfan',
    ...(conninfo.timeZone && { TimeZone: conninfo.timeZone }),
    ...extra,
    ...(options && { options }),
    user: conninfo.user,
    database: conninfo.database,
  };
  // A NUL would end one parameter and start another of the sender's choice.
  for (const [name, value] of Object.entries(parameters)) {
    if (name === '' || (name + value).includes('\0')) {
      const problem = `the startup parameter ${JSON.stringify(name)} has no name or contains a NUL character`;
      throw new SqlError(SqlState.couldNotConnect, `could not connect: ${problem}`);
    }
  }
  const packet = serialize.startup(parameters);
  if (packet.length <= MAX_STARTUP_BYTES) return packet;
  const problem = `the startup parameters take ${packet.length} bytes, and Postgres allows ${MAX_STARTUP_BYTES}`;
  throw new SqlError(SqlState.couldNotConnect, `could not connect: ${problem}`);
}

/** Resolves at the first ReadyForQuery. After a rejection, the caller must drop the socket. */
export function logIn(backend: Backend, startup: Buffer, authenticator: Authenticator): Promise<void> {
  return new Promise((resolve, reject) => {
    // Destroying the backend keeps the rest of this read from reaching a login that has failed.
    const fail = (error: Error): void => {
      reject(error);
      backend.destroy(toSqlError(error));
    };
    const refuseRow = (): void => fail(protocolViolation('it sent a row during the login'));

    backend.send(startup, {
      row: refuseRow,
      oversizedRow: refuseRow,
      message(message) {
        if (message.name === 'error') return fail(new LoginRefused(message.error, authenticator.accepted));
        if (message.name === 'parameterStatus' && authenticator.accepted) return;
        try {
          authenticator.receive(message)?.then((reply) => backend.write(reply), fail);
        } catch (error) {
          fail(error as Error);
        }
      },
      ready() {
        if (authenticator.accepted) resolve();
        else fail(protocolViolation('it was ready for queries before authentication had ended'));
      },
      lost(reason) {
        const oversized = reason.code === SqlState.overLimit;
        reject(oversized ? protocolViolation('it sent an oversized message during the login') : reason);
      },
    });
  });
}

/** A role has one salt for all its databases, so thousands of logins cost one derivation. */
const scramKeys = new PromiseCache<ScramKeys>(1024);

const UNSUPPORTED_METHODS: Record<number, string> = { 2: 'Kerberos V5', 7: 'GSSAPI', 9: 'SSPI' };

type AuthenticationState =
  | { kind: 'unasked' }
  | { kind: 'answering' }
  | { kind: 'awaitingChallenge'; scram: ScramClient; password: string }
  | { kind: 'awaitingSignature'; scram: ScramClient }
  | { kind: 'awaitingOk' }
  | { kind: 'accepted' };

/** Answers a server's authentication requests, and refuses any that is out of order or too weak. */
export class Authenticator {
  private state: AuthenticationState = { kind: 'unasked' };

  constructor(
    private readonly conninfo: Conninfo,
    private readonly host: Host,
    private readonly certificate: X509Certificate | undefined,
  ) {}

  get accepted(): boolean {
    return this.state.kind === 'accepted';
  }

  /** Returns the reply to send, if one is due. Throws synchronously if the login must not go on. */
  receive(message: ServerMessage): Promise<Buffer> | undefined {
    const { state } = this;
    if (state.kind === 'unasked') return this.receiveFirst(message);
    if (state.kind === 'awaitingChallenge' && message.name === 'authenticationSASLContinue') {
      const challenge = state.scram.readChallenge(message.data);
      this.state = { kind: 'answering' };
      return this.sendProof(state.scram, challenge, state.password);
    }
    if (state.kind === 'awaitingSignature' && message.name === 'authenticationSASLFinal') {
      state.scram.verify(message.data);
      this.state = { kind: 'awaitingOk' };
    } else if (state.kind === 'awaitingOk' && message.name === 'authenticationOk') {
      this.state = { kind: 'accepted' };
    } else {
      throw outOfTurn(message);
    }
    return undefined;
  }

  private receiveFirst(message: ServerMessage): Promise<Buffer> | undefined {
    this.state = { kind: 'answering' };
    switch (message.name) {
      case 'authenticationOk':
        this.checkMethodAllowed('none', false);
        this.state = { kind: 'accepted' };
        return undefined;
      case 'authenticationCleartextPassword':
        this.checkMethodAllowed('password', false);
        return this.sendPassword((password) => password);
      case 'authenticationMD5Password': {
        this.checkMethodAllowed('md5', false);
        const salt = Buffer.from(message.salt);
        return this.sendPassword((password) => `md5${md5(md5(password, this.conninfo.user), salt)}`);
      }
      case 'authenticationSASL': {
        const binding = this.chooseBinding(message.mechanisms);
        this.checkMethodAllowed('scram-sha-256', typeof binding !== 'string');
        return this.startScram(new ScramClient(binding));
      }
      case 'authenticationUnsupported': {
        const method = UNSUPPORTED_METHODS[message.method] ?? `type ${message.method}`;
        throw new Error(`the server asks for ${method} authentication, which pgfan does not support`);
      }
      default:
        throw outOfTurn(message);
    }
  }

  private checkMethodAllowed(method: AuthMethod, bound: boolean): void {
    const asked = `the server asks for ${method === 'none' ? 'no' : method} authentication`;
    if (!this.conninfo.allowedAuth.includes(method)) throw new Error(`${asked}, which require_auth forbids`);
    if (this.conninfo.channelBinding === 'require' && !bound) {
      throw new Error(`channel_binding is required, but ${asked} without ${this.certificate ? 'it' : 'TLS'}`);
    }
  }

  private chooseBinding(mechanisms: string[]): ChannelBinding {
    const offered = mechanisms.includes(SCRAM_PLUS);
    // A server offers channel binding only inside TLS, so an intermediary has stripped the TLS.
    if (offered && !this.certificate) throw new Error(`the server offers ${SCRAM_PLUS} without TLS`);
    const certificate = this.conninfo.channelBinding === 'disable' ? undefined : this.certificate;
    const hash = offered && certificate && endPointHash(certificate);
    if (hash) return hash;
    if (mechanisms.includes(SCRAM)) return certificate && !offered ? 'not-offered' : 'declined';
    throw new Error(`pgfan supports none of the server's SASL mechanisms, ${JSON.stringify(mechanisms)}`);
  }

  private async sendPassword(encode: (password: string) => string): Promise<Buffer> {
    const password = await this.password();
    this.state = { kind: 'awaitingOk' };
    return serialize.password(encode(password));
  }

  private async startScram(scram: ScramClient): Promise<Buffer> {
    const password = await this.password();
    this.state = { kind: 'awaitingChallenge', scram, password };
    return serialize.sendSASLInitialResponseMessage(scram.mechanism, scram.firstMessage);
  }

  private async sendProof(scram: ScramClient, challenge: ScramChallenge, password: string): Promise<Buffer> {
    const { salt, iterations } = challenge;
    const identity = `${iterations}:${salt.toString('base64')}:${password}`;
    const keys = await scramKeys.get(createHash('sha256').update(identity).digest('base64'), () =>
      deriveKeys(password, salt, iterations),
    );
    this.state = { kind: 'awaitingSignature', scram };
    return serialize.sendSCRAMClientFinalMessage(scram.finalMessage(challenge, keys));
  }

  private async password(): Promise<string> {
    const password = await findPassword(this.conninfo, this.host);
    if (password.includes('\0')) throw new Error('the password contains a NUL character');
    return password;
  }
}

function md5(text: string, salt: string | Buffer): string {
  return createHash('md5').update(text).update(salt).digest('hex');
}

function outOfTurn(message: ServerMessage): Error {
  return protocolViolation(`it sent ${message.name} out of turn during the login`);
}
