// The rows that a grid shows, and how their values read as text.
import type { ReactNode } from 'react';
import type { Value } from '../../../client/types.js';

export interface GridColumn {
  name: string;
  /** As in pg_type. It decides the alignment and the order, and shows in the header. */
  type: string | null;
  /** The type stays out of the header, as for a column that is not a query's. */
  hidesType?: boolean;
  /** Draws a value that is not NULL, in place of its text. */
  render?: (text: string) => ReactNode;
}

export type GridRow = readonly Value[];

/** A grid draws again only for a new `rows` array. */
export interface GridTable {
  columns: readonly GridColumn[];
  rows: readonly GridRow[];
}

/** As a table's first column, it stays in view while the others scroll. */
export const TARGET_COLUMN: GridColumn = { name: 'pgfan_target', type: 'text', hidesType: true };

export const titleOf = (column: GridColumn): string => (column === TARGET_COLUMN ? 'target' : column.name);

/** The same for columns with the same names and types. */
export const layoutOf = (columns: readonly GridColumn[]): string =>
  JSON.stringify(columns.map(({ name, type }) => [name, type]));

const NUMBER_TYPES = new Set(['int2', 'int4', 'int8', 'float4', 'float8', 'numeric', 'oid', 'xid', 'xid8']);
const TIME_TYPES = new Set(['date', 'timestamp', 'timestamptz']);

export const isNumeric = ({ type }: GridColumn): boolean => NUMBER_TYPES.has(type ?? '');
export const isTime = ({ type }: GridColumn): boolean => TIME_TYPES.has(type ?? '');

export function textOf(value: Value | undefined): string | null {
  if (value === null || value === undefined) return null;
  return typeof value === 'object' ? JSON.stringify(value) : String(value);
}

/** Like `textOf`, but a boolean is spelled out. */
export function displayOf(value: Value | undefined, { type }: GridColumn): string | null {
  if (type === 'bool' && (value === 't' || value === 'f')) return String(value === 't');
  return textOf(value);
}

const TIMESTAMP =
  /^(\d{4,})-(\d\d)-(\d\d)(?:[ T](\d\d):(\d\d):([\d.]+)(?:Z|([+-])(\d\d)(?::(\d\d))?(?::(\d\d))?)?)?( BC)?$/;

/** The seconds since 1970 of a date or timestamp in ISO style, or else NaN. One without a zone counts as UTC. */
export function secondsOf(text: string): number {
  const match = TIMESTAMP.exec(text);
  if (!match) return text === 'infinity' ? Infinity : text === '-infinity' ? -Infinity : NaN;
  const part = (index: number): number => Number(match[index] ?? 0);
  const day = new Date(0).setUTCFullYear(match[11] ? 1 - part(1) : part(1), part(2) - 1, part(3)) / 1000;
  const offset = (match[7] === '-' ? -1 : 1) * (part(8) * 3600 + part(9) * 60 + part(10));
  return day + part(4) * 3600 + part(5) * 60 - offset + part(6);
}
