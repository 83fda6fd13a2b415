import { Refusal, SqlError, SqlState } from '../../errors.js';
import type { RunningQuery } from '../../gateway/api.js';
import { Stop } from '../../gateway/outcome.js';
import { AnswerBudget, AnswerMemory } from '../../gateway/output/answer-budget.js';
import { StreamWriter } from '../../gateway/output/stream-writer.js';
import { EachTable } from '../../gateway/phases/each-table.js';
import type { Target } from '../../gateway/targets/target.js';
import { newAcquireContext, type AcquireContext } from '../../pool/acquire-context.js';
import { paramCountOf, splitEach, targetSqlOf, type EachStatement } from '../../sql/each-statement.js';
import type { PgColumn } from '../../values/row-encoder.js';
import { builtinType, unknownType } from '../../values/types.js';
import { HEADER_BYTES } from '../../wire/frames.js';
import { MessageReader } from '../../wire/frontend-messages.js';
import { parametersFor } from '../server-parameters.js';
import type { ClientContext } from '../client-context.js';
import { refuseGroupSearchPath } from '../client-schema.js';
import { BackendWaits } from './backend-waits.js';
import { boundOf, boundOfHalves, type BindValues } from './bind-values.js';
import { isCatalogQuery } from './catalog-query.js';
import { CATALOG_ON, REDUCE_ON, reduceTargetNamed, withCatalogTargetFirst } from './chosen-targets.js';
import { hasModifier, mergeColumns, shapeOf, withoutModifiers } from './columns.js';
import { describeOn, type DescribeRequest, type Description, type GroupDescription } from './describe.js';
import { FORMAT_SETTINGS, MONEY_SAMPLE_SQL, setLocalSql, showSql } from './formats.js';
import { GroupOutput } from './group-output.js';
import { cursorRefusal, groupCommandOf, type GroupCommand } from './group-sql.js';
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

const TEXT_OID = 25;

/** The first statement of every connection that postgres_fdw makes. */
const FDW_OPENING = 'SET search_path = pg_catalog';

/** Where a statement runs, and how its rows become one result. */
interface Route {
  targets: Target[];
  addsTarget: boolean;
  reduce?: { each: EachStatement; on: Target };
}

interface GroupResultOptions {
  bind?: BindValues;
  keepRows?: boolean;
  /** What the client has been told of the statement, which the result must fit. */
  described?: GroupDescription;
  /** Called with the columns, without `pgfan_target`, before any row. */
  describe(columns: PgColumn[], addsTarget: boolean): void;
}

export interface GroupRunOptions extends GroupResultOptions {
  /** Called for DEALLOCATE and DISCARD ALL. No name means all statements. */
  deallocate(name: string | undefined): void;
}

export interface GroupResult {
  tag: string;
  columns?: PgColumn[];
  addsTarget: boolean;
  readsMoney?: boolean;
  /** With `keepRows`: the DataRow frames, and the function that gives their memory back. */
  kept?: { chunks: Buffer[]; free(): void };
}

/** Runs a group client's statements, one at a time. */
export class GroupRunner {
  /** The client's startup parameters, without those that pgfan sets itself. */
  private readonly settings: Record<string, string>;
  /** The running statement's waits, which a cancel interrupts. */
  private readonly acquireContexts = new Set<AcquireContext>();
  private readonly waits: BackendWaits;
  private canceled: SqlError | undefined;
  private knowsFormats = false;
  private fanOut: RunningQuery | undefined;
  private writer: StreamWriter | undefined;

