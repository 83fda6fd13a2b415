import { serialize } from 'pg-protocol';
import type { Backend, FrameTap } from '../../connection/backend.js';
import { SqlError, SqlState } from '../../errors.js';
import { messageLevelOf, type Target } from '../../gateway/targets/target.js';
import type { NoticeLogger } from '../../notices/pipeline.js';
import type { Lease } from '../../pool/pool.js';
import type { BackendEffects } from '../../sql/backend-effects.js';
import type { StateKind } from '../../sql/session-state.js';
import { bytesToCome, HEADER_BYTES } from '../../wire/frames.js';
import { FrameType, isRow } from '../../wire/messages.js';
import { severityOf, thresholdOf } from '../../wire/notice-fields.js';
import { replies } from '../../wire/backend-messages.js';
import { noticeFrame } from '../notice-frame.js';
import type { Visit } from '../visit.js';
import { PARAMETER_DESCRIPTION } from './description.js';
import { Expectations, type Outcome } from './expectations.js';
import type { Forwarder } from './forwarder.js';
import { send, type Line } from './line.js';
import { Outbox } from './outbox.js';
import { residueOf, restoringSql, type Preparation, type Residue } from './residue.js';
import type { Effects } from './statements.js';

/** Past this, the client is not read until its backend has caught up. */
const MAX_OWED_ANSWERS = 100_000;

const CANCEL_TIMEOUT_MS = 2000;

const NOTIFICATION = 0x41;

export interface LinkOwner {
  readonly visit: Visit;
  readonly forwarder: Forwarder;
  /** The backend has answered or taken something, and may be free. */
  moveOn(): void;
}

/** One client's hold on one backend, and the backend's frames on their way to that client. */
export class Link implements Line, FrameTap {
  readonly residue: Residue;
  readonly outbox = new Outbox();
  readonly expectations = new Expectations();
  ownsUnnamed = false;
  lent: Set<string> | undefined;
  watchedPortals: Map<string, Effects> | undefined;
  altersLiterals = false;
  lexingChangedAt = 0;
  recheck: Preparation | undefined;
  restoring = 0;

  private readonly backend: Backend;
  private readonly toClient = new Outbox();
  private tap: NoticeLogger | undefined;
  /** Bytes of a row that have yet to pass. */
  private owedBytes = 0;
  private lastWasError = false;
  private paused = false;
  private isHeld = false;
  private awaitingDrain = false;
  private askedForAnswers = false;
  /** Cancels on their way. One could hit the next client, so the backend is kept until they have landed. */
  private cancels = 0;
  /** A setting was reported while it was being restored, and the client has not been told. */
  private untold = false;
  /** A reset may have undone the client's name or the connection's message level. */
  private wasReset = false;
  private sawReset = false;
  /** The reported settings that have changed, with their values before. */
  private changed: Map<string, string | undefined> | undefined;

  constructor(
    private readonly lease: Lease,
    private readonly target: Target,
    private readonly owner: LinkOwner,
  ) {
    this.backend = lease.pooled.backend;
    this.residue = residueOf(lease.pooled);
  }

  /** Whether it has answered everything and is in no transaction. */
  get atRest(): boolean {
    return this.expectations.settled && this.backend.transaction === 'I' && this.cancels === 0;
  }

  get midRow(): boolean {
    return this.owedBytes > 0;
  }

  get congested(): boolean {
    return this.awaitingDrain || this.expectations.size > MAX_OWED_ANSWERS;
  }

  open(): void {
    const { visit, forwarder } = this.owner;
    const { residue } = this;
    this.tellParameters((bytes) => visit.client.write(bytes));
    this.backend.setTap(this);
    this.ownsUnnamed = residue.unnamed !== undefined && residue.unnamed === forwarder.unnamed;
    residue.unnamed = undefined;
    forwarder.checkUnchecked(this);
  }

  failRestoring(): void {
    this.owner.visit.client.end(
      new SqlError(SqlState.connectionLost, 'the startup settings could not be restored after a RESET'),
    );
  }

  /** Takes a client's frame, or with no type more of the last one. False means that it must wait for answers. */
  forward(type: number | undefined, bytes: Buffer, start: number, end: number): boolean {
    this.askedForAnswers = false;
    if (type !== undefined) return this.owner.forwarder.forward(this, type, bytes, start, end);
    this.outbox.forward(bytes, start, end);
    return true;
  }

