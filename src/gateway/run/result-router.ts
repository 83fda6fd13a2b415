import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import type { Backend } from '../../connection/backend.js';
import { allocateCopyRow, copyDataAsRow, ROW_HEADER_BYTES } from '../../values/copy-row.js';
import { escapeGrowth, MAX_ESCAPE_GROWTH, viewOf } from '../../values/json-string.js';
import { checkRow } from '../../values/row-encoder.js';
import { unknownType, type PgType } from '../../values/types.js';
import type { Completion, RowReservation, TargetOutput } from '../output/output.js';
import { encodeOnThread } from '../output/row-thread.js';
import type { TypeCatalog } from '../targets/type-catalog.js';
import { columnOf, HeldResults, type ColumnShape } from './held-results.js';

/** A stream waits this long, and holds this much, in the hope that its own backend is soon free for the lookup. */
const STREAM_HOLD_MS = 100;
const STREAM_HOLD_BYTES = 1024 * 1024;

/** Other outputs try a second backend past this, without waiting for it, since held results are played in one step. */
const RESULT_HOLD_BYTES = 2 * 1024 * 1024;

/** Their first large row waits this long for the second backend, since a held row is encoded in one step too. */
const LARGE_ROW_HOLD_MS = 1000;

/** How much of a large row one turn scans or copies. */
const SLICE_BYTES = 512 * 1024;

export type TypesByOid = ReadonlyMap<number, PgType>;

/** How a stream learns types while its own backend is still sending rows. */
export interface ResultSource {
  /** Never rejects: a type that could not be looked up is absent or has no name. */
  lookUp(oids: number[]): Promise<TypesByOid>;
  readonly flow: FlowControl;
  fail(error: unknown): void;
}

/** Passes one target's results to its output: applies `maxRows`, and holds back rows of a type not yet looked up. */
export class ResultRouter {
  private rowsDropped = false;
  private rowsSeen = 0;
  /** What the large row that is arriving has been charged, or the room that it has reserved instead. */
  private arrivingBytes = 0;
  private reservation: RowReservation | undefined;
  /** Gives up the large row that has arrived and has not yet reached the output. */
  private largeRow: AbortController | undefined;
  private heldBytes = 0;
  /** How many types the latest lookup on a second backend asked for. */
  private oidsAsked = 0;
  private held: HeldResults | undefined;
  private holdTimer: NodeJS.Timeout | undefined;
  private lookingAside = false;
  private onDiscarded: (() => void) | undefined;

  constructor(
    private readonly output: TargetOutput,
    private maxRows: number,
    private readonly catalog: TypeCatalog,
    private readonly source: ResultSource,
  ) {}

  /** Whether rows have been given up, beyond what `maxRows` asked for. */
  get dropping(): boolean {
    return this.rowsDropped;
  }

  get wantsRows(): boolean {
    return !this.dropping && this.rowsSeen < this.maxRows;
  }

  /** The types that held results are waiting for. */
  get awaitedOids(): Iterable<number> | undefined {
    return this.held?.oids;
  }

  /** Gives up every row that is still to come. */
  dropRows(): void {
    if (this.rowsDropped) return;
    this.rowsDropped = true;
    if (this.largeRow) this.largeRow.abort();
    else if (this.awaitsLargeRow) this.source.flow.skipLargeRow();
  }

  /** Passes nothing more to the output, and calls `onComplete` as each statement ends. */
  discard(onComplete: () => void): void {
    this.maxRows = 0;
    this.onDiscarded = onComplete;
  }

  describe(shapes: ColumnShape[], isoDates: boolean): void {
    if (this.onDiscarded) return;
    if (!this.held) {
      const columns = shapes.map((shape) => columnOf(shape, this.catalog.known(shape.oid)!));
      if (columns.every(({ type }) => type)) return this.output.columns(columns, isoDates);
      this.held = new HeldResults();
      if (this.output.streams) this.holdTimer = setTimeout(() => this.lookUpTypesEarly(), STREAM_HOLD_MS);
    }
    this.held.describe(shapes, isoDates);
    this.chargeHeld(this.held);
  }

  row(bytes: Buffer, start: number, end: number): void {
    if (this.awaitsLargeRow) return this.takeLargeRow(bytes.subarray(start, end));
    if (this.rowsSeen++ >= this.maxRows || this.dropping) return;
    this.passRow(bytes, start, end);
  }

