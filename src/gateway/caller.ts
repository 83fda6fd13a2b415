import type { Access } from '../config/types.js';
import { Refusal } from '../errors.js';
import { migrateActionOf, type QueryRequest } from './request.js';

/** Who asks. A front door has established it. */
export interface Caller {
  /** Jobs, sessions and notices belong to this name. */
  readonly name: string;
  readonly access: Access;
  /** Names, groups and globs. Other targets do not exist for this caller. */
  readonly targets: readonly string[];
  /** The caller is a client of the listener. */
  readonly isWireUser?: boolean;
  /** Set for an admin who has asked to act on anyone's work. It says whether work on these targets is within its own. */
  readonly oversees?: (targets: () => string[]) => boolean;
}

/** Every caller, where there are no tokens. */
export const ANYONE: Caller = { name: 'anonymous', access: 'admin', targets: ['*'] };

export function requireAdmin(caller: Caller, action: string): void {
  if (caller.access !== 'admin') throw new Refusal('forbidden', `only an admin token may ${action}`);
}

/** Whether the caller may see and stop work that belongs to `owner` and touches `targets`. */
export function mayActOn(caller: Caller, owner: string, targets: () => string[]): boolean {
  return owner === caller.name || (caller.oversees?.(targets) ?? false);
}

/** Completes "it may ..." in a refusal of work that was not found, since it may exist but not be this caller's. */
export function foreignWorkCause({ oversees }: Caller): string {
  return oversees
    ? "lie outside this token's targets"
    : "be another token's, which an admin can reach with ?all=true or --all";
}

/** The request as this caller may run it. */
export function restrictToCaller(request: QueryRequest, caller: Caller): QueryRequest {
  if (caller.access !== 'read') return request;
  if (request.once !== undefined)
    throw new Refusal('forbidden', 'once: it writes, and this token may only read');
  if (request.reduce?.write) throw new Refusal('forbidden', 'reduce.write: this token may only read');
  const action = migrateActionOf(request) ?? 'status';
  if (action !== 'status')
    throw new Refusal('forbidden', `migrations: the action ${action} writes, and this token may only read`);
  return { ...request, readOnly: true };
}
