import { thresholdOf, severityOf } from '../../wire/notice-fields.js';
import type { Backend, FrameTap } from '../../connection/backend.js';
import type { SqlError } from '../../errors.js';
import type { Target } from '../../gateway/targets/target.js';
import type { NoticeTap } from '../../notices/pipeline.js';
import type { Lease } from '../../pool/pool.js';
import { HEADER_BYTES, int32At } from '../../wire/frames.js';
import { FrameType } from '../../wire/messages.js';
import type { Client } from '../client.js';
import { noticeFrame } from '../notice-frame.js';
import { Expectations } from './expectations.js';
import { Outbox } from './outbox.js';
import { residueOf, type Residue } from './residue.js';
import { now, type Line } from './statements.js';

const Reply = {
  parseComplete: 0x31,
  bindComplete: 0x32,
  closeComplete: 0x33,
  commandComplete: 0x43,
  copyIn: 0x47,
  emptyQuery: 0x49,
  parameterStatus: 0x53,
  rowDescription: 0x54,
  ready: 0x5a,
  noData: 0x6e,
  portalSuspended: 0x73,
} as const;

export interface LinkOwner {
  readonly client: Client;
  openTap(target: Target): NoticeTap;
  /** The server has dropped all of this client's prepared statements. */
  deallocatedAll(): void;
  /** The server has reported a setting. */
  reported(name: string, value: string): void;
  /** The backend has answered something, and may be free. */
  progressed(): void;
  lost(reason: SqlError, saidWhy: boolean): void;
}

/** One client's hold on one backend, and the backend's frames on their way to that client. */
export class Link implements Line, FrameTap {
  readonly backend: Backend;
  readonly residue: Residue;
  readonly outbox = new Outbox();
  readonly expectations = new Expectations();
  ownsUnnamed = false;
  batchStart = now();
  /** Bytes of a row that have yet to pass. No other message can be put in until they have. */
  owedBytes = 0;

  private readonly toClient = new Outbox();
  private tap: NoticeTap | undefined;
  private lastWasError = false;
  private paused = false;

  constructor(
    readonly lease: Lease,
    readonly target: Target,
    private readonly owner: LinkOwner,
  ) {
    this.backend = lease.pooled.backend;
    this.residue = residueOf(lease.pooled);
  }

  /** Whether another client could have the backend now. */
  get atRest(): boolean {
    return this.expectations.settled && this.backend.transaction === 'I';
  }

  frame(type: number, bytes: Buffer, start: number, end: number): void {
    if (type === FrameType.notice) return this.notice(bytes, start, end);
    this.lastWasError = type === FrameType.error;
    if (type === FrameType.dataRow || type === FrameType.copyData)
      this.owedBytes = int32At(bytes, start - 4) - 4 - (end - start);
    else if (this.account(type, bytes, start, end)) return;
    this.toClient.forward(bytes, start - HEADER_BYTES, end);
  }

  rest(bytes: Buffer, start: number, end: number): void {
    this.owedBytes -= end - start;
    this.toClient.forward(bytes, start, end);
  }

  endOfRead(): void {
    const bytes = this.toClient.take(true);
    if (bytes && !this.owner.client.write(bytes)) {
      this.paused = true;
      this.backend.pause();
    }
    this.owner.progressed();
  }

  lost(reason: SqlError): void {
    const bytes = this.toClient.take(true);
    if (bytes) this.owner.client.write(bytes);
    this.owner.lost(reason, this.lastWasError || this.owedBytes > 0);
  }

  resume(): void {
    if (this.paused) this.backend.resume();
    this.paused = false;
  }

  /** Returns whether the frame is hidden from the client. */
  private account(type: number, bytes: Buffer, start: number, end: number): boolean {
    const { expectations } = this;
    switch (type) {
      case Reply.ready:
        return expectations.ready();
      case Reply.commandComplete:
        this.readTag(bytes, start, end);
        return expectations.stepDone();
      case Reply.parseComplete:
      case Reply.bindComplete:
      case Reply.closeComplete:
      case Reply.rowDescription:
      case Reply.noData:
      case Reply.emptyQuery:
      case Reply.portalSuspended:
        return expectations.stepDone();
      case FrameType.error:
        expectations.failed();
        return false;
      case Reply.copyIn:
        expectations.copyBegan();
        return false;
      case Reply.parameterStatus: {
        const [name = '', value = ''] = bytes.toString('utf8', start, end).split('\0');
        this.owner.reported(name, value);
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
    if (tag === 'DISCARD ALL' || tag === 'DEALLOCATE ALL') this.owner.deallocatedAll();
    if (tag !== 'DISCARD ALL' && tag !== 'RESET') return;
    this.residue.stale = true;
    this.lease.pooled.messageLevel = undefined;
  }

  private notice(bytes: Buffer, start: number, end: number): void {
    const severity = severityOf(bytes, start, end);
    const { client, verbosity } = this.target.notices;
    (this.tap ??= this.owner.openTap(this.target)).push(bytes, start, end, severity);
    if (severity >= thresholdOf(client)) this.toClient.add(noticeFrame(bytes, start, end, verbosity));
  }

  /** A pinned client keeps its link, and must still see a change of verbosity. */
  forgetTap(): void {
    this.tap = undefined;
  }
}
