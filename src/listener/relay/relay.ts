// Transaction pooling: a client has a backend from its first message until that backend is at rest again.
import { SqlError, SqlState } from '../../errors.js';
import type { Target } from '../../gateway/targets/target.js';
import type { Lease } from '../../pool/pool.js';
import type { StateKind } from '../../sql/session-state.js';
import { bytesToCome, type FrameScanner } from '../../wire/frames.js';
import { FrontendType } from '../../wire/frontend-messages.js';
import { clientScanner } from '../client-frames.js';
import type { Client, Conversation } from '../client.js';
import type { Visit } from '../visit.js';
import { Backlog } from './backlog.js';
import { Forwarder } from './forwarder.js';
import { leaseAtOnce, LeaseWait, targetOf, type Lessee } from './leasing.js';
import { Link, type LinkOwner } from './link.js';
import { Pin } from './pin.js';
import { needsNoAnswer, StandIn } from './stand-in.js';

/** Enough of a Bind for its two names. */
const BIND_HEAD_BYTES = 1024;

type State =
  | { kind: 'free' }
  /** Waiting for a backend, or for it to take the client's settings. */
  | { kind: 'waiting'; wait: LeaseWait }
  | { kind: 'linked'; link: Link }
  | { kind: 'gone' };

const FREE: State = { kind: 'free' };

export class Relay implements Conversation, LinkOwner, Lessee {
  readonly forwarder: Forwarder;
  /** It has sent Terminate. What it sent before that still runs. */
  finishing = false;

  private state: State = FREE;
  private readonly client: Client;
  private readonly scanner: FrameScanner;
  private readonly standIn: StandIn;
  private readonly pinning: Pin;
  private readonly backlog = new Backlog();
  /** Bytes of the client's current frame that have yet to arrive. */
  private owedBytes = 0;
  private throttled = false;

  constructor(readonly visit: Visit) {
    this.client = visit.client;
    this.forwarder = new Forwarder(visit.settings.signature, this);
    this.standIn = new StandIn(visit.client, this.forwarder);
    this.pinning = new Pin(visit.metrics);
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
      visit.gateway.limits.requestBytes,
    );
  }

  get idle(): boolean {
    const { state } = this;
    return this.backlog.empty && (state.kind === 'free' || (state.kind === 'linked' && state.link.atRest));
  }

  get midMessage(): boolean {
    return this.state.kind === 'linked' && this.state.link.midRow;
  }

  get standardStrings(): boolean {
    return this.visit.told.get('standard_conforming_strings') !== 'off';
  }

  read(bytes: Buffer): void {
    this.scanner.push(bytes, bytes.length);
    if (this.state.kind === 'free') this.seekBackend();
    this.moveOn();
  }

  drained(): void {
    if (this.state.kind === 'linked') this.state.link.resume();
    this.throttle();
  }

  pin(reason: StateKind): void {
    if (this.state.kind !== 'gone') this.pinning.add(reason);
    if (this.state.kind === 'linked') this.state.link.holdIndefinitely();
  }

  /** Acts on what the client and the backend have sent so far. */
  moveOn(): void {
    const { state } = this;
    if (state.kind === 'linked') this.advance(state.link);
    if (this.finishing && this.state.kind === 'free') this.client.end();
    this.throttle();
    this.client.mayLeave();
  }

  leased(lease: Lease, target: Target): void {
    this.link(lease, target);
    this.moveOn();
  }

  notLeased(reason: unknown): void {
    if (this.state.kind === 'gone') return;
    this.state = FREE;
    if (!(reason instanceof SqlError)) return this.client.end(reason);
    this.standIn.fail(this.backlog.take(), reason);
    this.moveOn();
  }

  async cancel(): Promise<void> {
    const { state } = this;
    if (state.kind === 'linked') return state.link.cancel();
    if (state.kind === 'waiting')
      state.wait.abort(new SqlError(SqlState.queryCanceled, 'canceling statement due to user request'));
  }

  closed(): void {
    const { state, pinning } = this;
    this.state = { kind: 'gone' };
    pinning.end();
    if (state.kind === 'waiting') state.wait.abort(new Error('the client left'));
    if (state.kind === 'linked') state.link.abandon(this.owedBytes === 0 && !pinning.outlastsReset);
  }

  /** Takes a frame, or with no type more of the last one. */
  private take(type: number | undefined, bytes: Buffer, start: number, end: number): void {
    if (this.finishing || this.state.kind === 'gone') return;
    if (type === FrontendType.terminate) return void (this.finishing = true);
    if (this.standIn.skipping) return this.standIn.skip(type);
    const first = this.backlog.empty;
    if (first && this.state.kind === 'free') {
      if (needsNoAnswer(type)) return;
      const target = targetOf(this.visit);
      const lease = leaseAtOnce(this.visit, target);
      if (lease) this.link(lease, target);
    }
    const { state } = this;
    if (!(first && state.kind === 'linked' && state.link.forward(type, bytes, start, end)))
      this.backlog.add({ type, bytes, start, end });
  }

  private seekBackend(): void {
    const { backlog } = this;
    if (backlog.isUnfinishedPreparation && !backlog.full) return;
    const target = targetOf(this.visit);
    if (backlog.isPreparation && !target.pool.hasRoom) return this.standIn.answerPreparation(backlog.take());
    this.state = { kind: 'waiting', wait: new LeaseWait(this, target) };
  }

  private link(lease: Lease, target: Target): void {
    const link = new Link(lease, target, this);
    this.state = { kind: 'linked', link };
    this.visit.metrics.leases++;
    link.open();
  }

  private advance(link: Link): void {
    const { backlog } = this;
    const { expectations } = link;
    try {
      if (!backlog.empty && !expectations.owesAnswers) backlog.passTo(link);
    } catch (error) {
      return this.client.end(error);
    }
    // The client will not ask for the answers that are waited for here.
    if (expectations.owesAnswers && (this.finishing || !backlog.empty)) link.askForAnswers();
    link.write();
    if (expectations.confused) this.pin('unsure');
    if (link.atRest && this.owedBytes === 0 && this.state.kind === 'linked') this.rest(link);
    // In a transaction, a COPY or a batch without its Sync, the backend waits for the client.
    else if (!expectations.owesAnswers || expectations.unsynced) link.holdIndefinitely();
    if (this.finishing && !expectations.owesAnswers) this.client.end();
  }

  private rest(link: Link): void {
    if (link.restoreSettings()) return;
    const leftBehind = link.takeStock();
    if (leftBehind) this.pin(leftBehind);
    if (this.pinning.holds) return;
    this.state = FREE;
    link.putBack();
  }

  private throttle(): void {
    const { state, client } = this;
    const full =
      this.backlog.full || (state.kind === 'linked' ? state.link.congested : client.socket.writableNeedDrain);
    if (full === this.throttled || client.closed) return;
    this.throttled = full;
    if (full) client.socket.pause();
    else client.socket.resume();
  }
}
