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

export interface ResultListener {
  describe(shapes: ColumnShape[], isoDates: boolean): void;
  row(bytes: Buffer, start: number, end: number): void;
  complete(completion: Completion): void;
}

/** In place of a row's length, these mark a record whose JSON follows, after its own length. */
const DESCRIPTION = -1;
const COMPLETION = -2;

/** Results kept as bytes, rows as they came from the wire, to be played back once their types are known. */
export class HeldResults implements ResultListener {
  readonly oids = new Set<number>();
  bytes = 0;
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

  complete(completion: Completion): void {
    this.record(COMPLETION, completion);
  }

  play(listener: ResultListener): void {
    for (const chunk of this.records.take()) {
      for (let at = 0; at < chunk.length;) {
        const mark = chunk.readInt32BE(at);
        const start = at + (mark < 0 ? 8 : 4);
        at = start + chunk.readInt32BE(start - 4);
        if (mark >= 0) listener.row(chunk, start, at);
        else playRecord(mark, JSON.parse(chunk.toString('utf8', start, at)), listener);
      }
    }
  }

  private record(mark: number, value: object): void {
    const json = Buffer.from(JSON.stringify(value));
    this.records.reserve(8 + json.length);
    this.records.at = this.records.bytes.writeInt32BE(mark, this.records.at);
    this.row(json, 0, json.length);
  }
}

function playRecord(mark: number, value: unknown, listener: ResultListener): void {
  if (mark === DESCRIPTION) listener.describe(...(value as [ColumnShape[], boolean]));
  else listener.complete(value as Completion);
}
