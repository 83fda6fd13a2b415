// Decides how a request's SQL is sent: in which messages, and inside which transaction of pgfan's own.
import { SqlError, SqlState, toSqlError } from '../../errors.js';
import { parseBoolean } from '../../sql/string-mode.js';
import { needsType, type BindValue } from '../../values/params.js';
import { tableEffectsOf, type TableEffects } from '../once/table-effects.js';
import { alwaysRollsBack, type QueryRequest, type Sql } from '../request.js';
import { isBoundary, listSteps, ownStep, scriptSteps, type Round, type Step } from './round.js';
import { settingOf, settingSteps, withSettingsUnder } from './settings.js';
import { FLOAT_DIGITS, needsSeparateParsing, withEncodingKept, withExactFloats } from './text-settings.js';

export interface Plan {
  rounds: Round[];
  /** The SQL runs inside a transaction that it does not end, so CALL and DO cannot commit. */
  enclosed: boolean;
  /** SQL that leaves pgfan's own transaction or savepoint after a failure. */
  undo?: string;
  /** Whether the text shows a write. */
  writes: boolean;
  /** Whether the SQL may change client_min_messages in a way that no command tag shows. */
  maySetMessageLevel: boolean;
  /** What the SQL may do to pgfan_applied. Only a request with `once` has this. */
  tableEffects?: TableEffects;
}

/** The facts of a backend that a plan depends on. */
export interface BackendState {
  standardStrings: boolean;
  /** `settings` go inside the transaction, since nothing set outside one would last or be safe to set. */
  localSettings: boolean;
  inTransaction: boolean;
  /** The server's default is to round floats, and no startup option overrides that. */
  roundsFloats: boolean;
  /** The open transaction is read-only, and outlasts the request. */
  inReadOnlyTransaction: boolean;
}

type PlanShape = Omit<Plan, 'writes' | 'maySetMessageLevel'>;

const SAVEPOINT = 'pgfan_request';
const BACK_TO_SAVEPOINT = [`ROLLBACK TO ${SAVEPOINT}`, `RELEASE ${SAVEPOINT}`];

/** Plans one text of SQL. All targets that run it share the planner, so it is scanned and encoded once for each state. */
export class Planner {
  private readonly plans: (Plan | SqlError | undefined)[] = [];
  private variants: Map<string, Planner> | undefined;

  constructor(
    private readonly sql: Sql,
    private readonly params: BindValue[],
    private readonly request: QueryRequest,
  ) {}

  /** Throws a SqlError for SQL that must not be sent. */
  plan(state: BackendState): Plan {
    const { standardStrings, localSettings, inTransaction, inReadOnlyTransaction, roundsFloats } = state;
    const key =
      +standardStrings +
      2 * +localSettings +
      4 * +inTransaction +
      8 * +inReadOnlyTransaction +
      16 * +roundsFloats;
    const plan = (this.plans[key] ??= this.planOrRefusal(state));
    if (plan instanceof SqlError) throw plan;
    return plan;
  }

  /** The planner for the same SQL behind a transaction pooler, where each transaction must set the DSN's `dropped` settings. */
  behindPooler(dropped: ReadonlyMap<string, string>): Planner {
    if (dropped.size === 0) return this;
    const { sql, params, request } = this;
    const settings = Object.fromEntries(dropped);
    const key = JSON.stringify(settings);
    const planner =
      (this.variants ??= new Map<string, Planner>()).get(key) ??
      new Planner(sql, params, withSettingsUnder(request, settings));
    this.variants.set(key, planner);
    return planner;
  }