  copyData(chunk: Buffer, binary: boolean): void {
    if (!this.awaitsLargeRow) {
      const row = copyDataAsRow(chunk, binary);
      return this.row(row, 0, row.length);
    }
    this.takeLargeRow(allocateCopyRow(chunk, binary), chunk);
  }

  /**
   * Counts a large row from when it is announced, so that one that cannot be kept is never buffered. A stream's row
   * waits on its server until there is room.
   */
  makeRoom(bodyBytes: number): boolean {
    if (!this.wantsRows) return false;
    const { flow } = this.source;
    let granted = false;
    this.reservation = this.output.reserveRow?.(bodyBytes, () => {
      granted = true;
      flow.set('largeRow', false);
    });
    if (!this.reservation) this.output.chargeBytes((this.arrivingBytes = bodyBytes));
    else if (!granted) flow.set('largeRow', true);
    return this.wantsRows;
  }

  skipRow(): void {
    this.endArrival();
    this.rowsSeen++;
  }

  complete(tag: string): void {
    if (this.onDiscarded) return this.onDiscarded();
    const completion = completionOf(tag, this.rowsSeen > this.maxRows);
    this.rowsSeen = 0;
    if (!this.held) return this.output.complete(completion);
    this.held.complete(completion);
    this.chargeHeld(this.held);
  }

  /** Lets held results go on. Columns of a type missing from `types` come out as text. */
  release(types: TypesByOid): void {
    const { output } = this;
    this.takeHeld()?.play({
      describe: (shapes, isoDates) => {
        const typed = shapes.map((shape) => {
          const { oid } = shape;
          return columnOf(shape, types.get(oid) ?? this.catalog.known(oid) ?? unknownType(oid));
        });
        output.columns(typed, isoDates);
      },
      row: (bytes, start, end) => (this.dropping ? undefined : output.row(bytes, start, end)),
      complete: (completion) => output.complete(completion),
    });
  }

  /** Forgets held results, which a failed target has no use for. */
  abandon(): void {
    this.largeRow?.abort();
    this.endArrival();
    this.takeHeld();
  }

  private get awaitsLargeRow(): boolean {
    return this.arrivingBytes > 0 || this.reservation !== undefined;
  }

  private passRow(bytes: Buffer, start: number, end: number): void {
    if (!this.held) return this.output.row(bytes, start, end);
    this.held.row(bytes, start, end);
    this.chargeHeld(this.held);
  }

  /** A large row takes many turns, and its backend waits meanwhile. `copyData` is what has yet to be copied into it. */
  private takeLargeRow(row: Buffer, copyData?: Buffer): void {
    const { flow } = this.source;
    // The pause lets a cancel drop the row.
    flow.set('largeRow', true);
    if (this.dropping) return this.skipRow();
    this.rowsSeen++;
    const { signal } = (this.largeRow = new AbortController());
    flow.suspendUntil(
      new Promise((resolve) => {
        signal.onabort = () => resolve(this.endArrival());
        this.passLargeRow(row, copyData, signal).then(resolve, (error: unknown) => {
          if (!signal.aborted) this.source.fail(error);
          resolve();
        });
      }),
    );
  }

  private async passLargeRow(row: Buffer, copyData: Buffer | undefined, signal: AbortSignal): Promise<void> {
    const { output } = this;
    if (copyData)
      await inSlices(copyData, signal, (from, to) => copyData.copy(row, ROW_HEADER_BYTES + from, from, to));
    await this.weigh(row, signal);
    if (this.held) await this.releaseForLargeRow(this.held, signal);
    signal.throwIfAborted();

    let chunks: Buffer[] | undefined;
    if (output.encoding && !this.held) {
      checkRow(viewOf(row), 0, row.length, output.encoding.columns.length);
      // A thread that cannot start, as for want of file descriptors, has not taken the row, which is then encoded here.
      chunks = await encodeOnThread(output.encoding, row, signal).catch((error: unknown) => {
        if (row.length === 0) throw error;
        return undefined;
      });
      signal.throwIfAborted();
    }
    this.endArrival();
    if (chunks) output.encodedRow!(chunks);
    else this.passRow(row, 0, row.length);
  }

  /** Escaping can make a row six times its size, so one that would then be too large fails before it is encoded. */
  private async weigh(row: Buffer, signal: AbortSignal): Promise<void> {
    if (this.reservation?.hasRoomFor(row.length * (MAX_ESCAPE_GROWTH - 1))) return;
    let growth = 0;
    await inSlices(row, signal, (from, to) => (growth += escapeGrowth(row, from, to)));
    signal.throwIfAborted();
    this.arrivingBytes += growth;
    this.output.chargeBytes(growth);
  }

