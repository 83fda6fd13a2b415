// Transaction pooling: a client has a backend from its first message until that backend is at rest again.
import { SqlError, SqlState } from '../../errors.js';
import { messageLevelOf, type Target } from '../../gateway/targets/target.js';
import type { NoticeTap } from '../../notices/pipeline.js';
import { newClaim, type Claim } from '../../pool/claim.js';
import type { Lease } from '../../pool/pool.js';
import { DISCARD_ALL } from '../../pool/pooled-backend.js';
import type { StateKind } from '../../sql/session-state.js';
import { int32At, type FrameScanner } from '../../wire/frames.js';
import { replies } from '../../wire/replies.js';
import { Request } from '../../wire/requests.js';
import { clientScanner } from '../client-frames.js';
import type { Client, Conversation } from '../client.js';
import type { Visit } from '../visit.js';
import { Backlog } from './backlog.js';
import { Forwarder } from './forwarder.js';
import { Link, type LinkOwner } from './link.js';
import { dress, isDressed, redress, WIRE_USE } from './residue.js';

/** Past either, the client is not read until its backend has caught up. */
const MAX_BACKLOG_BYTES = 256 * 1024;
const MAX_OWED_ANSWERS = 100_000;

/** Enough of a Bind for its two names. */
const BIND_HEAD_BYTES = 1024;

const CANCEL_TIMEOUT_MS = 2000;

type State =
  | { kind: 'free' }
  /** Waiting for a backend, or for it to take the client's settings. */
  | { kind: 'waiting'; claim: Claim }
  | { kind: 'linked'; link: Link }
  | { kind: 'gone' };

const FREE: State = { kind: 'free' };

const canceled = (): SqlError =>
  new SqlError(SqlState.queryCanceled, 'canceling statement due to user request');

export class Relay implements Conversation, LinkOwner {
  readonly client: Client;
  private state: State = FREE;
  private readonly scanner: FrameScanner;
  private readonly forwarder: Forwarder;
  private readonly backlog = new Backlog();
  private pinned = false;
  /** Bytes of the client's current frame that have yet to arrive. */
  private owedBytes = 0;
  /** A failure of pgfan's own is being answered: messages are dropped up to the next Sync. */
  private skipping = false;
  /** It has sent Terminate. What it sent before that still runs. */
  private leaving = false;
  private throttled = false;
  /** Cancels on their way. One could hit the next client, so the backend is kept until they have landed. */
  private cancels = 0;
  /** The reported settings that have changed since the backend was linked, with their values before. */
  private changed: Map<string, string | undefined> | undefined;

  constructor(private readonly visit: Visit) {
    this.client = visit.client;
    this.forwarder = new Forwarder(visit.settings.signature, this);
    this.scanner = clientScanner(
      {
        frame: (type, bytes, start, end) => {
          this.owedBytes = int32At(bytes, start - 4) - 4 - (end - start);
          this.take(type, bytes, start, end);
        },
        rest: (bytes, start, end) => {
          this.owedBytes -= end - start;
          this.take(undefined, bytes, start, end);
        },
        headBytes: (type) =>
          type === Request.copyData ? 0 : type === Request.bind ? BIND_HEAD_BYTES : undefined,
      },
      visit.gateway.config.limits.requestBytes,
    );
  }

  get idle(): boolean {
    const { state } = this;
    return this.backlog.empty && (state.kind === 'free' || (state.kind === 'linked' && state.link.atRest));
  }

  get standardStrings(): boolean {
    return this.visit.told.get('standard_conforming_strings') !== 'off';
  }

  read(bytes: Buffer): void {
    this.scanner.push(bytes, bytes.length);
    this.moveOn();
  }

  drained(): void {
    if (this.state.kind === 'linked') this.state.link.resume();
    this.throttle();
  }

  pin(reason: StateKind): void {
    if (this.pinned) return;
    this.pinned = true;
    this.visit.metrics.pins[reason]++;
    this.visit.metrics.pinnedClients++;
  }

  openTap({ name, notices }: Target): NoticeTap {
    const { gateway, settings, identity } = this.visit;
    const label = settings.values.get('application_name') || undefined;
    return gateway.pipeline.open({
      target: name,
      label,
      owner: identity.name,
      log: notices.log,
      verbosity: notices.verbosity,
    });
  }

  deallocatedAll(): void {
    this.forwarder.statements.forgetConfirmed();
  }

  reported(name: string, value: string): void {
    const { told } = this.visit;
    this.changed ??= new Map();
    if (!this.changed.has(name)) this.changed.set(name, told.get(name));
    told.set(name, value);
  }

