import type { Access } from '../config/types.js';
import { Refusal } from '../errors.js';
import type { QueryRequest } from './request.js';

/** Who asks. A front door has established it. */
export interface Caller {
  /** Jobs, sessions and notices belong to this name. */
  readonly name: string;
  readonly access: Access;
  /** Names, groups and globs. Other targets do not exist for this caller. */
  readonly targets: readonly string[];
}

/** Every caller, where there are no tokens. */
export const ANYONE: Caller = { name: 'anonymous', access: 'admin', targets: ['*'] };

export function requireAdmin(caller: Caller, action: string): void {
  if (caller.access !== 'admin') throw new Refusal('forbidden', `only an admin token may ${action}`);
}

/** The request as this caller may run it. */
export function restrictToCaller(request: QueryRequest, caller: Caller): QueryRequest {
  if (caller.access !== 'read') return request;
  if (request.once !== undefined)
    throw new Refusal('forbidden', 'once: it writes, and this token may only read');
  return { ...request, readOnly: true };
}
