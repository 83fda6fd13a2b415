// A file's rows in COPY's binary format. They are encoded once and kept in memory, for all targets with the same columns.
import { setTimeout } from 'node:timers/promises';
import { hasBinaryEncoder } from './binary-encoder.js';
import { LF } from './csv/scanner.js';
import type { Mapping } from './mapping.js';
import type { LoadThread } from './thread.js';

/** For all loads of a process together. */
const MAX_KEPT_BYTES = 64 * 1024 * 1024;

/** A target waits for the encoding inside its transaction, so after this long it takes the text. */
const MAX_WAIT_MS = 1000;

/** The signature, no flags, and no extension. */
const HEADER = Buffer.from('PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0', 'latin1');
const TRAILER = Buffer.from([0xff, 0xff]);

let keptBytes = 0;

export class BinaryRows {
  /** An entry is undefined while only one target has asked. */
  private readonly encodings = new Map<string, Promise<Buffer[] | undefined> | undefined>();
  private bytes = 0;
  private isClosed = false;

  constructor(
    private readonly thread: LoadThread,
    private readonly readText: (mapping: Mapping) => AsyncIterable<Buffer>,
  ) {}

  /**
   * The whole data of a COPY, or undefined if the target is to take the text. The first target always is, since encoding
   * costs what it saves one server.
   */
  async get(mapping: Mapping, textBytes: number): Promise<Buffer[] | undefined> {
    const types = mapping.columns.map(({ typeOid }) => typeOid);
    if (textBytes > MAX_KEPT_BYTES / 2 || !types.every(hasBinaryEncoder)) return undefined;
    const key = JSON.stringify([mapping.header.line, mapping.rewrite, mapping.nullRuns.length, types]);
    if (!this.encodings.has(key)) return void this.encodings.set(key, undefined);
    const encoding = this.encodings.get(key) ?? this.encode(mapping, types).catch(() => undefined);
    this.encodings.set(key, encoding);
    return Promise.race([encoding, setTimeout(MAX_WAIT_MS, undefined, { ref: false })]);
  }

  close(): void {
    this.isClosed = true;
    this.charge(-this.bytes);
  }

  private async encode(mapping: Mapping, types: number[]): Promise<Buffer[] | undefined> {
    const pieces: Buffer[] = [];
    let whole: Buffer[] | undefined;
    let rest: Buffer = Buffer.alloc(0);
    try {
      for await (const text of this.readText(mapping)) {
        const end = text.lastIndexOf(LF) + 1;
        if (end === 0) return undefined;
        const rows = Buffer.allocUnsafeSlow(rest.length + end);
        text.copy(rows, rest.copy(rows), 0, end);
        rest = text.subarray(end);
        const { bytes } = await this.thread.run('encode', rows, types);
        if (!bytes || this.isClosed || keptBytes + bytes.length > MAX_KEPT_BYTES) return undefined;
        this.charge(bytes.length);
        pieces.push(Buffer.from(bytes.buffer));
      }
      return (whole = [HEADER, ...pieces, TRAILER]);
    } finally {
      if (!whole && !this.isClosed) for (const { length } of pieces) this.charge(-length);
    }
  }

  private charge(bytes: number): void {
    this.bytes += bytes;
    keptBytes += bytes;
  }
}