  progressed(): void {
    const { state } = this;
    if (state.kind !== 'linked') return;
    const { link } = state;
    if (link.expectations.confused) this.pin('unsure');
    if (this.leaving && (link.expectations.settled || link.expectations.needsClient)) return this.depart();
    if (link.atRest && this.owedBytes === 0 && this.cancels === 0) this.rest(link);
    this.throttle();
  }

  lost(reason: SqlError, saidWhy: boolean): void {
    this.leaving = false;
    this.client.end(saidWhy ? undefined : reason);
    this.closed();
  }

  async cancel(): Promise<void> {
    const { state } = this;
    if (state.kind === 'waiting') state.claim.interrupt.trigger(canceled());
    if (state.kind !== 'linked' || state.link.expectations.size === 0) return;
    const { backend } = state.link;
    this.cancels++;
    // One that may still be on its way would make the backend unsafe for anyone.
    await backend.cancel(CANCEL_TIMEOUT_MS).catch((error: SqlError) => backend.destroy(error));
    this.cancels--;
    this.progressed();
  }

  closed(): void {
    const { state } = this;
    if (state.kind === 'gone') return;
    if (this.leaving && state.kind !== 'free') return this.drained();
    this.state = { kind: 'gone' };
    if (this.pinned) this.visit.metrics.pinnedClients--;
    if (state.kind === 'waiting') state.claim.interrupt.trigger(new Error('the client left'));
    if (state.kind !== 'linked') return;

    const { link } = state;
    const { lease, backend, expectations } = link;
    this.unlink(link);
    if (expectations.settled && !expectations.confused && this.owedBytes + this.cancels === 0)
      return lease.release(DISCARD_ALL);
    // Closing the socket rolls back. Without the cancel, the statement would first run to its end.
    if (expectations.size > 0 && !backend.closedBy) backend.cancel(CANCEL_TIMEOUT_MS).catch(() => undefined);
    backend.destroy(new SqlError(SqlState.connectionLost, 'its client left'));
    lease.destroy();
  }

  /** Takes a frame, or with no type more of the last one. */
  private take(type: number | undefined, bytes: Buffer, start: number, end: number): void {
    if (this.leaving || this.state.kind === 'gone') return;
    if (type === Request.terminate) {
      this.leaving = true;
      return;
    }
    if (this.skipping) {
      this.skipping = type !== Request.sync;
      if (!this.skipping) this.client.write(replies.ready('I'));
      return;
    }
    if (this.state.kind === 'free' && this.backlog.empty) {
      // A server ignores these too: a client may still be sending a COPY that has failed.
      if (type === undefined || type >= Request.copyDone || type === Request.flush) return;
      this.linkAtOnce();
    }
    const { state } = this;
    if (state.kind === 'linked') this.forward(state.link, type, bytes, start, end);
    else this.backlog.add({ type, bytes, start, end });
  }

  private forward(link: Link, type: number | undefined, bytes: Buffer, start: number, end: number): void {
    if (type === undefined) link.outbox.forward(bytes, start, end);
    else this.forwarder.forward(link, type, bytes, start, end);
  }

  /** Acts on what the client has sent so far. */
  private moveOn(): void {
    const { state, backlog } = this;
    if (state.kind === 'linked') {
      const { backend, outbox } = state.link;
      const bytes = outbox.take(false);
      if (bytes && !backend.write(bytes) && !this.throttled)
        backend.transport.socket.once('drain', () => this.throttle());
      return this.progressed();
    }
    if (state.kind === 'free' && (!backlog.isUnfinishedPreparation || backlog.bytes > MAX_BACKLOG_BYTES)) {
      const target = this.target();
      if (backlog.isPreparation && !target.pool.hasRoom) this.answerPreparation();
      else void this.linkWhenFree(target);
    }
    if (this.leaving && this.state.kind === 'free') this.depart();
    this.throttle();
  }

  private depart(): void {
    this.leaving = false;
    this.client.end();
    this.closed();
  }

  /** Looked up for every transaction, since a reload may have replaced it or taken it from the user. */
  private target(): Target {
    const { gateway, identity, database } = this.visit;
    const target = gateway.fleet.visibleTo(identity.caller).find(database);
    if (!target || target.behindPooler)
      throw new SqlError('3D000', `database "${database}" is no longer served`);
    if (target.unavailable) throw target.unavailable;
    return identity.own(target);
  }

  private linkAtOnce(): void {
    const target = this.target();
    const level = messageLevelOf(target.notices);
    const lease = target.pool.tryAcquire((pooled) => isDressed(pooled, this.visit.settings, level));
    if (lease) this.link(new Link(lease, target, this));
  }

