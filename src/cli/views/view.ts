import type { Raw, StreamEvent } from '../../client/types.js';

export type RawStreamEvent = StreamEvent & Raw;

/** Turns a fan-out's events into one format, on stdout. */
export interface ResultView {
  /** A promise asks the caller to wait before the next event. */
  accept(event: RawStreamEvent): Promise<void> | void;
  /** Prints what is still buffered. The caller calls this even if the stream was cut. */
  finish(): Promise<void> | void;
  rowsPrinted(target: string): number;
  /** A warning about results that the targets returned but the output lacks. */
  readonly missingOutput?: string | undefined;
}
