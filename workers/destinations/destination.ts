/** Where a sink's lines go. `open` is called again after any error, and on SIGHUP. */
export interface SinkDestination {
  /** Opens the destination, or keeps it open if it is still valid. A SetupError means that it can never work. */
  open(): Promise<void>;
  /** Returns the length of the whole lines taken from the start of `lines`, which is 0 while the destination is full. */
  write(lines: Buffer): number | Promise<number>;
  close(): Promise<void>;
  /** Returns the size of the regular file that is written to, or -1. */
  fileBytes?(): number;
  /** Returns how many bytes of `lines`, in whole lines, are already in the file at `offset`. */
  alreadyWritten?(lines: Buffer, offset: number): number;
}

/** The destination failed in a way that one of the lines may have caused. */
export class LinesRefused extends Error {
  constructor(
    message: string,
    /** A single line is dropped after this many refusals. The number is above 1 if the line may not be the cause. */
    readonly tries: number,
  ) {
    super(message);
  }
}
