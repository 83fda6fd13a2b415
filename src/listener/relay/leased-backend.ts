// A backend while one client has it: what has been sent to it, and its frames on their way to that client.
import { serialize } from 'pg-protocol';
import type { Backend, FrameTap } from '../../connection/backend.js';
import { SqlError, SqlState } from '../../errors.js';
import { schemaSql } from '../../gateway/targets/search-path.js';
import { messageLevelOf, type Target } from '../../gateway/targets/target.js';
import type { NoticeLogger } from '../../notices/logger.js';
import type { Lease } from '../../pool/pool.js';
import type { PooledBackend } from '../../pool/pooled-backend.js';
import type { BackendEffects } from '../../sql/backend-effects.js';
import type { StateKind } from '../../sql/session-state.js';
import type { ScanOptions } from '../../sql/tokenizer.js';
import { message, replies } from '../../wire/backend-messages.js';
import { bytesToCome, HEADER_BYTES } from '../../wire/frames.js';
import { FrameType, isRow, parseMessage as parseReply } from '../../wire/messages.js';
import { severityOf, thresholdOf } from '../../wire/notice-fields.js';
import type { ClientContext } from '../client-context.js';
import type { ClientSocket } from '../client-socket.js';
import { noticeFrame } from '../notice-frame.js';
import { SYNTAX_ERROR, UNKNOWN_STATEMENT } from '../sql-states.js';
import {
  restoringSql,
  sessionStateOf,
  type BackendSessionState,
  type BackendStatement,
} from './backend-session-state.js';
import {
  PARAMETER_DESCRIPTION,
  SERVER_NAME_PREFIX,
  type ClientStatements,
  type StatementEffects,
} from './client-statements.js';
import { PendingResponses, type PendingResponse, type ResponseStatus } from './pending-responses.js';
import { routineCatalogOf } from './routine-catalog.js';
import { TransactionSql } from './transaction-sql.js';

/** Past this many pending responses, the client is not read until its backend has caught up. */
const MAX_OWED_ANSWERS = 100_000;

const CANCEL_TIMEOUT_MS = 2000;

const NOTIFICATION = 0x41;

/** The name of a statement or portal that pgfan needs for a moment. */
export const SCRATCH = `${SERVER_NAME_PREFIX}scratch`;

/** Names are bytes in the client's encoding, kept one character a byte. */
const nameBytes = (name: string): Buffer => Buffer.from(`${name}\0`, 'latin1');

export const closeMessage = (name: string): Buffer => message('C', 'S', nameBytes(name));
export const parseMessage = (name: string, definition: Buffer): Buffer =>
  message('P', nameBytes(name), definition);
export const describeMessage = (name: string): Buffer =>
  name ? message('D', `S${name}\0`) : DESCRIBE_UNNAMED;

const DESCRIBE_UNNAMED = message('D', 'S\0');
const DESCRIBE_MISSING = describeMessage(`${SERVER_NAME_PREFIX}refused`);
const UNPARSABLE_QUERY = message('Q', 'pgfan refused a query\0');

/** The errors that `DESCRIBE_MISSING` and `UNPARSABLE_QUERY` cause. */
const PROVOKED_ERROR = new RegExp(`\\0C(?:${UNKNOWN_STATEMENT}|${SYNTAX_ERROR})\\0`);

export interface LeaseOwner {
  readonly context: ClientContext;
  readonly statements: ClientStatements;
  /** The `parametersSignature` of a backend whose parameters the client is known to have been sent. */
  reportedSignature: string | undefined;
  /** Called when the backend has answered or taken something, and may be free. */
  advance(): void;
}

