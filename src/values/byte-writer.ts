const FIRST_CHUNK_BYTES = 256;
/** Unused room counts towards V8's next full collection, so chunks stay modest. */
const LARGEST_CHUNK_BYTES = 64 * 1024;
const NO_BYTES = Buffer.alloc(0);
const NO_VIEW = new DataView(new ArrayBuffer(0));

/** Below this size, a loop is faster than the call into native code. */
const NATIVE_COPY_BYTES = 48;

/** Writes `source[start..end)`, one value as Postgres sent it, as JSON, CSV or COPY text. */
export type ValueWriter = (out: ByteWriter, source: Buffer, start: number, end: number) => void;

/**
 * Collects output in chunks that grow with it and are never copied again.
 * Hot loops call `reserve`, then write to `bytes` or `view` themselves and move `at`.
 */
export class ByteWriter {
  bytes: Buffer = NO_BYTES;
  /** The same memory as `bytes`, for writing four bytes at a time. */
  view: DataView = NO_VIEW;
  at = 0;

  private chunkStart = 0;
  private sealed: Buffer[] = [];
  private sealedBytes = 0;

  constructor(
    private nextChunkBytes: number = FIRST_CHUNK_BYTES,
    private readonly largestChunkBytes: number = LARGEST_CHUNK_BYTES,
  ) {}

  /** Bytes written since the last `take`. */
  get length(): number {
    return this.sealedBytes + this.at - this.chunkStart;
  }

  /** Makes room for `count` bytes at `at`. The call may replace `bytes`, `view` and `at`. */
  reserve(count: number): void {
    if (this.at + count > this.bytes.length) this.startChunk(count);
  }

  byte(value: number): void {
    this.reserve(1);
    this.bytes[this.at++] = value;
  }

  copy(source: Buffer, start: number = 0, end: number = source.length): void {
    this.reserve(end - start);
    if (end - start >= NATIVE_COPY_BYTES) {
      this.at += source.copy(this.bytes, this.at, start, end);
      return;
    }
    const { bytes } = this;
    let { at } = this;
    for (let from = start; from < end; from++) bytes[at++] = source[from]!;
    this.at = at;
  }

  /** Writes `text` as UTF-8, unescaped. */
  text(text: string): void {
    this.reserve(text.length < 1024 ? text.length * 3 : Buffer.byteLength(text));
    this.at += this.bytes.write(text, this.at);
  }

  /** Adds chunks without copying them. */
  append(chunks: Buffer[]): void {
    this.seal();
    for (const chunk of chunks) {
      this.sealed.push(chunk);
      this.sealedBytes += chunk.length;
    }
  }

  /** Returns and forgets what was written. Later writes never touch those bytes. */
  take(): Buffer[] {
    this.seal();
    const chunks = this.sealed;
    this.sealed = [];
    this.sealedBytes = 0;
    return chunks;
  }

  private seal(): void {
    if (this.at === this.chunkStart) return;
    this.sealed.push(this.bytes.subarray(this.chunkStart, this.at));
    this.sealedBytes += this.at - this.chunkStart;
    this.chunkStart = this.at;
  }

  private startChunk(atLeast: number): void {
    this.seal();
    this.bytes = Buffer.allocUnsafe(Math.max(atLeast, this.nextChunkBytes));
    this.view = new DataView(this.bytes.buffer, this.bytes.byteOffset, this.bytes.length);
    this.at = this.chunkStart = 0;
    this.nextChunkBytes = Math.min(this.nextChunkBytes * 2, this.largestChunkBytes);
  }
}

const HEX_PIECE_BYTES = 16 * 1024;

/** Writes binary data as `opening` and then hexadecimal digits, which is the form of a bytea. */
export function hexWriter(opening: string): ValueWriter {
  const openingBytes = Buffer.from(opening);
  return (out, source, start, end) => {
    out.copy(openingBytes);
    for (let from = start; from < end; from += HEX_PIECE_BYTES) {
      out.text(source.toString('hex', from, Math.min(end, from + HEX_PIECE_BYTES)));
    }
  };
}
