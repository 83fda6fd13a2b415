import { Refusal, SqlError, SqlState } from '../../errors.js';
import type { RunningQuery } from '../../gateway/api.js';
import { Stop } from '../../gateway/outcome.js';
import { AnswerBudget, AnswerMemory } from '../../gateway/output/answer-budget.js';
import { StreamWriter } from '../../gateway/output/stream-writer.js';
import type { BoundValues } from '../../gateway/request.js';
import type { Target } from '../../gateway/targets/target.js';
import { newAcquireContext, type AcquireContext } from '../../pool/acquire-context.js';
import type { PgColumn } from '../../values/row-encoder.js';
import { builtinType, unknownType } from '../../values/types.js';
import { HEADER_BYTES } from '../../wire/frames.js';
import { MessageReader } from '../../wire/frontend-messages.js';
import { parametersFor } from '../server-parameters.js';
import type { ClientContext } from '../client-context.js';
import { refuseGroupSearchPath } from '../client-schema.js';
import { hasModifier, holdsMoney, mergeColumns, shapeOf, withoutModifiers } from './columns.js';
import { describeOn, type GroupDescription, type DescribeRequest } from './describe.js';
import { FORMAT_SETTINGS, MONEY_SAMPLE_SQL, setLocalSql, showSql } from './formats.js';
import { GroupOutput } from './group-output.js';
import { groupCommandOf, type GroupCommand } from './group-sql.js';
import type { GroupState } from './group-state.js';
import {
  ADMIN_SHUTDOWN,
  INSUFFICIENT_RESOURCES,
  IN_FAILED_TRANSACTION,
  TOO_MANY_CONNECTIONS,
  UNKNOWN_DATABASE,
} from '../sql-states.js';
import type { QueryStatement } from './split-query.js';

const CANCELED = 'canceling statement due to user request';

/** The reported settings that a SET of another name changes. */
const CHANGED_BY = new Map([
  ['role', ['is_superuser']],
  ['session_authorization', ['session_authorization', 'is_superuser']],
  ['default_transaction_read_only', []],
]);

interface GroupResultOptions {
  bound?: BoundValues;
  keepRows?: boolean;
  /** What the client has been told of the statement, which the result must fit. */
  described?: GroupDescription;
  /** Called with the columns, without `pgfan_target`, before any row. */
  describe(columns: PgColumn[]): void;
}

export interface GroupRunOptions extends GroupResultOptions {
  /** Called for DEALLOCATE and DISCARD ALL. No name means all statements. */
  deallocate(name: string | undefined): void;
}

export interface GroupResult {
  tag: string;
  columns?: PgColumn[];
  /** With `keepRows`: the DataRow frames, and the function that gives their memory back. */
  kept?: { chunks: Buffer[]; free(): void };
}

/** Runs a group client's statements, one at a time. */
export class GroupRunner {
  /** The client's startup parameters, without those that pgfan sets itself. */
  private readonly settings: Record<string, string>;
  /** The running statement's waits, which a cancel interrupts. */
  private readonly acquireContexts = new Set<AcquireContext>();
  private canceled: SqlError | undefined;
  private knowsFormats = false;
  private fanOut: RunningQuery | undefined;
  private writer: StreamWriter | undefined;

  constructor(
    private readonly context: ClientContext,
    private readonly state: GroupState,
  ) {
    const ownedByPgfan = [
      'client_encoding',
      'application_name',
      'default_transaction_read_only',
      ...FORMAT_SETTINGS,
    ];
    this.settings = Object.fromEntries(
      [...context.settings.values].filter(([name]) => !ownedByPgfan.includes(name)),
    );
  }

  cancel(): void {
    this.canceled = new SqlError(SqlState.queryCanceled, CANCELED);
    for (const { interrupt } of this.acquireContexts) interrupt.trigger(this.canceled);
    this.fanOut?.cancel(CANCELED);
  }

  async run(statement: QueryStatement, options: GroupRunOptions): Promise<GroupResult> {
    const command = this.classify(statement);
    if (command.kind !== 'query' && command.kind !== 'setting')
      return { tag: this.runLocally(command, options) };
    const targets = await this.startStatement();
    if (command.kind === 'setting') return this.set(targets, command, statement.text);
    const asked = command.onFirstOnly ? targets.slice(0, 1) : targets;
    const result = await this.fanOutOnce(asked, [statement.text], options);
    try {
      if (result.columns?.some(({ type }) => holdsMoney(type))) await this.refuseMixedMoney(asked);
    } catch (error) {
      result.kept?.free();
      throw error;
    }
    return result;
  }

  /** Writes kept rows, which their portal's budget counts, a slice at a time as the client takes them. */
  send(rows: Iterable<Buffer>): Promise<void> {
    const uncounted = new AnswerBudget(Infinity, new AnswerMemory(Infinity));
    const writer = new StreamWriter(this.context.client.socket, uncounted);
    writer.keep(() => rows, 0);
    return new Promise((resolve) => writer.whenWritten(resolve));
  }

