// A queue of slabs in shared memory, between one thread that adds and one that takes.
// It is allocated once, so a flood makes no garbage, and it outlives a thread that crashes.
import { ALIGNMENT, Slab } from './slab.js';

const HEAD = 0;
const TAIL = 1;

/** Where a slab's size would be, this says that the next slab is at the start of the memory. */
const WRAPPED = 0;

/** An empty ring starts over once it is this far in, so that a healthy sink touches little memory. */
const REWIND_BYTES = 256 * 1024;

export interface RingMemory {
  slabs: SharedArrayBuffer;
  positions: BigInt64Array;
}

export function allocateRing(bytes: number): RingMemory {
  return {
    slabs: new SharedArrayBuffer(bytes - (bytes % ALIGNMENT)),
    positions: new BigInt64Array(new SharedArrayBuffer(2 * BigInt64Array.BYTES_PER_ELEMENT)),
  };
}

/** Positions only grow: a position's offset in `memory` is its remainder by `size`. */
export class Ring {
  readonly memory: Buffer;
  readonly size: number;
  readonly view: DataView;
  private readonly positions: BigInt64Array;
  private reservedAt = 0;

  constructor({ slabs, positions }: RingMemory) {
    this.memory = Buffer.from(slabs);
    this.view = new DataView(slabs);
    this.size = slabs.byteLength;
    this.positions = positions;
  }

  /** Where the last slab ends. Read it before `tail`, which a rewind moves first. */
  get head(): number {
    return Number(Atomics.load(this.positions, HEAD));
  }

  /** Where the oldest slab starts. */
  get tail(): number {
    return Number(Atomics.load(this.positions, TAIL));
  }

  get used(): number {
    return Math.max(0, this.head - this.tail);
  }

  /** Returns the offset of `bytes` free bytes in a row, or -1. */
  reserve(bytes: number): number {
    const { size, head, tail } = this;
    const offset = this.offsetOf(head);
    const nextLap = head - offset + size;
    const fitsHere = offset + bytes <= size;
    if (head === tail && (offset >= REWIND_BYTES || !fitsHere)) {
      this.release(nextLap);
      Atomics.store(this.positions, HEAD, BigInt(nextLap));
      this.reservedAt = nextLap;
      return bytes <= size ? 0 : -1;
    }
    this.reservedAt = fitsHere ? head : nextLap;
    if (this.reservedAt + bytes - tail > size) return -1;
    if (!fitsHere) this.view.setUint32(offset, WRAPPED, true);
    return this.offsetOf(this.reservedAt);
  }

  /** Shows the taker the first `bytes` of what was last reserved. */
  publish(bytes: number): void {
    Atomics.store(this.positions, HEAD, BigInt(this.reservedAt + bytes));
  }

  /** Adds a copy of `slab`, if there is room. */
  add(slab: Buffer): boolean {
    const offset = this.reserve(slab.length);
    if (offset < 0) return false;
    this.memory.set(slab, offset);
    this.publish(slab.length);
    return true;
  }

  /** The slab that follows `position`, which must be before the head, and the position after it. */
  read(position: number): { slab: Slab; next: number } {
    const offset = this.offsetOf(position);
    if (this.view.getUint32(offset, true) === WRAPPED) return this.read(position - offset + this.size);
    const slab = new Slab(this.memory, this.view, offset);
    return { slab, next: position + slab.size };
  }

  /** The slabs between two positions: by default, all that the ring holds now. */
  *slabs(to: number = this.head, from: number = this.tail): Generator<{ slab: Slab; next: number }> {
    for (let position = from; position < to;) {
      const entry = this.read(position);
      position = entry.next;
      yield entry;
    }
  }

  /** Frees everything before `position`. */
  release(position: number): void {
    Atomics.store(this.positions, TAIL, BigInt(position));
  }

  /** Positions soon outgrow V8's small integers. Without the `| 0`, every loop over an offset would use doubles. */
  private offsetOf(position: number): number {
    return (position % this.size) | 0;
  }
}
