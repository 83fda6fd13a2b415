import { createHash, type X509Certificate } from 'node:crypto';
import { serialize } from 'pg-protocol';
import type { AuthMethod, Conninfo, Host } from '../conninfo/conninfo.js';
import { findPassword } from '../conninfo/password-file.js';
import { protocolViolation } from '../errors.js';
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
import { endPointHash } from './certificate.js';
import { PromiseCache } from './promise-cache.js';

/** A role has one salt for all its databases, so thousands of logins cost one derivation. */
const scramKeys = new PromiseCache<ScramKeys>(1024);

const UNSUPPORTED_METHODS: Record<number, string> = { 2: 'Kerberos V5', 7: 'GSSAPI', 9: 'SSPI' };

type State =
  | { kind: 'unasked' }
  | { kind: 'answering' }
  | { kind: 'awaitingChallenge'; scram: ScramClient; password: string }
  | { kind: 'awaitingSignature'; scram: ScramClient }
  | { kind: 'awaitingVerdict' }
  | { kind: 'accepted' };

/** Answers a server's authentication requests, and refuses any that is out of order or too weak. */
export class Authenticator {
  private state: State = { kind: 'unasked' };

  constructor(
    private readonly conninfo: Conninfo,
    private readonly host: Host,
    private readonly certificate: X509Certificate | undefined,
  ) {}

  get accepted(): boolean {
    return this.state.kind === 'accepted';
  }

  /** Returns the reply to send, if one is due. Throws at once if the login must not go on. */
  receive(message: ServerMessage): Promise<Buffer> | undefined {
    const { state } = this;
    if (state.kind === 'unasked') return this.receiveFirst(message);
    if (state.kind === 'awaitingChallenge' && message.name === 'authenticationSASLContinue') {
      const challenge = state.scram.readChallenge(message.data);
      this.state = { kind: 'answering' };
      return this.prove(state.scram, challenge, state.password);
    }
    if (state.kind === 'awaitingSignature' && message.name === 'authenticationSASLFinal') {
      state.scram.verify(message.data);
      this.state = { kind: 'awaitingVerdict' };
    } else if (state.kind === 'awaitingVerdict' && message.name === 'authenticationOk') {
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
        this.permit('none', false);
        this.state = { kind: 'accepted' };
        return undefined;
      case 'authenticationCleartextPassword':
        this.permit('password', false);
        return this.sendPassword((password) => password);
      case 'authenticationMD5Password': {
        this.permit('md5', false);
        const salt = Buffer.from(message.salt);
        return this.sendPassword((password) => `md5${md5(md5(password, this.conninfo.user), salt)}`);
      }
      case 'authenticationSASL': {
        const binding = this.chooseBinding(message.mechanisms);
        this.permit('scram-sha-256', typeof binding !== 'string');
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

  private permit(method: AuthMethod, bound: boolean): void {
    const asked = `the server asks for ${method === 'none' ? 'no' : method} authentication`;
    if (!this.conninfo.allowedAuth.includes(method)) throw new Error(`${asked}, which require_auth forbids`);
    if (this.conninfo.channelBinding === 'require' && !bound) {
      throw new Error(`channel_binding is required, but ${asked} without ${this.certificate ? 'it' : 'TLS'}`);
    }
  }

  private chooseBinding(mechanisms: string[]): ChannelBinding {
    const offered = mechanisms.includes(SCRAM_PLUS);
    // A server offers binding only inside TLS, so something on the way has stripped it.
    if (offered && !this.certificate) throw new Error(`the server offers ${SCRAM_PLUS} without TLS`);
    const certificate = this.conninfo.channelBinding === 'disable' ? undefined : this.certificate;
    const hash = offered && certificate && endPointHash(certificate);
    if (hash) return hash;
    if (mechanisms.includes(SCRAM)) return certificate && !offered ? 'not-offered' : 'declined';
    throw new Error(`pgfan supports none of the server's SASL mechanisms, ${JSON.stringify(mechanisms)}`);
  }

  private async sendPassword(encode: (password: string) => string): Promise<Buffer> {
    const password = await this.password();
    this.state = { kind: 'awaitingVerdict' };
    return serialize.password(encode(password));
  }

  private async startScram(scram: ScramClient): Promise<Buffer> {
    const password = await this.password();
    this.state = { kind: 'awaitingChallenge', scram, password };
    return serialize.sendSASLInitialResponseMessage(scram.mechanism, scram.firstMessage);
  }

  private async prove(scram: ScramClient, challenge: ScramChallenge, password: string): Promise<Buffer> {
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