  private planOrRefusal(state: BackendState): Plan | SqlError {
    const { sql, params, request } = this;
    const requested = parseBoolean(settingOf(request, 'standard_conforming_strings') ?? '');
    const dialect = { standardStrings: requested ?? state.standardStrings };
    try {
      const { script, steps } =
        typeof sql === 'string' && params.length === 0
          ? scriptSteps(sql, dialect)
          : {
              script: undefined,
              steps: listSteps(typeof sql === 'string' ? [{ sql, params }] : sql, dialect),
            };
      if (typeof sql !== 'string' || request.transaction === false)
        steps.forEach((step, index) => (step.index = index));
      if (request.bound) steps.at(-1)!.bound = request.bound;
      const scope = state.inTransaction ? 'openTransaction' : 'newTransaction';
      const settings = state.localSettings ? settingSteps(request, scope) : [];
      refuseUnsendable({ script, steps, request, hasLocalSettings: settings.length > 0 });
      const shape = this.shape(steps, settings, script, state);
      const choosesDigits = (): boolean =>
        settingOf(request, FLOAT_DIGITS) !== undefined ||
        steps.some(({ text }) => text.toLowerCase().includes(FLOAT_DIGITS));
      const rounds =
        state.roundsFloats && !choosesDigits() ? shape.rounds.map(withExactFloats) : shape.rounds;
      return {
        ...shape,
        rounds: rounds.map(withEncodingKept),
        tableEffects: request.once === undefined ? undefined : tableEffectsOf(steps),
        writes: steps.some((step) => step.writes),
        maySetMessageLevel: steps.some(({ text }) => /client_min_messages|set_config/i.test(text)),
      };
    } catch (error) {
      return toSqlError(error);
    }
  }

  private shape(steps: Step[], settings: Step[], script: string | undefined, state: BackendState): PlanShape {
    const { request } = this;
    if (alwaysRollsBack(request)) return this.rolledBackShape(steps, settings, state);
    const hasControl = steps.some(isBoundary);
    const enclosed = state.inTransaction && !hasControl;
    if (request.transaction === false) return { rounds: steps.map((step) => ({ steps: [step] })), enclosed };
    if (typeof this.sql === 'string' && settings.length === 0 && request.once === undefined) {
      if (!needsSeparateParsing(steps, state.inTransaction)) return { rounds: [{ steps, script }], enclosed };
      // Up to its Sync, a pipeline has the implicit transactions of a simple query.
      if (hasControl) return { rounds: [{ steps }], enclosed };
    }
    if (state.inTransaction) return { rounds: pipelined(steps), enclosed };
    if (steps[0]?.control === 'begin') return { rounds: this.opened([steps[0]], steps.slice(1)), enclosed };

    const rounds = this.opened(
      [ownStep('BEGIN'), ...settings],
      hasControl ? steps : [...steps, ownStep('COMMIT')],
    );
    return { rounds, enclosed: !hasControl, undo: 'ROLLBACK' };
  }

  /**
   * For readOnly and dryRun. Everything goes through the extended protocol,
   * which takes one statement at a time: text that the
   * scanner misread as one cannot smuggle in a COMMIT. And after a failed BEGIN the server skips the rest.
   */
  private rolledBackShape(
    steps: Step[],
    settings: Step[],
    { inTransaction, inReadOnlyTransaction }: BackendState,
  ): PlanShape {
    const { readOnly } = this.request;
    const own = (texts: string[]): Step[] => texts.map((text) => ownStep(text));
    const begin = inTransaction
      ? [`SAVEPOINT ${SAVEPOINT}`, ...(readOnly ? ['SET LOCAL transaction_read_only = on'] : [])]
      : [readOnly ? 'BEGIN READ ONLY' : 'BEGIN'];
    const undo = inTransaction ? BACK_TO_SAVEPOINT : ['ROLLBACK'];
    // A read-only session keeps its cursors from one request to the next, and is rolled back at its end.
    const closing = own(inReadOnlyTransaction ? [`RELEASE ${SAVEPOINT}`] : undo);
    const opening = [...own(begin), ...settings];
    // A dry run rolls back in a round of its own, so that the types it created can be looked up first.
    const rounds = readOnly
      ? this.opened(opening, [...steps, ...closing])
      : [...this.opened(opening, [...steps, ownStep('SET CONSTRAINTS ALL IMMEDIATE')]), { steps: closing }];
    return { rounds, enclosed: true, undo: undo.join('; ') };
  }

