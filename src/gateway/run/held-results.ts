import { ByteWriter } from '../../values/byte-writer.js';
import type { PgColumn } from '../../values/row-encoder.js';
import type { PgType } from '../../values/types.js';
import type { Completion } from '../output/output.js';
/** A column as the server describes it, before its type is known. */
export interface ColumnShape {
  name: string;
  oid: number;
  binary: boolean;
  typmod?: number;
  size?: number;
}

export function columnOf({ name, binary, typmod, size }: ColumnShape, type: PgType): PgColumn {
  return { name, type, binary, typmod, size };
}

export type HeldRecord =
  | { kind: 'description'; shapes: ColumnShape[]; isoDates: boolean }
  | { kind: 'row'; bytes: Buffer; start: number; end: number }
  | { kind: 'largeRow'; row: Buffer }
  | { kind: 'completion'; completion: Completion };

/** In place of a row's length, these mark a record whose JSON follows, after its own length. */
const DESCRIPTION = -1;
const COMPLETION = -2;

/** Results kept as bytes, rows as they came from the wire, to be played back once their types are known. */
export class HeldResults {
  readonly oids = new Set<number>();
  bytes = 0;
  /** Chunks of records, and the large rows between them. The latest records are still in `records`. */
  private readonly parts: (Buffer | HeldRecord)[] = [];
  private readonly records = new ByteWriter();

  describe(shapes: ColumnShape[], isoDates: boolean): void {
    for (const { oid } of shapes) this.oids.add(oid);
    this.record(DESCRIPTION, [shapes, isoDates]);
  }

  row(bytes: Buffer, start: number, end: number): void {
    const { records } = this;
    // Reserved together, so that a row and its length stay in one chunk.
    records.reserve(4 + end - start);
    records.at = records.bytes.writeInt32BE(end - start, records.at);
    records.at += bytes.copy(records.bytes, records.at, start, end);
    this.bytes += end - start;
  }

  /** Keeps the row's own memory instead of a copy. */
  largeRow(row: Buffer): void {
    this.seal();
    this.parts.push({ kind: 'largeRow', row });
    this.bytes += row.length;
  }

  complete(completion: Completion): void {
    this.record(COMPLETION, completion);
  }

  /** Yields the records in order, and lets go of their memory on the way. */
  *take(): Generator<HeldRecord> {
    this.seal();
    for (let part = this.parts.shift(); part; part = this.parts.shift()) {
      if (!Buffer.isBuffer(part)) {
        yield part;
        continue;
      }
      for (let at = 0; at < part.length;) {
        const mark = part.readInt32BE(at);
        const start = at + (mark < 0 ? 8 : 4);
        at = start + part.readInt32BE(start - 4);
        yield mark < 0
          ? recordOf(mark, JSON.parse(part.toString('utf8', start, at)))
          : { kind: 'row', bytes: part, start, end: at };
      }
    }
  }

  private seal(): void {
    for (const chunk of this.records.take()) this.parts.push(chunk);
  }

  private record(mark: number, value: object): void {
    const json = Buffer.from(JSON.stringify(value));
    this.records.reserve(8 + json.length);
    this.records.at = this.records.bytes.writeInt32BE(mark, this.records.at);
    this.row(json, 0, json.length);
  }
}

function recordOf(mark: number, value: unknown): HeldRecord {
  if (mark === COMPLETION) return { kind: 'completion', completion: value as Completion };
  const [shapes, isoDates] = value as [ColumnShape[], boolean];
  return { kind: 'description', shapes, isoDates };
}
