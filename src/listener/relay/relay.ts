// Transaction pooling: a client has a backend from its first message until that backend is at rest again.
import { performance } from 'node:perf_hooks';
import { SqlError, SqlState } from '../../errors.js';
import type { Work } from '../../gateway/activity/activity.js';
import { roundMs } from '../../gateway/outcome.js';
import type { Target } from '../../gateway/targets/target.js';
import { Interrupt, newAcquireContext } from '../../pool/acquire-context.js';
import { countPin, pinsInTheWay } from '../../pool/pins.js';
import { inheritedNothing, type Lease, type Pool, type QueuedCaller } from '../../pool/pool.js';
import type { PooledBackend } from '../../pool/pooled-backend.js';
import type { StateKind } from '../../sql/session-state.js';
import { bytesToCome, type FrameScanner } from '../../wire/frames.js';
import { FrontendType } from '../../wire/frontend-messages.js';
import type { ClientContext } from '../client-context.js';
import type { ClientPhase } from '../client-meter.js';
import { clientScanner, type ClientHandler, type ClientSocket } from '../client-socket.js';
import { ADMIN_SHUTDOWN, TOO_MANY_CONNECTIONS, UNKNOWN_DATABASE } from '../sql-states.js';
import { ClientStatements } from './client-statements.js';
import type { FollowedSettings } from './followed-settings.js';
import { Forwarder, type ForwarderHost } from './forwarder.js';
import { InputQueue } from './input-queue.js';
import { LeasedBackend, type LeaseOwner } from './leased-backend.js';
import { LocalResponder, needsNoAnswer } from './local-responder.js';
import { splitSettings } from './login-settings.js';
import { SettingsFollower } from './settings-follower.js';
import { BackendLost, isReadyFor, SettingsLost, takeSettings } from './take-settings.js';
import type { TransactionSql } from './transaction-sql.js';

/** This much of a Bind holds its two names, and the arguments of any set_config that can be followed. */
const BIND_HEAD_BYTES = 64 * 1024;

type RelayState =
  | { kind: 'free' }
  /** The client waits for a backend, or for that backend to take the client's settings. */
  | { kind: 'waiting'; interrupt: Interrupt; target: Target }
  | { kind: 'leased'; leased: LeasedBackend }
  /** The transaction is over, and the backend is being asked what the client has set. */
  | { kind: 'reading'; interrupt: Interrupt<SqlError> }
  | { kind: 'closed' };

const FREE: RelayState = { kind: 'free' };

export class Relay implements ClientHandler, LeaseOwner, ForwarderHost {
  readonly statements: ClientStatements;
  /** The client has sent Terminate. What it sent before that still runs. */
  finishing = false;
  reportedSignature: string | undefined;
  pinReason: StateKind | undefined;

  private state: RelayState = FREE;
  private readonly client: ClientSocket;
  private readonly scanner: FrameScanner;
  private readonly localResponder: LocalResponder;
  private readonly forwarder: Forwarder;
  private readonly follower = new SettingsFollower();
  /** The application_name that the client was told at its login, which is pgfan's own if it gave none. */
  private readonly nameAtLogin: string | undefined;
  private readonly input = new InputQueue();
  /** Bytes of the client's current frame that have yet to arrive. */
  private owedBytes = 0;
  private throttled = false;
  /** When the client began to wait for its backend, or got it without waiting. */
  private busySince = 0;
  /** One timer serves many waits: it is left running, and `checkWait` looks at whichever is under way by then. */
  private waitTimer: NodeJS.Timeout | undefined;
  /** A pinned client keeps its backend until it leaves. */
  private isPinned = false;
  private uncountPin: (() => void) | undefined;
  /** DISCARD ALL may not undo what the client did, as with a loaded library or a dblink connection. */
  private outlastsReset = false;

