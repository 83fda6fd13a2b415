// The pieces of JSON that the collected answer and the event stream have in common. Fields are written without braces.
import { ByteWriter } from '../../values/byte-writer.js';
import { RowEncoder, type PgColumn, type ValueFormat } from '../../values/row-encoder.js';
import type { RowEncoding } from '../../values/row-encoding.js';
import type { Outcome } from '../outcome.js';
import type { Completion, Coverage } from './output.js';

/** JSON that is kept in a smaller form, and written out a piece at a time. */
interface CompactJson {
  readonly byteLength: number;
  readonly memoryBytes: number;
  pieces(): Iterable<Buffer>;
}

export type JsonPart = string | Buffer | CompactJson;

/** A JSON text in parts, so that rows are not copied into a string. */
export type JsonParts = JsonPart[];

/** An answer is written about this much at a time, with a turn of the event loop in between. */
export const SLICE_BYTES = 256 * 1024;

/** A piece this large is cheaper to hand to the socket than to copy. */
const WORTH_ITS_OWN_WRITE = 4096;

/** Joins small pieces into chunks, and leaves the large ones as they are. */
export class ChunkJoiner {
  /** About how many bytes were added since the last `take`. */
  length = 0;
  private chunks: Buffer[] = [];
  private readonly joined = new ByteWriter(16 * 1024);
  /** Each write of a string is a call into native code, so neighbours are written as one. */
  private text = '';

  add(piece: string | Buffer): void {
    this.length += piece.length;
    if (typeof piece === 'string') {
      if (this.text.length >= WORTH_ITS_OWN_WRITE) this.writeText();
      this.text += piece;
      return;
    }
    this.writeText();
    if (piece.length < WORTH_ITS_OWN_WRITE) this.joined.copy(piece);
    else this.chunks.push(...this.joined.take(), piece);
  }

  take(): Buffer[] {
    this.writeText();
    const chunks = this.chunks.concat(this.joined.take());
    this.chunks = [];
    this.length = 0;
    return chunks;
  }

  private writeText(): void {
    if (this.text !== '') this.joined.text(this.text);
    this.text = '';
  }
}

/** The parts as strings and buffers, with no buffer larger than a slice. */
export function* piecesOf(parts: Iterable<JsonPart>): Generator<string | Buffer> {
  for (const part of parts) {
    if (typeof part === 'string') yield part;
    else if (!Buffer.isBuffer(part)) yield* piecesOf(part.pieces());
    else if (part.length <= SLICE_BYTES) yield part;
    else for (let at = 0; at < part.length; at += SLICE_BYTES) yield part.subarray(at, at + SLICE_BYTES);
  }
}

/** The bytes of parts that are known to be small, all at once. */
export function toChunks(parts: JsonParts): Buffer[] {
  const joiner = new ChunkJoiner();
  for (const part of parts) {
    if (typeof part === 'string' || Buffer.isBuffer(part)) joiner.add(part);
    else for (const piece of part.pieces()) joiner.add(piece);
  }
  return joiner.take();
}

/** The same JSON with neighbouring strings copied into one. A string built by concatenation keeps each of its pieces. */
export function withStringsJoined(parts: JsonParts): JsonParts {
  const joined: JsonParts = [];
  let from = 0;
  for (let at = 0; at <= parts.length; at++) {
    if (typeof parts[at] === 'string') continue;
    if (at > from) joined.push((parts.slice(from, at) as string[]).join(''));
    if (at < parts.length) joined.push(parts[at]!);
    from = at + 1;
  }
  // An array that has grown keeps spare room.
  return joined.slice();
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

/** A JSON array of `items`, each of which is written only when its turn comes. */
export function* lazyArray<Item>(
  items: Iterable<Item>,
  jsonOf: (item: Item) => JsonParts,
): Generator<JsonPart> {
  let isFirst = true;
  yield '[';
  for (const item of items) {
    if (!isFirst) yield ',';
    isFirst = false;
    yield* jsonOf(item);
  }
  yield ']';
}

export function byteLengthOf(parts: JsonParts): number {
  return parts.reduce<number>(
    (sum, part) => sum + (typeof part === 'string' ? Buffer.byteLength(part) : part.byteLength),
    0,
  );
}

/** Whether the parts are within `bytes`, counting a character as one. It is much quicker than `byteLengthOf`. */
export function areAboutWithin(parts: JsonParts, bytes: number): boolean {
  let length = 0;
  for (const part of parts) length += typeof part === 'string' ? part.length : part.byteLength;
  return length <= bytes;
}

/** An estimate of the objects behind one part. */
const PART_BYTES = 128;

/** The memory that the parts keep alive, which for a buffer is all of the block that it lies in. */
export function memoryOf(parts: JsonParts): number {
  const blocks = new Set<ArrayBufferLike>();
  let bytes = parts.length * PART_BYTES;
  for (const part of parts) {
    if (Buffer.isBuffer(part)) blocks.add(part.buffer);
    else bytes += typeof part === 'string' ? part.length : part.memoryBytes;
  }
  for (const { byteLength } of blocks) bytes += byteLength;
  return bytes;
}

/** How one statement's result is written. */
interface Layout {
  encoder: RowEncoder;
  encoding: RowEncoding;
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
    const encoding = { kind: 'json', columns, format: this.format, isoDates } as const;
    this.last = { encoder, encoding, json, columns, isoDates };
    return this.last;
  }
}

function areSame(one: PgColumn[], other: PgColumn[]): boolean {
  const isSame = ({ name, type, binary }: PgColumn, index: number): boolean =>
    name === other[index]!.name && type === other[index]!.type && binary === other[index]!.binary;
  return one.length === other.length && one.every(isSame);
}

const NEEDS_ESCAPE = /[^ !#-[\]-~]/;

/** Gives what JSON.stringify does, several times faster for the usual name. */
function quoted(text: string | null): string {
  return text === null || NEEDS_ESCAPE.test(text) ? JSON.stringify(text) : `"${text}"`;
}

export function completionFields({ command, rowCount, truncated }: Completion): string {
  return `"command":${quoted(command)},"rowCount":${rowCount}${truncated ? ',"truncated":true' : ''}`;
}

export function statusFields(target: string, { verdict, pid, transaction }: Outcome): string {
  const head = `"target":${quoted(target)},"status":"${verdict.status}","sent":${verdict.sent}`;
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

export function closingFields({ verdict, timing, details }: Outcome, noticesOmitted: number): string {
  const error = verdict.status === 'ok' ? '' : `,"error":${JSON.stringify(verdict.error)}`;
  const times = `"queueMs":${msText(timing.queueMs)},"connectMs":${msText(timing.connectMs)},"runMs":${msText(timing.runMs)}`;
  const more = details && JSON.stringify(details).slice(1, -1);
  return `${more ? `${more},` : ''}"noticesOmitted":${noticesOmitted}${error},"timing":{${times}}`;
}

/** What follows the whole number, for each count of hundredths. */
const FRACTIONS = Array.from({ length: 100 }, (_, hundredths) => String(hundredths / 100).slice(1));

/** Prints a time that `roundMs` has rounded as JSON does, but by whole numbers, which is several times faster. */
function msText(ms: number): string {
  const hundredths = Math.round(ms * 100);
  return `${Math.floor(hundredths / 100)}${FRACTIONS[hundredths % 100]}`;
}
