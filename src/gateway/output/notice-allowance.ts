import { SEVERITY_NAMES, type Severity } from '../../wire/notice-fields.js';

/** Lets through the first `max` notices of each severity, so that chatter never hides a warning. */
export class NoticeAllowance {
  omitted = 0;
  private admitted: number[] | undefined;

  constructor(private readonly max: number) {}

  admit(severity: Severity, hasRoom: boolean): boolean {
    const admitted = (this.admitted ??= SEVERITY_NAMES.map(() => 0));
    if (!hasRoom || admitted[severity]! >= this.max) {
      this.omitted++;
      return false;
    }
    admitted[severity]!++;
    return true;
  }
}

/** How much of a buffer may be full when a notice of each severity still gets in: the least severe go first. */
export const SHARE_BY_SEVERITY = [0.25, 0.5, 0.75, 0.75, 1] as const;
