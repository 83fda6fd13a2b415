// Decides how a request's SQL is sent: in which messages, and inside which transaction of pgfan's own.
import { SqlError, SqlState, toSqlError } from '../../errors.js';
import { splitStatements, type Statement } from '../../sql/statements.js';
import { needsType, type Param } from '../../values/params.js';
import type { QueryRequest, Sql } from '../request.js';

export interface Step extends Statement {
  params: Param[];
  /** pgfan's own statement, whose result the caller never sees. */
  own: boolean;
  /** Its place among the caller's statements, where those are sent one by one. */
  index?: number;
}

/** What is written at once and answered by one ReadyForQuery. After a round fails, no more are sent. */
export interface Round {
  steps: Step[];
  /** The text of all steps, to be sent as one simple query. Otherwise each takes the extended protocol. */
  script?: string;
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
}

/** What a plan depends on beside the request. */
export interface Situation {
  standardStrings: boolean;
  behindPooler: boolean;
  inTransaction: boolean;
}

const SAVEPOINT = 'pgfan_rehearsal';

/** Whether nothing that the request does is kept. */
export function alwaysRollsBack(request: QueryRequest): boolean {
  return request.readOnly === true || request.dryRun === true;
}

/** The SQL for some of a request's targets. It is scanned and encoded once, however many they are. */
export class Work {
  private readonly plans: (Plan | SqlError | undefined)[] = [];

  constructor(
    private readonly sql: Sql,
    private readonly params: Param[],
    private readonly request: QueryRequest,
  ) {}

  /** Throws a SqlError for SQL that must not be sent. */
  plan(situation: Situation): Plan {
    const key = +situation.standardStrings + 2 * +situation.behindPooler + 4 * +situation.inTransaction;
    const plan = (this.plans[key] ??= this.planOrRefusal(situation));
    if (plan instanceof SqlError) throw plan;
    return plan;
  }

  private planOrRefusal(situation: Situation): Plan | SqlError {
    try {
      return this.newPlan(situation);
    } catch (error) {
      return toSqlError(error);
    }
  }

  private newPlan(situation: Situation): Plan {
    const { sql, params, request } = this;
    const isScript = typeof sql === 'string' && params.length === 0;
    const numbered = typeof sql !== 'string' || request.transaction === false;
    const steps = isScript
      ? scriptSteps(sql, situation)
      : listSteps(typeof sql === 'string' ? [{ sql, params }] : sql, situation);
    if (numbered) steps.forEach((step, index) => (step.index = index));

    const localSettings = situation.behindPooler ? settingSteps(request, true) : [];
    const refusal = refuse(isScript ? sql : '', steps, request, localSettings.length > 0);
    if (refusal) throw refusal;

    const writes = steps.some((step) => step.writes);
    if (alwaysRollsBack(request)) return { ...rehearsal(steps, localSettings, request, situation), writes };
    const endsTransaction = steps.some(isBoundary);
    const enclosed = situation.inTransaction && !endsTransaction;
    if (request.transaction === false)
      return { rounds: steps.map((step) => ({ steps: [step] })), enclosed, writes };
    if (typeof sql === 'string' && localSettings.length === 0) {
      return { rounds: [{ steps, script: isScript ? sql : undefined }], enclosed, writes };
    }
    if (situation.inTransaction || steps[0]?.control === 'begin')
      return { rounds: pipelined(steps), enclosed, writes };

    const commit = endsTransaction ? [] : [ownStep('COMMIT')];
    const rounds = pipelined([ownStep('BEGIN'), ...localSettings, ...steps, ...commit]);
    return { rounds, enclosed: !endsTransaction, undo: 'ROLLBACK', writes };
  }
}

/** One statement for each of the request's `settings`. `local` ones end with the transaction. */
export function settingSteps(request: QueryRequest, local: boolean): Step[] {
  return Object.entries(request.settings ?? {}).map(([name, value]) =>
    ownStep(`SELECT pg_catalog.set_config($1, $2, ${local})`, [name, String(value)]),
  );
}

export function ownStep(text: string, params: Param[] = []): Step {
  return { ...plainStatement(text), params, own: true };
}

