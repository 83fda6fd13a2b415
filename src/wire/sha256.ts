// SHA-256 and its HMAC for a login. Node's Hash and Hmac objects cost several times what the hashing itself does.
import { Buffer } from 'node:buffer';
import crypto, { type BinaryToTextEncoding } from 'node:crypto';

const BLOCK_BYTES = 64;
export const DIGEST_BYTES = 32;

/** Node has had the one-shot `hash` since 20.12. */
const { hash } = crypto as Partial<typeof crypto>;

/** A digest is returned as text, since a Buffer from native code is costly to make and to collect. */
export function sha256(bytes: Buffer, encoding: BinaryToTextEncoding): string {
  return hash ? hash('sha256', bytes, encoding) : crypto.createHash('sha256').update(bytes).digest(encoding);
}

const ROOM_FOR_KEY = '\0'.repeat(BLOCK_BYTES);
const outerInput = Buffer.alloc(BLOCK_BYTES + DIGEST_BYTES);

/** Gives the HMAC of one text (RFC 2104) under any key of at most 64 bytes. */
export function hmacsOf(text: string): (key: Buffer, encoding: BinaryToTextEncoding) => string {
  const innerInput = Buffer.from(ROOM_FOR_KEY + text);
  return (key, encoding) => {
    for (let at = 0; at < BLOCK_BYTES; at++) {
      const byte = at < key.length ? key[at]! : 0;
      innerInput[at] = byte ^ 0x36;
      outerInput[at] = byte ^ 0x5c;
    }
    outerInput.write(sha256(innerInput, 'binary'), BLOCK_BYTES, 'latin1');
    return sha256(outerInput, encoding);
  };
}
