import type { ReactNode } from 'react';
import type { JobStatus, TargetStatus } from '../api/client.js';

/** A class `tone-NAME` sets the variables `--tone`, `--tone-text` and `--tone-soft`. */
export type Tone = 'neutral' | 'info' | 'ok' | 'warn' | 'danger' | 'unknown';

export type Status = TargetStatus | JobStatus;

export const STATUS_TONES: Record<Status, Tone> = {
  queued: 'neutral',
  running: 'info',
  ok: 'ok',
  partial: 'warn',
  error: 'danger',
  timeout: 'warn',
  canceled: 'neutral',
  skipped: 'neutral',
  unknown: 'unknown',
};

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
