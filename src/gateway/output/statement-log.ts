// One target's completed statements. A script can have a million, so they are kept as a few bytes each, a run of equal
// ones as one record, and become JSON only as it is sent.
import { ByteWriter } from '../../values/byte-writer.js';
import { completionFields, memoryOf, type JsonPart, type JsonParts } from './json.js';
import type { Completion } from './output.js';

export interface LoggedStatement extends Completion {
  /** The value of `columns`, or undefined for a result that shows none. */
  columns: string | undefined;
  /** The length of the statement's rows as JSON, which the owner of the log keeps. */
  rowBytes: number;
}

const PIECE_BYTES = 32 * 1024;
const MAX_NUMBER_BYTES = 8;
const TRUNCATED = ',"truncated":true';
const ROWS_OPENING = ',"rows":[';

export class StatementLog {
  last: LoggedStatement | undefined;
  private anyTruncated = false;
  private earlier: EarlierStatements | undefined;

  /** The memory that the log takes. */
  get bytes(): number {
    return this.earlier?.bytes ?? 0;
  }

  add(statement: LoggedStatement): void {
    if (this.last) (this.earlier ??= new EarlierStatements()).add(this.last);
    this.last = statement;
    this.anyTruncated ||= statement.truncated;
  }

  /** The fields at a result's top: its last statement, and `truncated` if any rows at all are missing. */
  topFields(rowsDropped: boolean): string {
    const { command = null, rowCount = null } = this.last ?? {};
    return completionFields({ command, rowCount, truncated: rowsDropped || this.anyTruncated });
  }

  /**
   * Ends the log, and appends the last statement's `rows` and the member `earlier`, each with its leading comma.
   * `rows` are those of all the statements, end to end. Without them, no statement has that member.
   */
  pushMembers(parts: JsonParts, rows?: Buffer[] | 'dropped'): void {
    const { earlier } = this;
    const earlierJson = earlier?.json(rows);
    if (rows) {
      parts.push(ROWS_OPENING);
      if (rows !== 'dropped') for (const chunk of bytesAfter(rows, earlier?.rowBytes ?? 0)) parts.push(chunk);
      parts.push(']');
    }
    if (earlierJson) parts.push(',"earlier":[', earlierJson, ']');
  }
}

class EarlierStatements {
  /** The length of all their rows, once `json` has been called. */
  rowBytes = 0;
  private readonly records = new ByteWriter();
  private readonly commands = new Map<string | null, number>();
  private run: LoggedStatement | undefined;
  private repeats = 0;
  private recordedColumns: string | undefined;
  private count = 0;
  private openingBytes = 0;
  /** How many statements become `truncated` if the rows are dropped. */
  private wholeWithRows = 0;

  get bytes(): number {
    return this.records.length;
  }

  add(statement: LoggedStatement): void {
    if (this.run && !areEqual(this.run, statement)) this.recordRun();
    this.run = statement;
    this.repeats++;
  }

  json(rows: Buffer[] | 'dropped' | undefined): JsonPart {
    this.recordRun();
    const records = this.records.take();
    const commands = [...this.commands.keys()];
    const { count, rowBytes } = this;
    const punctuation = count * (rows ? ROWS_OPENING.length + 3 : 2) - 1;
    const forRows = rows === 'dropped' ? this.wholeWithRows * TRUNCATED.length : rows ? rowBytes : 0;
    return {
      byteLength: this.openingBytes + punctuation + forRows,
      memoryBytes: memoryOf(records) + (Array.isArray(rows) ? memoryOf(rows) : 0),
      pieces: () => render(readRuns(records, commands), rows),
    };
  }

