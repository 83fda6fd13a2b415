import { closeSync, constants, fstatSync, ftruncateSync, openSync, readSync, statSync } from 'node:fs';
import { messageOf, SetupError } from '../../src/errors.js';
import { errnoOf, LineWriter, NEWLINE, openWithoutBlocking } from '../../src/telemetry/line-writer.js';
import type { WriteLock } from '../../src/telemetry/write-lock.js';
import type { SinkDestination } from './destination.js';

const { O_APPEND, O_CREAT, O_NOCTTY, O_NONBLOCK, O_RDONLY, O_WRONLY } = constants;

/** Notices can hold any data of the databases, so other users get no access. */
const FILE_MODE = 0o640;

const PERMANENT_ERRORS = ['ENOENT', 'ENOTDIR', 'EISDIR', 'EACCES', 'EPERM', 'EROFS', 'ELOOP', 'ENAMETOOLONG'];

/** Stdout cannot be opened again or shortened, so a line that an error interrupted is finished later. */
export class StdoutDestination implements SinkDestination {
  private readonly writer: LineWriter;

  constructor(lock: WriteLock) {
    this.writer = new LineWriter(openWithoutBlocking(1), lock);
  }

  async open(): Promise<void> {}

  write(lines: Buffer): number {
    return this.writer.write(lines);
  }

  async close(): Promise<void> {}
}

/** Appends to a regular file, a FIFO or a device. */
export class FileDestination implements SinkDestination {
  private writer: LineWriter | undefined;

  constructor(
    private readonly path: string,
    private readonly lock: WriteLock,
  ) {}

  /** The file stays open if the path still names it, because a FIFO's reader would take a close for the end of input. */
  open(): Promise<void> {
    return Promise.resolve().then(() => {
      if (this.writer && !this.pathRefersTo(this.writer.fd)) this.closeFile();
      this.writer ??= this.openPath();
    });
  }

  write(lines: Buffer): number {
    try {
      return this.writer!.write(lines);
    } catch (error) {
      this.closeFile();
      throw error;
    }
  }

  fileBytes(): number {
    const { writer } = this;
    return writer?.isFile ? fstatSync(writer.fd).size - writer.partialBytes : -1;
  }

  alreadyWritten(lines: Buffer, offset: number): number {
    const found = this.readAt(offset, lines.length);
    const whole = found.subarray(0, found.lastIndexOf(NEWLINE) + 1);
    return whole.equals(lines.subarray(0, whole.length)) ? whole.length : 0;
  }

  close(): Promise<void> {
    return Promise.resolve(this.closeFile());
  }

  private pathRefersTo(fd: number): boolean {
    try {
      const [open, named] = [fstatSync(fd), statSync(this.path)];
      return named.dev === open.dev && named.ino === open.ino;
    } catch {
      return false;
    }
  }

  private openPath(): LineWriter {
    let fd: number;
    try {
      fd = openSync(this.path, O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK | O_NOCTTY, FILE_MODE);
    } catch (error) {
      if (errnoOf(error) === 'ENXIO') throw new Error(`nothing reads from ${this.path}`, { cause: error });
      throw PERMANENT_ERRORS.includes(errnoOf(error) ?? '') ? new SetupError(messageOf(error)) : error;
    }
    const writer = new LineWriter(fd, this.lock);
    if (writer.isFile) {
      const { size } = fstatSync(fd);
      this.lock.midLine = size > 0 && (this.readAt(size - 1, 1)[0] ?? NEWLINE) !== NEWLINE;
    }
    return writer;
  }

  /**
   * Closes the file, and truncates a line that the disk had only part of the room for. That line is written again
   * in full.
   */
  private closeFile(): void {
    const { writer } = this;
    if (!writer) return;
    try {
      if (writer.isFile && writer.partialBytes > 0) ftruncateSync(writer.fd, this.fileBytes());
      closeSync(writer.fd);
    } catch {
      // Opening the file again finds the torn line and ends it.
    }
    this.writer = undefined;
    this.lock.midLine = false;
  }

  /** Returns an empty buffer for a file that may be written but not read. */
  private readAt(offset: number, length: number): Buffer {
    let fd: number | undefined;
    try {
      fd = openSync(this.path, O_RDONLY | O_NONBLOCK);
      const bytes = Buffer.allocUnsafe(length);
      return bytes.subarray(0, readSync(fd, bytes, 0, length, offset));
    } catch {
      return Buffer.alloc(0);
    } finally {
      if (fd !== undefined) closeSync(fd);
    }
  }
}
