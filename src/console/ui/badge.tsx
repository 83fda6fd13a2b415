import type { ReactNode } from 'react';
import type { JobStatus, TargetStatus } from '../api/client.js';

/** A class `tone-NAME` sets the variables `--tone`, `--tone-text` and `--tone-soft`. */
export type Tone = 'neutral' | 'info' | 'ok' | 'warn' | 'danger' | 'unknown';

export type Status = TargetStatus | JobStatus;

/** In the order in which statuses are listed. */
export const STATUS_TONES: Record<Status, Tone> = {
  ok: 'ok',
  partial: 'warn',
  error: 'danger',
  timeout: 'warn',
  unknown: 'unknown',
  canceled: 'neutral',
  skipped: 'neutral',
  running: 'info',
  queued: 'neutral',
};

const STATUSES = Object.keys(STATUS_TONES);

/** Orders entries whose key is a status. */
export const byStatus = ([one]: [string, unknown], [other]: [string, unknown]): number =>
  STATUSES.indexOf(one) - STATUSES.indexOf(other);

const SEVERITY_TONES: Record<string, Tone> = { INFO: 'info', NOTICE: 'info', WARNING: 'warn' };

export const severityTone = (severity: string): Tone => SEVERITY_TONES[severity] ?? 'neutral';

export function Badge({
  tone = 'neutral',
  title,
  children,
}: {
  tone?: Tone;
  title?: string;
  children: ReactNode;
}): ReactNode {
  return (
    <span className={`badge tone-${tone}`} title={title}>
      {children}
    </span>
  );
}

export function StatusBadge({ status }: { status: Status }): ReactNode {
  return <span className={`badge status tone-${STATUS_TONES[status]}`}>{status}</span>;
}

export function SeverityBadge({ severity }: { severity: string }): ReactNode {
  return <Badge tone={severityTone(severity)}>{severity.toLowerCase()}</Badge>;
}