  private async releaseForLargeRow(held: HeldResults, signal: AbortSignal): Promise<void> {
    const { streams } = this.output;
    if (!streams && held.bytes > RESULT_HOLD_BYTES) return;
    const oids = [...held.oids];
    const lookup = this.source.lookUp(oids);
    const types = await (streams
      ? lookup
      : Promise.race([lookup, sleep(LARGE_ROW_HOLD_MS, undefined, { ref: false })]));
    signal.throwIfAborted();
    if (types && (streams || allFound(oids, types))) this.release(types);
  }

  private endArrival(): void {
    this.largeRow = undefined;
    this.output.chargeBytes(-this.arrivingBytes);
    this.arrivingBytes = 0;
    this.reservation?.release();
    this.reservation = undefined;
    this.source.flow.set('largeRow', false);
  }

  private chargeHeld(held: HeldResults): void {
    const added = held.bytes - this.heldBytes;
    this.heldBytes = held.bytes;
    this.output.chargeBytes(added);
    if (!this.output.streams) {
      if (held.bytes > RESULT_HOLD_BYTES && held.oids.size > this.oidsAsked) this.lookUpTypesEarly();
    } else if (held.bytes > STREAM_HOLD_BYTES) {
      this.source.flow.set('typeLookup', true);
      this.lookUpTypesEarly();
    }
  }

  private takeHeld(): HeldResults | undefined {
    const { held } = this;
    if (!held) return undefined;
    this.held = undefined;
    clearTimeout(this.holdTimer);
    this.output.chargeBytes(-this.heldBytes);
    this.heldBytes = this.oidsAsked = 0;
    this.source.flow.set('typeLookup', false);
    return held;
  }

  private lookUpTypesEarly(): void {
    const { held } = this;
    if (!held || this.lookingAside) return;
    const oids = [...held.oids];
    this.lookingAside = true;
    this.oidsAsked = oids.length;
    this.source
      .lookUp(oids)
      .then((types) => {
        this.lookingAside = false;
        if (this.held !== held || held.oids.size > oids.length) return this.lookUpTypesEarly();
        // A type that this very transaction made is hidden from other backends: wait for the end while there is room.
        if (allFound(oids, types) || (this.output.streams && held.bytes > STREAM_HOLD_BYTES))
          this.release(types);
      })
      .catch((error: unknown) => this.source.fail(error));
  }
}

function allFound(oids: number[], types: TypesByOid): boolean {
  return oids.every((oid) => types.get(oid)?.name);
}

async function inSlices(
  { length }: Buffer,
  signal: AbortSignal,
  work: (from: number, to: number) => void,
): Promise<void> {
  for (let from = 0; from < length; from += SLICE_BYTES) {
    await nextTurn();
    signal.throwIfAborted();
    work(from, Math.min(length, from + SLICE_BYTES));
  }
}

/** `INSERT 0 3` is the command INSERT and 3 rows. */
function completionOf(tag: string, truncated: boolean): Completion {
  const match = /^(.*?)(?: \d+)?? (\d{1,15})$/.exec(tag.slice(0, 100));
  if (match) return { command: match[1]!, rowCount: Number(match[2]), truncated };
  return { command: tag.slice(0, 100) || null, rowCount: null, truncated };
}

type PauseReason = 'slowReader' | 'typeLookup' | 'largeRow';

/** Whether a backend's rows are being read. It is paused while any reason holds, except during a cancel. */
export class FlowControl {
  private reasons: Set<PauseReason> | undefined;
  private canceling = false;

  constructor(
    private readonly backend: Backend,
    private readonly dropRows: () => void,
  ) {}

  set(reason: PauseReason, holds: boolean): void {
    if (holds) (this.reasons ??= new Set()).add(reason);
    else if (!this.reasons?.delete(reason)) return;
    this.update();
  }

  skipLargeRow(): void {
    this.backend.skipLargeRow();
  }

  suspendUntil(done: Promise<void>): void {
    this.backend.suspendUntil(done);
  }

  /** The answer to a cancel comes after the rows already on their way, so those must be read, if only to be dropped. */
  beginCancel(): void {
    this.canceling = true;
    this.update();
  }

  end(): void {
    if (!this.reasons) return;
    this.reasons = undefined;
    this.update();
  }

  private update(): void {
    const wanted = Boolean(this.reasons?.size);
    if (wanted && this.canceling) this.dropRows();
    if (wanted && !this.canceling) this.backend.pause();
    else this.backend.resume();
  }
}
