// What the CSV and COPY encoders share: both turn a DataRow into a line of delimited text.
import type { ByteWriter, ValueWriter } from './byte-writer.js';
import { viewOf } from './json-string.js';
import { checkRow } from './row-encoder.js';

export interface LineFormat {
  delimiter: number;
  nullText: Buffer;
  ending: Buffer;
}

export class LineEncoder {
  /** `lead` is a first field that every line has, already encoded. */
  constructor(
    private readonly format: LineFormat,
    private readonly writers: ValueWriter[],
    private readonly lead: Buffer | undefined,
  ) {}

  /** Writes the DataRow body `bytes[start..end)`. A malformed row throws and writes nothing. */
  write(out: ByteWriter, bytes: Buffer, start: number, end: number): void {
    const { writers, lead } = this;
    const { delimiter, nullText, ending } = this.format;
    const view = viewOf(bytes);
    checkRow(view, start, end, writers.length);
    if (lead) out.copy(lead);
    let from = start + 2;
    for (let index = 0; index < writers.length; index++) {
      if (lead || index > 0) out.byte(delimiter);
      const length = view.getInt32(from);
      from += 4;
      if (length < 0) out.copy(nullText);
      else writers[index]!(out, bytes, from, (from += length));
    }
    out.copy(ending);
  }
}
