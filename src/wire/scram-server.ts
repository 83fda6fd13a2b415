// SCRAM-SHA-256 from the server's side. It needs only a verifier, so a login derives no key.
import { createHash, randomUUID, timingSafeEqual } from 'node:crypto';
import { SCRAM_VERIFIER } from '../config/wire.js';
import { clientProtocolViolation } from './frontend-messages.js';
import { hmac, SCRAM, SCRAM_PLUS } from './scram.js';

export interface ScramVerifier {
  /** The salt in base64, as it is sent. */
  salt: string;
  iterations: number;
  storedKey: Buffer;
  serverKey: Buffer;
}

/** Parses a verifier in the form that pg_authid stores. */
export function parseVerifier(text: string): ScramVerifier | undefined {
  const match = SCRAM_VERIFIER.exec(text);
  if (!match) return undefined;
  const [storedKey, serverKey] = [Buffer.from(match[3]!, 'base64'), Buffer.from(match[4]!, 'base64')];
  return { iterations: Number(match[1]), salt: match[2]!, storedKey, serverKey };
}

export function mechanismsFor(certificateHash: Buffer | undefined): string[] {
  return certificateHash ? [SCRAM_PLUS, SCRAM] : [SCRAM];
}

/** The server's side of one SCRAM exchange. A malformed message throws a 08P01. */
export class ScramServer {
  readonly challenge: string;
  private readonly bareFirstMessage: string;
  private readonly expectedStart: string;

  /** `certificateHash` is given where channel binding was offered. */
  constructor(
    private readonly verifier: ScramVerifier,
    mechanism: string,
    firstMessage: string,
    certificateHash: Buffer | undefined,
  ) {
    const [, header, binding, bare, nonce] =
      /^((n|y|p=tls-server-end-point),,)(n=[^,]*,r=([!-+\--~]+)(?:,.*)?)$/s.exec(firstMessage) ?? [];
    if (!header || !bare) throw clientProtocolViolation('malformed SCRAM message');
    if (!mechanismsFor(certificateHash).includes(mechanism))
      throw clientProtocolViolation('it chose a SASL mechanism that was not offered');
    const bound = mechanism === SCRAM_PLUS;
    // "y" says that binding was not offered. If it was, an intermediary has removed the offer.
    if (bound !== binding!.startsWith('p') || (binding === 'y' && certificateHash)) {
      throw clientProtocolViolation('its SCRAM channel binding does not match what was offered');
    }
    const bindingInput = bound ? Buffer.concat([Buffer.from(header), certificateHash!]) : Buffer.from(header);
    const bothNonces = nonce + randomUUID();
    this.bareFirstMessage = bare;
    this.challenge = `r=${bothNonces},s=${verifier.salt},i=${verifier.iterations}`;
    this.expectedStart = `c=${bindingInput.toString('base64')},r=${bothNonces},`;
  }

  /** The server's final message, or undefined if the client does not know the password. */
  verify(finalMessage: string): string | undefined {
    const proofAt = finalMessage.lastIndexOf(',p=');
    const proof = Buffer.from(finalMessage.slice(proofAt + 3), 'base64');
    if (proofAt < 0 || proof.length !== 32) throw clientProtocolViolation('malformed SCRAM proof');
    if (!finalMessage.startsWith(this.expectedStart))
      throw clientProtocolViolation('its SCRAM nonce or channel binding is wrong');

    const { storedKey, serverKey } = this.verifier;
    const transcript = `${this.bareFirstMessage},${this.challenge},${finalMessage.slice(0, proofAt)}`;
    const clientKey = hmac(storedKey, transcript);
    for (let at = 0; at < clientKey.length; at++) clientKey[at]! ^= proof[at]!;
    if (!timingSafeEqual(createHash('sha256').update(clientKey).digest(), storedKey)) return undefined;
    return `v=${hmac(serverKey, transcript).toString('base64')}`;
  }
}
