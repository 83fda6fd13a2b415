import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Backend } from '../../connection/backend.js';
import { allocateCopyRow, copyDataAsRow, ROW_HEADER_BYTES } from '../../values/copy-row.js';
import { escapeGrowth, MAX_ESCAPE_GROWTH } from '../../values/json-string.js';
import { unknownType, type PgType } from '../../values/types.js';
import { inSlices, prepareLargeRow, TURN_BYTES } from '../output/large-row.js';
import type { Completion, RowReservation, TargetOutput } from '../output/output.js';
import type { TypeCatalog } from '../targets/type-catalog.js';
import { columnOf, HeldResults, type ColumnShape, type HeldRecord } from './held-results.js';

/** A stream waits this long, and holds this much, in the hope that its own backend is soon free for the lookup. */
const STREAM_HOLD_MS = 100;
const STREAM_HOLD_BYTES = 1024 * 1024;

/** Other outputs try a second backend past this, without waiting for it, so that rows are encoded as they come. */
const RESULT_HOLD_BYTES = 2 * 1024 * 1024;

/** Held statements cost far more than their bytes, so each of their records counts as this much of a turn. */
const STATEMENT_TURN_BYTES = 1024;

/** A held row counts as this much of a turn, beside its bytes. */
const ROW_TURN_BYTES = 32;

export type TypesByOid = ReadonlyMap<number, PgType>;

/** How a stream learns types while its own backend is still sending rows. */
export interface ResultSource {
  /** Never rejects: a type that could not be looked up is absent or has no name. */
  lookUp(oids: number[]): Promise<TypesByOid>;
  readonly flow: FlowControl;
  fail(error: unknown): void;
}

/** Held results on their way to the output. What arrives meanwhile is held behind them. */
interface Playback {
  /** What is still charged for them. */
  bytes: number;
  /** Gives up their rows. */
  readonly rows: AbortController;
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
  private playback: Playback | undefined;
  /** Settles when the latest playback has ended. One that has failed is never over, so that nothing can follow it. */
  private played: Promise<void> | undefined;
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
    this.playback?.rows.abort();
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

  /** Lets held results go on, a slice in each turn. Columns of a type missing from `types` come out as text. */
  async release(types: TypesByOid): Promise<void> {
    while (this.playback) await this.played;
    if (this.held) await (this.played = this.playAll(this.held, types));
  }

  /** Forgets held results, which a failed target has no use for. */
  abandon(): void {
    const { playback } = this;
    this.largeRow?.abort();
    this.endArrival();
    this.forgetHeld();
    if (!playback) return;
    playback.rows.abort();
    this.chargePlayback(playback, -playback.bytes);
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
    if (!this.reservation?.hasRoomFor(row.length * (MAX_ESCAPE_GROWTH - 1))) {
      const growth = await growthOf(row, signal);
      signal.throwIfAborted();
      this.arrivingBytes += growth;
      output.chargeBytes(growth);
    }
    if (output.streams) await this.releaseForLargeRow(signal);
    signal.throwIfAborted();

    const { held } = this;
    const addRow = held ? undefined : await prepareLargeRow(output, row, signal);
    signal.throwIfAborted();
    this.endArrival();
    if (!held) return addRow!();
    held.largeRow(row);
    this.chargeHeld(held);
  }

  /** A stream holds no large row, which would take its room without waiting for the reader. */
  private async releaseForLargeRow(signal: AbortSignal): Promise<void> {
    while (this.playback) await this.played;
    if (!this.held) return;
    const types = await this.source.lookUp([...this.held.oids]);
    signal.throwIfAborted();
    await this.release(types);
  }

  /** What has arrived meanwhile is played too, unless it needs further types. */
  private async playAll(held: HeldResults, types: TypesByOid): Promise<void> {
    const playback = (this.playback = { bytes: 0, rows: new AbortController() });
    const isKnown = (oid: number): boolean => types.has(oid) || this.catalog.known(oid) !== undefined;
    await this.play(held, types, playback);
    while (this.held?.bytes && [...this.held.oids].every(isKnown))
      await this.play(this.held, types, playback);
    if (this.held?.bytes === 0) this.forgetHeld();
    this.playback = undefined;
    this.source.flow.set('playback', false);
    this.lookUpTypesEarly();
  }

