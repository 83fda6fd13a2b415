const SIZE_BYTES = 4;

/** Cuts a stream into frames that each begin with their whole size, as a little-endian 32-bit integer. */
export class SizedFrames {
  private held: Buffer[] = [];
  private heldBytes = 0;
  private neededBytes = SIZE_BYTES;

  constructor(private readonly onFrame: (bytes: Buffer, start: number, end: number) => void) {}

  readonly read = (chunk: Buffer): void => {
    this.held.push(chunk);
    this.heldBytes += chunk.length;
    if (this.heldBytes < this.neededBytes) return;
    const bytes = this.held.length === 1 ? chunk : Buffer.concat(this.held, this.heldBytes);
    let at = 0;
    for (;;) {
      const left = bytes.length - at;
      this.neededBytes = left < SIZE_BYTES ? SIZE_BYTES : bytes.readUInt32LE(at);
      if (left < this.neededBytes) break;
      this.onFrame(bytes, at, (at += this.neededBytes));
    }
    this.heldBytes = bytes.length - at;
    this.held = this.heldBytes > 0 ? [bytes.subarray(at)] : [];
  };
}
