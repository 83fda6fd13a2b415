import { Refusal, SqlError, SqlState } from '../../errors.js';
import type { RunningQuery } from '../../gateway/api.js';
import { Stop } from '../../gateway/outcome.js';
import { StreamWriter } from '../../gateway/output/stream-writer.js';
import type { BoundValues } from '../../gateway/request.js';
import type { Target } from '../../gateway/targets/target.js';
import { newAcquireContext, type AcquireContext } from '../../pool/acquire-context.js';
import type { Statement } from '../../sql/statements.js';
import type { PgColumn } from '../../values/row-encoder.js';
import { builtinType, unknownType } from '../../values/types.js';
import { HEADER_BYTES } from '../../wire/frames.js';
import { MessageReader } from '../../wire/frontend-messages.js';
import { parametersFor } from '../server-parameters.js';
import type { Visit } from '../visit.js';
import { hasModifier, holdsMoney, mergeColumns, shapeOf, withoutModifiers } from './columns.js';
import { describeOn, type GroupDescription, type Question } from './describe.js';
import { FORMAT_SETTINGS, MONEY_SAMPLE_SQL, setLocalSql, showSql } from './formats.js';
import { Gathering } from './gathering.js';
import { meaningOf, type Meaning } from './group-sql.js';
import type { GroupState } from './group-state.js';

const CANCELED = 'canceling statement due to user request';
const NO_BACKEND = '53300';

/** The reported settings that a SET of another name changes. */
const CHANGED_BY = new Map([
  ['role', ['is_superuser']],
  ['session_authorization', ['session_authorization', 'is_superuser']],
  ['default_transaction_read_only', []],
]);

interface ResultOptions {
  bound?: BoundValues;
  keepRows?: boolean;
  /** What the client has been told of the statement, which the result must fit. */
  described?: GroupDescription;
  /** Told of the columns, without `pgfan_target`, before any row. */
  describe(columns: PgColumn[]): void;
}

export interface RunOptions extends ResultOptions {
  /** For DEALLOCATE and DISCARD ALL. No name means all. */
  deallocate(name: string | undefined): void;
}

export interface Ran {
  tag: string;
  columns?: PgColumn[];
  /** With `keepRows`: whole DataRow frames, and the function that gives their memory back. */
  kept?: { chunks: Buffer[]; free(): void };
}

/** Runs a group client's statements, one at a time. */
export class GroupRunner {
  /** From its startup packet. */
  private readonly settings: Record<string, string>;
  /** Of the statement that is running. */
  private readonly claims = new Set<AcquireContext>();
  private canceled: SqlError | undefined;
  private knowsFormats = false;
  private fanOut: RunningQuery | undefined;

  constructor(
    private readonly visit: Visit,
    private readonly state: GroupState,
  ) {
    const ownedByPgfan = [
      'client_encoding',
      'application_name',
      'default_transaction_read_only',
      ...FORMAT_SETTINGS,
    ];
    this.settings = Object.fromEntries(
      [...visit.settings.values].filter(([name]) => !ownedByPgfan.includes(name)),
    );
  }

  cancel(): void {
    this.canceled = new SqlError(SqlState.queryCanceled, CANCELED);
    for (const { interrupt } of this.claims) interrupt.trigger(this.canceled);
    this.fanOut?.cancel(CANCELED);
  }

  async run(statement: Statement, options: RunOptions): Promise<Ran> {
    const meaning = this.allowed(statement);
    if (meaning.kind !== 'query' && meaning.kind !== 'setting') return { tag: this.answer(meaning, options) };
    const targets = await this.prepare();
    if (meaning.kind === 'setting') return this.set(targets, meaning, statement.text);
    const asked = meaning.onFirstOnly ? targets.slice(0, 1) : targets;
    const ran = await this.fanOutOnce(asked, [statement.text], options);
    try {
      if (ran.columns?.some(({ type }) => holdsMoney(type))) await this.refuseMixedMoney(asked);
    } catch (error) {
      ran.kept?.free();
      throw error;
    }
    return ran;
  }

