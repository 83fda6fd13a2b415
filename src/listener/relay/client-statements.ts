// A client's prepared statements by name, as its own server process would hold them.
import { createHash } from 'node:crypto';
import { SqlError, SqlState } from '../../errors.js';
import type { BackendEffects } from '../../sql/backend-effects.js';
import type { SessionEffects } from '../../sql/session-state.js';
import type { SessionSets, SettingChanges } from '../../sql/setting-changes.js';
import { FrameType } from '../../wire/messages.js';
import type { ClientSettings } from '../client-settings.js';
import type { FollowedSettings } from './followed-settings.js';

export const SERVER_NAME_PREFIX = 'pgfan_';

export const PARAMETER_DESCRIPTION = 0x74;

const MAX_BYTES = 64 * 1024 * 1024;
const MAX_UNANSWERED_BYTES = 16 * 1024 * 1024;
const RECORD_BYTES = 512;

let sequence = 0;

/** Gives the sequence numbers that order Parses and Syncs among all clients. */
export function nextSequence(): number {
  return ++sequence;
}

export interface StatementEffects extends SessionEffects {
  settings?: SettingChanges;
  sets?: SessionSets;
  backend?: BackendEffects;
}

export interface ClientStatement {
  /** The body of the Parse after the name: the SQL and the parameters' types. */
  definition: Buffer;
  effects: StatementEffects;
  /** The name on backends, which clients with the same definition and settings share. The unnamed statement's is empty. */
  serverName: string;
  /** The sequence number of the Parse, which also identifies the statement. */
  parsedAt: number;
  /** The types that the statement got when a server first parsed it, and must keep. */
  description: StatementTypes | undefined;
  /** The backend's `lexingChangedAt` when the statement was parsed. */
  lexing: number;
  /** The followed settings by which the server read the text. Undefined if the same transaction had changed some. */
  readUnder: ClientSettings | undefined;
}

/** The client's settings at a Parse. */
export interface ParseConditions extends Pick<ClientStatement, 'lexing' | 'readUnder'> {
  followed: FollowedSettings;
  /** Other clients with the same settings may use the statement. If not, it gets a name on backends that no other has. */
  shared: boolean;
}

interface StatementEntry {
  confirmed: ClientStatement | undefined;
  /** What the name will mean if the last change sent succeeds. */
  latest: ClientStatement | undefined;
  changedAt: number;
  unanswered: number;
}

export class ClientStatements {
  /** The sequence number of the last Sync. After a failure, the server skips the rest of the batch that began there. */
  batchStart = 0;
  /** How many requests under way have SQL that may drop statements. */
  unansweredDrops = 0;

  private readonly entries = new Map<string, StatementEntry>();
  private bytes = 0;
  private unansweredBytes = 0;

  /** `signature` is that of the client's startup parameters, on which the meaning of its SQL depends. */
  constructor(private readonly signature: string) {}

  get hasUnnamed(): boolean {
    return this.entries.has('');
  }

  /** The `parsedAt` of the unnamed statement. */
  get unnamed(): number | undefined {
    return this.get('')?.parsedAt;
  }

  get isCongested(): boolean {
    return this.unansweredBytes > MAX_UNANSWERED_BYTES;
  }

  /** Whether what the name will mean to the next message depends on answers that have yet to come. */
  isInDoubt(name: string): boolean {
    if (this.unansweredDrops > 0) return true;
    const entry = this.entries.get(name);
    return entry !== undefined && entry.unanswered > 0 && entry.changedAt < this.batchStart;
  }

  isChanging(name: string): boolean {
    return (this.entries.get(name)?.unanswered ?? 0) > 0;
  }

  get(name: string): ClientStatement | undefined {
    const entry = this.entries.get(name);
    return entry && (entry.unanswered > 0 ? entry.latest : entry.confirmed);
  }

