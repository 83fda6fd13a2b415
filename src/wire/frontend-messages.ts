// Reads messages as a client sends them. pg-protocol reads only a server's.
import { isUtf8 } from 'node:buffer';
import { SqlError, SqlState } from '../errors.js';

export const FrontendType = {
  bind: 0x42,
  close: 0x43,
  describe: 0x44,
  execute: 0x45,
  functionCall: 0x46,
  flush: 0x48,
  parse: 0x50,
  query: 0x51,
  sync: 0x53,
  terminate: 0x58,
  copyDone: 0x63,
  copyData: 0x64,
  copyFail: 0x66,
  password: 0x70,
} as const;

/** The first byte of a Describe or Close that names a prepared statement and not a portal. */
export const OF_STATEMENT = 0x53;

export function clientProtocolViolation(cause: string): SqlError {
  return new SqlError(SqlState.protocolViolation, `the client broke the protocol: ${cause}`);
}

/** Where the NUL is that ends the string at `from`. */
export function endOfString(bytes: Buffer, from: number, end: number): number {
  // Most strings are names of statements or portals, and most of those are empty.
  const nul = bytes[from] === 0 ? from : bytes.indexOf(0, from);
  if (nul < 0 || nul >= end) throw clientProtocolViolation('a string in a message has no end');
  return nul;
}

/** Takes the parts of one body in order, and throws a 08P01 rather than read past it. */
export class MessageReader {
  constructor(
    private readonly bytes: Buffer,
    private at: number = 0,
  ) {}

  string(): string {
    const nul = endOfString(this.bytes, this.at, this.bytes.length);
    return this.bytes.toString('utf8', this.skip(nul + 1 - this.at), nul);
  }

  /** Reads a string and refuses invalid UTF-8, which `string` would silently replace. */
  utf8(): string {
    const start = this.at;
    const text = this.string();
    if (isUtf8(this.bytes.subarray(start, this.at))) return text;
    throw new SqlError('22021', 'invalid byte sequence for encoding "UTF8"');
  }

  int32(): number {
    return this.bytes.readInt32BE(this.skip(4));
  }

  /** Reads a two-byte count and then that many items. */
  list<Item>(read: () => Item): Item[] {
    return Array.from({ length: this.uint16() }, read);
  }

  uint16(): number {
    return this.bytes.readUInt16BE(this.skip(2));
  }

  take(count: number): Buffer {
    return this.bytes.subarray(this.skip(count), this.at);
  }

  get rest(): Buffer {
    return this.bytes.subarray(this.at);
  }

  /** Returns where the skipped bytes start. */
  private skip(count: number): number {
    const start = this.at;
    if (count < 0 || start + count > this.bytes.length)
      throw clientProtocolViolation('a message is shorter than its parts');
    this.at += count;
    return start;
  }
}

export type StartupPacket =
  | { kind: 'tls' | 'gss' }
  | { kind: 'cancel'; pid: number; secretKey: number }
  | { kind: 'login'; minorVersion: number; parameters: Map<string, string> };

const REQUEST_CODES = { cancel: 80877102, tls: 80877103, gss: 80877104 };

/** Parses a startup packet whose length word has been removed. */
export function parseStartup(packet: Buffer): StartupPacket {
  const reader = new MessageReader(packet);
  const code = reader.int32();
  if (code === REQUEST_CODES.tls) return { kind: 'tls' };
  if (code === REQUEST_CODES.gss) return { kind: 'gss' };
  if (code === REQUEST_CODES.cancel)
    return { kind: 'cancel', pid: reader.int32(), secretKey: reader.int32() };
  if (code >> 16 !== 3) {
    throw new SqlError(
      SqlState.notSupported,
      `unsupported frontend protocol ${code >>> 16}.${code & 0xffff}: pgfan speaks 3.0`,
    );
  }
  const strings = packet.toString('utf8', 4).split('\0');
  if (strings.length % 2 !== 0 || strings.pop() !== '' || strings.pop() !== '') {
    throw clientProtocolViolation('the startup packet is not pairs of strings with a NUL after them');
  }
  const parameters = new Map<string, string>();
  for (let at = 0; at < strings.length; at += 2) parameters.set(strings[at]!, strings[at + 1]!);
  return { kind: 'login', minorVersion: code & 0xffff, parameters };
}