  /** The types are the first target's. The others are asked only whether they have its modifiers. */
  async describe(statement: Statement, paramTypes: number[]): Promise<GroupDescription> {
    if (this.allowed(statement).kind !== 'query')
      return { params: paramTypes.map(unknownType), columns: undefined };
    const [first, ...others] = await this.prepare();
    const question = {
      sql: statement.text,
      paramTypes,
      settings: this.settings,
      prelude: this.state.prelude,
    };
    const { params, columns } = await this.describeOn(first!, question);
    if (!columns?.some(hasModifier)) return { params, columns };

    const portable = { ...question, paramTypes: paramTypes.map((oid) => builtinType(oid)?.oid ?? 0) };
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

  private async set(targets: Target[], meaning: Meaning & { kind: 'setting' }, text: string): Promise<Ran> {
    const { state } = this;
    const { name, local, resets, tag } = meaning;
    const isFormat = FORMAT_SETTINGS.includes(name);
    const statements = [text];
    // Its backslashes keep their meaning, whatever is set later.
    if (text.includes('\\'))
      statements.unshift(`SET LOCAL standard_conforming_strings = ${state.dialect.standardStrings}`);
    // A backend would go back to its database's default, and not to the value that this client began with.
    const initial = isFormat ? state.initial.get(name) : this.visit.settings.values.get(name);
    if (resets && initial !== undefined) statements.push(setLocalSql([[name, initial]]));

    const names = (CHANGED_BY.get(name) ?? [name]).filter((each) => isFormat || state.initial.has(each));
    const rows = await this.ask(targets, [...statements, showSql(names)]);
    const row = rows.find((fields) => fields.at(-1) === targets[0]!.name);
    const values = new Map(names.map((each, index) => [each, row![index]!]));
    state.set({ name, local, statements: isFormat ? [] : statements, values });
    return { tag };
  }

  private async refuseMixedMoney(targets: Target[]): Promise<void> {
    if (targets.length < 2) return;
    const [first, ...others] = await this.ask(targets, [MONEY_SAMPLE_SQL]);
    const other = others.find(([amount]) => amount !== first![0]);
    if (!other) return;
    throw new SqlError(
      SqlState.notSupported,
      `${first![1]} and ${other[1]} differ in lc_monetary, so their money cannot be read as one column`,
      { hint: 'Cast it to numeric, or SET lc_monetary.' },
    );
  }

  private allowed(statement: Statement): Meaning {
    const meaning = meaningOf(statement, this.state.dialect);
    if (this.state.status !== 'E' || meaning.kind === 'end' || meaning.kind === 'rollBackTo') return meaning;
    throw new SqlError(
      '25P02',
      'current transaction is aborted, commands ignored until end of transaction block',
    );
  }

  private answer(meaning: Exclude<Meaning, { kind: 'query' | 'setting' }>, options: RunOptions): string {
    const { state } = this;
    const tag = state.status === 'E' ? 'ROLLBACK' : meaning.tag;
    switch (meaning.kind) {
      case 'begin':
      case 'resetAll':
        state[meaning.kind]();
        break;
      case 'end':
        state.end(tag === 'COMMIT');
        if (meaning.chain) state.begin();
        break;
      case 'savepoint':
      case 'release':
      case 'rollBackTo':
        state[meaning.kind](meaning.name);
        break;
      case 'deallocate':
        options.deallocate(meaning.name);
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
  private async withinWait<Result>(
    work: (claim: AcquireContext, endWait: () => void) => Promise<Result>,
  ): Promise<Result> {
    if (this.canceled) throw this.canceled;
    const { waitTimeoutMs } = this.visit;
    const claim = newAcquireContext(this);
    this.claims.add(claim);
    const timer = setTimeout(() => {
      const error = new SqlError(NO_BACKEND, `no backend within wire.waitTimeoutMs (${waitTimeoutMs} ms)`);
      claim.interrupt.trigger(error);
      for (const run of this.fanOut?.runs ?? [])
        if (run.status === 'queued') run.stop(new Stop('timeout', error));
    }, waitTimeoutMs);
    try {
      return await work(claim, () => clearTimeout(timer));
    } finally {
      clearTimeout(timer);
      this.claims.delete(claim);
    }
  }

  /** Starts a statement. Its targets are chosen each time, since discovery and reloads change a group. */
  private async prepare(): Promise<Target[]> {
    const { gateway, identity, database } = this.visit;
    this.canceled = undefined;
    const shared = asSqlError(() => gateway.targetsOf(identity.caller).select(database, 'dbname'));
    await this.withinWait(async (claim) => identity.admit(shared, claim));
    const targets = shared.map((target) => identity.own(target));
    if (!this.knowsFormats) await this.learnFormats(targets[0]!);
    return targets;
  }

  /** The first target gives the format settings that a login does not report, and its spelling of the rest. */
  private async learnFormats(first: Target): Promise<void> {
    try {
      await this.completeDateStyle(first);
      const [row] = await this.ask([first], [showSql(FORMAT_SETTINGS)]);
      FORMAT_SETTINGS.forEach((name, index) => this.state.initial.set(name, row![index]!));
      this.knowsFormats = true;
    } catch (error) {
      // Any other failure comes again with the statement, and with every target's outcome.
      if (!(error instanceof SqlError) || error.code === NO_BACKEND) throw error;
    }
  }

  /** A client that logged in while no backend was free has its DateStyle as it wrote it, which may lack the order. */
  private async completeDateStyle(first: Target): Promise<void> {
    const { initial } = this.state;
    if (first.behindPooler || /, (?:MDY|DMY|YMD)$/.test(initial.get('datestyle') ?? '')) return;
    const reported = await this.withinWait((claim) =>
      parametersFor(first, this.visit.settings, claim, { waits: true }),
    );
    initial.set('datestyle', reported.get('DateStyle')!);
  }

  private describeOn(target: Target, question: Question): Promise<GroupDescription> {
    return this.withinWait((claim, endWait) => describeOn(target, question, claim, endWait));
  }

  /** The rows of the last statement, each with its target's name last. */
  private async ask(targets: Target[], statements: string[]): Promise<string[][]> {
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

  private fanOutOnce(targets: Target[], statements: string[], options: ResultOptions): Promise<Ran> {
    return this.withinWait(() => this.gather(targets, [...this.state.prelude, ...statements], options));
  }

  private async gather(targets: Target[], sql: string[], options: ResultOptions): Promise<Ran> {
    const { gateway, identity, client, settings } = this.visit;
    const { keepRows = false, bound, described } = options;
    const budget = keepRows ? gateway.answerBudget() : gateway.streamBudget();
    const outflow = new StreamWriter(client.socket, budget);
    const gathering = new Gathering({
      outflow,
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
    let kept: Ran['kept'];
    try {
      const order = {
        caller: identity.caller,
        request,
        requestBytes: sql.at(-1)!.length,
        choose: () => targets,
      };
      const fanOut = (this.fanOut = asSqlError(() => gateway.query(order, gathering)));
      await fanOut.done;
      const tag = gathering.tagOf(fanOut);
      if (keepRows) kept = { chunks: gathering.rows.take(), free: () => budget.close() };
      return { tag, columns: gathering.columns, kept };
    } finally {
      this.fanOut = undefined;
      outflow.flush();
      if (!kept) budget.close();
    }
  }
}

const SQLSTATE_BY_REFUSAL: Record<string, string> = {
  unknown_target: '3D000',
  queue_full: '53000',
  shutting_down: '57P01',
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
