// Serializes the messages that a server sends. pg-protocol serializes only a client's.
import { Buffer } from 'node:buffer';
import type { SqlError } from '../errors.js';
import { HEADER_BYTES } from './frames.js';
import { frameOf, type TransactionStatus } from './messages.js';

export function int16(value: number): Buffer {
  return Buffer.from([(value >> 8) & 0xff, value & 0xff]);
}

export function int32(value: number): Buffer {
  const bytes = Buffer.allocUnsafe(4);
  bytes.writeInt32BE(value | 0);
  return bytes;
}

/** A string part is written as it is, without a NUL of its own. */
export function message(type: string, ...parts: (Buffer | string)[]): Buffer {
  const body = Buffer.concat(parts.map((part) => (typeof part === 'string' ? Buffer.from(part) : part)));
  return frameOf(type.charCodeAt(0), body);
}

/** A cheaper `message`, for a body that is all text. */
function textMessage(type: string, body: string): Buffer {
  const frame = Buffer.from(`${type}\0\0\0\0${body}`);
  frame.writeInt32BE(frame.length - 1, 1);
  return frame;
}

const READY = { I: message('Z', 'I'), T: message('Z', 'T'), E: message('Z', 'E') };

export interface FieldDescription {
  name: string;
  oid: number;
  binary: boolean;
  /** The type's modifier, and its length in bytes. Either is -1 where it has none. */
  typmod?: number;
  size?: number;
}

export const replies = {
  authenticationOk: message('R', int32(0)),
  askCleartext: message('R', int32(3)),
  askSasl: (mechanisms: string[]): Buffer => textMessage('R', `\0\0\0\x0a${mechanisms.join('\0')}\0\0`),
  saslContinue: (text: string): Buffer => textMessage('R', `\0\0\0\x0b${text}`),
  saslFinal: (text: string): Buffer => textMessage('R', `\0\0\0\x0c${text}`),
  /** NegotiateProtocolVersion: only protocol 3.0 is supported, and none of the listed options. */
  negotiateVersion: (options: string[]): Buffer =>
    message('v', int32(3 << 16), int32(options.length), ...options.map((name) => `${name}\0`)),
  backendKeyData(pid: number, secretKey: number): Buffer {
    const frame = textMessage('K', '\0'.repeat(8));
    frame.writeInt32BE(pid | 0, HEADER_BYTES);
    frame.writeInt32BE(secretKey | 0, HEADER_BYTES + 4);
    return frame;
  },
  parameterStatus: (name: string, value: string): Buffer => textMessage('S', `${name}\0${value}\0`),
  /** Builds a ParameterStatus for each entry in one pass, since every login sends a dozen. */
  parameterStatuses(parameters: ReadonlyMap<string, string>): Buffer {
    let text = '';
    for (const [name, value] of parameters) text += `S\0\0\0\0${name}\0${value}\0`;
    const bytes = Buffer.from(text);
    for (let at = 0; at < bytes.length;) {
      const end = bytes.indexOf(0, bytes.indexOf(0, at + HEADER_BYTES) + 1) + 1;
      bytes.writeInt32BE(end - at - 1, at + 1);
      at = end;
    }
    return bytes;
  },
  ready: (status: TransactionStatus): Buffer => READY[status],
  parseComplete: message('1'),
  bindComplete: message('2'),
  closeComplete: message('3'),
  noData: message('n'),
  emptyQuery: message('I'),
  portalSuspended: message('s'),
  commandComplete: (tag: string): Buffer => textMessage('C', `${tag}\0`),
  parameterDescription: (oids: number[]): Buffer => message('t', int16(oids.length), ...oids.map(int32)),

  rowDescription(fields: FieldDescription[]): Buffer {
    const noTable = Buffer.alloc(6);
    const parts = fields.flatMap(({ name, oid, binary, typmod = -1, size = -1 }) => [
      `${name}\0`,
      noTable,
      int32(oid),
      int16(size),
      int32(typmod),
      int16(+binary),
    ]);
    return message('T', int16(fields.length), ...parts);
  },

  error({ code, message: text, fields }: SqlError, severity: 'ERROR' | 'FATAL'): Buffer {
    const { detail, hint, position, context, routine } = fields;
    const all = Object.entries({
      S: severity,
      V: severity,
      C: code,
      M: text,
      D: detail,
      H: hint,
      P: position,
      W: context,
      R: routine,
    });
    const present = all.filter(([, value]) => value !== undefined);
    return message(
      'E',
      ...present.map(([letter, value]) => `${letter}${String(value).replaceAll('\0', ' ')}\0`),
      '\0',
    );
  },
};