  /** The types are the first target's. The other targets are asked only whether they have the same modifiers. */
  async describe(statement: QueryStatement, paramTypes: number[]): Promise<GroupDescription> {
    if (this.classify(statement).kind !== 'query')
      return { params: paramTypes.map(unknownType), columns: undefined };
    const [first, ...others] = await this.startStatement();
    const request = {
      sql: statement.text,
      paramTypes,
      settings: this.settings,
      prelude: this.state.prelude,
    };
    const { params, columns } = await this.describeOn(first!, request);
    if (!columns?.some(hasModifier)) return { params, columns };

    const portable = { ...request, paramTypes: paramTypes.map((oid) => builtinType(oid)?.oid ?? 0) };
    // A target that fails here fails the statement when it runs, with every target's outcome.
    const answers = await Promise.all(
      others.map((other) => this.describeOn(other, portable).catch(() => undefined)),
    );
    if (this.canceled) throw this.canceled;
    const shape = shapeOf(columns);
    let merged = columns;
    for (const answer of answers) {
      const theirs = answer?.columns;
      merged = theirs && shapeOf(theirs) === shape ? mergeColumns(merged, theirs) : withoutModifiers(merged);
    }
    return { params, columns: merged };
  }

  private async set(
    targets: Target[],
    command: GroupCommand & { kind: 'setting' },
    text: string,
  ): Promise<GroupResult> {
    const { state } = this;
    const { name, local, resets, tag } = command;
    if (name === 'search_path' && !resets) refuseGroupSearchPath(targets);
    const isFormat = FORMAT_SETTINGS.includes(name);
    const statements = [text];
    // The statement's backslashes must keep their meaning, whatever is set later.
    if (text.includes('\\'))
      statements.unshift(`SET LOCAL standard_conforming_strings = ${state.scanOptions.standardStrings}`);
    // A backend would go back to its database's default, and not to the value that this client began with.
    const initial = isFormat ? state.initial.get(name) : this.context.settings.values.get(name);
    if (resets && initial !== undefined) statements.push(setLocalSql([[name, initial]]));

    const names = (CHANGED_BY.get(name) ?? [name]).filter((each) => isFormat || state.initial.has(each));
    const rows = await this.queryRows(targets, [...statements, showSql(names)]);
    const row = rows.find((fields) => fields.at(-1) === targets[0]!.name);
    const values = new Map(names.map((each, index) => [each, row![index]!]));
    state.set({ name, local, statements: isFormat ? [] : statements, values });
    return { tag };
  }

  private async refuseMixedMoney(targets: Target[]): Promise<void> {
    if (targets.length < 2) return;
    const [first, ...others] = await this.queryRows(targets, [MONEY_SAMPLE_SQL]);
    const other = others.find(([amount]) => amount !== first![0]);
    if (!other) return;
    throw new SqlError(
      SqlState.notSupported,
      `${first![1]} and ${other[1]} differ in lc_monetary, so their money cannot be read as one column`,
      { hint: 'Cast it to numeric, or SET lc_monetary.' },
    );
  }

  private classify(statement: QueryStatement): GroupCommand {
    const command = groupCommandOf(statement, this.state.scanOptions);
    if (this.state.status !== 'E' || command.kind === 'end' || command.kind === 'rollBackTo') return command;
    throw new SqlError(
      IN_FAILED_TRANSACTION,
      'current transaction is aborted, commands ignored until end of transaction block',
    );
  }

  private runLocally(
    command: Exclude<GroupCommand, { kind: 'query' | 'setting' }>,
    options: GroupRunOptions,
  ): string {
    const { state } = this;
    const tag = state.status === 'E' ? 'ROLLBACK' : command.tag;
    switch (command.kind) {
      case 'begin':
      case 'resetAll':
        state[command.kind]();
        break;
      case 'end':
        state.end(tag === 'COMMIT');
        if (command.chain) state.begin();
        break;
      case 'savepoint':
      case 'release':
      case 'rollBackTo':
        state[command.kind](command.name);
        break;
      case 'deallocate':
        options.deallocate(command.name);
        break;
      case 'discardAll':
        options.deallocate(undefined);
        state.discardAll();
        break;
      case 'nothing':
    }
    return tag;
  }

  /** Fails whatever still waits for a backend after `wire.waitTimeoutMs`. */
  private async withWaitTimeout<Result>(
    work: (acquireContext: AcquireContext, endWait: () => void) => Promise<Result>,
  ): Promise<Result> {
    if (this.canceled) throw this.canceled;
    const { waitTimeoutMs } = this.context;
    const acquireContext = newAcquireContext(this);
    this.acquireContexts.add(acquireContext);
    const timer = setTimeout(() => {
      // Targets that this client's own slow reading holds back do not lack a backend.
      if (this.writer?.wasJammedWithin(waitTimeoutMs)) return void timer.refresh();
      const error = new SqlError(
        TOO_MANY_CONNECTIONS,
        `no backend within wire.waitTimeoutMs (${waitTimeoutMs} ms)`,
      );
      acquireContext.interrupt.trigger(error);
      for (const run of this.fanOut?.runs ?? [])
        if (run.status === 'queued') run.stop(new Stop('timeout', error));
    }, waitTimeoutMs);
    try {
      return await work(acquireContext, () => clearTimeout(timer));
    } finally {
      clearTimeout(timer);
      this.acquireContexts.delete(acquireContext);
    }
  }