  private opened(opening: Step[], rest: Step[]): Round[] {
    if (this.request.once === undefined) return pipelined([...opening, ...rest]);
    // SET TRANSACTION must come before any query, the one that records the key included.
    const modes = rest.findIndex((step) => step.control !== 'mode');
    const first = { steps: [...opening, ...rest.slice(0, modes)], opensOnce: true };
    if (alwaysRollsBack(this.request)) return [first, ...pipelined(rest.slice(modes))];
    return [first, ...pipelined(rest.slice(modes, -1)), { steps: rest.slice(-1), closesOnce: true }];
  }
}

/** Groups steps into as few rounds as possible. A new one starts where parameter types must be asked for, after earlier statements ran. */
function pipelined(steps: Step[]): Round[] {
  const rounds: Round[] = [];
  for (const step of steps) {
    const current = rounds.at(-1);
    if (current && !step.params.some(needsType)) current.steps.push(step);
    else rounds.push({ steps: [step] });
  }
  return rounds;
}

interface UnsentSql {
  /** The whole text, where it is sent as it is, comments included. */
  script: string | undefined;
  steps: Step[];
  request: QueryRequest;
  hasLocalSettings: boolean;
}

/** Throws a SqlError for SQL that must fail its target before any of it is sent. */
function refuseUnsendable(sql: UnsentSql): void {
  const { script = '', steps, request } = sql;
  const whole = faultIn(script) ?? (alwaysRollsBack(request) ? undefined : faultInTransactions(sql));
  if (whole) throw whole;
  for (const step of steps) {
    const fault = faultIn(step.text) ?? faultInStep(step, request);
    if (fault) throw fault.with({ statement: step.index });
  }
}

export function copyFromClientRefusal(): SqlError {
  return new SqlError(
    SqlState.notSupported,
    'COPY FROM STDIN is not supported: a request carries no data for it',
  );
}

/** A NUL would end the text early on the wire, and half a surrogate pair would be replaced in silence. */
function faultIn(sql: string): SqlError | undefined {
  if (sql.includes('\0')) return new SqlError(SqlState.nulCharacter, 'the SQL has a NUL character');
  if (!/\p{Surrogate}/u.test(sql)) return undefined;
  return new SqlError(SqlState.nulCharacter, 'the SQL has a lone surrogate, which is not valid Unicode');
}

function faultInStep(step: Step, request: QueryRequest): SqlError | undefined {
  if (step.copiesFromClient) return copyFromClientRefusal();
  if (!step.control || !alwaysRollsBack(request)) return undefined;
  const mode = request.readOnly ? 'readOnly' : 'dryRun';
  return new SqlError(
    SqlState.transactionControlRefused,
    `transaction control is not allowed under ${mode}`,
    {
      detail: `The statement ends: ${step.text.slice(-80).trim()}`,
    },
  );
}

function faultInTransactions({ steps, request, hasLocalSettings }: UnsentSql): SqlError | undefined {
  const boundaries = steps.filter(isBoundary).length;
  if (hasLocalSettings && (request.transaction === false || boundaries > 0)) {
    return new SqlError(
      SqlState.notSupported,
      'behind a transaction pooler, settings last for one transaction, so they cannot go with transaction: false, BEGIN or COMMIT',
      {
        hint: "That holds for the DSN's options too, where the pooler drops them. Connect past the pooler, or use ALTER ROLE ... SET.",
      },
    );
  }
  if (request.once === undefined || request.transaction === false || boundaries === 0) return undefined;
  if (boundaries === 2 && steps[0]!.control === 'begin' && steps.at(-1)!.control === 'commit')
    return undefined;
  return new SqlError(SqlState.transactionControlRefused, 'with once, the SQL must be one transaction', {
    hint: 'Keep BEGIN and COMMIT only around the whole of it, or set transaction: false.',
  });
}
