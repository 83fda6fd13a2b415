// Errors that end a command, as one line without a stack trace.
import { PgfanError } from '../client/error.js';
import { SetupError } from '../errors.js';
import { Exit } from './exit-status.js';

export function isClientError(error: unknown): error is PgfanError {
  return error instanceof PgfanError;
}

/** Whether the request may have been acted on, though no answer says so. */
export function leavesDoubt({ code, status }: PgfanError): boolean {
  if (code === 'bad_answer') return status === undefined || status >= 500;
  return code === 'connection_lost' || code === 'internal_error';
}

/** Undefined for an error that is a fault in pgfan itself. */
export function explainFailure(error: unknown): { message: string; status: number } | undefined {
  if (error instanceof SetupError) return { message: error.message, status: Exit.badCall };
  if (!isClientError(error)) return undefined;
  const status = leavesDoubt(error) ? Exit.failed : Exit.badCall;
  if (error.code === 'nothing_to_retry')
    return { message: error.detail.replace('in "targets"', 'with -t'), status };
  if (error.code !== 'unauthorized') return { message: error.detail, status };
  const message = process.env.PGFAN_TOKEN
    ? 'the service does not accept the token in PGFAN_TOKEN'
    : 'the service needs a token; set PGFAN_TOKEN';
  return { message, status };
}