  askForAnswers(): void {
    if (!this.askedForAnswers) this.outbox.add(serialize.flush());
    this.askedForAnswers = true;
  }

  write(): void {
    const bytes = this.outbox.take(false);
    if (!bytes || this.backend.write(bytes) || this.awaitingDrain) return;
    this.awaitingDrain = true;
    this.backend.transport.socket.once('drain', () => {
      this.awaitingDrain = false;
      this.owner.moveOn();
    });
  }

  resume(): void {
    if (this.paused) this.backend.resume();
    this.paused = false;
  }

  async cancel(): Promise<void> {
    const { backend } = this;
    if (this.expectations.size === 0) return;
    this.cancels++;
    // One that may still be on its way would make the backend unsafe for anyone.
    await backend.cancel(CANCEL_TIMEOUT_MS).catch((error: SqlError) => backend.destroy(error));
    this.cancels--;
    this.owner.moveOn();
  }

  /** At rest, starts to give the client its name and message level again if it needs that. */
  restoreSettings(): boolean {
    if (!this.wasReset) return false;
    const { settings } = this.owner.visit;
    this.wasReset = this.ownsUnnamed = false;
    const settled = (outcome: Outcome): void => {
      if (outcome !== 'done') this.failRestoring();
    };
    const sql = restoringSql(settings, messageLevelOf(this.target.notices));
    send(this, serialize.query(sql), { kind: 'query', hidden: true, silent: true, settled });
    this.write();
    return true;
  }

  /** At rest, tells of state that the client's SQL did not show. */
  takeStock(): StateKind | undefined {
    const { changed } = this;
    // A pinned client keeps its link, and must still see a change of verbosity.
    this.tap = this.changed = this.watchedPortals = undefined;
    if (this.lent?.size) return 'prepare';
    // A function has changed a setting that the server reports.
    if (changed)
      for (const [name, before] of changed) if (this.backend.parameters.get(name) !== before) return 'set';
    return undefined;
  }

  willRun(effects: BackendEffects): void {
    this.lease.willRun(effects);
  }

  /** Tells the pool that only the client can free this backend, so that no login waits for it. */
  holdIndefinitely(): void {
    if (!this.isHeld) this.lease.holdIndefinitely();
    this.isHeld = true;
  }

  putBack(): void {
    if (this.ownsUnnamed) this.residue.unnamed = this.owner.forwarder.unnamed;
    this.detach();
    // Behind a session proxy, only the pool's reset gives back all that a login should have set.
    if (this.sawReset && this.lease.pooled.login.restore) this.lease.release({ reset: 'discard' });
    else this.lease.release({ reset: 'skip' });
  }

  /** For a client that has left, in whatever state. */
  abandon(reusable: boolean): void {
    const { lease, backend, expectations } = this;
    this.detach();
    if (reusable && expectations.settled && this.cancels === 0) return lease.release({ reset: 'discard' });
    // Closing the socket rolls back. Without the cancel, the statement would first run to its end.
    if (expectations.size > 0 && !backend.closedBy) backend.cancel(CANCEL_TIMEOUT_MS).catch(() => undefined);
    backend.destroy(new SqlError(SqlState.connectionLost, 'its client left'));
    lease.release({ reset: 'close' });
  }

  frame(type: number, bytes: Buffer, start: number, end: number): void {
    if (type === FrameType.notice) return this.notice(bytes, start, end);
    this.lastWasError = type === FrameType.error;
    if (isRow(type)) this.owedBytes = bytesToCome(bytes, start, end);
    else if (this.intercept(type, bytes, start, end)) return;
    this.toClient.forward(bytes, start - HEADER_BYTES, end);
  }

  rest(bytes: Buffer, start: number, end: number): void {
    this.owedBytes -= end - start;
    this.toClient.forward(bytes, start, end);
  }

  endOfRead(): void {
    const bytes = this.toClient.take(true);
    if (bytes && !this.owner.visit.client.write(bytes)) {
      this.paused = true;
      this.backend.pause();
    }
    this.owner.moveOn();
  }

