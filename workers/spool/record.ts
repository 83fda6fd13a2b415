// A spool record: a magic number, a CRC-32 of all that follows it, a format version, a length, and the payload.
import { readSync } from 'node:fs';
import { crc32 } from 'node:zlib';
import { SetupError } from '../../src/errors.js';
import { NoticeBlock } from '../../src/notices/notice-block.js';

const FORMAT_VERSION = 1;

/** No notice has three NULs in a row, so a notice's text cannot pass for a record. */
const MAGIC = Buffer.from('PGFN\0\0\0\0');
const Offset = { checksum: 8, version: 12, length: 16 } as const;
export const RECORD_HEADER_BYTES = 24;

/** No real payload is this large, so a greater length marks a damaged record. */
const LARGEST_PAYLOAD_BYTES = 2 * 1024 * 1024;
const SEARCH_BYTES = 64 * 1024;

/** The buffer is not filled, so its pages are touched only as far as records reach. */
function recordBuffer(): Buffer {
  return Buffer.allocUnsafeSlow(RECORD_HEADER_BYTES + LARGEST_PAYLOAD_BYTES);
}

const writeBuffer = recordBuffer();
const readBuffer = recordBuffer();

/** Returns a record whose payload is `parts`. The record is valid until the next call. */
export function buildRecord(parts: Buffer[]): Buffer {
  let end = RECORD_HEADER_BYTES;
  for (const part of parts) end += part.copy(writeBuffer, end);
  writeBuffer.fill(0, 0, RECORD_HEADER_BYTES).set(MAGIC);
  writeBuffer.writeUInt32LE(FORMAT_VERSION, Offset.version);
  writeBuffer.writeUInt32LE(end - RECORD_HEADER_BYTES, Offset.length);
  writeBuffer.writeUInt32LE(crc32(writeBuffer.subarray(Offset.version, end)), Offset.checksum);
  return writeBuffer.subarray(0, end);
}

interface FoundRecord {
  start: number;
  end: number;
  /** The payload is valid until the next record is read. */
  payload: Buffer;
}

/** Finds the first intact record at or after `from` in a file of `size` bytes. */
export function findRecord(fd: number, from: number, size: number): FoundRecord | undefined {
  for (let start = from; start + RECORD_HEADER_BYTES <= size; start = findMagic(fd, start + 1, size)) {
    const payload = readPayload(fd, start);
    if (payload) return { start, end: start + RECORD_HEADER_BYTES + payload.length, payload };
  }
  return undefined;
}

function readPayload(fd: number, start: number): Buffer | undefined {
  if (readSync(fd, readBuffer, 0, RECORD_HEADER_BYTES, start) < RECORD_HEADER_BYTES) return undefined;
  const length = readBuffer.readUInt32LE(Offset.length);
  if (!readBuffer.subarray(0, MAGIC.length).equals(MAGIC) || length > LARGEST_PAYLOAD_BYTES) return undefined;
  if (readSync(fd, readBuffer, RECORD_HEADER_BYTES, length, start + RECORD_HEADER_BYTES) < length)
    return undefined;
  const end = RECORD_HEADER_BYTES + length;
  if (crc32(readBuffer.subarray(Offset.version, end)) !== readBuffer.readUInt32LE(Offset.checksum))
    return undefined;
  const version = readBuffer.readUInt32LE(Offset.version);
  if (version !== FORMAT_VERSION) throw new SetupError(`it has format ${version}, from a newer pgfan`);
  return readBuffer.subarray(RECORD_HEADER_BYTES, end);
}

function findMagic(fd: number, from: number, size: number): number {
  for (let at = from; at < size; at += SEARCH_BYTES - MAGIC.length) {
    const index = readBuffer.subarray(0, readSync(fd, readBuffer, 0, SEARCH_BYTES, at)).indexOf(MAGIC);
    if (index >= 0) return at + index;
  }
  return size;
}

export function* blocksIn(payload: Buffer): Generator<NoticeBlock> {
  const view = new DataView(payload.buffer, payload.byteOffset, payload.length);
  for (let at = 0; at < payload.length;) {
    const block = new NoticeBlock(payload, view, at);
    at += block.size;
    yield block;
  }
}
