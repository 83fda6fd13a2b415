// Decides whether a client's settings follow it or pin it. The text of its SQL and routines only says which
// may have changed. The server then says what they are, so rollbacks, savepoints and SET LOCAL need no rules here.
import { messageLevelOf } from '../../gateway/targets/target.js';
import type { RoutineSets } from '../../sql/routine-sets.js';
import { NO_EFFECTS, type StateKind } from '../../sql/session-state.js';
import { LEXING_SETTINGS, LONG_NUMBER, PIN_SETTING, type SessionSets } from '../../sql/setting-changes.js';
import { parseBoolean } from '../../sql/string-mode.js';
import { MESSAGE_LEVEL } from './backend-session-state.js';
import { nextSequence, type StatementEffects } from './client-statements.js';
import {
  changesReading,
  FollowedSettings,
  IDENTITY,
  MAX_FOLLOWED_SETTINGS,
  NOTHING_FOLLOWED,
} from './followed-settings.js';
import type { LeasedBackend } from './leased-backend.js';
import { dependsOnLexing } from './prepare.js';
import { readSettings } from './read-settings.js';
import { parameterValues } from './resets.js';
import type { TransactionSql } from './transaction-sql.js';

const PLAIN_NAME = /^[a-z_][\w$]{0,62}(?:\.[a-z_][\w$]{0,62}){0,7}$/;

/** The first two cannot be undone, and the third would end an idle backend in place of its client. */
const TIED_TO_BACKEND = new Set(['seed', 'temp_buffers', 'idle_session_timeout']);

const LASTS_ONE_TRANSACTION = /^transaction_(?:isolation|read_only|deferrable)$/;

export class SettingsFollower {
  followed = NOTHING_FOLLOWED;
  /** Until this ends, a SET follows the client under `pool.settings: pin` too. */
  sentOnlySets = true;
  private sentSet = false;

  /**
   * Takes SQL that is about to run, and returns the reason to pin the client for it, if there is one.
   * `sql` ends with a NUL. `bindTail` is as much as has arrived of its Bind, after the two names.
   */
  note(
    leased: LeasedBackend,
    effects: StatementEffects,
    sql: Buffer,
    bindTail?: Buffer,
  ): StateKind | undefined {
    const { state, otherState, settings, sets } = effects;
    const follows = leased.target.config.pool.settings === 'follow';
    if (this.sentOnlySets && sets?.onlySets) {
      this.sentSet = true;
    } else if (this.sentOnlySets) {
      this.sentOnlySets = false;
      if (this.sentSet && !follows) return state === 'unsure' ? state : 'set';
    }
    if (sets?.asksForPin && !otherState) return 'requested';
    const maySet = follows || this.sentOnlySets;
    if (state && !maySet) return state;
    if (otherState) return otherState;
    // The text may have been scanned by other rules than the server's.
    if (maySet && effects !== NO_EFFECTS && leased.lexingChangedAt > 0 && dependsOnLexing(sql)) return 'set';
    if (settings && settings.resets.length + settings.nestedResets.length > 0) this.noteReset(leased);
    return sets && !touchAll(leased, sets, bindTail) ? state : undefined;
  }

  /** Learns what a transaction that has ended has set. Resolves to the reason to pin the client, if there is one. */
  async follow(leased: LeasedBackend, ran: TransactionSql | undefined): Promise<StateKind | undefined> {
    const { pooled, target } = leased;
    leased.ownsUnnamed = false;
    const routines = ran ? await ran.routineSets(pooled, target.config.pool.connectTimeoutMs) : [];
    const reason = routines ? this.noteRoutines(leased, routines) : 'unsure';
    return leased.findHiddenState() ?? reason ?? (leased.touched && this.readBack(leased));
  }

  /** Takes what the routines of a transaction that has ended may have set. Returns the reason to pin, if there is one. */
  private noteRoutines(leased: LeasedBackend, routines: RoutineSets[]): StateKind | undefined {
    for (const { names, unknown, resetsAll, mayReset, mayBeRounded } of routines) {
      leased.pooled.recordSettings(names);
      if (unknown) return unknown;
      // Statements have been prepared since the call, as if the server still read them as before.
      if (names.some(changesReading) || !touchNames(leased, names)) return 'set';
      if (resetsAll) this.noteResetAll(leased);
      leased.mayHaveReset ||= mayReset;
      leased.mayBeRounded ||= mayBeRounded;
    }
    return undefined;
  }