  private async linkWhenFree(target: Target): Promise<void> {
    const { settings, waitTimeoutMs } = this.visit;
    const claim = newClaim(this);
    const timedOut = (): SqlError =>
      new SqlError(
        '53300',
        `no backend of ${target.name} was free within wire.waitTimeoutMs (${waitTimeoutMs} ms)`,
      );
    const timer = setTimeout(() => claim.interrupt.trigger(timedOut()), waitTimeoutMs);
    this.state = { kind: 'waiting', claim };
    let lease: Lease | undefined;
    try {
      lease = await target.pool.acquire(claim, WIRE_USE);
      const level = messageLevelOf(target.notices);
      if (!isDressed(lease.pooled, settings, level))
        await dress(lease.pooled, settings, level, target.config.pool.connectTimeoutMs);
      claim.interrupt.throwIfTriggered();
    } catch (error) {
      lease?.putBack();
      return this.failBacklog(error);
    } finally {
      clearTimeout(timer);
    }
    this.resumeWith(new Link(lease, target, this));
  }

  private resumeWith(link: Link): void {
    try {
      this.link(link);
      for (const { type, bytes, start, end } of this.backlog.take())
        this.forward(link, type, bytes, start, end);
      this.moveOn();
    } catch (error) {
      this.leaving = false;
      this.client.end(error);
      this.closed();
    }
  }

  private link(link: Link): void {
    const { told, metrics } = this.visit;
    this.state = { kind: 'linked', link };
    this.changed = undefined;
    metrics.leases++;
    for (const [name, value] of link.backend.parameters) {
      if (told.get(name) === value) continue;
      this.client.write(replies.parameterStatus(name, value));
      told.set(name, value);
    }
    link.backend.divert(link);
  }

  private unlink(link: Link): void {
    link.resume();
    link.backend.divert(undefined);
  }

  /** The backend has answered everything and is in no transaction. */
  private rest(link: Link): void {
    const { told } = this.visit;
    const { changed } = this;
    this.changed = undefined;
    // A function has changed a setting that the server reports.
    if (changed && !link.residue.stale && [...changed].some(([name, before]) => told.get(name) !== before))
      this.pin('set');
    if (!this.pinned) {
      this.unlink(link);
      this.state = FREE;
      link.lease.putBack();
    } else {
      link.forgetTap();
      if (link.residue.stale) void this.restoreSettings(link);
    }
    this.client.mayLeave();
  }

  private async restoreSettings(link: Link): Promise<void> {
    const claim = newClaim(this);
    this.unlink(link);
    this.state = { kind: 'waiting', claim };
    const failure = await redress(link.lease.pooled, link.target.config.pool.connectTimeoutMs).catch(
      (error: unknown) => error,
    );
    if (failure) this.client.end(failure);
    if (this.client.closed) link.lease.release(DISCARD_ALL);
    else this.resumeWith(link);
  }

  /** Nothing was sent, so the client gets an ordinary error for each request, and can go on. */
  private failBacklog(error: unknown): void {
    if (this.state.kind === 'gone') return;
    this.state = FREE;
    if (!(error instanceof SqlError) || this.leaving)
      return this.leaving ? this.depart() : this.client.end(error);
    const failure = replies.error(error, 'ERROR');
    for (const { type } of this.backlog.take()) {
      if (type === undefined || type === Request.flush || type >= Request.copyDone) continue;
      const endsRequest =
        type === Request.sync ||
        (!this.skipping && (type === Request.query || type === Request.functionCall));
      if (!this.skipping && type !== Request.sync) this.client.write(failure);
      this.skipping = !endsRequest;
      if (endsRequest) this.client.write(replies.ready('I'));
    }
    this.throttle();
    this.client.mayLeave();
  }

  /** A client that waits for this answer may be the very one that holds the backends, as pgbench is. */
  private answerPreparation(): void {
    const answers = this.backlog.take().map(({ type, bytes, start, end }) => {
      if (type === Request.sync) return replies.ready('I');
      this.forwarder.takeUnchecked(type!, bytes, start, end);
      return type === Request.parse ? replies.parseComplete : replies.closeComplete;
    });
    this.client.write(Buffer.concat(answers));
  }

  private throttle(): void {
    const { state, client } = this;
    const full =
      state.kind === 'linked'
        ? state.link.backend.transport.socket.writableNeedDrain ||
          state.link.expectations.size > MAX_OWED_ANSWERS
        : this.backlog.bytes > MAX_BACKLOG_BYTES || client.socket.writableNeedDrain;
    if (full === this.throttled || client.closed) return;
    this.throttled = full;
    if (full) client.socket.pause();
    else client.socket.resume();
  }
}
