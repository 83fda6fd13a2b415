import type { Verbosity } from '../../config/types.js';
import type { Column } from '../../values/row-encoder.js';
import type { Severity } from '../../wire/notice-fields.js';
import type { Outcome } from '../outcome.js';
import type { Completion, TargetOutput } from './output.js';

/** Passes everything on. An output that stands in front of another overrides what it wants to see. */
export class Forwarding implements TargetOutput {
  constructor(
    private readonly next: TargetOutput,
    readonly streams: boolean = next.streams,
  ) {}

  running(): void {
    this.next.running?.();
  }

  columns(columns: Column[], isoDates: boolean): void {
    this.next.columns(columns, isoDates);
  }

  row(bytes: Buffer, start: number, end: number): void {
    this.next.row(bytes, start, end);
  }

  complete(completion: Completion): void {
    this.next.complete(completion);
  }

  notice(bytes: Buffer, start: number, end: number, severity: Severity, verbosity: Verbosity): void {
    this.next.notice(bytes, start, end, severity, verbosity);
  }

  holdBack(bytes: number): void {
    this.next.holdBack(bytes);
  }

  settle(): void {
    this.next.settle?.();
  }

  finish(outcome: Outcome): void {
    this.next.finish(outcome);
  }
}
