import type { RowReservation } from './output.js';

/** One stream receives large rows side by side only up to this size, since they are encoded one at a time. */
const ARRIVING_BYTES_PER_STREAM = 32 * 1024 * 1024;

/** Waiters look again this often, since memory is given back in many places and readers stall unannounced. */
const RETRY_MS = 50;

/** The results that keep a row waiting may themselves wait for its backend, so it waits for them only this long. */
const WAIT_FOR_RESULTS_MS = 10_000;

interface RowStream {
  readonly reader: { readonly jammed: boolean } | undefined;
  track(bytes: number): void;
}

interface SharedMemory<Stream> {
  readonly limit: number;
  readonly streamLimit: number;
  readonly used: number;
  readonly unreadBytes: number;
  makeRoomForLargeRow(stream: Stream): boolean;
}

interface LargeRow<Stream> {
  stream: Stream;
  bytes: number;
  since: number;
  onGranted: () => void;
}

/** The streams' large rows, which wait on their servers until there is room to receive and encode them. */
export class LargeRowQueue<Stream extends RowStream> {
  private readonly waiting = new Set<LargeRow<Stream>>();
  private readonly arriving = new Set<LargeRow<Stream>>();
  private timer: NodeJS.Timeout | undefined;

  constructor(private readonly memory: SharedMemory<Stream>) {}

  /** Calls `onGranted` once the row has been charged to `stream`, which may be at once. */
  reserve(stream: Stream, bytes: number, onGranted: () => void): RowReservation {
    const row = { stream, bytes, since: performance.now(), onGranted };
    this.waiting.add(row);
    this.serve();
    return {
      hasRoomFor: (more) => this.memory.used + more <= this.memory.limit,
      release: () => {
        this.waiting.delete(row);
        if (this.arriving.delete(row)) stream.track(-bytes);
        this.serveSoon();
      },
    };
  }

  /** Serves the waiters once the current step has charged what it adds. */
  serveSoon(): void {
    if (this.waiting.size > 0) setImmediate(() => this.serve());
  }

  private serve(): void {
    for (const row of this.waiting) {
      if (!this.streamIsReady(row)) continue;
      while (!(this.fitsStreams(row) && this.fitsLimit(row)) && this.memory.makeRoomForLargeRow(row.stream));
      // Smaller rows do not overtake this one, or it might never have its turn.
      if (!this.fitsStreams(row)) break;
      if (!this.fitsLimit(row)) continue;
      this.waiting.delete(row);
      this.arriving.add(row);
      row.stream.track(row.bytes);
      row.onGranted();
    }
    clearTimeout(this.timer);
    if (this.waiting.size > 0) this.timer = setTimeout(() => this.serve(), RETRY_MS).unref();
  }

  private streamIsReady({ stream, bytes }: LargeRow<Stream>): boolean {
    if (stream.reader?.jammed) return false;
    const arriving = this.arrivingBytes(stream);
    return arriving === 0 || arriving + bytes <= ARRIVING_BYTES_PER_STREAM;
  }

  /** A row is held twice while it is encoded. One that is too large for the streams' share goes when little else is held. */
  private fitsStreams({ bytes }: LargeRow<Stream>): boolean {
    const { unreadBytes, streamLimit } = this.memory;
    const held = unreadBytes + 2 * this.arrivingBytes();
    return held + 2 * bytes <= streamLimit || held <= streamLimit / 4;
  }

  private fitsLimit({ bytes, since }: LargeRow<Stream>): boolean {
    const { used, limit } = this.memory;
    if (used + bytes <= limit) return true;
    return this.arriving.size === 0 && performance.now() - since > WAIT_FOR_RESULTS_MS;
  }

  private arrivingBytes(of?: Stream): number {
    let sum = 0;
    for (const { stream, bytes } of this.arriving) if (!of || stream === of) sum += bytes;
    return sum;
  }
}
