// Log lines, byte for byte as pino would write them.
import type { Verbosity } from '../config/types.js';
import type { ByteWriter } from '../values/byte-writer.js';
import { SEVERITY_NAMES, type Severity } from '../wire/notice-fields.js';
import { CODE, Fields, Literal, MESSAGE, OPTIONAL_FIELDS } from './fields.js';

/** pino's debug, info and warn, by severity. */
const PINO_LEVELS = [20, 30, 30, 30, 40];
const GAP_LEVEL = 40;

const LEVEL_KEYS = PINO_LEVELS.map((level) => new Literal(`{"level":${level},"time":`));
const SEVERITY_KEYS = SEVERITY_NAMES.map((name) => new Literal(`,"severity":"${name}","code":"`));
const MESSAGE_KEY = new Literal(',"msg":"');
const CLOSING = new Literal('}\n');

/** The most that keys, punctuation and numbers add to a line. */
export const LINE_OVERHEAD_BYTES = 320;

export const GapCause = {
  slowSink: 'the sink is too slow',
  slowFollower: 'the reader is too slow',
  refused: 'the sink refused them',
  damagedSpool: 'the spool is damaged',
} as const;

/** Stands for the target in a gap line that cannot name one. */
export const ANY_TARGET = '*';

export function gapLine(target: string, dropped: number, cause: string, time: number = Date.now()): string {
  return `${JSON.stringify({ level: GAP_LEVEL, time, target, dropped, msg: `notices dropped: ${cause}` })}\n`;
}

/** Writes the lines of notices that share a time and a source. */
export class LineFormatter {
  /** The fields of the notice last written. */
  readonly fields = new Fields();
  /** How much of the last line comes before its message. */
  headBytes = 0;

  private optionalFields = OPTIONAL_FIELDS.default;
  private time = 0;
  private timeText = new Literal('0,');
  private members: Buffer = Buffer.alloc(0);

  /** `members` is the source's JSON, such as `"target":"eu1"`. */
  begin(time: number, members: Buffer, verbosity: Verbosity): void {
    if (time !== this.time) this.timeText = new Literal(`${time},`);
    this.time = time;
    this.members = members;
    this.optionalFields = OPTIONAL_FIELDS[verbosity];
  }

  write(out: ByteWriter, bytes: Buffer, start: number, end: number, severity: Severity): void {
    const { fields } = this;
    const lineStart = out.length;
    fields.read(bytes, start, end);
    LEVEL_KEYS[severity]!.writeTo(out);
    this.timeText.writeTo(out);
    out.copy(this.members);
    SEVERITY_KEYS[severity]!.writeTo(out);
    fields.writeText(out, CODE);
    fields.writeOptional(out, this.optionalFields);
    MESSAGE_KEY.writeTo(out);
    this.headBytes = out.length - lineStart;
    fields.writeText(out, MESSAGE);
    CLOSING.writeTo(out);
  }
}
