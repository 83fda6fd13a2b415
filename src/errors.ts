/** The SQLSTATEs that pgfan raises itself or acts on. */
export const SqlState = {
  couldNotConnect: '08001',
  connectionLost: '08006',
  outcomeUnknown: '08007',
  protocolViolation: '08P01',
  notSupported: '0A000',
  nulCharacter: '22021',
  invalidParameter: '22023',
  transactionLeftOpen: '25001',
  transactionControlRefused: '2D000',
  rolledBack: '40000',
  datatypeMismatch: '42804',
  insufficientPrivilege: '42501',
  overLimit: '54000',
  notStarted: '55000',
  queryCanceled: '57014',
  internal: 'XX000',
} as const;

/** What an error may carry beside its code and message, named as callers see it. */
export interface ErrorFields {
  severity?: string;
  detail?: string;
  hint?: string;
  position?: number;
  internalPosition?: number;
  internalQuery?: string;
  context?: string;
  schema?: string;
  table?: string;
  column?: string;
  dataType?: string;
  constraint?: string;
  file?: string;
  line?: number;
  routine?: string;
  /** The index of the statement that failed, where statements are sent one by one. */
  statement?: number;
}

/** Why one target failed: an error from its server, or pgfan's own in the same shape. */
export class SqlError extends Error {
  override readonly name = 'SqlError';

  constructor(
    readonly code: string,
    message: string,
    readonly fields: ErrorFields = {},
  ) {
    super(message);
  }

  with(fields: ErrorFields): SqlError {
    return new SqlError(this.code, this.message, { ...this.fields, ...fields });
  }

  toJSON(): ErrorFields & { code: string; message: string } {
    return { code: this.code, message: this.message, ...this.fields };
  }
}

export type RefusalCode =
  | 'invalid_json'
  | 'invalid_request'
  | 'unauthorized'
  | 'forbidden'
  | 'foreign_origin'
  | 'not_found'
  | 'unknown_target'
  | 'unknown_query'
  | 'unknown_transaction'
  | 'transaction_undecided'
  | 'unknown_job'
  | 'job_evicted'
  | 'results_evicted'
  | 'unknown_schedule'
  | 'unknown_session'
  | 'session_expired'
  | 'method_not_allowed'
  | 'session_busy'
  | 'job_running'
  | 'connection_busy'
  | 'connection_paused'
  | 'nothing_to_retry'
  | 'name_taken'
  | 'request_too_large'
  | 'idempotency_mismatch'
  | 'queue_full'
  | 'internal_error'
  | 'incomplete_table'
  | 'target_unavailable'
  | 'journal_unavailable'
  | 'not_ready'
  | 'shutting_down';

/** Why a whole request cannot run. Programs rely on `code`; the message names the cause. */
export class Refusal extends Error {
  override readonly name = 'Refusal';

  constructor(
    readonly code: RefusalCode,
    message: string,
  ) {
    super(message);
  }
}

/** A mistake in a setting, a DSN, a flag or the machine's set-up. Shown without a stack trace. */
export class SetupError extends Error {
  override readonly name = 'SetupError';
}

/** `portSetting` names the flag or setting that chooses another port. */
export function cannotListen(address: string, portSetting: string, error: unknown): SetupError {
  const inUse = (error as { code?: string }).code === 'EADDRINUSE';
  const cause = inUse ? `the port is in use; choose another with ${portSetting}` : messageOf(error);
  return new SetupError(`cannot listen on ${address}: ${cause}`);
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

export function toSqlError(error: unknown): SqlError {
  return error instanceof SqlError
    ? error
    : new SqlError(SqlState.internal, `internal error in pgfan: ${messageOf(error)}`);
}

export function protocolViolation(cause: string): SqlError {
  return new SqlError(SqlState.protocolViolation, `the server broke the protocol: ${cause}`);
}
