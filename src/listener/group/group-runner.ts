import type { Description } from '../../connection/describe.js';
import { Refusal, SqlError, SqlState } from '../../errors.js';
import type { FanOut } from '../../gateway/fan-out.js';
import { Stop } from '../../gateway/outcome.js';
import { AnswerBudget } from '../../gateway/output/answer-budget.js';
import { Outflow } from '../../gateway/output/outflow.js';
import type { BoundValues } from '../../gateway/request.js';
import type { Target } from '../../gateway/targets/target.js';
import { newClaim, type Claim } from '../../pool/claim.js';
import type { Statement } from '../../sql/statements.js';
import type { FieldDescription } from '../../wire/replies.js';
import type { Visit } from '../visit.js';
import { describeOn } from './describe.js';
import { Gathering } from './gathering.js';
import { meaningOf, type Meaning } from './group-sql.js';
import type { GroupState } from './group-state.js';

const CANCELED = 'canceling statement due to user request';

export interface RunOptions {
  bound?: BoundValues;
  keepRows?: boolean;
  /** Told of the columns, without `pgfan_target`, before any row. False rejects them. */
  describe(fields: FieldDescription[]): boolean;
  /** For DEALLOCATE and DISCARD ALL. No name means all. */
  deallocate(name: string | undefined): void;
}

export interface Ran {
  tag: string;
  /** With `keepRows`: whole DataRow frames, and the function that gives their memory back. */
  kept?: { chunks: Buffer[]; free(): void };
}

/** Runs a group client's statements, one at a time. */
export class GroupRunner {
  /** From its startup packet. */
  private readonly settings: Record<string, string>;
  private claim: Claim | undefined;
  private fanOut: FanOut | undefined;

  constructor(
    private readonly visit: Visit,
    private readonly state: GroupState,
  ) {
    const ownedByPgfan = ['client_encoding', 'application_name'];
    this.settings = Object.fromEntries(
      [...visit.settings.values].filter(([name]) => !ownedByPgfan.includes(name)),
    );
  }

  cancel(): void {
    this.claim?.interrupt.trigger(new SqlError(SqlState.queryCanceled, CANCELED));
    this.fanOut?.cancel(CANCELED);
  }

  async run(statement: Statement, options: RunOptions): Promise<Ran> {
    const meaning = this.allowed(statement);
    if (meaning.kind !== 'query' && meaning.kind !== 'setting') return { tag: this.answer(meaning, options) };
    const ran = await this.withinWait(() => this.fanOutOnce(statement, options));
    if (meaning.kind === 'setting') this.state.set({ ...meaning, text: statement.text });
    return ran;
  }

  async describe(statement: Statement, paramTypes: number[]): Promise<Description> {
    if (this.allowed(statement).kind !== 'query') return { paramTypes, fields: undefined };
    const question = {
      sql: statement.text,
      paramTypes,
      settings: this.settings,
      prelude: this.state.prelude,
    };
    return this.withinWait(async (endWait) => {
      const [first] = await this.targets();
      return describeOn(first!, question, this.claim!, endWait);
    });
  }

  private allowed(statement: Statement): Meaning {
    const meaning = meaningOf(statement);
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
  private async withinWait<Result>(work: (endWait: () => void) => Promise<Result>): Promise<Result> {
    const { waitTimeoutMs } = this.visit;
    const timer = setTimeout(() => {
      const error = new SqlError('53300', `no backend within wire.waitTimeoutMs (${waitTimeoutMs} ms)`);
      this.claim?.interrupt.trigger(error);
      for (const run of this.fanOut?.runs ?? [])
        if (run.status === 'queued') run.stop(new Stop('timeout', error));
    }, waitTimeoutMs);
    try {
      return await work(() => clearTimeout(timer));
    } finally {
      clearTimeout(timer);
    }
  }

  /** Chosen for each statement, since discovery and reloads change a group. */
  private async targets(): Promise<Target[]> {
    const { gateway, identity, database } = this.visit;
    const targets = asSqlError(() => gateway.fleet.visibleTo(identity.caller).select(database, 'dbname'));
    this.claim = newClaim(this);
    await identity.admit(targets, this.claim);
    this.claim.interrupt.throwIfTriggered();
    return targets.map((target) => identity.own(target));
  }

  private async fanOutOnce({ text }: Statement, options: RunOptions): Promise<Ran> {
    const { gateway, identity, client, settings } = this.visit;
    const { keepRows = false, bound } = options;
    const targets = await this.targets();
    const budget = new AnswerBudget(
      keepRows ? gateway.config.limits.responseBytes : Infinity,
      gateway.answerMemory,
    );
    const outflow = new Outflow(client.socket, budget);
    const gathering = new Gathering({
      outflow,
      budget,
      keepRows,
      describe: (fields) => options.describe(fields),
    });
    const request = {
      sql: [...this.state.prelude, text],
      bound,
      readOnly: true,
      settings: this.settings,
      label: settings.values.get('application_name') || undefined,
    };
    let kept: Ran['kept'];
    try {
      const order = { caller: identity.caller, request, requestBytes: text.length, choose: () => targets };
      const fanOut = (this.fanOut = asSqlError(() => gateway.query(order, gathering)));
      await fanOut.done;
      const tag = gathering.tagOf(fanOut);
      if (keepRows) kept = { chunks: gathering.rows.take(), free: () => budget.close() };
      return { tag, kept };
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