  /** Makes a statement for `set` or `propose`, and keeps `definition`. */
  draft(
    name: string,
    definition: Buffer,
    effects: StatementEffects,
    { followed, shared, lexing, readUnder }: ParseConditions,
  ): ClientStatement {
    const prepared = {
      definition,
      effects,
      serverName: '',
      parsedAt: nextSequence(),
      description: undefined,
      lexing,
      readUnder,
    };
    if (name === '') return prepared;
    if (this.bytes + definition.length > MAX_BYTES) {
      throw new SqlError(
        SqlState.overLimit,
        `this client's prepared statements are over ${MAX_BYTES} bytes; close some`,
      );
    }
    const scope = shared ? this.signature + followed.signature : String(prepared.parsedAt);
    const digest = createHash('sha256').update(scope).update(definition).digest('hex');
    prepared.serverName = SERVER_NAME_PREFIX + digest.slice(0, 32);
    return prepared;
  }

  /** Records what has happened to a name. */
  set(name: string, prepared: ClientStatement | undefined): void {
    const entry = this.entryOf(name);
    this.bytes += sizeOf(name, prepared) - sizeOf(name, entry.confirmed);
    entry.confirmed = prepared;
    if (!prepared && entry.unanswered === 0) this.entries.delete(name);
  }

  /** Records what a message under way will do to a name. Call the returned function with whether it did. */
  propose(name: string, prepared: ClientStatement | undefined): (happened: boolean) => void {
    const entry = this.entryOf(name);
    entry.latest = prepared;
    entry.changedAt = nextSequence();
    entry.unanswered++;
    this.unansweredBytes += sizeOf(name, prepared);
    return (happened) => {
      this.unansweredBytes -= sizeOf(name, prepared);
      if (--entry.unanswered === 0) entry.latest = undefined;
      this.set(name, happened ? prepared : entry.confirmed);
    };
  }

  dropAllNamed(): void {
    for (const name of this.entries.keys()) if (name !== '') this.set(name, undefined);
  }

  private entryOf(name: string): StatementEntry {
    let entry = this.entries.get(name);
    if (!entry) {
      entry = { confirmed: undefined, latest: undefined, changedAt: 0, unanswered: 0 };
      this.entries.set(name, entry);
    }
    return entry;
  }
}

function sizeOf(name: string, prepared: ClientStatement | undefined): number {
  return prepared ? prepared.definition.length + name.length + RECORD_BYTES : 0;
}

/** Offsets after a column's name in a RowDescription: its table and number, its type, size and modifier, its format. */
const [TYPE_AT, FORMAT_AT, COLUMN_BYTES] = [6, 16, 18];

/** The types that the server gave a statement. The bodies are kept one character a byte. */
export class StatementTypes {
  /** The body of the ParameterDescription, which is also how a Parse ends. */
  parameters = '';
  /** The body of the RowDescription, or empty if the statement returns no rows. */
  private columns = '';
  private comparable: string | undefined;

  get returnsRows(): boolean {
    return this.columns !== '';
  }

  /** Takes an answer to a Describe. */
  read(type: number, bytes: Buffer, start: number, end: number): void {
    if (type === FrameType.rowDescription) this.columns = bytes.toString('latin1', start, end);
    else if (type === PARAMETER_DESCRIPTION) this.parameters = bytes.toString('latin1', start, end);
  }

  hasResultOf(other: StatementTypes): boolean {
    return this.columns === other.columns || this.rowType === other.rowType;
  }

  /** What Postgres compares: the names and types of the columns, but not where they come from. */
  private get rowType(): string {
    if (this.comparable !== undefined) return this.comparable;
    const { columns } = this;
    let rowType = columns.slice(0, 2);
    for (let at = 2, nul; (nul = columns.indexOf('\0', at) + 1) > 0; at = nul + COLUMN_BYTES)
      rowType += columns.slice(at, nul) + columns.slice(nul + TYPE_AT, nul + FORMAT_AT);
    return (this.comparable = rowType);
  }
}
