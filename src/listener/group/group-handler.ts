// Serves a client whose dbname is a group: pgfan acts as the server, and fans each statement out.
import { setImmediate } from 'node:timers/promises';
import { SqlError, SqlState, toSqlError } from '../../errors.js';
import { LinkedList } from '../../pool/linked-list.js';
import type { FrameScanner } from '../../wire/frames.js';
import { replies } from '../../wire/backend-messages.js';
import { MessageReader, OF_STATEMENT, FrontendType } from '../../wire/frontend-messages.js';
import { clientScanner, type ClientSocket, type ClientHandler } from '../client-socket.js';
import type { ClientContext } from '../client-context.js';
import { GroupRunner } from './group-runner.js';
import { GroupState } from './group-state.js';
import { Portals, withTargetColumn } from './portals.js';
import { splitQuery } from './split-query.js';

/** Past this size, the client is not read until its earlier messages have been answered. */
const MAX_UNANSWERED_BYTES = 256 * 1024;
const MESSAGE_BYTES = 64;
/** Statements that pgfan answers by itself wait for nothing, so a long run of them must yield to other clients. */
const STATEMENTS_PER_TURN = 256;

interface QueuedMessage {
  type: number;
  body: Buffer;
}

export class GroupHandler implements ClientHandler {
  private readonly client: ClientSocket;
  private readonly scanner: FrameScanner;
  private readonly state: GroupState;
  /** The ParameterStatus values that the client has. */
  private readonly reported: Map<string, string>;
  private readonly runner: GroupRunner;
  private readonly portals: Portals;
  private readonly unanswered = new LinkedList<QueuedMessage>();
  private unansweredBytes = 0;
  private working = false;
  /** After an error in the extended protocol, messages are skipped up to the next Sync. */
  private skipping = false;
  /** A portal's Describe, kept until the next message shows whether its Execute follows. */
  private describing: Buffer | undefined;
  private onDrained: (() => void) | undefined;

  constructor(context: ClientContext) {
    this.client = context.client;
    this.reported = context.reported;
    this.state = new GroupState(context.reported, context.settings);
    this.runner = new GroupRunner(context, this.state);
    this.portals = new Portals(this.runner, (bytes) => this.client.write(bytes));
    const frame = (type: number, bytes: Buffer, start: number, end: number): void => {
      this.unanswered.push({ type, body: bytes.subarray(start, end) });
      this.unansweredBytes += end - start + MESSAGE_BYTES;
    };
    this.scanner = clientScanner({ frame }, context.gateway.limits.requestBytes);
  }

  /** A group's transaction holds nothing, so it need not be waited for. */
  get idle(): boolean {
    return !this.working;
  }

  read(bytes: Buffer): void {
    this.scanner.push(bytes, bytes.length);
    if (this.unansweredBytes > MAX_UNANSWERED_BYTES) this.client.socket.pause();
    if (!this.working) void this.work();
  }

  drained(): void {
    this.onDrained?.();
  }

  cancel(): Promise<void> {
    if (this.working) this.runner.cancel();
    return Promise.resolve();
  }

  closed(): void {
    this.runner.cancel();
    this.drained();
    if (!this.working) this.portals.closePortals();
  }

  private async work(): Promise<void> {
    const { client } = this;
    this.working = true;
    for (let next = this.unanswered.shift(); next && !client.closed; next = this.unanswered.shift()) {
      this.unansweredBytes -= next.body.length + MESSAGE_BYTES;
      if (this.unansweredBytes <= MAX_UNANSWERED_BYTES) client.socket.resume();
      await this.answer(next);
      await this.untilDrained();
    }
    this.working = false;
    if (client.closed) this.portals.closePortals();
    else client.endIfShuttingDown();
  }

  private untilDrained(): Promise<void> | undefined {
    const { client } = this;
    if (!client.socket.writableNeedDrain || client.closed) return undefined;
    return new Promise((resolve) => (this.onDrained = resolve));
  }

  private async answer({ type, body }: QueuedMessage): Promise<void> {
    if (type === FrontendType.terminate) return this.client.end();
    const { describing } = this;
    this.describing = undefined;
    const executesDescribed =
      type === FrontendType.execute && describing?.subarray(1).equals(body.subarray(0, -4)) === true;
    if (describing && !executesDescribed)
      this.skipping = !(await this.attempt(() => this.portals.describe(describing)));
    if (this.client.closed || (this.skipping && type !== FrontendType.sync)) return;

    const succeeded = await this.attempt(() => this.dispatch(type, body, executesDescribed));
    const endsRequest =
      type === FrontendType.sync || type === FrontendType.query || type === FrontendType.functionCall;
    this.skipping = !succeeded && !endsRequest;
    if (!endsRequest) return;
    this.state.endRequest();
    if (this.state.status === 'I') this.portals.closePortals();
    this.reportChanges();
    this.client.write(replies.ready(this.state.status));
  }

  private reportChanges(): void {
    for (const [name, reported] of this.reported) {
      const value = this.state.current(name.toLowerCase())!;
      if (value === reported) continue;
      this.reported.set(name, value);
      this.client.write(replies.parameterStatus(name, value));
    }
  }

  /** Returns false if `action` failed, in which case the client has been sent the error. */
  private async attempt(action: () => Promise<void>): Promise<boolean> {
    try {
      await action();
      return true;
    } catch (error) {
      this.client.write(replies.error(toSqlError(error), 'ERROR'));
      this.state.fail();
      return false;
    }
  }

  private async dispatch(type: number, body: Buffer, executesDescribed: boolean): Promise<void> {
    const { portals } = this;
    switch (type) {
      case FrontendType.query:
        return this.query(new MessageReader(body).utf8());
      case FrontendType.parse:
        return portals.parse(body, this.state.scanOptions);
      case FrontendType.bind:
        return portals.bind(body);
      case FrontendType.describe:
        if (body[0] === OF_STATEMENT) return portals.describe(body);
        this.describing = body;
        return;
      case FrontendType.execute:
        return portals.execute(body, executesDescribed);
      case FrontendType.close:
        return portals.close(body);
      case FrontendType.functionCall:
        throw new SqlError(
          SqlState.notSupported,
          'the function call protocol is not supported on a group of databases',
        );
    }
  }

  private async query(sql: string): Promise<void> {
    const { client, portals } = this;
    const statements = await splitQuery(sql, this.state.scanOptions, this);
    portals.deallocate('');
    if (statements.length === 0) client.write(replies.emptyQuery);
    for (let index = 0; index < statements.length; index++) {
      const statement = statements.at(index)!;
      if (index % STATEMENTS_PER_TURN === STATEMENTS_PER_TURN - 1)
        await setImmediate().then(() => this.untilDrained());
      if (client.closed) return;
      try {
        const { tag } = await this.runner.run(statement, {
          deallocate: (name) => portals.deallocate(name),
          describe: (columns) => void client.write(withTargetColumn(columns)),
        });
        client.write(replies.commandComplete(tag));
      } catch (error) {
        const { position } = toSqlError(error).fields;
        throw toSqlError(error).with({ position: position && position + statement.offset });
      }
    }
  }
}
