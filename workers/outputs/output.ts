/** Where a sink's lines go. `open` is called again after any error, and on SIGHUP. */
export interface Output {
  /** Keeps what is open and still right. A SetupError means that the output can never work. */
  open(): Promise<void>;
  /** Returns the length of the whole lines taken from the start of `lines`, which is 0 while the output is full. */
  write(lines: Buffer): number | Promise<number>;
  close(): Promise<void>;
  /** The size of the regular file that is written to, or -1. */
  fileBytes?(): number;
  /** How much of `lines` is in the file already, at `offset`, in whole lines. */
  alreadyWritten?(lines: Buffer, offset: number): number;
}

/** The output failed in a way that one of the lines may have caused. */
export class LinesRefused extends Error {
  constructor(
    message: string,
    /** How often a line on its own must be refused to be dropped. More than once if it may not be to blame. */
    readonly tries: number,
  ) {
    super(message);
  }
}
