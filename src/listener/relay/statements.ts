// A client's prepared statements by name, as its own server process would hold them.
import { createHash } from 'node:crypto';
import { SqlError, SqlState } from '../../errors.js';
import type { BackendEffects } from '../../sql/backend-effects.js';
import type { SessionEffects } from '../../sql/session-state.js';
import type { SettingChanges } from '../../sql/setting-changes.js';
import type { Description } from './description.js';

export const SERVER_NAME_PREFIX = 'pgfan_';

const MAX_BYTES = 64 * 1024 * 1024;
const MAX_UNANSWERED_BYTES = 16 * 1024 * 1024;
const RECORD_BYTES = 512;

let clock = 0;

/** Orders Parses and Syncs, among all clients. */
export function tick(): number {
  return ++clock;
}

export interface Effects extends SessionEffects {
  settings?: SettingChanges;
  backend?: BackendEffects;
}

export interface Prepared {
  /** The body of its Parse after the name: the SQL and the parameters' types. */
  definition: Buffer;
  effects: Effects;
  /** The same for every client with the same definition and settings. Empty for the unnamed statement. */
  serverName: string;
  /** By `tick`, so it also tells this statement from every other. */
  parsedAt: number;
  /** The types that it got when a server first parsed it, and that it keeps. */
  description: Description | undefined;
  /** Its line's `lexingChangedAt` when it was parsed. */
  lexing: number;
}

interface Slot {
  confirmed: Prepared | undefined;
  /** What the last change sent will make of it, and when that was sent. */
  latest: Prepared | undefined;
  changedAt: number;
  unanswered: number;
}

export class Statements {
  /** When the last Sync was sent. If a message since then fails, the server skips the next one too. */
  batchStart = 0;
  /** Requests under way whose SQL may drop statements. */
  unansweredDrops = 0;

  private readonly slots = new Map<string, Slot>();
  private bytes = 0;
  private unansweredBytes = 0;

  /** `signature` is that of the client's settings, on which the meaning of its SQL depends. */
  constructor(private readonly signature: string) {}

  get hasUnnamed(): boolean {
    return this.slots.has('');
  }

  get isCongested(): boolean {
    return this.unansweredBytes > MAX_UNANSWERED_BYTES;
  }

  /** Whether what the name will mean to the next message depends on answers that have yet to come. */
  isInDoubt(name: string): boolean {
    if (this.unansweredDrops > 0) return true;
    const slot = this.slots.get(name);
    return slot !== undefined && slot.unanswered > 0 && slot.changedAt < this.batchStart;
  }

  isChanging(name: string): boolean {
    return (this.slots.get(name)?.unanswered ?? 0) > 0;
  }

  get(name: string): Prepared | undefined {
    const slot = this.slots.get(name);
    return slot && (slot.unanswered > 0 ? slot.latest : slot.confirmed);
  }

  /**
   * Describes a statement for `set` or `propose`. `definition` must be the caller's to give away.
   * One that is not `shared` gets a name on the server that no other has.
   */
  draft(name: string, definition: Buffer, effects: Effects, shared = true, lexing = 0): Prepared {
    const prepared = {
      definition,
      effects,
      serverName: '',
      parsedAt: tick(),
      description: undefined,
      lexing,
    };
    if (name === '') return prepared;
    if (this.bytes + definition.length > MAX_BYTES) {
      throw new SqlError(
        SqlState.overLimit,
        `this client's prepared statements are over ${MAX_BYTES} bytes; close some`,
      );
    }
    const scope = shared ? this.signature : String(prepared.parsedAt);
    const digest = createHash('sha256').update(scope).update(definition).digest('hex');
    prepared.serverName = SERVER_NAME_PREFIX + digest.slice(0, 32);
    return prepared;
  }

  /** Records what has happened to a name. */
  set(name: string, prepared: Prepared | undefined): void {
    const slot = this.slotOf(name);
    this.bytes += sizeOf(name, prepared) - sizeOf(name, slot.confirmed);
    slot.confirmed = prepared;
    if (!prepared && slot.unanswered === 0) this.slots.delete(name);
  }

  /** Records what a message on its way will do to a name. The function returned takes whether it did. */
  propose(name: string, prepared: Prepared | undefined): (happened: boolean) => void {
    const slot = this.slotOf(name);
    slot.latest = prepared;
    slot.changedAt = tick();
    slot.unanswered++;
    this.unansweredBytes += sizeOf(name, prepared);
    return (happened) => {
      this.unansweredBytes -= sizeOf(name, prepared);
      if (--slot.unanswered === 0) slot.latest = undefined;
      this.set(name, happened ? prepared : slot.confirmed);
    };
  }

  dropAllNamed(): void {
    for (const name of this.slots.keys()) if (name !== '') this.set(name, undefined);
  }

  private slotOf(name: string): Slot {
    let slot = this.slots.get(name);
    if (!slot) {
      slot = { confirmed: undefined, latest: undefined, changedAt: 0, unanswered: 0 };
      this.slots.set(name, slot);
    }
    return slot;
  }
}

function sizeOf(name: string, prepared: Prepared | undefined): number {
  return prepared ? prepared.definition.length + name.length + RECORD_BYTES : 0;
}
