// This file imports nothing, so that the gateway can use the lists without loading the schemas.

export const TARGET_STATUSES = ['ok', 'error', 'timeout', 'canceled', 'skipped', 'unknown'] as const;
export type TargetStatus = (typeof TARGET_STATUSES)[number];

export const FAN_OUT_STATUSES = ['ok', 'partial', 'error'] as const;
export type FanOutStatus = (typeof FAN_OUT_STATUSES)[number];

export const JOB_STATUSES = ['queued', 'running', ...FAN_OUT_STATUSES, 'canceled'] as const;
export type JobStatus = (typeof JOB_STATUSES)[number];

export const TRANSACTION_STATES = ['idle', 'open', 'failed', 'lost'] as const;
export type TransactionState = (typeof TRANSACTION_STATES)[number];