export class LeasedBackend implements FrameTap {
  readonly sessionState: BackendSessionState;
  readonly toBackend = new WriteBuffer();
  readonly pending = new PendingResponses();
  /** Whether the backend's unnamed statement, or its lack of one, is known to be this client's. */
  ownsUnnamed = false;
  /** The statements prepared on the backend under the client's own names, for SQL that names them. */
  namedInSql: Set<string> | undefined;
  /** By name, the portals whose SQL names or drops statements, or changes settings. */
  watchedPortals: Map<string, StatementEffects> | undefined;
  /** Whether SQL sent during this lease may have changed what literals stand for. */
  altersLiterals = false;
  /** The sequence number at which SQL of this lease last may have changed how text is lexed, or 0. */
  lexingChangedAt = 0;
  /** The settings that SQL of this lease may have changed for the session, and whether it may have reset any. */
  touched: Set<string> | undefined;
  mayHaveReset = false;
  /** Whether it may have given one more digits than the server shows. */
  mayBeRounded = false;
  /** Under `pool.settings: follow`, the SQL that has run since the backend was last at rest. */
  ran: TransactionSql | undefined;
  /** A statement that was parsed again for the waiting message, which goes on only if the result is the same. */
  recheck: BackendStatement | undefined;
  /** How many requests under way restore startup parameters. The client's messages wait for them. */
  restoring = 0;

  private readonly backend: Backend;
  private readonly toClient = new WriteBuffer();
  private noticeLogger: NoticeLogger | undefined;
  /** Bytes of a row that have yet to pass. */
  private owedBytes = 0;
  private lastWasError = false;
  private paused = false;
  private isHeld = false;
  private awaitingDrain = false;
  private flushRequested = false;
  /** How many cancels are under way. The backend is kept until they arrive, or one could hit the next client. */
  private cancels = 0;
  /** A setting was reported while it was being restored, and the client has not been told. */
  private hasUnreported = false;
  /** A reset may have undone the client's name or the connection's message level. */
  private wasReset = false;
  private sawReset = false;
  /** The reported settings that have changed, with their values before. */
  private changed: Map<string, string | undefined> | undefined;

  constructor(
    private readonly lease: Lease,
    readonly target: Target,
    private readonly owner: LeaseOwner,
  ) {
    this.backend = lease.pooled.backend;
    this.sessionState = sessionStateOf(lease.pooled);
  }

  get pooled(): PooledBackend {
    return this.lease.pooled;
  }

  get pid(): number {
    return this.lease.pooled.login.pid;
  }

  /** Whether the backend has answered everything and is in no transaction. */
  get atRest(): boolean {
    return this.pending.settled && this.backend.transaction === 'I' && this.cancels === 0;
  }

  get midRow(): boolean {
    return this.owedBytes > 0;
  }

  get congested(): boolean {
    return this.awaitingDrain || this.pending.size > MAX_OWED_ANSWERS;
  }

  open(): void {
    const { context, statements } = this.owner;
    const { sessionState } = this;
    if (this.owner.reportedSignature !== this.backend.parametersSignature)
      this.reportParameters((bytes) => context.client.write(bytes));
    this.backend.setTap(this);
    this.ownsUnnamed = sessionState.unnamed !== undefined && sessionState.unnamed === statements.unnamed;
    sessionState.unnamed = undefined;
  }

  send(bytes: Buffer, response: PendingResponse): void {
    this.toBackend.add(bytes);
    this.pending.expect(response);
  }

  /** Makes the server fail, so that the batch and the transaction fail too, and gives the client `error` in its place. */
  refuse(error: SqlError, response: PendingResponse, routine?: string): void {
    const body = replies.error(error, 'ERROR').subarray(5, -1);
    const frame = message('E', body, routine ? `R${routine}\0\0` : '\0');
    const rewrite: PendingResponse['rewrite'] = (type, bytes, start, end) =>
      // Any other error, such as a FATAL one, is the server's own.
      type === FrameType.error && PROVOKED_ERROR.test(bytes.toString('latin1', start, end))
        ? frame
        : undefined;
    this.send(response.kind === 'query' ? UNPARSABLE_QUERY : DESCRIBE_MISSING, { ...response, rewrite });
  }

