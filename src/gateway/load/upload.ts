// A load's file, from its arrival to the last target's COPY. Its rows wait in a temporary file, in COPY's text format.
import type { FileHandle } from 'node:fs/promises';
import { Writable, type Readable } from 'node:stream';
import type { CsvOptions } from '../../api/load.js';
import type { Limits } from '../../config/types.js';
import { messageOf, Refusal, SqlError } from '../../errors.js';
import { DiskBudget, openNameless } from '../phases/row-file.js';
import { BinaryRows } from './binary-rows.js';
import type { FileSummary, Header } from './csv/reader.js';
import type { Rewrite } from './csv/rewrite.js';
import type { Mapping } from './mapping.js';
import { badFile } from './messages.js';
import { LoadThread } from './thread.js';

/** This much of the body may gather while the thread works on the last piece. */
const UPLOAD_PIECE_BYTES = 512 * 1024;

/** Each running target holds one piece of this size. */
const READ_BYTES = 128 * 1024;

/** Each piece that is encoded waits its turn for the disk and for the thread, so these are larger. */
const ENCODE_BYTES = 512 * 1024;

/** Each file that is arriving holds a few pieces and its unfinished row in memory. */
const MAX_ARRIVING = 16;

const STALLED_UPLOAD_MS = 5 * 60_000;
const LINE_ENTRY_BYTES = 2 * Float64Array.BYTES_PER_ELEMENT;
const IO_ERROR = '58030';

/** Takes in the files of a gateway's loads, within the limits on one and on all. */
export class Uploads {
  readonly disk: DiskBudget;
  private arriving = 0;

  constructor(private readonly limits: Limits) {
    this.disk = new DiskBudget(limits.totalLoadBytes);
  }

  /** Reads `body` to its end. After a Refusal the rest of it is unread, and nothing is left on the disk. */
  async receive(body: Readable, announcedBytes: number, options: CsvOptions): Promise<Upload> {
    this.refuseOverLimit(announcedBytes);
    if (this.arriving >= MAX_ARRIVING)
      throw new Refusal('queue_full', `the files of ${MAX_ARRIVING} other loads are arriving`);
    const upload = new Upload(this.disk, options);
    this.arriving++;
    try {
      await this.pipe(body, upload);
      return upload;
    } catch (error) {
      await upload.close();
      throw error;
    } finally {
      this.arriving--;
    }
  }

  private async pipe(body: Readable, upload: Upload): Promise<void> {
    let size = 0;
    const add = async (chunks: Buffer[]): Promise<void> => {
      const piece = Buffer.allocUnsafeSlow(chunks.reduce((sum, { length }) => sum + length, 0));
      chunks.reduce((at, chunk) => at + chunk.copy(piece, at), 0);
      this.refuseOverLimit((size += piece.length));
      stall.refresh();
      await upload.add(piece, false);
    };
    const sink = new Writable({
      highWaterMark: UPLOAD_PIECE_BYTES,
      writev: (writes, done) => void add(writes.map(({ chunk }) => chunk as Buffer)).then(() => done(), done),
      final: (done) => void upload.add(Buffer.allocUnsafeSlow(0), true).then(() => done(), done),
    });
    const onClose = (): unknown => body.readableEnded || sink.destroy(badFile('the upload was cut short'));
    const stall = setTimeout(
      () => sink.destroy(badFile(`nothing of the file arrived for ${STALLED_UPLOAD_MS / 60_000} minutes`)),
      STALLED_UPLOAD_MS,
    );
    try {
      await new Promise((resolve, reject) => {
        body.once('close', onClose).pipe(sink.on('finish', resolve).on('error', reject));
        if (body.destroyed) onClose();
      });
    } finally {
      clearTimeout(stall);
      body.off('close', onClose).unpipe(sink);
    }
  }

  private refuseOverLimit(bytes: number): void {
    const { loadBytes } = this.limits;
    if (bytes > loadBytes)
      throw new Refusal('request_too_large', `the file is over limits.loadBytes (${loadBytes} bytes)`);
  }
}

let uploadCount = 0;

export class Upload {
  /** Set once the whole file has arrived. */
  summary!: FileSummary;

  private readonly number = ++uploadCount;
  private readonly thread = LoadThread.join();
  private readonly rows = new TemporaryFile();
  /** The pairs of `Converted.lines`, which may be as many as the rows. */
  private readonly lines = new TemporaryFile();
  private readonly binary = new BinaryRows(this.thread, (mapping) => this.read(mapping, ENCODE_BYTES));
  private diskBytes = 0;
  private writing: Promise<unknown> = Promise.resolve();
  private isClosed = false;

  constructor(
    private readonly disk: DiskBudget,
    private readonly options: CsvOptions,
  ) {}

  /** Takes over the memory behind `piece`. A piece is written while the next one is parsed. */
  async add(piece: Buffer, isLast: boolean): Promise<void> {
    const { rows, lines, summary } = await this.thread.run('read', piece, this.number, this.options, isLast);
    await this.writing;
    if (this.isClosed) return;
    this.charge(rows.length + lines.byteLength);
    this.writing = Promise.all([this.rows.append(rows), this.lines.append(new Uint8Array(lines.buffer))]);
    // The failure is thrown with the next piece.
    this.writing.catch(() => undefined);
    if (!summary) return;
    await this.writing;
    this.summary = summary;
  }

