import { protocolViolation } from '../errors.js';

/** A frame's header is a type byte and a four-byte length that counts itself. */
export const HEADER_BYTES = 5;

/** How much of a frame over the limit is kept. */
const OVERSIZED_HEAD_BYTES = 2 * 1024 * 1024;

/** Postgres cannot allocate a larger message, so a larger length is garbage. */
const LARGEST_POSSIBLE_BODY = 1024 * 1024 * 1024;

export interface FrameHandler {
  /** The body is `bytes[start..end)`, with its header just before it. It is valid only during the call. */
  frame(type: number, bytes: Buffer, start: number, end: number): void;
  /**
   * Called for a frame that spans reads. If it returns a count, `frame` gets only that much of the body, and
   * `rest` gets the remainder as it arrives.
   */
  streamsAfter?(type: number, bodyBytes: number): number | undefined;
  rest?(bytes: Buffer, start: number, end: number): void;
  /** Builds the error for an impossible length. The default error blames the server. */
  impossibleLength?: (cause: string) => Error;
  /**
   * Called before a large frame is buffered. Returning false treats the frame as oversized. Otherwise the frame
   * gets memory of its own, which the handler may keep.
   */
  wantsLarge?(type: number, bodyBytes: number): boolean;
  /** Called for a frame over the limit. `head` is the start of its body, and the rest is skipped unread. */
  oversized(type: number, head: Buffer, bodyBytes: number): void;
}

export function int32At(bytes: Uint8Array, at: number): number {
  return (bytes[at]! << 24) | (bytes[at + 1]! << 16) | (bytes[at + 2]! << 8) | bytes[at + 3]!;
}

/** How much of a streamed frame's body comes after `bytes[start..end)`. */
export function bytesToCome(bytes: Buffer, start: number, end: number): number {
  return int32At(bytes, start - 4) - 4 - (end - start);
}

/** Cuts a byte stream into frames. Only a frame that spans two reads is copied. */
export class FrameScanner {
  private readonly header = Buffer.alloc(HEADER_BYTES);
  /** The unfinished frame: `header` until its length is known, then a buffer of its own. */
  private partial = this.header;
  private filled = 0;
  private bytesToSkip = 0;
  private streaming = false;
  private isStopping = false;

  constructor(
    private readonly handler: FrameHandler,
    public maxBodyBytes: number,
  ) {}

  /** Returns how many bytes it took, and `bytes` may then be reused. Throws a 08P01 on an impossible length. */
  push(bytes: Buffer, length: number): number {
    let at = 0;
    this.isStopping = false;
    while (at < length && !this.isStopping) {
      if (this.bytesToSkip > 0) {
        const skipped = Math.min(this.bytesToSkip, length - at);
        this.bytesToSkip -= skipped;
        if (this.streaming) this.handler.rest!(bytes, at, at + skipped);
        at += skipped;
        continue;
      }
      if (this.filled === 0) at = this.scanWholeFrames(bytes, at, length);
      if (at < length && !this.isStopping) at = this.fillPartial(bytes, at, length);
    }
    return at;
  }

  /** Makes `push` return after the frame that the handler is being given. Its caller must push the rest later. */
  stopAfterFrame(): void {
    this.isStopping = true;
  }

  /** Gives up the large frame that is being buffered. The rest of it is skipped, and the handler hears no more of it. */
  skipLarge(): void {
    if (this.partial.length <= HEADER_BYTES + OVERSIZED_HEAD_BYTES) return;
    this.bytesToSkip = this.partial.length - this.filled;
    this.partial = this.header;
    this.filled = 0;
  }

  private scanWholeFrames(bytes: Buffer, from: number, length: number): number {
    let at = from;
    while (at + HEADER_BYTES <= length && !this.isStopping) {
      const bodyBytes = int32At(bytes, at + 1) - 4;
      const start = at + HEADER_BYTES;
      const end = start + bodyBytes;
      if (bodyBytes < 0 || bodyBytes > this.maxBodyBytes || end > length) break;
      this.handler.frame(bytes[at]!, bytes, start, end);
      at = end;
    }
    return at;
  }

  private fillPartial(bytes: Buffer, at: number, length: number): number {
    const copied = bytes.copy(this.partial, this.filled, at, length);
    this.filled += copied;
    if (this.partial === this.header && this.filled === HEADER_BYTES) this.allocateFrame();
    if (this.filled === this.partial.length) this.deliverPartial();
    return at + copied;
  }

  private allocateFrame(): void {
    const bodyBytes = int32At(this.header, 1) - 4;
    if (bodyBytes < 0 || bodyBytes > LARGEST_POSSIBLE_BODY) {
      throw (this.handler.impossibleLength ?? protocolViolation)(
        `a message claims a length of ${(bodyBytes + 4) >>> 0} bytes`,
      );
    }
    const headBytes = this.handler.streamsAfter?.(this.header[0]!, bodyBytes);
    this.streaming = headBytes !== undefined;
    this.partial = Buffer.allocUnsafe(
      HEADER_BYTES + Math.min(bodyBytes, headBytes ?? this.bytesToKeep(bodyBytes)),
    );
    this.header.copy(this.partial);
  }

  private bytesToKeep(bodyBytes: number): number {
    const wanted =
      bodyBytes <= this.maxBodyBytes &&
      (bodyBytes <= OVERSIZED_HEAD_BYTES || (this.handler.wantsLarge?.(this.header[0]!, bodyBytes) ?? true));
    return wanted ? bodyBytes : Math.min(this.maxBodyBytes, OVERSIZED_HEAD_BYTES);
  }

  private deliverPartial(): void {
    const frame = this.partial;
    const bodyBytes = int32At(frame, 1) - 4;
    this.partial = this.header;
    this.filled = 0;
    this.bytesToSkip = HEADER_BYTES + bodyBytes - frame.length;
    if (this.bytesToSkip > 0 && !this.streaming)
      this.handler.oversized(frame[0]!, frame.subarray(HEADER_BYTES), bodyBytes);
    else this.handler.frame(frame[0]!, frame, HEADER_BYTES, frame.length);
  }
}
