// A spool record: a magic number, a CRC-32 of all that follows it, a format version, a length, and the payload.
import { readSync } from 'node:fs';
import { crc32 } from 'node:zlib';
import { SetupError } from '../../src/errors.js';
import { Slab } from '../../src/notices/slab.js';

const FORMAT_VERSION = 1;

/** No notice has three NULs in a row, so a notice's text cannot pass for a record. */
const MAGIC = Buffer.from('PGFN\0\0\0\0');
const Offset = { checksum: 8, version: 12, length: 16 } as const;
export const RECORD_HEADER_BYTES = 24;

/** Above any slab or batch of slabs, so that a damaged length is never allocated. */
const LARGEST_PAYLOAD_BYTES = 2 * 1024 * 1024;
const SEARCH_BYTES = 64 * 1024;

/** Its pages are touched only as far as records reach. */
function recordBuffer(): Buffer {
  return Buffer.allocUnsafeSlow(RECORD_HEADER_BYTES + LARGEST_PAYLOAD_BYTES);
}

const built = recordBuffer();
const found = recordBuffer();

/** The result is valid until the next call. */
export function buildRecord(parts: Buffer[]): Buffer {
  let end = RECORD_HEADER_BYTES;
  for (const part of parts) end += part.copy(built, end);
  built.fill(0, 0, RECORD_HEADER_BYTES).set(MAGIC);
  built.writeUInt32LE(FORMAT_VERSION, Offset.version);
  built.writeUInt32LE(end - RECORD_HEADER_BYTES, Offset.length);
  built.writeUInt32LE(crc32(built.subarray(Offset.version, end)), Offset.checksum);
  return built.subarray(0, end);
}

interface FoundRecord {
  start: number;
  end: number;
  /** Valid until the next record is read. */
  payload: Buffer;
}

/** The first sound record at or after `from` in a file of `size` bytes. */
export function findRecord(fd: number, from: number, size: number): FoundRecord | undefined {
  for (let start = from; start + RECORD_HEADER_BYTES <= size; start = findMagic(fd, start + 1, size)) {
    const payload = readPayload(fd, start);
    if (payload) return { start, end: start + RECORD_HEADER_BYTES + payload.length, payload };
  }
  return undefined;
}

function readPayload(fd: number, start: number): Buffer | undefined {
  if (readSync(fd, found, 0, RECORD_HEADER_BYTES, start) < RECORD_HEADER_BYTES) return undefined;
  const length = found.readUInt32LE(Offset.length);
  if (!found.subarray(0, MAGIC.length).equals(MAGIC) || length > LARGEST_PAYLOAD_BYTES) return undefined;
  if (readSync(fd, found, RECORD_HEADER_BYTES, length, start + RECORD_HEADER_BYTES) < length)
    return undefined;
  const end = RECORD_HEADER_BYTES + length;
  if (crc32(found.subarray(Offset.version, end)) !== found.readUInt32LE(Offset.checksum)) return undefined;
  const version = found.readUInt32LE(Offset.version);
  if (version !== FORMAT_VERSION) throw new SetupError(`it has format ${version}, from a newer pgfan`);
  return found.subarray(RECORD_HEADER_BYTES, end);
}

function findMagic(fd: number, from: number, size: number): number {
  for (let at = from; at < size; at += SEARCH_BYTES - MAGIC.length) {
    const index = found.subarray(0, readSync(fd, found, 0, SEARCH_BYTES, at)).indexOf(MAGIC);
    if (index >= 0) return at + index;
  }
  return size;
}

export function* slabsIn(payload: Buffer): Generator<Slab> {
  const view = new DataView(payload.buffer, payload.byteOffset, payload.length);
  for (let at = 0; at < payload.length;) {
    const slab = new Slab(payload, view, at);
    at += slab.size;
    yield slab;
  }
}