  /** Ends the client, which would otherwise go on with the wrong settings. */
  failRestoring(): void {
    this.owner.context.client.end(
      new SqlError(SqlState.connectionLost, 'the startup settings could not be restored after a RESET'),
    );
  }

  /** Must be called for each piece of the client's input, since an earlier Flush does not cover it. */
  startMessage(): void {
    this.flushRequested = false;
  }

  requestFlush(): void {
    if (!this.flushRequested) this.toBackend.add(serialize.flush());
    this.flushRequested = true;
  }

  write(): void {
    const bytes = this.toBackend.take();
    if (!bytes || this.backend.write(bytes) || this.awaitingDrain) return;
    this.awaitingDrain = true;
    this.backend.transport.socket.once('drain', () => {
      this.awaitingDrain = false;
      this.owner.advance();
    });
  }

  resume(): void {
    if (this.paused) this.backend.resume();
    this.paused = false;
  }

  async cancel(): Promise<void> {
    const { backend } = this;
    if (this.pending.size === 0) return;
    this.cancels++;
    // A cancel that failed may still arrive, which makes the backend unsafe for anyone.
    await backend.cancel(CANCEL_TIMEOUT_MS).catch((error: SqlError) => backend.destroy(error));
    this.cancels--;
    this.owner.advance();
  }

  /** After a reset, starts to set the client's name and message level again. Returns whether it did. */
  restoreSettings(): boolean {
    if (!this.wasReset) return false;
    const { settings } = this.owner.context;
    this.wasReset = this.ownsUnnamed = false;
    const settled = (status: ResponseStatus): void => {
      if (status !== 'done') this.failRestoring();
    };
    const sql = restoringSql(settings, messageLevelOf(this.target.notices));
    this.send(serialize.query(sql), { kind: 'query', hidden: true, silent: true, settled });
    this.write();
    return true;
  }

  /**
   * Ahead of a pinned client's next transaction, starts to check that its schema is still there. The client's messages
   * wait for the answer, and it is ended if they would run in the rest of its search_path.
   */
  checkSchema(): void {
    const { schemaPath } = this.sessionState;
    if (!schemaPath || !this.atRest) return;
    const { client } = this.owner.context;
    let cause = new SqlError(
      SqlState.connectionLost,
      `the schema of ${this.target.name} could not be checked`,
    );
    const rewrite: PendingResponse['rewrite'] = (type, bytes, start, end) => {
      const reply = type === FrameType.error ? parseReply(type, bytes, start, end) : undefined;
      if (reply?.name === 'error') cause = reply.error;
      return undefined;
    };
    const settled = (status: ResponseStatus): void => {
      this.restoring--;
      if (status !== 'done') client.end(cause);
    };
    this.restoring++;
    this.ownsUnnamed = false;
    const query = serialize.query(schemaSql(schemaPath, 'check'));
    this.send(query, { kind: 'query', hidden: true, silent: true, rewrite, settled });
  }

  /** Ends a transaction's bookkeeping. Returns the kind of any state that the client's SQL did not show. */
  findHiddenState(): StateKind | undefined {
    const { changed } = this;
    // A pinned client keeps its backend, and must still see a change of verbosity.
    this.noticeLogger = this.changed = this.watchedPortals = undefined;
    if (this.namedInSql?.size) return 'prepare';
    // A function has changed a setting that the server reports.
    if (changed)
      for (const [name, before] of changed)
        if (this.backend.parameters.get(name) !== before && !this.isTouched(name)) return 'set';
    return undefined;
  }

  /** Tells the pool of SQL that is about to run. */
  willRun(effects: BackendEffects): void {
    this.lease.willRun(effects);
  }

  /** Keeps SQL that is about to run, for the routines that it may reach. A Buffer is a statement's definition. */
  keepSql(sql: string | Buffer, options: ScanOptions): void {
    const { config, pool } = this.target;
    if (config.pool.settings !== 'follow') return;
    this.ran ??= new TransactionSql(routineCatalogOf(pool), options);
    this.ran.add(typeof sql === 'string' ? sql : sql.toString('latin1', 0, sql.indexOf(0)));
  }

