import { Refusal, SqlError, SqlState } from '../../errors.js';
import type { FanOut } from '../../gateway/fan-out.js';
import { AnswerBudget } from '../../gateway/output/answer-budget.js';
import { Outflow } from '../../gateway/output/outflow.js';
import type { BoundValues } from '../../gateway/request.js';
import type { Target } from '../../gateway/targets/target.js';
import { newClaim, type Claim } from '../../pool/claim.js';
import type { Statement } from '../../sql/statements.js';
import type { TransactionStatus } from '../../wire/messages.js';
import type { FieldDescription } from '../../wire/replies.js';
import type { Visit } from '../visit.js';
import { describeOn, type Description } from './describe.js';
import { Gathering } from './gathering.js';
import { meaningOf, type Meaning } from './group-sql.js';

const MAX_SETTINGS = 100;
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

/** Runs a group client's statements, and keeps what stands for its session: its settings and its transaction state. */
export class GroupRunner {
  status: TransactionStatus = 'I';
  /** Its SET statements, the latest for each name, in order. */
  private sets = new Map<string, { text: string; local: boolean }>();
  private setsAtBegin = this.sets;
  private readonly settings: Record<string, string>;
  private claim: Claim | undefined;
  private fanOut: FanOut | undefined;

  constructor(private readonly visit: Visit) {
    const ownedByPgfan = ['client_encoding', 'application_name'];
    this.settings = Object.fromEntries(
      [...visit.settings.values].filter(([name]) => !ownedByPgfan.includes(name)),
    );
  }

  cancel(): void {
    this.claim?.interrupt.trigger(new SqlError(SqlState.queryCanceled, CANCELED));
    this.fanOut?.cancel(CANCELED);
  }

  /** Drivers count on a transaction failing with its statement. */
  fail(): void {
    if (this.status === 'T') this.status = 'E';
  }

  async run(statement: Statement, options: RunOptions): Promise<Ran> {
    const meaning = this.admitted(statement);
    if (meaning.kind === 'query') return this.fanOutOnce(statement, options);
    if (meaning.kind !== 'setting') return { tag: this.answer(meaning, options) };

    const key = `${meaning.local} ${meaning.name}`;
    if (this.sets.size >= MAX_SETTINGS && !this.sets.has(key)) {
      throw new SqlError(SqlState.overLimit, `a group session keeps at most ${MAX_SETTINGS} settings`);
    }
    const ran = await this.fanOutOnce(statement, options);
    if (!meaning.local || this.status === 'T') {
      this.sets = new Map([...this.sets].filter(([other]) => other !== key)).set(key, {
        text: statement.text,
        local: meaning.local,
      });
    }
    return ran;
  }

  async describe(statement: Statement, paramTypes: number[]): Promise<Description> {
    if (this.admitted(statement).kind !== 'query') return { paramTypes, fields: undefined };
    const [first] = await this.targets();
    return describeOn(
      first!,
      { sql: statement.text, paramTypes, settings: this.settings, prelude: this.prelude },
      this.claim!,
    );
  }

  private get prelude(): string[] {
    return [...this.sets.values()].map(({ text }) => text);
  }

  private admitted(statement: Statement): Meaning {
    const meaning = meaningOf(statement);
    if (this.status !== 'E' || meaning.kind === 'end' || meaning.kind === 'rewind') return meaning;
    throw new SqlError(
      '25P02',
      'current transaction is aborted, commands ignored until end of transaction block',
    );
  }

  private answer(meaning: Exclude<Meaning, { kind: 'query' | 'setting' }>, options: RunOptions): string {
    const tag = this.status === 'E' ? 'ROLLBACK' : meaning.tag;
    switch (meaning.kind) {
      case 'begin':
        if (this.status === 'I') this.setsAtBegin = this.sets;
        this.status = 'T';
        break;
      case 'end':
        if (this.status !== 'I')
          this.sets =
            tag === 'ROLLBACK' ? this.setsAtBegin : new Map([...this.sets].filter(([, { local }]) => !local));
        this.status = 'I';
        break;
      case 'rewind':
        if (this.status === 'E') this.status = 'T';
        break;
      case 'deallocate':
        options.deallocate(meaning.name);
        break;
      case 'discardAll':
        options.deallocate(undefined);
        this.sets = new Map();
        break;
      case 'resetAll':
        this.sets = new Map();
        break;
      case 'nothing':
    }
    return tag;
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
      sql: [...this.prelude, text],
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