  constructor(
    private readonly context: ClientContext,
    private readonly state: GroupState,
  ) {
    this.waits = new BackendWaits(context.meter);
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
    if (command.kind === 'setting') return this.set(command, statement.text);
    if (command.kind !== 'query') return { tag: this.runLocally(command, options), addsTarget: false };
    const route = await this.routeOf(statement.text, command);
    const { targets, reduce } = route;
    const sql = reduce ? targetSqlOf(reduce.each, !this.state.printsExactly) : statement.text;
    const result = await this.fanOutOnce(route, [sql], options);
    try {
      if (result.readsMoney)
        await this.refuseMixedMoney(reduce ? [...new Set([...targets, reduce.on])] : targets);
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

  async describe(statement: QueryStatement, paramTypes: number[]): Promise<GroupDescription> {
    const command = this.classify(statement);
    if (command.kind !== 'query')
      return { params: paramTypes.map(unknownType), columns: undefined, addsTarget: false };
    const { targets, addsTarget, reduce } = await this.routeOf(statement.text, command);
    const request = { sql: statement.text, paramTypes, settings: this.settings, prelude: this.state.prelude };
    const description = reduce
      ? this.describeEach(targets, reduce, request)
      : this.describeOnAll(targets, request);
    return { ...(await description), addsTarget };
  }

  /** Describes the CTE on the targets, and then the outer query over an empty table of the CTE's columns. */
  private async describeEach(
    targets: Target[],
    { each, on }: NonNullable<Route['reduce']>,
    request: DescribeRequest,
  ): Promise<Description> {
    const declared = (indexes: number[], target: Target): number[] =>
      indexes
        .map((index) => request.paramTypes[index] ?? 0)
        .map((oid) => (target === targets[0] || builtinType(oid) ? oid : 0));
    const cte = await this.describeOnAll(targets, {
      ...request,
      sql: targetSqlOf(each, false),
      paramTypes: declared(each.cteParams, targets[0]!),
    });
    const table = new EachTable(each, {
      columns: cte.columns ?? [],
      hasLocalOids: on === targets[0],
      collations: [],
      paramTypes: cte.params,
    });
    const outer = await this.describeOn(on, {
      ...request,
      paramTypes: declared(each.outerParams, on),
      table,
    }).catch((error: unknown) => {
      throw error instanceof SqlError ? table.outer.locate(error) : error;
    });
    const params = Array.from(
      { length: Math.max(paramCountOf(each), request.paramTypes.length) },
      (_, index) => unknownType(request.paramTypes[index] || TEXT_OID),
    );
    each.outerParams.forEach((index, at) => (params[index] = outer.params[at]!));
    each.cteParams.forEach((index, at) => (params[index] = cte.params[at]!));
    return { params, columns: outer.columns };
  }

  /** The types are the first target's. The other targets are asked only whether they have the same modifiers. */
  private async describeOnAll([first, ...others]: Target[], request: DescribeRequest): Promise<Description> {
    const { params, columns } = await this.describeOn(first!, request);
    if (!columns?.some(hasModifier)) return { params, columns };

    const portable = { ...request, paramTypes: request.paramTypes.map((oid) => builtinType(oid)?.oid ?? 0) };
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

  private async routeOf(sql: string, { onFirstOnly }: GroupCommand & { kind: 'query' }): Promise<Route> {
    const { state, context } = this;
    const each = splitEach(sql, state.scanOptions);
    const catalogOn = state.current(CATALOG_ON)!;
    const members = await this.startStatement();
    const targets = catalogOn ? withCatalogTargetFirst(members, catalogOn) : members;
    if (each) {
      const name = state.current(REDUCE_ON);
      const named = name && reduceTargetNamed(name, context.gateway.targetsOf(context.identity.caller));
      const [on] = named ? await this.authorized([named]) : targets;
      return { targets, addsTarget: false, reduce: { each, on: on! } };
    }
    const asksCatalog = catalogOn !== '' && isCatalogQuery(sql, state.scanOptions);
    return { targets: asksCatalog || onFirstOnly ? targets.slice(0, 1) : targets, addsTarget: !asksCatalog };
  }

  private async set(command: GroupCommand & { kind: 'setting' }, text: string): Promise<GroupResult> {
    const { state } = this;
    const { gateway, identity } = this.context;
    const { name, local, resets, tag } = command;
    const targets = await this.startStatement();
    if (text === FDW_OPENING && targets.some(({ schema }) => schema !== undefined)) throw cursorRefusal();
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
    const value = resets ? undefined : values.get(name);
    if (value && name === REDUCE_ON) reduceTargetNamed(value, gateway.targetsOf(identity.caller));
    if (value && name === CATALOG_ON) withCatalogTargetFirst(targets, value);
    state.set({ name, local, statements: isFormat ? [] : statements, values });
    return { tag, addsTarget: false };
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
    work: (acquireContext: AcquireContext, timer: NodeJS.Timeout) => Promise<Result>,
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
      for (const run of this.fanOut?.allRuns ?? [])
        if (run.status === 'queued' && !run.source.isLoading) run.stop(new Stop('timeout', error));
    }, waitTimeoutMs);
    try {
      return await work(acquireContext, timer);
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
    const targets = await this.authorized(shared);
    if (!this.knowsFormats) await this.learnFormats(targets[0]!);
    return targets;
  }

  /** The targets as this client logs in to them. */
  private async authorized(shared: Target[]): Promise<Target[]> {
    const { identity } = this.context;
    await this.withWaitTimeout(async (acquireContext) => identity.authorize(shared, acquireContext));
    return shared.map((target) => identity.targetFor(target));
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

  private describeOn(target: Target, request: DescribeRequest): Promise<Description> {
    const { waits } = this;
    return this.withWaitTimeout((acquireContext, timer) => {
      waits.want(acquireContext);
      const onLeased = (): void => {
        clearTimeout(timer);
        waits.hold(acquireContext);
      };
      return describeOn(target, request, acquireContext, onLeased).finally(() => waits.end(acquireContext));
    });
  }

  /** Runs statements of pgfan's own, and returns the last one's rows, each ending with its target's name. */
  private async queryRows(targets: Target[], statements: string[]): Promise<string[][]> {
    const { kept } = await this.fanOutOnce({ targets, addsTarget: true }, statements, {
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

  private fanOutOnce(route: Route, statements: string[], options: GroupResultOptions): Promise<GroupResult> {
    return this.withWaitTimeout((_, timer) =>
      this.collect(route, [...this.state.prelude, ...statements], options, timer),
    );
  }

  private async collect(
    route: Route,
    sql: string[],
    options: GroupResultOptions,
    waitTimer: NodeJS.Timeout,
  ): Promise<GroupResult> {
    const { gateway, identity, client, settings } = this.context;
    const { targets, addsTarget, reduce } = route;
    const { keepRows = false, bind, described } = options;
    const halves = bind && reduce && boundOfHalves(bind, reduce.each);
    const budget = keepRows ? gateway.answerBudget() : gateway.streamBudget();
    const writer = (this.writer = new StreamWriter(
      client.socket,
      budget,
      (reason) => (output.cutBy = reason),
    ));
    const output: GroupOutput = new GroupOutput({
      writer,
      budget,
      waits: this.waits,
      keepRows,
      addsTarget,
      reduces: reduce !== undefined,
      preludeLength: sql.length - 1,
      described,
      describe: (columns) => options.describe(columns, addsTarget),
    });
    const request = {
      sql,
      bound: halves?.cte ?? (bind && boundOf(bind, addsTarget)),
      reduce: reduce && { on: reduce.on.name, each: reduce.each, bound: halves?.outer },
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
        reduceTarget: reduce?.on,
      };
      const fanOut = (this.fanOut = asSqlError(() => gateway.query(submission, output)));
      // A reduce begins to wait for its backend when the last target has finished.
      if (reduce) fanOut.waitSet.anyFinished.listen(() => fanOut.waitSet.done && waitTimer.refresh());
      await fanOut.done;
      await new Promise<void>((resolve) => writer.whenWritten(resolve));
      const tag = output.tagOf(fanOut);
      if (keepRows) kept = { chunks: output.rows.take(), free: () => budget.close() };
      return { tag, columns: output.columns, addsTarget, readsMoney: output.readsMoney, kept };
    } finally {
      this.fanOut = this.writer = undefined;
      writer.flush();
      if (!kept) budget.close();
    }
  }
}

const SQLSTATE_BY_REFUSAL: Record<string, string> = {
  unknown_target: UNKNOWN_DATABASE,
  invalid_request: SqlState.notSupported,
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
