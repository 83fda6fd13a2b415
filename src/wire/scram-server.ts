// SCRAM-SHA-256 from the server's side. It needs only a verifier, so a login derives no key.
import { btoa, Buffer } from 'node:buffer';
import { randomUUID, timingSafeEqual } from 'node:crypto';
import { SCRAM_VERIFIER } from '../config/wire.js';
import { clientProtocolViolation } from './frontend-messages.js';
import { SCRAM, SCRAM_PLUS } from './scram.js';
import { DIGEST_BYTES, hmacsOf, sha256 } from './sha256.js';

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
    const bindingInput = bound ? header + certificateHash!.toString('latin1') : header;
    const bothNonces = nonce + randomUUID();
    this.bareFirstMessage = bare;
    this.challenge = `r=${bothNonces},s=${verifier.salt},i=${verifier.iterations}`;
    this.expectedStart = `c=${btoa(bindingInput)},r=${bothNonces},`;
  }

  /** The server's final message, or undefined if the client does not know the password. */
  verify(finalMessage: string): string | undefined {
    const proofAt = finalMessage.lastIndexOf(',p=');
    const proof = Buffer.from(finalMessage.slice(proofAt + 3), 'base64');
    if (proofAt < 0 || proof.length !== DIGEST_BYTES) throw clientProtocolViolation('malformed SCRAM proof');
    if (!finalMessage.startsWith(this.expectedStart))
      throw clientProtocolViolation('its SCRAM nonce or channel binding is wrong');

    const { storedKey, serverKey } = this.verifier;
    const transcript = `${this.bareFirstMessage},${this.challenge},${finalMessage.slice(0, proofAt)}`;
    const sign = hmacsOf(transcript);
    const clientSignature = sign(storedKey, 'binary');
    // Without the signature, the proof is the client's key.
    for (let at = 0; at < DIGEST_BYTES; at++) proof[at]! ^= clientSignature.charCodeAt(at);
    if (!timingSafeEqual(Buffer.from(sha256(proof, 'binary'), 'latin1'), storedKey)) return undefined;
    return `v=${sign(serverKey, 'base64')}`;
  }
}
