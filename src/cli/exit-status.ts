// The command's exit statuses, and the errors that end a command with one line and no stack trace.
import { PgfanError } from '../client/error.js';
import { SetupError } from '../errors.js';
import { isOutOfDescriptors, tooFewDescriptors } from '../telemetry/open-files.js';

export const Exit = {
  ok: 0,
  /** A target failed, a reduce was refused, or the outcome is unknown. */
  failed: 1,
  /** Nothing ran. */
  badCall: 2,
  drift: 3,
  // The statuses that a shell reports for a program ended by these signals.
  SIGHUP: 129,
  SIGINT: 130,
  SIGPIPE: 141,
  SIGTERM: 143,
} as const;

export function isClientError(error: unknown): error is PgfanError {
  return error instanceof PgfanError;
}

/** Whether the request may have been acted on, though no answer says so. */
export function isOutcomeUnknown({ code, status }: PgfanError): boolean {
  if (code === 'bad_answer') return status === undefined || status >= 500;
  return code === 'connection_lost' || code === 'internal_error';
}

/** Returns the message and exit status for an error that ends a command, or undefined for a bug in pgfan itself. */
export function explainFailure(error: unknown): { message: string; status: number } | undefined {
  if (isOutOfDescriptors(error)) return explainFailure(tooFewDescriptors());
  if (error instanceof SetupError) return { message: error.message, status: Exit.badCall };
  if (!isClientError(error)) return undefined;
  const status = isOutcomeUnknown(error) ? Exit.failed : Exit.badCall;
  if (error.code === 'nothing_to_retry')
    return { message: error.detail.replace('in "targets"', 'with -t'), status };
  if (error.code !== 'unauthorized') return { message: error.detail, status };
  const message = process.env.PGFAN_TOKEN
    ? 'the service does not accept the token in PGFAN_TOKEN'
    : 'the service needs a token; set PGFAN_TOKEN';
  return { message, status };
}