  lost(reason: SqlError): void {
    const { client } = this.owner.visit;
    const bytes = this.toClient.take(true);
    if (bytes) client.write(bytes);
    client.end(this.lastWasError ? undefined : reason);
  }

  private detach(): void {
    this.resume();
    this.backend.setTap(undefined);
  }

  private tellParameters(write: (bytes: Buffer) => void): void {
    const { told } = this.owner.visit;
    for (const [name, value] of this.backend.parameters) {
      if (told.get(name) === value) continue;
      write(replies.parameterStatus(name, value));
      told.set(name, value);
    }
  }

  /** Returns whether the frame is kept from the client, or has been replaced. */
  private intercept(type: number, bytes: Buffer, start: number, end: number): boolean {
    const isAnswer = type !== FrameType.parameterStatus && type !== NOTIFICATION;
    const replacement = isAnswer ? this.expectations.current?.rewrite?.(type, bytes, start, end) : undefined;
    const hidden = this.account(type, bytes, start, end);
    if (this.untold && this.restoring === 0) {
      this.untold = false;
      this.tellParameters((status) => this.toClient.add(status));
    }
    if (replacement?.length && !hidden) this.toClient.add(replacement);
    return hidden || replacement !== undefined;
  }

  /** Returns whether the frame is hidden from the client. */
  private account(type: number, bytes: Buffer, start: number, end: number): boolean {
    const { expectations } = this;
    switch (type) {
      case FrameType.ready:
        return expectations.ready(this.backend.transaction);
      case FrameType.commandComplete:
        this.readTag(bytes, start, end);
        return expectations.stepDone();
      case FrameType.parseComplete:
      case FrameType.bindComplete:
      case FrameType.closeComplete:
      case FrameType.rowDescription:
      case FrameType.noData:
      case FrameType.emptyQuery:
      case FrameType.portalSuspended:
        return expectations.stepDone();
      case PARAMETER_DESCRIPTION:
        return expectations.current?.hidden === true;
      case FrameType.error:
        return expectations.failed();
      case FrameType.copyIn:
        expectations.copyBegan();
        return false;
      case FrameType.parameterStatus: {
        const [name = '', value = ''] = bytes.toString('utf8', start, end).split('\0');
        const { told } = this.owner.visit;
        this.changed ??= new Map();
        if (!this.changed.has(name)) this.changed.set(name, told.get(name));
        // A function may have reset the name, with no tag to show it.
        this.wasReset ||=
          name === 'application_name' && value === this.target.pool.loginParameters?.get(name);
        // A driver may give up on seeing the server's DateStyle or encoding, even for a moment.
        if (this.restoring > 0) return (this.untold = true);
        told.set(name, value);
        return false;
      }
      default:
        return false;
    }
  }

  private readTag(bytes: Buffer, start: number, end: number): void {
    // The tags that matter start with D or R, which spares the usual ones a string.
    if (bytes[start] !== 0x44 && bytes[start] !== 0x52) return;
    const tag = bytes.toString('latin1', start, end - 1);
    const name = tag === 'DEALLOCATE' ? this.expectations.current?.drops?.shift() : undefined;
    if (name !== undefined || tag === 'DISCARD ALL' || tag === 'DEALLOCATE ALL')
      this.owner.forwarder.dropped(this, name);
    if (tag !== 'DISCARD ALL' && tag !== 'RESET') return;
    this.wasReset = this.sawReset = true;
    this.lease.pooled.forgetMessageLevel();
  }

  private notice(bytes: Buffer, start: number, end: number): void {
    const { current } = this.expectations;
    // The client has had the notices of a statement that is parsed again, and of a reset that is followed up.
    if (current?.silent || (current?.hidden && current.kind === 'step')) return;
    const severity = severityOf(bytes, start, end);
    const { client, log, verbosity } = this.target.notices;
    const { gateway, settings, identity } = this.owner.visit;
    this.tap ??= gateway.openNoticeLogger({
      target: this.target.name,
      label: settings.values.get('application_name') || undefined,
      owner: identity.name,
      log,
      verbosity,
    });
    this.tap.push(bytes, start, end, severity);
    if (severity >= thresholdOf(client)) this.toClient.add(noticeFrame(bytes, start, end, verbosity));
  }
}
