// The arithmetic and messages of SCRAM-SHA-256 (RFC 5802 and 7677), from the client's side.
import { createHash, createHmac, pbkdf2, randomBytes, timingSafeEqual } from 'node:crypto';
import { promisify } from 'node:util';
import { protocolViolation } from '../errors.js';
import { saslprep } from './saslprep.js';

export const SCRAM = 'SCRAM-SHA-256';
export const SCRAM_PLUS = 'SCRAM-SHA-256-PLUS';

/** The server picks the count (4,096 by default), and a derivation cannot be interrupted. */
export const MAX_ITERATIONS = 1_000_000;

export interface ScramKeys {
  clientKey: Buffer;
  storedKey: Buffer;
  serverKey: Buffer;
}

export interface ScramChallenge {
  message: string;
  nonce: string;
  salt: Buffer;
  iterations: number;
}

/**
 * The hash of the server's certificate, or why there is none. Saying `not-offered` lets a server that did
 * offer binding see that its offer was removed on the way.
 */
export type ChannelBinding = Buffer | 'not-offered' | 'declined';

export const hmac = (key: Buffer, text: string): Buffer => createHmac('sha256', key).update(text).digest();

/** Derives the keys on libuv's thread pool. */
export async function deriveKeys(password: string, salt: Buffer, iterations: number): Promise<ScramKeys> {
  const salted = await promisify(pbkdf2)(saslprep(password), salt, iterations, 32, 'sha256');
  const clientKey = hmac(salted, 'Client Key');
  const storedKey = createHash('sha256').update(clientKey).digest();
  return { clientKey, storedKey, serverKey: hmac(salted, 'Server Key') };
}

export class ScramClient {
  readonly mechanism: string;
  readonly firstMessage: string;

  private readonly nonce = randomBytes(18).toString('base64');
  /** The name is empty because Postgres takes it from the startup packet. */
  private readonly bareFirstMessage = `n=,r=${this.nonce}`;
  private readonly bindingInput: Buffer;
  private serverSignature: Buffer | undefined;

  constructor(binding: ChannelBinding) {
    const bound = typeof binding !== 'string';
    const header = bound ? 'p=tls-server-end-point,,' : binding === 'not-offered' ? 'y,,' : 'n,,';
    this.mechanism = bound ? SCRAM_PLUS : SCRAM;
    this.firstMessage = header + this.bareFirstMessage;
    this.bindingInput = Buffer.concat([Buffer.from(header), bound ? binding : Buffer.alloc(0)]);
  }

  readChallenge(message: string): ScramChallenge {
    const [, nonce, salt, count] = /^r=([^,]+),s=([A-Za-z0-9+/]+={0,2}),i=([1-9]\d*)$/.exec(message) ?? [];
    if (!nonce || !salt || !count) throw protocolViolation('malformed SCRAM challenge');
    if (!nonce.startsWith(this.nonce) || nonce === this.nonce) {
      throw protocolViolation("its SCRAM nonce does not extend pgfan's");
    }
    const iterations = Number(count);
    if (iterations > MAX_ITERATIONS) {
      throw new Error(
        `the server asks for ${iterations} SCRAM iterations, over the limit of ${MAX_ITERATIONS}`,
      );
    }
    return { message, nonce, salt: Buffer.from(salt, 'base64'), iterations };
  }

  finalMessage(challenge: ScramChallenge, keys: ScramKeys): string {
    const unproven = `c=${this.bindingInput.toString('base64')},r=${challenge.nonce}`;
    const transcript = `${this.bareFirstMessage},${challenge.message},${unproven}`;
    const proof = hmac(keys.storedKey, transcript);
    for (let at = 0; at < proof.length; at++) proof[at]! ^= keys.clientKey[at]!;
    this.serverSignature = hmac(keys.serverKey, transcript);
    return `${unproven},p=${proof.toString('base64')}`;
  }

  /** Throws unless the server has proved that it knows the password too. */
  verify(message: string): void {
    const signature = /^v=([A-Za-z0-9+/]{43}=)$/.exec(message)?.[1];
    if (!signature || !this.serverSignature) throw protocolViolation('malformed SCRAM signature');
    if (!timingSafeEqual(Buffer.from(signature, 'base64'), this.serverSignature)) {
      throw new Error("the server's SCRAM signature is wrong, so it does not know the password");
    }
  }
}