function plainStatement(text: string): Statement {
  return {
    text,
    offset: 0,
    control: undefined,
    commitsInside: false,
    copiesFromClient: false,
    writes: false,
  };
}

function scriptSteps(sql: string, situation: Situation): Step[] {
  return splitStatements(sql, situation).map((statement) => ({ ...statement, params: [], own: false }));
}

/** Each item goes to the server whole. One that holds several statements is the server's to refuse. */
function listSteps(items: Exclude<Sql, string>, situation: Situation): Step[] {
  return items.map((item) => {
    const { sql, params = [] } = typeof item === 'string' ? { sql: item } : item;
    const statement = splitStatements(sql, situation)[0] ?? plainStatement(sql);
    return { ...statement, text: sql, offset: 0, params, own: false };
  });
}

function isBoundary({ control }: Step): boolean {
  return control === 'begin' || control === 'commit' || control === 'rollback';
}

/**
 * Everything goes through the extended protocol, which takes one statement at a time: text that the
 * scanner misread as one cannot smuggle in a COMMIT. And after a failed BEGIN the server skips the rest.
 */
function rehearsal(
  steps: Step[],
  settings: Step[],
  request: QueryRequest,
  situation: Situation,
): Omit<Plan, 'writes'> {
  const [opening, closing] = situation.inTransaction
    ? [
        [`SAVEPOINT ${SAVEPOINT}`, ...(request.readOnly ? ['SET LOCAL transaction_read_only = on'] : [])],
        [`ROLLBACK TO ${SAVEPOINT}`, `RELEASE ${SAVEPOINT}`],
      ]
    : [[request.readOnly ? 'BEGIN READ ONLY' : 'BEGIN'], ['ROLLBACK']];
  const body = [...opening.map((text) => ownStep(text)), ...settings, ...steps];
  const ending = closing.map((text) => ownStep(text));
  // A dry run rolls back in a round of its own, so that the types it created can be looked up first.
  const rounds = request.readOnly
    ? pipelined([...body, ...ending])
    : [...pipelined([...body, ownStep('SET CONSTRAINTS ALL IMMEDIATE')]), { steps: ending }];
  return { rounds, enclosed: true, undo: closing.join('; ') };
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

function refuse(
  script: string,
  steps: Step[],
  request: QueryRequest,
  hasLocalSettings: boolean,
): SqlError | undefined {
  const textFault = faultIn(script);
  if (textFault) return textFault;
  if (
    hasLocalSettings &&
    !alwaysRollsBack(request) &&
    (request.transaction === false || steps.some(isBoundary))
  ) {
    return new SqlError(
      SqlState.notSupported,
      'behind a transaction pooler, settings last for one transaction, so they cannot go with transaction: false, BEGIN or COMMIT',
    );
  }
  for (const step of steps) {
    const refusal = faultIn(step.text) ?? refuseStep(step, request);
    if (refusal) return refusal.with({ statement: step.index });
  }
  return undefined;
}

function refuseStep(step: Step, request: QueryRequest): SqlError | undefined {
  if (step.copiesFromClient) return copyFromClientRefusal();
  if (!step.control || !alwaysRollsBack(request)) return undefined;
  const mode = request.readOnly ? 'readOnly' : 'dryRun';
  return new SqlError(
    SqlState.transactionControlRefused,
    `transaction control is not allowed under ${mode}`,
    {
      detail: `The statement is: ${step.text.trim().slice(0, 80)}`,
    },
  );
}

/** A NUL would end the text early on the wire, and half a surrogate pair would be replaced in silence. */
function faultIn(sql: string): SqlError | undefined {
  if (sql.includes('\0')) return new SqlError(SqlState.nulCharacter, 'the SQL has a NUL character');
  if (!/\p{Surrogate}/u.test(sql)) return undefined;
  return new SqlError(SqlState.nulCharacter, 'the SQL has a lone surrogate, which is not valid Unicode');
}

export function copyFromClientRefusal(): SqlError {
  return new SqlError(
    SqlState.notSupported,
    'COPY FROM STDIN is not supported: a request carries no data for it',
  );
}
