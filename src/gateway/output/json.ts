// The pieces of JSON that the collected answer and the event stream have in common. Fields are written without braces.
import { ByteWriter } from '../../values/byte-writer.js';
import { RowEncoder, type PgColumn, type ValueFormat } from '../../values/row-encoder.js';
import type { Outcome } from '../outcome.js';
import type { Completion, Coverage } from './output.js';

/** A JSON text in pieces, so that rows are not copied into a string. */
export type JsonParts = (string | Buffer)[];

/** A piece this large is cheaper to hand to the socket than to copy. */
const WORTH_ITS_OWN_WRITE = 4096;

/** Joins the small pieces and leaves the large ones as they are. */
export function toChunks(parts: JsonParts): Buffer[] {
  const chunks: Buffer[] = [];
  const joined = new ByteWriter(16 * 1024);
  // Each write of a string is a call into native code, so neighbours are written as one.
  let text = '';
  for (const part of parts) {
    if (typeof part === 'string' && text.length < WORTH_ITS_OWN_WRITE) {
      text += part;
      continue;
    }
    joined.text(text);
    text = typeof part === 'string' ? part : '';
    if (typeof part === 'string') continue;
    if (part.length < WORTH_ITS_OWN_WRITE) joined.copy(part);
    else chunks.push(...joined.take(), part);
  }
  joined.text(text);
  return chunks.concat(joined.take());
}

/** Appends a JSON array of `items`. */
export function pushArray(parts: JsonParts, items: readonly JsonParts[]): void {
  parts.push('[');
  items.forEach((item, index) => {
    if (index > 0) parts.push(',');
    for (const part of item) parts.push(part);
  });
  parts.push(']');
}

export function byteLengthOf(parts: JsonParts): number {
  return parts.reduce((sum, part) => sum + Buffer.byteLength(part), 0);
}

/** How one statement's result is written. */
interface Layout {
  encoder: RowEncoder;
  /** The value of `columns`. */
  json: string;
}

/** The targets of one answer nearly always have the same columns, so the last layout is used again. */
export class Layouts {
  private last: (Layout & { columns: PgColumn[]; isoDates: boolean }) | undefined;

  constructor(private readonly format: ValueFormat) {}

  of(columns: PgColumn[], isoDates: boolean): Layout {
    const { last } = this;
    if (last?.isoDates === isoDates && areSame(last.columns, columns)) return last;
    const encoder = new RowEncoder(columns, this.format, { isoDates });
    const json = JSON.stringify(columns.map(({ name, type }) => ({ name, type: type.name, oid: type.oid })));
    this.last = { encoder, json, columns, isoDates };
    return this.last;
  }
}

function areSame(one: PgColumn[], other: PgColumn[]): boolean {
  const isSame = ({ name, type, binary }: PgColumn, index: number): boolean =>
    name === other[index]!.name && type === other[index]!.type && binary === other[index]!.binary;
  return one.length === other.length && one.every(isSame);
}

export function completionFields({ command, rowCount, truncated }: Completion): string {
  return `"command":${JSON.stringify(command)},"rowCount":${rowCount}${truncated ? ',"truncated":true' : ''}`;
}

export function statusFields(target: string, { verdict, pid, transaction }: Outcome): string {
  const head = `"target":${JSON.stringify(target)},"status":"${verdict.status}","sent":${verdict.sent}`;
  const applied = verdict.status === 'ok' && verdict.alreadyApplied ? ',"alreadyApplied":true' : '';
  const retry = verdict.status === 'ok' ? '' : `,"safeToRetry":${verdict.safeToRetry}`;
  const backend = pid === undefined ? '' : `,"pid":${pid}`;
  return head + applied + retry + backend + (transaction ? `,"transaction":"${transaction}"` : '');
}

/** The fields that mark a partial reduce, with a trailing comma. Empty if the reduce has every row. */
export function coverageFields(coverage: Coverage): string {
  if (coverage.missingTargets.length + coverage.truncatedTargets.length === 0) return '';
  return `"partial":true,${JSON.stringify(coverage).slice(1, -1)},`;
}

export function closingFields({ verdict, timing }: Outcome, noticesOmitted: number): string {
  const error = verdict.status === 'ok' ? '' : `,"error":${JSON.stringify(verdict.error)}`;
  const times = `"queueMs":${timing.queueMs},"connectMs":${timing.connectMs},"runMs":${timing.runMs}`;
  return `"noticesOmitted":${noticesOmitted}${error},"timing":{${times}}`;
}

/** What a result shows at its top: its last statement, and `truncated` if any rows at all are missing. */
export function lastCompletion(completions: readonly Completion[], rowsDropped: boolean): Completion {
  const { command = null, rowCount = null } = completions.at(-1) ?? {};
  return { command, rowCount, truncated: rowsDropped || completions.some(({ truncated }) => truncated) };
}
