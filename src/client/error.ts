import type { PgfanError } from './types.js';

export class ClientError extends Error implements PgfanError {
  override readonly name = 'PgfanError';

  constructor(
    readonly code: PgfanError['code'],
    readonly detail: string,
    readonly status: number | undefined = undefined,
    readonly retryAfter: number | undefined = undefined,
  ) {
    super(detail);
  }
}