  /** Returns early if the results are abandoned. */
  private async play(held: HeldResults, types: TypesByOid, playback: Playback): Promise<void> {
    playback.bytes = this.heldBytes;
    this.heldBytes = this.oidsAsked = 0;
    this.held = new HeldResults();
    this.source.flow.set('typeLookup', false);
    let turnBytes = 0;
    for (const record of held.take()) {
      if (record.kind === 'largeRow' || turnBytes > TURN_BYTES) {
        // The pause bounds what is held meanwhile, and lets a cancel drop the rows.
        this.source.flow.set('playback', true);
        await (record.kind === 'largeRow' ? this.playLargeRow(record.row, playback) : nextTurn());
        if (!this.held) return;
        turnBytes = 0;
      }
      turnBytes += this.playRecord(record, types, playback);
    }
    this.chargePlayback(playback, -playback.bytes);
  }

  /** Returns how much of a turn the record has taken. */
  private playRecord(record: HeldRecord, types: TypesByOid, playback: Playback): number {
    const { output, catalog } = this;
    if (record.kind === 'row') {
      const { bytes, start, end } = record;
      this.chargePlayback(playback, start - end);
      if (!this.dropping) output.row(bytes, start, end);
      return ROW_TURN_BYTES + end - start;
    }
    if (record.kind === 'completion') output.complete(record.completion);
    else if (record.kind === 'description') {
      const typeOf = (oid: number): PgType => types.get(oid) ?? catalog.known(oid) ?? unknownType(oid);
      output.columns(
        record.shapes.map((shape) => columnOf(shape, typeOf(shape.oid))),
        record.isoDates,
      );
    }
    return STATEMENT_TURN_BYTES;
  }

  /** Ends as soon as the rows are given up, without waiting for the row thread. */
  private playLargeRow(row: Buffer, playback: Playback): Promise<void> {
    const { signal } = playback.rows;
    const pass = async (): Promise<void> => {
      const { length } = row;
      const growth = await growthOf(row, signal);
      signal.throwIfAborted();
      this.chargePlayback(playback, growth);
      signal.throwIfAborted();
      const addRow = await prepareLargeRow(this.output, row, signal);
      signal.throwIfAborted();
      this.chargePlayback(playback, -length - growth);
      addRow();
    };
    return new Promise((resolve, reject) => {
      if (this.dropping) return resolve();
      signal.onabort = () => resolve();
      pass().then(resolve, reject);
    });
  }

  private chargePlayback(playback: Playback, bytes: number): void {
    playback.bytes += bytes;
    this.output.chargeBytes(bytes);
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

  private forgetHeld(): void {
    if (!this.held) return;
    this.held = undefined;
    clearTimeout(this.holdTimer);
    this.output.chargeBytes(-this.heldBytes);
    this.heldBytes = this.oidsAsked = 0;
    this.source.flow.set('typeLookup', false);
  }

  private lookUpTypesEarly(): void {
    const { held } = this;
    if (!held || this.lookingAside || this.playback) return;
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
          return this.release(types);
      })
      .catch((error: unknown) => this.source.fail(error));
  }
}

function allFound(oids: number[], types: TypesByOid): boolean {
  return oids.every((oid) => types.get(oid)?.name);
}

/** Escaping can make a row six times its size, so one that would then be too large fails before it is encoded. */
async function growthOf(row: Buffer, signal: AbortSignal): Promise<number> {
  let growth = 0;
  await inSlices(row, signal, (from, to) => (growth += escapeGrowth(row, from, to)));
  return growth;
}

/** The targets of a fan-out nearly always send the same tag, so the last is kept. */
let lastTag = { tag: '', command: null as string | null, rowCount: null as number | null };

/** `INSERT 0 3` is the command INSERT and 3 rows. */
function completionOf(tag: string, truncated: boolean): Completion {
  if (tag !== lastTag.tag) {
    const start = tag.slice(0, 100);
    const match = /^(.*?)(?: \d+)?? (\d{1,15})$/.exec(start);
    lastTag = match
      ? { tag: start, command: match[1]!, rowCount: Number(match[2]) }
      : { tag: start, command: start || null, rowCount: null };
  }
  return { command: lastTag.command, rowCount: lastTag.rowCount, truncated };
}

type PauseReason = 'slowReader' | 'typeLookup' | 'playback' | 'largeRow';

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
