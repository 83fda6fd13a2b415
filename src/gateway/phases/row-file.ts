// Where a reduce's rows wait for the last target: in memory while they are few, then in a temporary file.
import { randomUUID } from 'node:crypto';
import { open, unlink, type FileHandle } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { messageOf, SqlError, SqlState } from '../../errors.js';
import type { AnswerBudget } from '../output/answer-budget.js';
import type { RowProducer } from '../output/output.js';

/** This much gathers before each write, so a small reduce never touches the disk. */
const BATCH_BYTES = 1024 * 1024;

/** Unwritten bytes past which the targets that add more are paused. */
const BACKLOG_BYTES = 4 * BATCH_BYTES;

const READ_BYTES = 256 * 1024;
const IO_ERROR = '58030';

/** The disk that all running reduces share, or all loads. */
export class DiskBudget {
  used = 0;

  constructor(readonly limit: number) {}
}

export interface Extent {
  start: number;
  end: number;
}

export class RowFile {
  /** Once set, nothing more is kept and nothing can be read. */
  failure: SqlError | undefined;
  private size = 0;
  private written = 0;
  private unwritten: Buffer[] = [];
  private file: FileHandle | undefined;
  private writing: Promise<void> | undefined;
  private readonly paused = new Set<RowProducer>();

  /** `memory` counts the rows until they are on the disk. */
  constructor(
    private readonly disk: DiskBudget,
    private readonly memory?: AnswerBudget,
  ) {}

  /** Takes the chunks over, and says where they are. */
  append(chunks: Buffer[], producer: RowProducer): Extent {
    const start = this.size;
    const bytes = chunks.reduce((sum, chunk) => sum + chunk.length, 0);
    if (this.disk.used + bytes > this.disk.limit) {
      const message = `the rows of the running reduces are over limits.reduceBytes (${this.disk.limit} bytes) together: aggregate more on the targets`;
      this.failure ??= new SqlError(SqlState.overLimit, message);
    }
    if (this.failure) return { start, end: start };
    this.size += bytes;
    this.disk.used += bytes;
    this.unwritten.push(...chunks);
    this.memory?.trackUnread(bytes);
    if (this.backlog >= BATCH_BYTES) this.writing ??= this.writeBatches();
    if (this.backlog >= BACKLOG_BYTES) {
      this.paused.add(producer);
      producer.pause();
    }
    return { start, end: this.size };
  }

  /** Resolves once no write is under way, and `failure` is final. */
  async settled(): Promise<void> {
    await this.writing;
  }

  /** The extents' bytes, in pieces. Call it once `settled` has resolved. */
  async *read(extents: Iterable<Extent>): AsyncGenerator<Buffer> {
    const { written } = this;
    const tail = Buffer.concat(this.unwritten);
    for (const { start, end } of extents) {
      // An extent was appended at once, so it is all in the file or all in memory.
      if (start >= written) yield tail.subarray(start - written, end - written);
      else
        for (let at = start; at < end; at += READ_BYTES)
          yield this.readAt(at, Math.min(READ_BYTES, end - at));
    }
  }

  async close(): Promise<void> {
    await this.writing;
    this.unwritten = [];
    // The file has no name and its bytes are no longer wanted, so a failed close loses nothing.
    await this.file?.close().catch(() => undefined);
    this.disk.used -= this.size;
  }

  private get backlog(): number {
    return this.size - this.written;
  }

  private async writeBatches(): Promise<void> {
    try {
      this.file ??= await openNameless('reduce');
      while (this.backlog >= BATCH_BYTES) {
        const { unwritten, backlog } = this;
        this.unwritten = [];
        const { bytesWritten } = await this.file.writev(unwritten, this.written);
        if (bytesWritten < backlog) throw new Error('the disk is full');
        this.written += backlog;
        this.memory?.trackUnread(-backlog);
        if (this.backlog < BACKLOG_BYTES) this.resumeAll();
      }
    } catch (error) {
      this.failure ??= fileFailure(error);
      this.unwritten = [];
      this.memory?.trackUnread(-this.backlog);
      this.resumeAll();
    }
    this.writing = undefined;
  }

  private async readAt(position: number, length: number): Promise<Buffer> {
    try {
      const { buffer, bytesRead } = await this.file!.read(Buffer.allocUnsafe(length), 0, length, position);
      if (bytesRead < length) throw new Error('it is shorter than what was written');
      return buffer;
    } catch (error) {
      throw fileFailure(error);
    }
  }

  private resumeAll(): void {
    const producers = [...this.paused];
    this.paused.clear();
    for (const producer of producers) producer.resume();
  }
}

/** Unlinked before its first byte, so that not even a crash leaves rows behind. */
export async function openNameless(purpose: string): Promise<FileHandle> {
  const path = join(tmpdir(), `pgfan-${purpose}-${randomUUID()}`);
  const file = await open(path, 'wx+', 0o600);
  try {
    await unlink(path);
    return file;
  } catch (error) {
    await file.close();
    throw error;
  }
}

function fileFailure(error: unknown): SqlError {
  return new SqlError(IO_ERROR, `the temporary file for reduce's rows failed: ${messageOf(error)}`, {
    hint: "TMPDIR, in pgfan's environment, chooses the folder.",
  });
}
