import { RowEncoder, type Column, type ValueFormat } from '../../values/row-encoder.js';

/** How one statement's result is written. */
export interface Layout {
  encoder: RowEncoder;
  /** The value of `columns`. */
  json: string;
}

/** The targets of one answer nearly always have the same columns, so the last layout is used again. */
export class Layouts {
  private last: (Layout & { columns: Column[]; isoDates: boolean }) | undefined;

  constructor(private readonly format: ValueFormat) {}

  of(columns: Column[], isoDates: boolean): Layout {
    const { last } = this;
    if (last?.isoDates === isoDates && areSame(last.columns, columns)) return last;
    const encoder = new RowEncoder(columns, this.format, { isoDates });
    const json = JSON.stringify(columns.map(({ name, type }) => ({ name, type: type.name, oid: type.oid })));
    this.last = { encoder, json, columns, isoDates };
    return this.last;
  }
}

function areSame(one: Column[], other: Column[]): boolean {
  const isSame = ({ name, type, binary }: Column, index: number): boolean =>
    name === other[index]!.name && type === other[index]!.type && binary === other[index]!.binary;
  return one.length === other.length && one.every(isSame);
}