  /** Tells the pool that only the client can free this backend, so that no login waits for it. */
  holdIndefinitely(): void {
    if (!this.isHeld) this.lease.holdIndefinitely();
    this.isHeld = true;
  }

  /** Returns a backend that is at rest to the pool, with its session as it is. */
  release(): void {
    if (this.ownsUnnamed) this.sessionState.unnamed = this.owner.statements.unnamed;
    this.detach();
    // Behind a session proxy, only the pool's reset gives back all that a login should have set.
    if (this.sawReset && this.lease.pooled.login.restore) this.lease.release({ reset: 'discard' });
    else this.lease.release({ reset: 'skip' });
  }

  /** Gives up the backend of a client that has left, whatever state it is in. */
  abandon(reusable: boolean): void {
    const { lease, backend, pending } = this;
    this.detach();
    if (reusable && pending.settled && this.cancels === 0) return lease.release({ reset: 'discard' });
    // Closing the socket rolls back. Without the cancel, the statement would first run to its end.
    if (pending.size > 0 && !backend.closedBy) backend.cancel(CANCEL_TIMEOUT_MS).catch(() => undefined);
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
    // The client's next connection may go to another process, which must know by then what this command has changed.
    const unconfirmed = this.backend.observer && this.target.pool.server.registry.peers?.unconfirmed;
    if (unconfirmed) this.owner.context.client.holdOutput(unconfirmed);
    if (!this.toClient.writeTo(this.owner.context.client)) {
      this.paused = true;
      this.backend.pause();
    }
    this.owner.advance();
  }

  lost(reason: SqlError): void {
    const { client } = this.owner.context;
    this.toClient.writeTo(client);
    client.end(this.lastWasError ? undefined : reason);
  }

  /** Leaves the backend to pgfan's own queries, until `open` or `release`. */
  detach(): void {
    this.resume();
    this.backend.setTap(undefined);
  }

  private isTouched(reportedName: string): boolean {
    return this.touched?.has(reportedName === 'is_superuser' ? 'role' : reportedName.toLowerCase()) === true;
  }

  private reportParameters(write: (bytes: Buffer) => void): void {
    const { reported } = this.owner.context;
    for (const [name, value] of this.backend.parameters) {
      if (reported.get(name) === value) continue;
      write(replies.parameterStatus(name, value));
      reported.set(name, value);
    }
    this.owner.reportedSignature = this.backend.parametersSignature;
  }

  /** Returns whether the frame is kept from the client, or has been replaced. */
  private intercept(type: number, bytes: Buffer, start: number, end: number): boolean {
    const isAnswer = type !== FrameType.parameterStatus && type !== NOTIFICATION;
    const replacement = isAnswer ? this.pending.current?.rewrite?.(type, bytes, start, end) : undefined;
    const hidden = this.track(type, bytes, start, end);
    if (this.hasUnreported && this.restoring === 0) {
      this.hasUnreported = false;
      this.reportParameters((status) => this.toClient.add(status));
    }
    if (replacement?.length && !hidden) this.toClient.add(replacement);
    return hidden || replacement !== undefined;
  }

