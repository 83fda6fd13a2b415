// Formats the lines of the notice log, byte for byte as pino would write them.
import type { Verbosity } from '../config/types.js';
import type { ByteWriter } from '../values/byte-writer.js';
import { SEVERITY_NAMES, type Severity } from '../wire/notice-fields.js';
import { ByteLiteral, CODE, MESSAGE, NoticeFieldIndex, OPTIONAL_FIELDS } from './field-index.js';

/** The numbers of pino's debug, info and warn levels, indexed by severity. */
const PINO_LEVELS = [20, 30, 30, 30, 40];
const GAP_LEVEL = 40;

const LEVEL_KEYS = PINO_LEVELS.map((level) => new ByteLiteral(`{"level":${level},"time":`));
const SEVERITY_KEYS = SEVERITY_NAMES.map((name) => new ByteLiteral(`,"severity":"${name}","code":"`));
const MESSAGE_KEY = new ByteLiteral(',"msg":"');
const CLOSING = new ByteLiteral('}\n');

/** The most that keys, punctuation and numbers add to a line. */
export const LINE_OVERHEAD_BYTES = 320;

export const GapCause = {
  slowSink: 'the sink is too slow',
  slowFollower: 'the reader is too slow',
  refused: 'the sink refused them',
  damagedSpool: 'the spool is damaged',
} as const;

/** The target of a gap line that cannot name one. */
export const ANY_TARGET = '*';

export function gapLine(target: string, dropped: number, cause: string, time: number = Date.now()): string {
  return `${JSON.stringify({ level: GAP_LEVEL, time, target, dropped, msg: `notices dropped: ${cause}` })}\n`;
}

/** Where notices come from: one query on one target. */
export interface NoticeSource {
  readonly target: string;
  /** The owner appears on no line. The live tail filters by it. */
  readonly owner: string | undefined;
  readonly verbosity: Verbosity;
  /** The JSON members that name the source on each of its lines, such as `"target":"eu1"`. */
  readonly sourceJson: Buffer;
  /** When its notices arrived, if that was in another process. */
  readonly time?: number | undefined;
}

const LONGEST_NAME = 400;
const LONGEST_LABEL = 1000;

/**
 * Encodes a source as JSON members. Every line repeats them, so they are cut to under 11 kB, however they are
 * escaped.
 */
export function encodeSource(target: string, queryId?: string, label?: string): Buffer {
  const json = JSON.stringify({
    target: target.slice(0, LONGEST_NAME),
    queryId: queryId?.slice(0, LONGEST_NAME),
    label: label?.slice(0, LONGEST_LABEL),
  });
  return Buffer.from(json.slice(1, -1));
}

export function decodeTarget(sourceJson: Buffer): string {
  return (JSON.parse(`{${sourceJson.toString()}}`) as { target: string }).target;
}

/** Writes the lines of notices that share a time and a source. */
export class LineFormatter {
  /** The fields of the notice last written. */
  readonly fields = new NoticeFieldIndex();
  /** The number of bytes before the message in the last line. */
  headBytes = 0;

  private optionalFields = OPTIONAL_FIELDS.default;
  private time = 0;
  private timeText = new ByteLiteral('0,');
  private sourceJson: Buffer = Buffer.alloc(0);

  /** Sets the time and the source of the lines that follow. */
  begin(time: number, sourceJson: Buffer, verbosity: Verbosity): void {
    if (time !== this.time) this.timeText = new ByteLiteral(`${time},`);
    this.time = time;
    this.sourceJson = sourceJson;
    this.optionalFields = OPTIONAL_FIELDS[verbosity];
  }

  write(out: ByteWriter, bytes: Buffer, start: number, end: number, severity: Severity): void {
    const { fields } = this;
    const lineStart = out.length;
    fields.read(bytes, start, end);
    LEVEL_KEYS[severity]!.writeTo(out);
    this.timeText.writeTo(out);
    out.copy(this.sourceJson);
    SEVERITY_KEYS[severity]!.writeTo(out);
    fields.writeText(out, CODE);
    fields.writeOptional(out, this.optionalFields);
    MESSAGE_KEY.writeTo(out);
    this.headBytes = out.length - lineStart;
    fields.writeText(out, MESSAGE);
    CLOSING.writeTo(out);
  }
}
