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

/** Results kept as they came, rows still as wire bytes, to be played back once their types are known. */
export class HeldResults implements ResultListener {
  readonly oids = new Set<number>();
  bytes = 0;
  private readonly events: ((listener: ResultListener) => void)[] = [];
  private readonly rows = new ByteWriter();

  describe(shapes: ColumnShape[], isoDates: boolean): void {
    for (const { oid } of shapes) this.oids.add(oid);
    this.record((listener) => listener.describe(shapes, isoDates));
  }

  row(bytes: Buffer, start: number, end: number): void {
    const { rows } = this;
    // Reserved together, so that a row and its length stay in one chunk.
    rows.reserve(4 + end - start);
    rows.at = rows.bytes.writeInt32BE(end - start, rows.at);
    rows.at += bytes.copy(rows.bytes, rows.at, start, end);
    this.bytes += end - start;
  }

  complete(completion: Completion): void {
    this.record((listener) => listener.complete(completion));
  }

  play(listener: ResultListener): void {
    this.record(() => undefined);
    for (const event of this.events) event(listener);
  }

  private record(event: (listener: ResultListener) => void): void {
    for (const chunk of this.rows.take()) this.events.push((listener) => playRows(chunk, listener));
    this.events.push(event);
  }
}

function playRows(chunk: Buffer, listener: ResultListener): void {
  for (let at = 0; at < chunk.length;) {
    const start = at + 4;
    at = start + chunk.readInt32BE(at);
    listener.row(chunk, start, at);
  }
}
