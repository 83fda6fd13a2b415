import { isUtf8 } from 'node:buffer';
import { readFileSync } from 'node:fs';
import { messageOf, SetupError } from '../errors.js';

const READ_FAILURES: Record<string, string> = {
  ENOENT: 'there is no such file',
  EACCES: 'permission denied',
  EISDIR: 'it is a folder',
};

export function readTextFile(path: string): string {
  return decodeText(readFileBytes(path), path);
}

export function readFileBytes(path: string): Buffer {
  try {
    return readFileSync(path);
  } catch (error) {
    throw cannotRead(path, error);
  }
}

export function cannotRead(path: string, error: unknown): SetupError {
  if (/:\/\/|password\s*=/.test(path))
    return new SetupError('expected the path of a file, but got a DSN or URL');
  const cause = READ_FAILURES[(error as NodeJS.ErrnoException).code ?? ''] ?? messageOf(error);
  return new SetupError(`cannot read ${path}: ${cause}`);
}

/** Decodes UTF-8 or UTF-16, with or without a BOM. Line ends stay, since in SQL they may be data. */
export function decodeText(bytes: Uint8Array, name: string): string {
  const buffer = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength);
  const byteOrder = utf16ByteOrder(buffer);
  const text = byteOrder ? decodeUtf16(buffer, byteOrder, name) : decodeUtf8(buffer, name);
  const nul = text.indexOf('\0');
  if (nul >= 0) throw undecodable(name, text.slice(0, nul), 'holds a NUL character');
  return text.replace(/^\uFEFF+/, '');
}

type ByteOrder = 'little' | 'big';

/**
 * Without a BOM, UTF-16 is recognized by its ASCII characters, whose zero bytes are all at odd or all at even
 * offsets.
 */
export function utf16ByteOrder(bytes: Buffer): ByteOrder | undefined {
  if (bytes[0] === 0xff && bytes[1] === 0xfe) return 'little';
  if (bytes[0] === 0xfe && bytes[1] === 0xff) return 'big';
  let oddMinusEven = 0;
  for (let at = bytes.indexOf(0); at >= 0; at = bytes.indexOf(0, at + 1))
    oddMinusEven += at % 2 === 1 ? 1 : -1;
  // A stray NUL in UTF-8 must not turn the whole file into other characters.
  if (Math.abs(oddMinusEven) < Math.max(2, bytes.length / 16)) return undefined;
  return oddMinusEven > 0 ? 'little' : 'big';
}

function decodeUtf16(bytes: Buffer, byteOrder: ByteOrder, name: string): string {
  const units = bytes.subarray(0, bytes.length - (bytes.length % 2));
  const text = (byteOrder === 'big' ? Buffer.from(units).swap16() : units).toString('utf16le');
  const loneSurrogate = text.search(/\p{Surrogate}/u);
  if (loneSurrogate >= 0) throw undecodable(name, text.slice(0, loneSurrogate), 'is not valid UTF-16');
  if (units.length < bytes.length) throw undecodable(name, text, 'ends in half a UTF-16 character');
  return text;
}

function decodeUtf8(bytes: Buffer, name: string): string {
  const text = bytes.toString();
  if (isUtf8(bytes)) return text;
  const repaired = Buffer.from(text);
  let valid = 0;
  while (bytes[valid] === repaired[valid]) valid++;
  throw undecodable(name, bytes.toString('utf8', 0, valid), 'is not valid UTF-8');
}

function undecodable(name: string, textBefore: string, cause: string): SetupError {
  const line = textBefore.split(/\r\n?|\n/).length;
  return new SetupError(`${name}:${line}: this line ${cause}; save the file as UTF-8`);
}