  /** Asks a backend that is at rest for the touched settings. Resolves to the reason to pin the client, if there is one. */
  private async readBack(leased: LeasedBackend): Promise<StateKind | undefined> {
    const { pooled, sessionState, target, mayHaveReset, mayBeRounded } = leased;
    const names = [...leased.touched!];
    const values = new Map(this.followed.values);
    const defaults = new Map([[MESSAGE_LEVEL, messageLevelOf(target.notices)], ...sessionState.defaults]);
    // A timeout that was set to its default's value must outlast a change of that default, and the read cannot tell.
    const stillSet = new Set(mayHaveReset ? [] : [...values.keys(), 'statement_timeout']);
    const options = { defaults, stillSet, mayBeRounded };
    const read = await pooled
      .within(target.config.pool.connectTimeoutMs, readSettings(pooled.backend, names, options))
      .catch(() => undefined);
    if (!read) return 'set';
    for (const name of names) values.delete(name);
    for (const [name, value] of read) values.set(name, value);
    if (parseBoolean(values.get(PIN_SETTING) ?? '')) return 'requested';
    const followed = new FollowedSettings(values);
    if (followed.isTooLarge) return 'set';
    this.followed = sessionState.followed = followed;
    // A custom setting would read as empty to the next client. Under `pin`, no SET leaves even that trace.
    if (target.config.pool.settings === 'pin' && names.some((name) => name.includes('.'))) pooled.retire();
    return undefined;
  }

  /** A routine's RESET ALL has no command tag, and also undoes what pgfan set after the login. `readBack` restores that. */
  private noteResetAll(leased: LeasedBackend): void {
    this.noteReset(leased);
    for (const name of [MESSAGE_LEVEL, ...leased.sessionState.defaults.keys()])
      // The client has been told of a new encoding or DateStyle, and is pinned with it.
      if (!changesReading(name)) touch(leased, name);
  }

  private noteReset(leased: LeasedBackend): void {
    leased.mayHaveReset = true;
    for (const name of this.followed.values.keys()) touch(leased, name);
  }
}

/** Returns false if any of the settings cannot follow. */
function touchAll(
  leased: LeasedBackend,
  { names, calls, mayBeRounded }: SessionSets,
  bindTail: Buffer | undefined,
): boolean {
  const values = bindTail && calls.length > 0 ? parameterValues(bindTail) : [];
  const ofCalls = calls.map(({ name }) =>
    (typeof name === 'number' ? values[name]?.toString('latin1') : name)?.toLowerCase(),
  );
  leased.mayHaveReset ||= calls.some(
    ({ mayReset, valueParameter }) => mayReset && !values[valueParameter ?? -1],
  );
  leased.mayBeRounded ||=
    mayBeRounded ||
    calls.some(({ valueParameter }) =>
      LONG_NUMBER.test(values[valueParameter ?? -1]?.toString('latin1', 0, 64) ?? ''),
    );
  // The pool has not seen a name that was bound.
  if (values.length > 0) leased.pooled.recordSettings(ofCalls.filter((name) => name !== undefined));
  return touchNames(leased, [...names, ...ofCalls]);
}

function touchNames(leased: LeasedBackend, names: (string | undefined)[]): boolean {
  for (const name of names) {
    if (name === undefined || !PLAIN_NAME.test(name) || TIED_TO_BACKEND.has(name)) return false;
    if ((leased.touched?.size ?? 0) > MAX_FOLLOWED_SETTINGS) return false;
    if (!LASTS_ONE_TRANSACTION.test(name)) touch(leased, name);
  }
  return true;
}

function touch(leased: LeasedBackend, name: string): void {
  const touched = (leased.touched ??= new Set());
  // A change of the session's user also changes its role.
  for (const each of IDENTITY.includes(name) ? IDENTITY : [name]) touched.add(each);
  if (changesReading(name)) leased.altersLiterals = true;
  if (LEXING_SETTINGS.test(name)) leased.lexingChangedAt = nextSequence();
}
