// Decides how a request's SQL is sent: in which messages, and inside which transaction of pgfan's own.
import { SqlError, toSqlError } from '../../errors.js';
import type { Login } from '../../pool/dial.js';
import { parseBoolean } from '../../sql/string-mode.js';
import { needsType, type Param } from '../../values/params.js';
import { alwaysRollsBack, type QueryRequest, type Sql } from '../request.js';
import { tableEffectsOf, type TableEffects } from './applied-table-effects.js';
import { refuseUnsendable } from './refusals.js';
import { settingsOfLogin, settingSteps, withSettingsUnder } from './settings.js';
import { isBoundary, listSteps, ownStep, scriptSteps, settingOf, type Step } from './steps.js';
import { needsSeparateParsing, withEncodingKept } from './text-settings.js';

/** What is written at once and answered by one ReadyForQuery. After a round fails, no more are sent. */
export interface Round {
  steps: Step[];
  /** The text of all steps, to be sent as one simple query. Otherwise each takes the extended protocol. */
  script?: string;
  /** It opens the transaction in which the `once` key is recorded, before the next round. */
  opensOnce?: boolean;
  /** It commits that transaction. */
  closesOnce?: boolean;
  /** The bytes, kept when they are the same for every target. */
  encoded?: Buffer;
}

export interface Plan {
  rounds: Round[];
  /** It runs inside a transaction that the SQL does not end, so CALL and DO cannot commit. */
  enclosed: boolean;
  /** Leaves pgfan's own transaction or savepoint after a failure. */
  undo?: string;
  /** Whether the text shows a write. */
  writes: boolean;
  /** Whether it may change client_min_messages in a way that no command tag shows. */
  maySetMessageLevel: boolean;
  /** Only with `once`. */
  tableEffects?: TableEffects;
}

/** What a plan depends on beside the request. */
export interface Situation {
  standardStrings: boolean;
  /** `settings` go inside the transaction, since nothing set outside one would last or be safe to set. */
  localSettings: boolean;
  inTransaction: boolean;
  /** That transaction is read-only and lasts as long as its session. */
  guarded: boolean;
}

type Shape = Omit<Plan, 'writes' | 'maySetMessageLevel'>;

const MAY_RETURN_ROWS = /\b(?:select|values|returning|copy)\b|(?:^|;)\s*table\b/i;

const SAVEPOINT = 'pgfan_request';
const BACK_TO_SAVEPOINT = [`ROLLBACK TO ${SAVEPOINT}`, `RELEASE ${SAVEPOINT}`];

/** The SQL for some of a request's targets. It is scanned and encoded once, however many they are. */
export class Work {
  private readonly plans: (Plan | SqlError | undefined)[] = [];
  private variants: Map<string, Work> | undefined;

  constructor(
    private readonly sql: Sql,
    private readonly params: Param[],
    private readonly request: QueryRequest,
  ) {}

  /** Throws a SqlError for SQL that must not be sent. */
  plan(situation: Situation): Plan {
    const { standardStrings, localSettings, inTransaction, guarded } = situation;
    const key = +standardStrings + 2 * +localSettings + 4 * +inTransaction + 8 * +guarded;
    const plan = (this.plans[key] ??= this.planOrRefusal(situation));
    if (plan instanceof SqlError) throw plan;
    return plan;
  }

  /** The same SQL behind a transaction pooler, where each transaction must set what `login` could not. */
  behindPooler(login: Login): Work {
    if (login.droppedSettings.size === 0 && !login.roundsFloats) return this;
    const { sql, params, request } = this;
    const texts = [sql].flat().map((item) => (typeof item === 'string' ? item : item.sql));
    const settings = settingsOfLogin(
      login,
      texts.some((text) => MAY_RETURN_ROWS.test(text)),
    );
    const key = JSON.stringify(settings);
    const work =
      (this.variants ??= new Map<string, Work>()).get(key) ??
      new Work(sql, params, withSettingsUnder(request, settings));
    this.variants.set(key, work);
    return work;
  }

  private planOrRefusal(situation: Situation): Plan | SqlError {
    const { sql, params, request } = this;
    const requested = parseBoolean(settingOf(request, 'standard_conforming_strings') ?? '');
    const dialect = { standardStrings: requested ?? situation.standardStrings };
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
      const scope = situation.inTransaction ? 'openTransaction' : 'newTransaction';
      const settings = situation.localSettings ? settingSteps(request, scope) : [];
      refuseUnsendable({ script, steps, request, hasLocalSettings: settings.length > 0 });
      const shape = this.shape(steps, settings, script, situation);
      return {
        ...shape,
        rounds: shape.rounds.map(withEncodingKept),
        tableEffects: request.once === undefined ? undefined : tableEffectsOf(steps),
        writes: steps.some((step) => step.writes),
        maySetMessageLevel: steps.some(({ text }) => /client_min_messages|set_config/i.test(text)),
      };
    } catch (error) {
      return toSqlError(error);
    }
  }

  private shape(steps: Step[], settings: Step[], script: string | undefined, situation: Situation): Shape {
    const { request } = this;
    if (alwaysRollsBack(request)) return this.rehearsal(steps, settings, situation);
    const hasControl = steps.some(isBoundary);
    const enclosed = situation.inTransaction && !hasControl;
    if (request.transaction === false) return { rounds: steps.map((step) => ({ steps: [step] })), enclosed };
    if (typeof this.sql === 'string' && settings.length === 0 && request.once === undefined) {
      if (!needsSeparateParsing(steps, situation.inTransaction))
        return { rounds: [{ steps, script }], enclosed };
      // Up to its Sync, a pipeline has the implicit transactions of a simple query.
      if (hasControl) return { rounds: [{ steps }], enclosed };
    }
    if (situation.inTransaction) return { rounds: pipelined(steps), enclosed };
    if (steps[0]?.control === 'begin') return { rounds: this.opened([steps[0]], steps.slice(1)), enclosed };

    const rounds = this.opened(
      [ownStep('BEGIN'), ...settings],
      hasControl ? steps : [...steps, ownStep('COMMIT')],
    );
    return { rounds, enclosed: !hasControl, undo: 'ROLLBACK' };
  }

  /**
   * Everything goes through the extended protocol, which takes one statement at a time: text that the
   * scanner misread as one cannot smuggle in a COMMIT. And after a failed BEGIN the server skips the rest.
   */
  private rehearsal(steps: Step[], settings: Step[], { inTransaction, guarded }: Situation): Shape {
    const { readOnly } = this.request;
    const own = (texts: string[]): Step[] => texts.map((text) => ownStep(text));
    const begin = inTransaction
      ? [`SAVEPOINT ${SAVEPOINT}`, ...(readOnly ? ['SET LOCAL transaction_read_only = on'] : [])]
      : [readOnly ? 'BEGIN READ ONLY' : 'BEGIN'];
    const undo = inTransaction ? BACK_TO_SAVEPOINT : ['ROLLBACK'];
    // A guarded session keeps its cursors from one request to the next, and is rolled back at its end.
    const closing = own(guarded ? [`RELEASE ${SAVEPOINT}`] : undo);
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

/** As few rounds as can be: a new one starts where parameter types must be asked for, after earlier statements ran. */
function pipelined(steps: Step[]): Round[] {
  const rounds: Round[] = [];
  for (const step of steps) {
    const current = rounds.at(-1);
    if (current && !step.params.some(needsType)) current.steps.push(step);
    else rounds.push({ steps: [step] });
  }
  return rounds;
}