  /** A record is five numbers, and then the columns unless they are those of the record before. */
  private recordRun(): void {
    const { run, repeats, records, commands } = this;
    if (!run) return;
    const { command, rowCount, truncated, columns, rowBytes } = run;
    if (!commands.has(command)) commands.set(command, commands.size);
    const newColumns = columns === this.recordedColumns ? '' : columns!;
    const columnBytes = newColumns === '' ? 0 : Buffer.byteLength(newColumns);
    // Reserved at once, so that a record lies in one chunk.
    records.reserve(5 * MAX_NUMBER_BYTES + columnBytes);
    putNumber(records, repeats);
    putNumber(records, commands.get(command)! * 2 + Number(truncated));
    putNumber(records, rowCount === null ? 0 : rowCount + 1);
    putNumber(records, rowBytes);
    putNumber(records, columnBytes);
    if (columnBytes > 0) records.at += records.bytes.write(newColumns, records.at);

    this.recordedColumns = columns;
    this.count += repeats;
    this.openingBytes += repeats * Buffer.byteLength(openingOf(run));
    this.rowBytes += repeats * rowBytes;
    if (rowBytes > 0 && !truncated) this.wholeWithRows += repeats;
    this.run = undefined;
    this.repeats = 0;
  }
}

function areEqual(one: LoggedStatement, other: LoggedStatement): boolean {
  return (
    one.command === other.command &&
    one.rowCount === other.rowCount &&
    one.truncated === other.truncated &&
    one.rowBytes === other.rowBytes &&
    one.columns === other.columns
  );
}

function openingOf(statement: LoggedStatement): string {
  const { columns } = statement;
  return `{${completionFields(statement)}${columns === undefined ? '' : `,"columns":${columns}`}`;
}

/** Writes seven bits a byte, the lowest first. The top bit says that more follow. */
function putNumber(out: ByteWriter, value: number): void {
  let rest = value;
  for (; rest >= 128; rest = Math.floor(rest / 128)) out.bytes[out.at++] = 128 + (rest % 128);
  out.bytes[out.at++] = rest;
}

type Run = [statement: LoggedStatement, repeats: number];

function* readRuns(records: Buffer[], commands: (string | null)[]): Generator<Run> {
  let columns: string | undefined;
  for (const chunk of records) {
    let at = 0;
    const number = (): number => {
      let value = 0;
      for (let scale = 1; ; scale *= 128) {
        const byte = chunk[at++]!;
        value += (byte % 128) * scale;
        if (byte < 128) return value;
      }
    };
    while (at < chunk.length) {
      const [repeats, kind, count, rowBytes, columnBytes] = [
        number(),
        number(),
        number(),
        number(),
        number(),
      ];
      if (columnBytes > 0) columns = chunk.toString('utf8', at, (at += columnBytes));
      const command = commands[kind >> 1] ?? null;
      const rowCount = count === 0 ? null : count - 1;
      yield [{ command, rowCount, truncated: kind % 2 === 1, columns, rowBytes }, repeats];
    }
  }
}

function* render(runs: Iterable<Run>, rows: Buffer[] | 'dropped' | undefined): Generator<Buffer> {
  const out = new ByteWriter(4096);
  const closing = Buffer.from(rows ? ']}' : '}');
  let skipComma = 1;
  let chunkIndex = 0;
  let at = 0;
  for (const [statement, repeats] of runs) {
    if (rows === 'dropped') statement.truncated ||= statement.rowBytes > 0;
    const opening = Buffer.from(`,${openingOf(statement)}${rows ? ROWS_OPENING : ''}`);
    for (let left = repeats; left > 0; left--) {
      out.copy(opening, skipComma);
      skipComma = 0;
      for (let wanted = Array.isArray(rows) ? statement.rowBytes : 0; wanted > 0;) {
        const chunk = (rows as Buffer[])[chunkIndex]!;
        const end = Math.min(chunk.length, at + wanted);
        if (end - at < PIECE_BYTES) out.copy(chunk, at, end);
        else yield* [...out.take(), chunk.subarray(at, end)];
        wanted -= end - at;
        at = end < chunk.length ? end : 0;
        if (at === 0) chunkIndex++;
        if (out.length >= PIECE_BYTES) yield* out.take();
      }
      out.copy(closing);
      if (out.length >= PIECE_BYTES) yield* out.take();
    }
  }
  yield* out.take();
}

function bytesAfter(chunks: Buffer[], offset: number): Buffer[] {
  if (offset === 0) return chunks;
  let skip = offset;
  return chunks.flatMap((chunk) => {
    skip -= chunk.length;
    return skip >= 0 ? [] : chunk.subarray(Math.max(0, chunk.length + skip));
  });
}
