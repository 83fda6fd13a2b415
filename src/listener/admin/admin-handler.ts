// Serves a client of the admin database, in both protocols. It uses no backend, so no pool can hold it up.
import { setImmediate as nextTurn } from 'node:timers/promises';
import { SqlError, SqlState, toSqlError } from '../../errors.js';
import { packageFile } from '../../telemetry/package-file.js';
import { replies } from '../../wire/backend-messages.js';
import { FrontendType, MessageReader, OF_STATEMENT } from '../../wire/frontend-messages.js';
import type { ClientContext } from '../client-context.js';
import type { ClientSettings } from '../client-settings.js';
import type { ClientHandler } from '../client-socket.js';
import { MessageLoop, type ClientMessage } from '../message-loop.js';
import { SYNTAX_ERROR, UNKNOWN_PORTAL, UNKNOWN_STATEMENT } from '../sql-states.js';
import type { AdminRunner } from './admin-runner.js';
import { parseCommands, type Command } from './commands.js';
import { dataRow, rowDescription } from './rows.js';
import type { Value } from './tables.js';

const MAX_MESSAGE_BYTES = 16 * 1024;
const MAX_STATEMENTS = 1000;
/** Each portal may hold a whole report. */
const MAX_PORTALS = 16;
const ROWS_PER_TURN = 200;

interface Portal {
  /** Undefined for text with no statement in it. */
  command: Command | undefined;
  formats: number[];
  /** Set once the command has run: the rows that have yet to be sent. */
  rows?: Iterator<Value[]>;
}

/** The ParameterStatus values of the admin database. Drivers refuse an old server, so it poses as the oldest that pgfan supports. */
export function adminParameters({ values }: ClientSettings): Map<string, string> {
  return new Map(
    Object.entries({
      server_version: `13.0 (pgfan ${packageFile().version})`,
      server_encoding: 'UTF8',
      client_encoding: 'UTF8',
      DateStyle: 'ISO, MDY',
      TimeZone: 'UTC',
      integer_datetimes: 'on',
      standard_conforming_strings: 'on',
      application_name: values.get('application_name') ?? '',
    }),
  );
}

export class AdminHandler implements ClientHandler {
  private readonly loop: MessageLoop;
  private readonly statements = new Map<string, Command | undefined>();
  private readonly portals = new Map<string, Portal>();
  /** A transaction undoes no command. It only keeps portals open, and drivers expect to see it. */
  private inTransaction = false;
  /** After an error in the extended protocol, messages are skipped up to the next Sync. */
  private skipping = false;

