/** Gathers what one read leads to, so that it leaves in one write. Frames that lie side by side are not copied apart. */
export class Outbox {
  private pieces: Buffer[] = [];
  private source: Buffer | undefined;
  private from = 0;
  private to = 0;

  forward(bytes: Buffer, from: number, to: number): void {
    if (bytes !== this.source || from !== this.to) {
      this.closeRange();
      this.source = bytes;
      this.from = from;
    }
    this.to = to;
  }

  add(bytes: Buffer): void {
    this.closeRange();
    this.pieces.push(bytes);
  }

  /** `copy` is for bytes in a buffer that the next read overwrites. */
  take(copy: boolean): Buffer | undefined {
    this.closeRange();
    const { pieces } = this;
    if (pieces.length === 0) return undefined;
    this.pieces = [];
    return pieces.length === 1 && !copy ? pieces[0] : Buffer.concat(pieces);
  }

  private closeRange(): void {
    const { source, from, to } = this;
    if (source) this.pieces.push(from === 0 && to === source.length ? source : source.subarray(from, to));
    this.source = undefined;
  }
}
