import type { NoticeSettings } from '../../config/types.js';
import type { NoticeTap } from '../../notices/pipeline.js';
import { severityOf, thresholdOf } from '../../wire/notice-fields.js';
import type { TargetOutput } from '../output/output.js';

/** Gives each notice of one target to the log, which filters for itself, and to the caller. Neither can wait. */
export class NoticeRouter {
  private readonly clientThreshold: number;
  private tap: NoticeTap | undefined;

  constructor(
    private readonly settings: NoticeSettings,
    private readonly openTap: () => NoticeTap,
    private readonly output: TargetOutput,
  ) {
    this.clientThreshold = thresholdOf(settings.client);
  }

  route(bytes: Buffer, start: number, end: number): void {
    const severity = severityOf(bytes, start, end);
    (this.tap ??= this.openTap()).push(bytes, start, end, severity);
    if (severity >= this.clientThreshold)
      this.output.notice(bytes, start, end, severity, this.settings.verbosity);
  }
}
