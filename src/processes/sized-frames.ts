const SIZE_BYTES = 4;

/** Cuts a stream into frames that each begin with their whole size, as a little-endian 32-bit integer. Only a frame that spans reads is copied. */
export class SizedFrames {
  private readonly size = Buffer.alloc(SIZE_BYTES);
  /** The unfinished frame: `size` until that is whole, and then a buffer of its own. */
  private partial = this.size;
  private filled = 0;

  constructor(private readonly onFrame: (bytes: Buffer, start: number, end: number) => void) {}

  readonly read = (chunk: Buffer): void => {
    for (let at = 0; at < chunk.length;) {
      const startsFrame = this.filled === 0 && at + SIZE_BYTES <= chunk.length;
      const end = startsFrame ? at + chunk.readUInt32LE(at) : Infinity;
      if (end <= chunk.length) this.onFrame(chunk, at, (at = end));
      else at += this.fillPartial(chunk, at);
    }
  };

  /** Returns how many bytes it took. */
  private fillPartial(chunk: Buffer, at: number): number {
    const { partial, size } = this;
    const copied = chunk.copy(partial, this.filled, at);
    this.filled += copied;
    if (this.filled < partial.length) return copied;
    if (partial === size) {
      size.copy((this.partial = Buffer.allocUnsafe(size.readUInt32LE())));
    } else {
      this.partial = size;
      this.filled = 0;
      this.onFrame(partial, 0, partial.length);
    }
    return copied;
  }
}
