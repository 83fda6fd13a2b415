// Serves a client whose dbname is a group: pgfan acts as the server, and fans each statement out.
import { setImmediate } from 'node:timers/promises';
import { SqlError, SqlState, toSqlError } from '../../errors.js';
import { replies } from '../../wire/backend-messages.js';
import { MessageReader, OF_STATEMENT, FrontendType } from '../../wire/frontend-messages.js';
import type { ClientSocket, ClientHandler } from '../client-socket.js';
import type { ClientContext } from '../client-context.js';
import type { ClientMeter } from '../client-meter.js';
import { MessageLoop, type ClientMessage } from '../message-loop.js';
import { GroupRunner } from './group-runner.js';
import { GroupState } from './group-state.js';
import { Portals, rowDescriptionOf } from './portals.js';
import { splitQuery } from './split-query.js';

/** Statements that pgfan answers by itself wait for nothing, so a long run of them must yield to other clients. */
const STATEMENTS_PER_TURN = 256;

export class GroupHandler implements ClientHandler {
  private readonly client: ClientSocket;
  private readonly meter: ClientMeter;
  private readonly loop: MessageLoop;
  private readonly state: GroupState;
  /** The ParameterStatus values that the client has. */
  private readonly reported: Map<string, string>;
  private readonly runner: GroupRunner;
  private readonly portals: Portals;
  /** After an error in the extended protocol, messages are skipped up to the next Sync. */
  private skipping = false;
  /** A portal's Describe, kept until the next message shows whether its Execute follows. */
  private describing: Buffer | undefined;

  constructor(context: ClientContext) {
    this.client = context.client;
    this.reported = context.reported;
    this.state = new GroupState(context.reported, context.settings);
    this.runner = new GroupRunner(context, this.state);
    this.portals = new Portals(this.runner, (bytes) => this.client.write(bytes));
    this.meter = context.meter;
    this.loop = new MessageLoop(
      context,
      (message) => this.answer(message),
      () => this.portals.closePortals(),
    );
  }

  /** A group's transaction holds nothing, so it need not be waited for. */
  get idle(): boolean {
    return !this.loop.working;
  }

  read(bytes: Buffer): void {
    this.loop.read(bytes);
  }

  drained(): void {
    this.loop.drained();
  }

  cancel(): Promise<void> {
    if (this.loop.working) this.runner.cancel();
    return Promise.resolve();
  }

  closed(): void {
    this.runner.cancel();
    this.loop.closed();
  }

  private async answer({ type, body }: ClientMessage): Promise<void> {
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
    this.meter.countQuery(this.state.status);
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
        await setImmediate().then(() => this.loop.untilDrained());
      if (client.closed) return;
      try {
        const { tag } = await this.runner.run(statement, {
          deallocate: (name) => portals.deallocate(name),
          describe: (columns, addsTarget) => void client.write(rowDescriptionOf(columns, addsTarget)),
        });
        client.write(replies.commandComplete(tag));
      } catch (error) {
        const { position } = toSqlError(error).fields;
        throw toSqlError(error).with({ position: position && position + statement.offset });
      }
    }
  }
}