  /** The rows that a table gets, in pieces that need not end with a row. */
  async *read(
    { header, columns, rewrite, nullRuns }: Mapping,
    pieceBytes: number = READ_BYTES,
  ): AsyncGenerator<Buffer> {
    const nullRow = `${columns.map(() => '\\N').join('\t')}\n`;
    const rowsPerPiece = Math.floor(READ_BYTES / nullRow.length);
    let from = header.bytesBefore;
    for (const { bytesBefore, count } of nullRuns) {
      yield* this.readBetween(from, bytesBefore, rewrite, pieceBytes);
      from = bytesBefore;
      for (let left = count; left > 0; left -= rowsPerPiece)
        yield Buffer.from(nullRow.repeat(Math.min(left, rowsPerPiece)));
    }
    yield* this.readBetween(from, this.rows.size, rewrite, pieceBytes);
  }

  private async *readBetween(
    from: number,
    to: number,
    rewrite: Rewrite | undefined,
    pieceBytes: number,
  ): AsyncGenerator<Buffer> {
    let position = { field: 0, isInside: false };
    for (let at = from; at < to;) {
      const piece = await this.rows.read(at, Math.min(pieceBytes, to - at));
      if (!rewrite) {
        at += piece.length;
        yield piece;
        continue;
      }
      const { bytes, ...rest } = await this.thread.run('rewrite', piece, position, rewrite);
      at += rest.taken;
      position = rest.position;
      if (bytes.length > 0) yield Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
    }
  }

  /** The same rows in COPY's binary format, where that is exact and saves work. */
  readBinary(mapping: Mapping): Promise<Buffer[] | undefined> {
    return this.binary.get(mapping, this.rows.size);
  }

  /** The file's line on which a row begins. `row` counts from 1, among those that `read` gives. */
  async lineOf({ header, nullRuns }: Mapping, row: number): Promise<number> {
    for (const { line, count, rowsBefore } of nullRuns) {
      if (row <= rowsBefore) break;
      if (row <= rowsBefore + count) return line + row - rowsBefore - 1;
      row -= count;
    }
    return this.lineOfConverted(header, row);
  }

  private async lineOfConverted({ rowsBefore }: Header, row: number): Promise<number> {
    let line = 0;
    for (let low = 0, high = this.lines.size / LINE_ENTRY_BYTES; low < high;) {
      const middle = Math.floor((low + high) / 2);
      const entry = new Float64Array(
        (await this.lines.read(middle * LINE_ENTRY_BYTES, LINE_ENTRY_BYTES)).buffer,
      );
      const rowsAfter = rowsBefore + row - entry[0]!;
      if (rowsAfter < 0) high = middle;
      else [low, line] = [middle + 1, entry[1]! + rowsAfter];
    }
    return line;
  }

  /** The line of the first row whose `fields` are `key`. The search ends at a row that is longer than a piece. */
  async lineOfKey(header: Header, fields: number[], key: string): Promise<number | undefined> {
    for (let at = header.bytesBefore, row = 1; at < this.rows.size;) {
      const piece = await this.rows.read(at, READ_BYTES);
      const { index, rows, taken } = await this.thread.run('findKey', piece, fields, key);
      if (index >= 0) return this.lineOfConverted(header, row + index);
      if (taken === 0) break;
      at += taken;
      row += rows;
    }
    return undefined;
  }

  /** Never rejects. */
  async close(): Promise<void> {
    this.isClosed = true;
    this.binary.close();
    await Promise.allSettled([this.thread.run('forget', this.number), this.writing]);
    this.thread.leave();
    await Promise.allSettled([this.rows.close(), this.lines.close()]);
    this.disk.used -= this.diskBytes;
  }

  private charge(bytes: number): void {
    const { disk } = this;
    const limit = `limits.totalLoadBytes (${disk.limit} bytes)`;
    if (this.diskBytes + bytes > disk.limit)
      throw new Refusal('request_too_large', `the file's rows are over ${limit}`);
    if (disk.used + bytes > disk.limit)
      throw new Refusal('queue_full', `the files of the running loads are over ${limit} together`);
    disk.used += bytes;
    this.diskBytes += bytes;
  }
}

/** A private file without a name, which is gone when it is closed or the process ends. */
class TemporaryFile {
  size = 0;
  private file: Promise<FileHandle> | undefined;

  /** Rejects with a Refusal. */
  async append(bytes: Uint8Array): Promise<void> {
    if (bytes.length === 0) return;
    try {
      const file = await (this.file ??= openNameless('load'));
      const { bytesWritten } = await file.write(bytes, 0, bytes.length, this.size);
      if (bytesWritten < bytes.length) throw new Error('the disk is full');
      this.size += bytes.length;
    } catch (error) {
      const cause = `the temporary file failed (${messageOf(error)}), and nothing was loaded`;
      throw new Refusal('internal_error', `${cause}; TMPDIR, in pgfan's environment, chooses its folder`);
    }
  }

  /** The buffer has memory of its own. Rejects with a SqlError. */
  async read(position: number, maxBytes: number): Promise<Buffer> {
    const length = Math.min(maxBytes, this.size - position);
    try {
      const file = await this.file!;
      const { buffer, bytesRead } = await file.read(Buffer.allocUnsafeSlow(length), 0, length, position);
      if (bytesRead < length) throw new Error('it is shorter than what was written');
      return buffer;
    } catch (error) {
      throw new SqlError(IO_ERROR, `the load's temporary file failed: ${messageOf(error)}`);
    }
  }

  async close(): Promise<void> {
    await (await this.file)?.close();
  }
}
