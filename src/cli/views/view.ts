import type { Raw, StreamEvent } from '../../client/types.js';

export type Event = StreamEvent & Raw;

/** Turns a fan-out's events into one format, on stdout. */
export interface View {
  /** A promise asks the caller to wait before the next event. */
  accept(event: Event): Promise<void> | void;
  /** Prints what is still held. It is called even if the stream was cut. */
  finish(): Promise<void> | void;
  rowsPrinted(target: string): number;
  /** What the output lacks, though the targets gave it. */
  readonly shortfall?: string | undefined;
}
