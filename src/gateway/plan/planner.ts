import type { BackendFilter } from '../../pool/pool.js';
import type { AcquireContext } from '../../pool/acquire-context.js';
import { needsType, type BindValue } from '../../values/params.js';
import type { PgType } from '../../values/types.js';
import { expandSql, isStatementList } from '../compact-request.js';
import type { HeldParams, HeldSql } from '../request.js';
import { filterOfNeeds, filterOfTexts, textsOf } from './backend-needs.js';
import {
  bytesOfPlan,
  encodePlan,
  failStatement,
  type EncodedPlan,
  type UnboundStatement,
} from './encoded-plan.js';
import type { PackedRequest } from './long-fields.js';
import { unpackPlan } from './packed-plan.js';
import { andThen, forThread, Memo, PlanStore, STATEMENT_WEIGHT, type Pending } from './plan-store.js';
import type { HeldSource } from './plan-tasks.js';
import { makePlan, type BackendState } from './plan.js';
import { withSettingsUnder } from './settings.js';

const NOTHING_DROPPED: ReadonlyMap<string, string> = new Map();

/**
 * Plans one text of SQL. All targets that run it share the planner, so it is scanned and encoded once for each state.
 * Small SQL is planned at once, and large SQL on a request thread.
 */
export class Planner {
  private plans: Memo<number, EncodedPlan> | undefined;
  private filter: Pending<BackendFilter> | undefined;
  private variants: Map<string, Planner> | undefined;
  private measuredWeight: number | undefined;

  constructor(
    private readonly sql: HeldSql,
    private readonly params: HeldParams,
    private readonly request: PackedRequest,
    readonly store: PlanStore = new PlanStore(request),
    private readonly dropped: ReadonlyMap<string, string> = NOTHING_DROPPED,
  ) {}

  /** Whether planning takes a thread. */
  get isLarge(): boolean {
    return Math.max(this.sqlWeight, this.paramsWeight) > this.store.inlineWeight;
  }

  /** Throws a SqlError, or rejects with one, for SQL that must not be sent. */
  plan(state: BackendState): Pending<EncodedPlan> {
    return (this.plans ??= new Memo()).get(this.keyOf(state), () =>
      andThen(this.checkedOutline(), (params) => this.make(params, state)),
    );
  }

  hasPlan(state: BackendState): boolean {
    return this.plans?.isSettled(this.keyOf(state)) ?? false;
  }

  /** Makes the plan ahead of its use, when there is room for it. A refusal is left for `plan` to throw. */
  prepare(state: BackendState, context: AcquireContext): Promise<void> {
    const plan = async (): Promise<EncodedPlan> => this.plan(state);
    return this.store.prepare(context, () => plan().catch(() => undefined));
  }

  bind({ params = this.params }: UnboundStatement, types: readonly PgType[]): Pending<Uint8Array> {
    return this.store.bind(params, types);
  }

  /** Says which used backends the SQL may run on. */
  backendFilter(): Pending<BackendFilter> {
    const { sql, request, store } = this;
    return (this.filter ??= andThen<BindValue[], BackendFilter>(store.outline(this.params), (params) =>
      this.sqlWeight > store.inlineWeight
        ? store.run('scanNeeds', this.sourceForThread(params), this.sqlWeight).then(filterOfNeeds)
        : filterOfTexts(textsOf(request.settings, expandSql(sql), params)),
    ));
  }

  /** The planner for the same SQL where a proxy has `dropped` settings of the DSN. If it `setsThem`, each transaction does. */
  withDropped(dropped: ReadonlyMap<string, string>, setsThem: boolean): Planner {
    if (dropped.size === 0) return this;
    const { sql, params, request, store } = this;
    const settings = Object.fromEntries(dropped);
    const key = JSON.stringify([settings, setsThem]);
    const planner =
      (this.variants ??= new Map<string, Planner>()).get(key) ??
      new Planner(sql, params, setsThem ? withSettingsUnder(request, settings) : request, store, dropped);
    this.variants.set(key, planner);
    return planner;
  }

  private get sqlWeight(): number {
    const { settingsWeight, inlineWeight } = this.store;
    return (this.measuredWeight ??= settingsWeight + weightOf(this.sql, inlineWeight));
  }

  private get paramsWeight(): number {
    return this.params instanceof Uint8Array ? this.params.length : 0;
  }

  private keyOf(state: BackendState): number {
    const { localSettings, inTransaction, inReadOnlyTransaction, roundsFloats, schemaScope } = state;
    const standardStrings = this.store.standardStrings ?? state.standardStrings;
    return (
      +standardStrings +
      2 * +localSettings +
      4 * +inTransaction +
      8 * +inReadOnlyTransaction +
      16 * +roundsFloats +
      256 * Number(state.tracks ?? false) +
      512 * Number(state.lacksLockTimeout ?? false) +
      128 * Number(state.checksSchema ?? false) +
      (schemaScope === undefined ? 0 : schemaScope === 'local' ? 32 : 64)
    );
  }

  /** Shared parameters that need no types are bound here, so that one that cannot be sent fails the plan. */
  private checkedOutline(): Pending<BindValue[]> {
    const { params, store } = this;
    if (!(params instanceof Uint8Array)) return params;
    const fail = (error: unknown): never =>
      failStatement(error, this.request.transaction === false ? 0 : undefined);
    return andThen(store.outline(params), (outline) => {
      if (outline.some(needsType)) return outline;
      try {
        const bind = store.bind(params, []);
        return bind instanceof Promise ? bind.then(() => outline, fail) : outline;
      } catch (error) {
        return fail(error);
      }
    });
  }

  private make(params: BindValue[], state: BackendState): Pending<EncodedPlan> {
    const { request, dropped, store, sqlWeight } = this;
    if (sqlWeight > store.inlineWeight)
      return store.keepLarge(
        () => store.run('plan', { source: this.sourceForThread(params), state }, sqlWeight).then(unpackPlan),
        bytesOfPlan,
      );
    const source = {
      sql: expandSql(this.sql),
      params,
      sharesParams: this.paramsWeight > 0,
      request,
      dropped,
    };
    return store.keep(encodePlan(makePlan(source, state)));
  }

  private sourceForThread(params: BindValue[]): HeldSource {
    const { transaction, readOnly, dryRun, once, settings, packedSettings, bound, commitsOpenTransaction } =
      this.request;
    const request = {
      transaction,
      readOnly,
      dryRun,
      once,
      settings,
      packedSettings,
      bound,
      commitsOpenTransaction,
    };
    return {
      sql: forThread(this.sql),
      params: this.paramsWeight > 0 ? params : forThread(params),
      sharesParams: this.paramsWeight > 0,
      request,
      dropped: this.dropped,
    };
  }
}

/** The cost of planning, in characters. Statements are counted only where they can decide whether it is over `limit`. */
function weightOf(sql: HeldSql, limit: number): number {
  if (Array.isArray(sql)) {
    const lengthOf = (item: (typeof sql)[number]): number =>
      (typeof item === 'string' ? item : item.sql).length;
    return sql.reduce((sum, item) => sum + STATEMENT_WEIGHT + lengthOf(item), 0);
  }
  let weight = sql.length;
  if (weight * (STATEMENT_WEIGHT + 1) <= limit) return weight;
  const separator = isStatementList(sql) ? ',' : ';';
  const find = (from: number): number =>
    typeof sql === 'string' ? sql.indexOf(separator, from) : sql.indexOf(separator.charCodeAt(0), from);
  for (let at = 0; weight <= limit && (at = find(at) + 1) > 0;) weight += STATEMENT_WEIGHT;
  return weight;
}
