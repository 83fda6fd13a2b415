// A queue of notice blocks in shared memory, with one producer thread and one consumer thread. The memory is allocated
// once, so a flood makes no garbage, and it outlives a thread that crashes.
import { ALIGNMENT, NoticeBlock } from './notice-block.js';

const HEAD = 0;
const TAIL = 1;

/** This value in place of a block's size means that the next block is at the start of the memory. */
const WRAPPED = 0;

/** An empty ring rewinds once its head is past this offset, so that a healthy sink touches little memory. */
const REWIND_BYTES = 256 * 1024;

export interface RingMemory {
  blocks: SharedArrayBuffer;
  positions: BigInt64Array;
}

export function allocateRing(bytes: number): RingMemory {
  return {
    blocks: new SharedArrayBuffer(bytes - (bytes % ALIGNMENT)),
    positions: new BigInt64Array(new SharedArrayBuffer(2 * BigInt64Array.BYTES_PER_ELEMENT)),
  };
}

/** Positions only grow: a position's offset in `memory` is its remainder by `size`. */
export class RingBuffer {
  readonly memory: Buffer;
  readonly size: number;
  readonly view: DataView;
  private readonly positions: BigInt64Array;
  private reservedAt = 0;

  constructor({ blocks, positions }: RingMemory) {
    this.memory = Buffer.from(blocks);
    this.view = new DataView(blocks);
    this.size = blocks.byteLength;
    this.positions = positions;
  }

  /** The position where the last block ends. Read `head` before `tail`, because a rewind moves the tail first. */
  get head(): number {
    return Number(Atomics.load(this.positions, HEAD));
  }

  /** The position where the oldest block starts. */
  get tail(): number {
    return Number(Atomics.load(this.positions, TAIL));
  }

  get used(): number {
    return Math.max(0, this.head - this.tail);
  }

  /** Returns the offset of `bytes` contiguous free bytes, or -1 if there is no room. */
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

  /** Makes the first `bytes` of the last reservation visible to the consumer. */
  publish(bytes: number): void {
    Atomics.store(this.positions, HEAD, BigInt(this.reservedAt + bytes));
  }

  /** Adds a copy of `block`, if there is room. */
  add(block: Buffer): boolean {
    const offset = this.reserve(block.length);
    if (offset < 0) return false;
    this.memory.set(block, offset);
    this.publish(block.length);
    return true;
  }

  /** Returns the block at `position`, which must be before the head, and the position after it. */
  read(position: number): { block: NoticeBlock; next: number } {
    const offset = this.offsetOf(position);
    if (this.view.getUint32(offset, true) === WRAPPED) return this.read(position - offset + this.size);
    const block = new NoticeBlock(this.memory, this.view, offset);
    return { block, next: position + block.size };
  }

  /** Yields the blocks between two positions. The default is all that the ring holds. */
  *blocks(to: number = this.head, from: number = this.tail): Generator<{ block: NoticeBlock; next: number }> {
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
