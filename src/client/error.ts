import type { ProblemCode } from './types.js';

/** What a call throws, apart from a signal's reason and a TypeError for a value that cannot be sent. */
export class PgfanError extends Error {
  override readonly name = 'PgfanError';

  constructor(
    /**
     * A problem's code, or the client's own: `unreachable` (the request did not arrive), `connection_lost` (it may
     * have run), `bad_answer` (not pgfan's, such as a proxy's error page) and `closed` (the embedded gateway is closed).
     */
    readonly code: ProblemCode | 'unreachable' | 'connection_lost' | 'bad_answer' | 'closed',
    readonly detail: string,
    /** The HTTP status of a refusal. */
    readonly status: number | undefined = undefined,
    /** In seconds. */
    readonly retryAfter: number | undefined = undefined,
  ) {
    super(detail);
  }
}