  /** Chooses a statement's targets. That is done each time, since discovery and reloads change a group. */
  private async startStatement(): Promise<Target[]> {
    const { gateway, identity, database } = this.context;
    this.canceled = undefined;
    const shared = asSqlError(() => gateway.targetsOf(identity.caller).select(database, 'dbname'));
    await this.withWaitTimeout(async (acquireContext) => identity.authorize(shared, acquireContext));
    const targets = shared.map((target) => identity.targetFor(target));
    if (!this.knowsFormats) await this.learnFormats(targets[0]!);
    return targets;
  }

  /** The first target gives the format settings that a login does not report, and its spelling of the rest. */
  private async learnFormats(first: Target): Promise<void> {
    try {
      await this.completeDateStyle(first);
      const [row] = await this.queryRows([first], [showSql(FORMAT_SETTINGS)]);
      FORMAT_SETTINGS.forEach((name, index) => this.state.initial.set(name, row![index]!));
      this.knowsFormats = true;
    } catch (error) {
      // Any other failure comes again with the statement, and with every target's outcome.
      if (!(error instanceof SqlError) || error.code === TOO_MANY_CONNECTIONS) throw error;
    }
  }

  /** A client that logged in while no backend was free has its DateStyle as it wrote it, which may lack the order. */
  private async completeDateStyle(first: Target): Promise<void> {
    const { initial } = this.state;
    if (first.behindPooler || /, (?:MDY|DMY|YMD)$/.test(initial.get('datestyle') ?? '')) return;
    const reported = await this.withWaitTimeout((acquireContext) =>
      parametersFor(first, this.context.settings, acquireContext, { waits: true }),
    );
    initial.set('datestyle', reported.get('DateStyle')!);
  }

  private describeOn(target: Target, request: DescribeRequest): Promise<GroupDescription> {
    return this.withWaitTimeout((acquireContext, endWait) =>
      describeOn(target, request, acquireContext, endWait),
    );
  }

  /** Runs statements of pgfan's own, and returns the last one's rows, each ending with its target's name. */
  private async queryRows(targets: Target[], statements: string[]): Promise<string[][]> {
    const { kept } = await this.fanOutOnce(targets, statements, {
      keepRows: true,
      describe: () => undefined,
    });
    kept!.free();
    const reader = new MessageReader(Buffer.concat(kept!.chunks));
    const rows: string[][] = [];
    while (reader.rest.length > 0) {
      reader.take(HEADER_BYTES);
      rows.push(reader.list(() => reader.take(reader.int32()).toString()));
    }
    return rows;
  }

  private fanOutOnce(
    targets: Target[],
    statements: string[],
    options: GroupResultOptions,
  ): Promise<GroupResult> {
    return this.withWaitTimeout(() => this.collect(targets, [...this.state.prelude, ...statements], options));
  }

  private async collect(targets: Target[], sql: string[], options: GroupResultOptions): Promise<GroupResult> {
    const { gateway, identity, client, settings } = this.context;
    const { keepRows = false, bound, described } = options;
    const budget = keepRows ? gateway.answerBudget() : gateway.streamBudget();
    const writer = (this.writer = new StreamWriter(
      client.socket,
      budget,
      (reason) => (output.cutBy = reason),
    ));
    const output: GroupOutput = new GroupOutput({
      writer,
      budget,
      keepRows,
      preludeLength: sql.length - 1,
      described,
      describe: (columns) => options.describe(columns),
    });
    const request = {
      sql,
      bound,
      readOnly: true,
      settings: this.settings,
      label: settings.values.get('application_name') || undefined,
    };
    let kept: GroupResult['kept'];
    try {
      const submission = {
        caller: identity.caller,
        request,
        requestBytes: sql.at(-1)!.length,
        choose: () => targets,
      };
      const fanOut = (this.fanOut = asSqlError(() => gateway.query(submission, output)));
      await fanOut.done;
      await new Promise<void>((resolve) => writer.whenWritten(resolve));
      const tag = output.tagOf(fanOut);
      if (keepRows) kept = { chunks: output.rows.take(), free: () => budget.close() };
      return { tag, columns: output.columns, kept };
    } finally {
      this.fanOut = this.writer = undefined;
      writer.flush();
      if (!kept) budget.close();
    }
  }
}

const SQLSTATE_BY_REFUSAL: Record<string, string> = {
  unknown_target: UNKNOWN_DATABASE,
  queue_full: INSUFFICIENT_RESOURCES,
  shutting_down: ADMIN_SHUTDOWN,
};

function asSqlError<Result>(attempt: () => Result): Result {
  try {
    return attempt();
  } catch (error) {
    throw error instanceof Refusal
      ? new SqlError(SQLSTATE_BY_REFUSAL[error.code] ?? SqlState.internal, error.message)
      : error;
  }
}