  constructor(readonly context: ClientContext) {
    this.client = context.client;
    this.nameAtLogin = context.reported.get('application_name');
    this.statements = new ClientStatements(context.settings.signature);
    this.forwarder = new Forwarder(this.statements, this.follower, this);
    this.localResponder = new LocalResponder(context.client, this.forwarder);
    this.scanner = clientScanner(
      {
        frame: (type, bytes, start, end) => {
          this.owedBytes = bytesToCome(bytes, start, end);
          this.take(type, bytes, start, end);
        },
        rest: (bytes, start, end) => {
          this.owedBytes -= end - start;
          this.take(undefined, bytes, start, end);
        },
        headBytes: (type) =>
          type === FrontendType.copyData ? 0 : type === FrontendType.bind ? BIND_HEAD_BYTES : undefined,
      },
      context.gateway.limits.requestBytes,
    );
  }

  get idle(): boolean {
    const { state } = this;
    return this.input.empty && (state.kind === 'free' || (state.kind === 'leased' && state.leased.atRest));
  }

  get pooled(): PooledBackend | undefined {
    return this.state.kind === 'leased' ? this.state.leased.pooled : undefined;
  }

  get pool(): Pool | undefined {
    return this.state.kind === 'leased' ? this.state.leased.target.pool : undefined;
  }

  get midMessage(): boolean {
    return this.state.kind === 'leased' && this.state.leased.midRow;
  }

  get standardStrings(): boolean {
    return this.context.reported.get('standard_conforming_strings') !== 'off';
  }

  read(bytes: Buffer): void {
    this.scanner.push(bytes, bytes.length);
    if (this.state.kind === 'free') this.acquireBackend();
    this.advance();
  }

  drained(): void {
    if (this.state.kind === 'leased') this.state.leased.resume();
    this.throttle();
  }

  /** A client is counted as pinned once, by its first reason. */
  pin(reason: StateKind): void {
    const { state } = this;
    if (state.kind === 'closed') return;
    if (state.kind === 'leased') state.leased.holdIndefinitely();
    this.outlastsReset ||= reason === 'unsure';
    if (this.isPinned) return;
    this.isPinned = true;
    this.pinReason = reason;
    if (state.kind === 'leased') this.uncountPin = countPin(state.leased.target.pool, reason);
    this.context.metrics.pins[reason]++;
    this.context.metrics.pinnedClients++;
  }

  /** Acts on what the client and the backend have sent so far. */
  advance(): void {
    const { state } = this;
    if (state.kind === 'leased') this.driveBackend(state.leased);
    this.context.meter.enter(phaseOf(this.state));
    if (this.finishing && this.state.kind === 'free') this.client.end();
    this.throttle();
    this.client.endIfShuttingDown();
  }

  async cancel(): Promise<void> {
    const { state } = this;
    if (state.kind === 'leased') return state.leased.cancel();
    if (state.kind === 'waiting' || (state.kind === 'reading' && !this.input.empty))
      state.interrupt.trigger(
        new SqlError(SqlState.queryCanceled, 'canceling statement due to user request'),
      );
  }

  asWork(): Work | undefined {
    const { state, context, busySince } = this;
    if (state.kind !== 'leased' && state.kind !== 'waiting') return undefined;
    const leased = state.kind === 'leased' ? state.leased : undefined;
    const isIdle = leased && !leased.pending.owesAnswers;
    const name = context.reported.get('application_name');
    return {
      id: context.id,
      kind: 'client',
      caller: context.identity.name,
      label:
        (name === this.nameAtLogin ? context.settings.values.get('application_name') : name) || undefined,
      sql: leased ? this.forwarder.latestSql : this.input.firstSql,
      startedAt: busySince,
      targets: () => [context.database],
      counts: () => ({ [!leased ? 'queued' : isIdle ? 'idle' : 'running']: 1 }),
      running: () =>
        leased
          ? [{ target: leased.target, pid: leased.pid, runMs: roundMs(performance.now() - busySince) }]
          : [],
      // An idle client has no statement to cancel, so only ending it frees its backend and its locks.
      cancel: (why) => (isIdle ? this.client.end(new SqlError(ADMIN_SHUTDOWN, why)) : this.cancel()),
    };
  }

  closed(): void {
    const { state } = this;
    this.state = { kind: 'closed' };
    clearTimeout(this.waitTimer);
    if (this.isPinned) this.context.metrics.pinnedClients--;
    this.uncountPin?.();
    if (state.kind === 'waiting') state.interrupt.trigger(new Error('the client left'));
    if (state.kind === 'leased') state.leased.abandon(this.owedBytes === 0 && !this.outlastsReset);
  }