  /** Updates the pending responses. Returns whether the frame is hidden from the client. */
  private track(type: number, bytes: Buffer, start: number, end: number): boolean {
    const { pending } = this;
    switch (type) {
      case FrameType.ready:
        if (!pending.current?.hidden) this.owner.context.meter.countQuery(this.backend.transaction);
        return pending.ready(this.backend.transaction);
      case FrameType.commandComplete:
        this.readTag(bytes, start, end);
        return pending.stepDone();
      case FrameType.parseComplete:
      case FrameType.bindComplete:
      case FrameType.closeComplete:
      case FrameType.rowDescription:
      case FrameType.noData:
      case FrameType.emptyQuery:
      case FrameType.portalSuspended:
        return pending.stepDone();
      case PARAMETER_DESCRIPTION:
        return pending.current?.hidden === true;
      case FrameType.error:
        return pending.failed();
      case FrameType.copyIn:
        pending.copyBegan();
        return false;
      case FrameType.parameterStatus: {
        const [name = '', value = ''] = bytes.toString('utf8', start, end).split('\0');
        const { reported } = this.owner.context;
        this.owner.reportedSignature = undefined;
        this.changed ??= new Map();
        if (!this.changed.has(name)) this.changed.set(name, reported.get(name));
        // A function may have reset the name, with no tag to show it.
        this.wasReset ||=
          name === 'application_name' && value === this.target.pool.loginParameters?.get(name);
        // A driver may give up on seeing the server's DateStyle or encoding, even for a moment.
        if (this.restoring > 0) return (this.hasUnreported = true);
        reported.set(name, value);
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
    const name = tag === 'DEALLOCATE' ? this.pending.current?.drops?.shift() : undefined;
    if (name !== undefined || tag === 'DISCARD ALL' || tag === 'DEALLOCATE ALL') this.forgetDeallocated(name);
    if (tag !== 'DISCARD ALL' && tag !== 'RESET') return;
    this.wasReset = this.sawReset = true;
    this.lease.pooled.forgetMessageLevel();
  }

  /** The server has run a DEALLOCATE of `name`, or of everything if there is no name. */
  private forgetDeallocated(name: string | undefined): void {
    const { statements } = this.owner;
    if (name !== undefined) {
      this.namedInSql?.delete(name);
      return statements.set(name, undefined);
    }
    this.namedInSql = undefined;
    this.sessionState.statements.clear();
    statements.dropAllNamed();
  }

  private notice(bytes: Buffer, start: number, end: number): void {
    const { current } = this.pending;
    // The client has had the notices of a statement that is parsed again, and of a reset that is followed up.
    if (current?.silent || (current?.hidden && current.kind === 'step')) return;
    const severity = severityOf(bytes, start, end);
    const { client, log, verbosity } = this.target.notices;
    const { gateway, settings, identity } = this.owner.context;
    this.noticeLogger ??= gateway.openNoticeLogger({
      target: this.target.name,
      label: settings.values.get('application_name') || undefined,
      owner: identity.name,
      log,
      verbosity,
    });
    this.noticeLogger.push(bytes, start, end, severity);
    if (severity >= thresholdOf(client)) this.toClient.add(noticeFrame(bytes, start, end, verbosity));
  }
}

/** Collects what one read leads to, so that it leaves in one write. Adjacent frames stay one slice. */
class WriteBuffer {
  private pieces: Buffer[] | undefined;
  private source: Buffer | undefined;
  private from = 0;
  private to = 0;

  forward(bytes: Buffer, from: number, to: number): void {
    if (bytes !== this.source || from !== this.to) {
      this.closeRange();
      this.source = bytes;
      this.from = from;
    }
    this.to = to;
  }

  add(bytes: Buffer): void {
    this.closeRange();
    (this.pieces ??= []).push(bytes);
  }

  /** The result may be part of what was forwarded. */
  take(): Buffer | undefined {
    const { pieces } = this;
    if (!pieces) return this.takeRange();
    this.closeRange();
    this.pieces = undefined;
    return pieces.length === 1 ? pieces[0] : Buffer.concat(pieces);
  }

  /** What was forwarded may be overwritten afterwards. False asks to wait until the client has drained. */
  writeTo(client: ClientSocket): boolean {
    const { source } = this;
    if (this.pieces) {
      const bytes = this.take()!;
      return client.writeBorrowed(bytes, 0, bytes.length);
    }
    this.source = undefined;
    return !source || client.writeBorrowed(source, this.from, this.to);
  }

  private closeRange(): void {
    const range = this.takeRange();
    if (range) (this.pieces ??= []).push(range);
  }

  private takeRange(): Buffer | undefined {
    const { source, from, to } = this;
    this.source = undefined;
    return !source || (from === 0 && to === source.length) ? source : source.subarray(from, to);
  }
}
