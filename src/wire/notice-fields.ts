// NoticeResponse and ErrorResponse share one body: fields of a type byte and a C string, then a NUL.
import type { NoticeLevel } from '../config/types.js';

export const SEVERITY_NAMES = ['DEBUG', 'LOG', 'INFO', 'NOTICE', 'WARNING'] as const;
export const Severity = { debug: 0, log: 1, info: 2, notice: 3, warning: 4 } as const;
export type Severity = (typeof Severity)[keyof typeof Severity];

const THRESHOLDS: Record<NoticeLevel, number> = {
  debug: Severity.debug,
  log: Severity.log,
  notice: Severity.info,
  warning: Severity.warning,
  off: Severity.warning + 1,
};

/** A notice passes `level` when its severity is at least this. */
export function thresholdOf(level: NoticeLevel): number {
  return THRESHOLDS[level];
}

const LOCALIZED_SEVERITY = 0x53; // S
const UNTRANSLATED_SEVERITY = 0x56; // V

/** Whether the body ends in the NULs of its last field and of itself, which keep any scan of the fields inside it. */
export function fieldsAreTerminated(bytes: Uint8Array, start: number, end: number): boolean {
  return end > start && bytes[end - 1] === 0 && (end - start === 1 || bytes[end - 2] === 0);
}

/** Where the text of field `type` starts in a terminated body, or -1. */
export function findField(bytes: Uint8Array, start: number, end: number, type: number): number {
  let at = start;
  while (at < end && bytes[at] !== 0) {
    if (bytes[at++] === type) return at;
    while (at < end && bytes[at++] !== 0);
  }
  return -1;
}

/** Returns where the severity's text starts. The untranslated field is preferred, but poolers may leave it out. */
export function findSeverity(bytes: Uint8Array, start: number, end: number): number {
  const untranslated = findField(bytes, start, end, UNTRANSLATED_SEVERITY);
  return untranslated >= 0 ? untranslated : findField(bytes, start, end, LOCALIZED_SEVERITY);
}

export function severityOf(bytes: Uint8Array, start: number, end: number): Severity {
  switch (bytes[findSeverity(bytes, start, end)]) {
    case 0x44: // D
      return Severity.debug;
    case 0x4c: // L
      return Severity.log;
    case 0x49: // I
      return Severity.info;
    case 0x57: // W
      return Severity.warning;
    default:
      return Severity.notice;
  }
}

/** Terminates the truncated `head` of an oversized body, and notes the truncation in its last field. */
export function closeCutFields(head: Buffer, bodyBytes: number): Buffer {
  const text = head.at(-1) === 0 ? head.subarray(0, -1) : head;
  return Buffer.concat([text, Buffer.from(` [cut by pgfan: ${bodyBytes} bytes in all]\0\0`)]);
}

/** The body of a WARNING of pgfan's own, which then travels like any server's. */
export function warningBody(message: string): Buffer {
  return Buffer.from(`SWARNING\0VWARNING\0C01000\0M${message}\0\0`);
}
