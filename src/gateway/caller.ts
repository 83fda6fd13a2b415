import type { Access, NoticeLevel, NoticeSettings, Verbosity } from '../config/types.js';
import { NOTICE_LEVELS, VERBOSITIES } from '../config/types.js';
import { Refusal } from '../errors.js';
import type { QueryRequest } from './request.js';
import type { Target } from './targets/target.js';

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
export function confine(request: QueryRequest, caller: Caller): QueryRequest {
  if (caller.access !== 'read') return request;
  if (request.once !== undefined)
    throw new Refusal('forbidden', 'once: it writes, and this token may only read');
  return { ...request, readOnly: true };
}

export function isQuieter(level: NoticeLevel, than: NoticeLevel): boolean {
  return NOTICE_LEVELS.indexOf(level) > NOTICE_LEVELS.indexOf(than);
}

export interface NoticeChoice extends NoticeSettings {
  /** `verbosity` for the log, which only an admin may lower. */
  logVerbosity: Verbosity;
}

/** The request's levels over the target's. Refuses a quieter log to all but admins. */
export function chooseNotices(
  request: QueryRequest,
  { name, notices }: Target,
  caller: Caller,
): NoticeChoice {
  const { log = notices.log, client = notices.client, verbosity = notices.verbosity } = request.notices ?? {};
  if (isQuieter(log, notices.log))
    requireAdmin(caller, `set notices.log quieter than "${notices.log}" on ${name}`);
  const terser = VERBOSITIES.indexOf(verbosity) < VERBOSITIES.indexOf(notices.verbosity);
  return {
    log,
    client,
    verbosity,
    logVerbosity: terser && caller.access !== 'admin' ? notices.verbosity : verbosity,
  };
}