  /** Takes a frame, or with no type more of the last one. */
  private take(type: number | undefined, bytes: Buffer, start: number, end: number): void {
    if (this.finishing || this.state.kind === 'closed') return;
    if (type === FrontendType.terminate) return void (this.finishing = true);
    if (this.localResponder.skipping) return this.localResponder.skip(type);
    const first = this.input.empty;
    if (first && this.state.kind === 'free') {
      if (needsNoAnswer(type)) return;
      const target = targetOf(this.context);
      const lease = tryLease(this.context, target, this.follower.followed);
      if (lease) this.attach(lease, target);
    }
    const { state } = this;
    if (this.isPinned && first && state.kind === 'leased' && !needsNoAnswer(type)) state.leased.checkSchema();
    if (!(first && state.kind === 'leased' && this.forwarder.forward(state.leased, type, bytes, start, end)))
      this.input.add({ type, bytes, start, end });
  }

  private acquireBackend(): void {
    const { input } = this;
    if (input.isUnfinishedPreparation && !input.full) return;
    const target = targetOf(this.context);
    if (input.isPreparation && !target.pool.hasRoom)
      return this.localResponder.answerPreparation(input.take());
    this.waitForBackend(target);
  }

  /** Waits for a backend that has the client's settings, for at most `wire.waitTimeoutMs`. */
  private waitForBackend(target: Target): void {
    const split = splitSettings(this.context.settings, target.pool);
    const { followed } = this.follower;
    const acquireContext = newAcquireContext(this);
    const { interrupt } = acquireContext;
    const options = {
      queue: 'fifo' as const,
      sharesSession: true,
      loginSettings: split.atLogin,
      prepare: ({ pooled }: Lease) => takeSettings(pooled, target, split, followed),
    };
    const caller: QueuedCaller = {
      isPrepared: (pooled) => isReadyFor(pooled, target, split, followed),
      onLease: (lease) => {
        if (interrupt.reason) {
          lease.release({ reset: 'skip' });
          return this.failQueuedInput(interrupt.reason);
        }
        this.attach(lease, target);
        this.advance();
      },
      onError: (reason) => {
        if (reason instanceof BackendLost) target.enqueue(acquireContext, options, caller);
        else this.failQueuedInput(reason);
      },
    };
    this.state = { kind: 'waiting', interrupt, target };
    this.busySince = acquireContext.since;
    this.waitTimer ??= setTimeout(() => this.checkWait(), this.context.waitTimeoutMs);
    target.enqueue(acquireContext, options, caller);
  }

  private checkWait(): void {
    const { state } = this;
    const { waitTimeoutMs } = this.context;
    this.waitTimer = undefined;
    if (state.kind !== 'waiting') return;
    const leftMs = Math.ceil(this.busySince + waitTimeoutMs - performance.now());
    if (leftMs > 0) this.waitTimer = setTimeout(() => this.checkWait(), leftMs);
    else state.interrupt.trigger(noBackendError(state.target, waitTimeoutMs));
  }

  private failQueuedInput(reason: unknown): void {
    if (this.state.kind === 'closed') return;
    this.state = FREE;
    if (!(reason instanceof SqlError) || reason instanceof SettingsLost) return this.client.end(reason);
    this.localResponder.fail(this.input.take(), reason);
    this.advance();
  }

  private attach(lease: Lease, target: Target): void {
    const leased = new LeasedBackend(lease, target, this);
    if (this.state.kind === 'free') this.busySince = performance.now();
    this.state = { kind: 'leased', leased };
    this.context.metrics.leases++;
    this.context.meter.leases++;
    leased.open();
    this.forwarder.checkUnchecked(leased);
  }