  constructor(
    private readonly context: ClientContext,
    private readonly runner: AdminRunner,
  ) {
    this.loop = new MessageLoop(context, (message) => this.answer(message));
  }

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
    this.runner.cancel();
    return Promise.resolve();
  }

  closed(): void {
    this.runner.cancel();
    this.loop.closed();
  }

  private write(bytes: Buffer): void {
    this.context.client.write(bytes);
  }

  private async answer({ type, body }: ClientMessage): Promise<void> {
    if (type === FrontendType.terminate) return this.context.client.end();
    if (this.skipping && type !== FrontendType.sync) return;
    const endsRequest =
      type === FrontendType.sync || type === FrontendType.query || type === FrontendType.functionCall;
    try {
      this.skipping = false;
      await this.dispatch(type, body);
    } catch (error) {
      this.skipping = !endsRequest;
      this.write(replies.error(toSqlError(error), 'ERROR'));
    }
    if (!endsRequest) return;
    if (!this.inTransaction) this.portals.clear();
    this.write(replies.ready(this.inTransaction ? 'T' : 'I'));
  }

  private dispatch(type: number, body: Buffer): Promise<void> | void {
    if (body.length > MAX_MESSAGE_BYTES)
      throw new SqlError(
        SqlState.overLimit,
        `the admin database takes messages of up to ${MAX_MESSAGE_BYTES} bytes`,
      );
    const reader = new MessageReader(body);
    switch (type) {
      case FrontendType.query:
        return this.query(reader.utf8());
      case FrontendType.parse:
        return this.parse(reader);
      case FrontendType.bind:
        return this.bind(reader);
      case FrontendType.describe:
        return this.describe(reader);
      case FrontendType.execute:
        return this.execute(this.portalNamed(reader.string()), reader.int32());
      case FrontendType.close:
        (reader.take(1)[0] === OF_STATEMENT ? this.statements : this.portals).delete(reader.string());
        return this.write(replies.closeComplete);
      case FrontendType.functionCall:
        throw new SqlError(SqlState.notSupported, 'the admin database has no functions');
    }
  }

  private async query(sql: string): Promise<void> {
    const commands = this.commandsIn(sql);
    if (commands.length === 0) this.write(replies.emptyQuery);
    for (const command of commands) {
      if (this.context.client.closed) return;
      if (command.kind === 'SHOW') this.write(rowDescription(command.table.columns, []));
      await this.execute({ command, formats: [] }, 0);
    }
  }

  private parse(reader: MessageReader): void {
    const name = reader.string();
    const commands = this.commandsIn(reader.utf8());
    if (commands.length > 1)
      throw new SqlError(SYNTAX_ERROR, 'cannot insert multiple commands into a prepared statement');
    keep(this.statements, name, commands[0], MAX_STATEMENTS, 'prepared statements');
    this.write(replies.parseComplete);
  }

  private bind(reader: MessageReader): void {
    const name = reader.string();
    const command = this.statementNamed(reader.string());
    reader.list(() => reader.uint16());
    if (reader.uint16() > 0) throw new SqlError(SqlState.notSupported, 'admin commands take no parameters');
    keep(
      this.portals,
      name,
      { command, formats: reader.list(() => reader.uint16()) },
      MAX_PORTALS,
      'portals',
    );
    this.write(replies.bindComplete);
  }

  private describe(reader: MessageReader): void {
    const ofStatement = reader.take(1)[0] === OF_STATEMENT;
    const name = reader.string();
    const { command, formats } = ofStatement
      ? { command: this.statementNamed(name), formats: [] }
      : this.portalNamed(name);
    if (ofStatement) this.write(replies.parameterDescription([]));
    this.write(command?.kind === 'SHOW' ? rowDescription(command.table.columns, formats) : replies.noData);
  }

  /** A `maxRows` of 0 means all rows. */
  private async execute(portal: Portal, maxRows: number): Promise<void> {
    const { command, formats } = portal;
    if (!command) return this.write(replies.emptyQuery);
    const rows = (portal.rows ??= (await this.run(command))[Symbol.iterator]());
    const columns = command.kind === 'SHOW' ? command.table.columns : [];
    const frames: Buffer[] = [];
    let ending = replies.portalSuspended;
    for (let count = 0; maxRows <= 0 || count < maxRows; count++) {
      const next = rows.next();
      if (next.done || this.context.client.closed) {
        ending = replies.commandComplete(command.kind);
        break;
      }
      if (frames.push(dataRow(next.value, columns, formats)) < ROWS_PER_TURN) continue;
      this.write(Buffer.concat(frames.splice(0)));
      await (this.loop.untilDrained() ?? nextTurn());
    }
    this.write(Buffer.concat([...frames, ending]));
  }

  private async run(command: Command): Promise<Iterable<Value[]>> {
    switch (command.kind) {
      case 'BEGIN':
      case 'COMMIT':
      case 'ROLLBACK':
        this.inTransaction = command.kind === 'BEGIN';
        return [];
      case 'SET':
        if (command.applicationName === undefined) return [];
        this.context.reported.set('application_name', command.applicationName);
        this.write(replies.parameterStatus('application_name', command.applicationName));
        return [];
      case 'DEALLOCATE':
        if (command.name === undefined) this.statements.clear();
        else this.statements.delete(command.name);
        return [];
      default:
        return this.runner.run(command);
    }
  }

  private commandsIn(sql: string): Command[] {
    try {
      return parseCommands(sql);
    } catch (error) {
      this.runner.audit(toSqlError(error));
      throw error;
    }
  }

  private statementNamed(name: string): Command | undefined {
    if (this.statements.has(name)) return this.statements.get(name);
    throw new SqlError(UNKNOWN_STATEMENT, `prepared statement "${name}" does not exist`);
  }

  private portalNamed(name: string): Portal {
    const portal = this.portals.get(name);
    if (!portal) throw new SqlError(UNKNOWN_PORTAL, `portal "${name}" does not exist`);
    return portal;
  }
}

function keep<Item>(byName: Map<string, Item>, name: string, item: Item, limit: number, what: string): void {
  if (byName.size >= limit && !byName.has(name))
    throw new SqlError(SqlState.overLimit, `this client has ${limit} ${what} already; close some`);
  byName.set(name, item);
}