  private driveBackend(leased: LeasedBackend): void {
    const { input } = this;
    const { pending } = leased;
    try {
      if (!input.empty && !pending.owesAnswers)
        input.sendWhile(({ type, bytes, start, end }) =>
          this.forwarder.forward(leased, type, bytes, start, end),
        );
    } catch (error) {
      return this.client.end(error);
    }
    // The client will not send a Flush for the responses that its queued input waits for.
    if (pending.owesAnswers && (this.finishing || !input.empty)) leased.requestFlush();
    // The query's clock starts before the write, since the backend that it wakes may take this process's core.
    if (!pending.settled) this.context.meter.enter('running');
    leased.write();
    if (pending.outOfSync) this.pin('unsure');
    if (leased.atRest && this.owedBytes === 0 && this.state.kind === 'leased') this.endTransaction(leased);
    // In a transaction, a COPY or a batch without its Sync, the backend waits for the client.
    else if (!pending.owesAnswers || pending.unsynced) leased.holdIndefinitely();
    if (this.finishing && !pending.owesAnswers) this.client.end();
  }

  private endTransaction(leased: LeasedBackend): void {
    if (leased.restoreSettings()) return;
    const ran = leased.ran?.end();
    leased.ran = undefined;
    if (this.isPinned || !(ran || leased.touched)) {
      const hiddenState = leased.findHiddenState();
      if (hiddenState) this.pin(hiddenState);
      if (!this.isPinned) this.release(leased);
    } else {
      this.readSettings(leased, ran).catch((error: unknown) => this.client.end(error));
    }
  }

  private release(leased: LeasedBackend): void {
    this.state = FREE;
    this.forwarder.forgetSql();
    leased.release();
  }

  /** Learns what the client has set, and then releases the backend. If that cannot follow the client, it is pinned. */
  private async readSettings(leased: LeasedBackend, ran: TransactionSql | undefined): Promise<void> {
    const interrupt = new Interrupt<SqlError>();
    this.state = { kind: 'reading', interrupt };
    leased.detach();
    const reason = await this.follower.follow(leased, ran);
    if (this.client.closed) return leased.abandon(true);
    if (reason) {
      this.state = { kind: 'leased', leased };
      leased.open();
      this.pin(reason);
    } else {
      this.release(leased);
    }
    if (interrupt.reason) this.localResponder.fail(this.input.take(), interrupt.reason);
    if (!reason) this.acquireBackend();
    this.advance();
  }

  private throttle(): void {
    const { state, client } = this;
    const full =
      this.input.full || (state.kind === 'leased' ? state.leased.congested : client.socket.writableNeedDrain);
    if (full === this.throttled || client.closed) return;
    this.throttled = full;
    if (full) client.socket.pause();
    else client.socket.resume();
  }
}

function phaseOf(state: RelayState): ClientPhase {
  if (state.kind !== 'leased') return state.kind === 'waiting' ? 'waiting' : 'idle';
  const { pending, pooled } = state.leased;
  return !pending.settled ? 'running' : pooled.backend.transaction === 'I' ? 'idle' : 'inTransaction';
}

/** The target is looked up for every transaction, since a reload may have replaced it or taken it from the user. */
function targetOf({ gateway, identity, database }: ClientContext): Target {
  const target = gateway.targetsOf(identity.caller).find(database);
  if (!target || target.behindPooler)
    throw new SqlError(UNKNOWN_DATABASE, `database "${database}" is no longer served`);
  if (target.unavailable) throw target.unavailable;
  return identity.targetFor(target);
}

function noBackendError({ name, pool, config }: Target, waitTimeoutMs: number): SqlError {
  const problem = `no backend of ${name} was free within wire.waitTimeoutMs (${waitTimeoutMs} ms)`;
  const pins = pinsInTheWay(pool, config.pool);
  if (!pins) return new SqlError(TOO_MANY_CONNECTIONS, problem);
  return new SqlError(TOO_MANY_CONNECTIONS, `${problem}: ${pins.cause}`, { hint: pins.hint });
}

function tryLease(
  { settings }: ClientContext,
  target: Target,
  followed: FollowedSettings,
): Lease | undefined {
  if (!target.pool.hasRoom) return undefined;
  const split = splitSettings(settings, target.pool);
  return target.pool.tryAcquire({
    sharesSession: true,
    searchesIdle: true,
    loginSettings: split.atLogin,
    accepts: (pooled) => inheritedNothing(pooled) && isReadyFor(pooled, target, split, followed),
  });
}
