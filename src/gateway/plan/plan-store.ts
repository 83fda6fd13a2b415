import { SqlError, SqlState, toSqlError } from '../../errors.js';
import { interruptible, newAcquireContext, type AcquireContext } from '../../pool/acquire-context.js';
import { parseBoolean } from '../../sql/string-mode.js';
import { jsonText, type BindValue } from '../../values/params.js';
import type { PgType } from '../../values/types.js';
import { expandParams, sizeOf } from '../compact-request.js';
import { RequestMemory, type PlanHolder } from '../request-memory.js';
import { runOnThread } from '../request-thread.js';
import type { HeldParams, HeldSql } from '../request.js';
import { bytesOfPlan, encodeBind, encodePlan, type EncodedPlan } from './encoded-plan.js';
import type { PackedRequest } from './long-fields.js';
import { SHARED_PARAMS_BYTES, unpackPlan } from './packed-plan.js';
import { PLAN_TASKS, settingsPlan } from './plan-tasks.js';
import type { SettingScope } from './settings.js';

/** A value that small requests get at once, and large ones from a thread. */
export type Pending<Value> = Value | Promise<Value>;

type Tasks = typeof PLAN_TASKS;

/** The most input that the main thread works on in one go, which takes it a few milliseconds. */
const INLINE_BYTES = 32 * 1024;

/** Many targets start in one turn, so with SQL of their own each gets a share of that. */
const LEAST_INLINE_BYTES = 4096;
const TARGETS_AT_FULL_SIZE = 8;

/** A statement costs about as much to plan as this many characters. */
export const STATEMENT_WEIGHT = 32;

/** A session's request or plan up to this size always has room, so that the session can end its transaction. */
export const SESSION_ALLOWANCE_BYTES = 4096;

const STANDARD_STRINGS = /^standard_conforming_strings$/i;

export function andThen<Value, Next>(
  value: Pending<Value>,
  next: (value: Value) => Pending<Next>,
): Pending<Next> {
  return value instanceof Promise ? value.then(next) : next(value);
}

/** Makes each key's value once. A failure is kept too, and thrown to all who ask. */
export class Memo<Key, Value> {
  private readonly entries = new Map<Key, Pending<Value> | SqlError>();

  isSettled(key: Key): boolean {
    return this.entries.has(key) && !(this.entries.get(key) instanceof Promise);
  }

  get(key: Key, make: () => Pending<Value>): Pending<Value> {
    const entry = this.entries.get(key) ?? this.add(key, make);
    if (entry instanceof SqlError) throw entry;
    return entry;
  }

  private add(key: Key, make: () => Pending<Value>): Pending<Value> | SqlError {
    let entry: Pending<Value> | SqlError;
    try {
      entry = make();
    } catch (error) {
      entry = toSqlError(error);
    }
    this.entries.set(key, entry);
    if (entry instanceof Promise) {
      entry.then(
        (value) => this.entries.set(key, value),
        (error) => this.entries.set(key, toSqlError(error)),
      );
    }
    return entry;
  }
}

/** Holds what the planners of one request share, runs their large tasks, and counts their memory until the fan-out ends. */
export class PlanStore implements PlanHolder {
  /** The cost of planning the request's `settings`, in characters. */
  readonly settingsWeight: number = 0;
  /** The standard_conforming_strings that the `settings` give, if they do. */
  readonly standardStrings: boolean | undefined;
  /** The number of targets with SQL or parameters of their own. */
  overrides = 0;
  /** Set for a request that may be held up by others in some way beside the lack of room. */
  mayAdvance: (() => boolean) | undefined;

  private bytes = 0;
  private closed = false;
  private context: AcquireContext | undefined;
  /** The targets that wait for a plan without a backend, and the plans that wait for room. */
  private preparing = 0;
  private waiting = 0;
  private settings: Memo<SettingScope, EncodedPlan> | undefined;
  private outlines: Memo<Uint8Array, BindValue[]> | undefined;
  private binds: Map<HeldParams, Memo<string, Uint8Array>> | undefined;

  /** The threads serve each `owner` in turn. */
  constructor(
    private readonly request: PackedRequest,
    private readonly memory: RequestMemory = new RequestMemory(),
    private readonly owner: object = request,
  ) {
    const { packedSettings } = request;
    if (packedSettings)
      this.settingsWeight = STATEMENT_WEIGHT * packedSettings.count + packedSettings.json.length;
    for (const name in request.settings) {
      const value = String(request.settings[name]);
      this.settingsWeight += STATEMENT_WEIGHT + name.length + value.length;
      if (STANDARD_STRINGS.test(name)) this.standardStrings = parseBoolean(value);
    }
  }

  get isAdvancing(): boolean {
    return this.waiting === 0 && (this.mayAdvance?.() ?? true);
  }

  /** The weight above which a task goes to a thread. */
  get inlineWeight(): number {
    return Math.max(LEAST_INLINE_BYTES, INLINE_BYTES / Math.max(1, this.overrides / TARGETS_AT_FULL_SIZE));
  }

  run<Name extends keyof Tasks>(
    name: Name,
    input: Parameters<Tasks[Name]>[0],
    bytes: number,
  ): Promise<ReturnType<Tasks[Name]>> {
    return runOnThread({ name, input, bytes }, this.threadContext);
  }

  /** Counts a plan until the fan-out ends. Throws a SqlError if it has no room. */
  keep<Kept extends { bytes: number }>(plan: Kept): Kept {
    this.charge(plan.bytes);
    return plan;
  }

  /**
   * Counts what a thread makes until the fan-out ends. If that has no room, it is dropped and made again when it has.
   * A target that holds a backend must not wait, since those who hold the room may need that backend.
   */
  async keepLarge<Value>(make: () => Promise<Value>, bytesOf: (value: Value) => number): Promise<Value> {
    let bytes = 0;
    const take = (): void => {
      this.charge(bytes);
      if (!this.closed) this.memory.holders.add(this);
    };
    const kept = await make().then((value) => {
      bytes = bytesOf(value);
      if (this.preparing > 0 && !this.memory.hasRoomForPlan(bytes)) return undefined;
      take();
      return value;
    });
    if (kept !== undefined) return kept;
    this.waiting++;
    await this.memory.whenRoom(bytes, this.threadContext, take).finally(() => this.waiting--);
    return make();
  }

  /** Runs `makePlan` for a target that holds no backend, and so may wait for room. */
  async prepare(context: AcquireContext, makePlan: () => Promise<unknown>): Promise<void> {
    this.preparing++;
    await interruptible(
      context,
      makePlan().finally(() => this.preparing--),
    );
  }

  /** The plan that applies the request's `settings`. */
  settingsPlan(scope: SettingScope): Pending<EncodedPlan> {
    const { settings, packedSettings, readOnly } = this.request;
    const request = { settings, packedSettings, readOnly };
    return (this.settings ??= new Memo()).get(scope, () =>
      this.settingsWeight > INLINE_BYTES
        ? this.keepLarge(
            () => this.run('planSettings', { request, scope }, this.settingsWeight).then(unpackPlan),
            bytesOfPlan,
          )
        : this.keep(encodePlan(settingsPlan(request, scope))),
    );
  }

  /** What planning reads of the parameters. */
  outline(params: HeldParams): Pending<BindValue[]> {
    if (!(params instanceof Uint8Array)) return params;
    return (this.outlines ??= new Memo()).get(params, () => {
      const isLarge = params.length > this.inlineWeight;
      const outline = isLarge
        ? this.run('outline', forThread(params), params.length)
        : PLAN_TASKS.outline(params);
      return andThen(outline, (values) => {
        this.charge(sizeOf(values));
        return values;
      });
    });
  }

  /** The Bind message for the parameters. It is encoded once for all targets whose types are written alike. */
  bind(params: HeldParams, types: readonly PgType[]): Pending<Uint8Array> {
    const isCompact = params instanceof Uint8Array;
    if (isCompact && params.length < SHARED_PARAMS_BYTES) return encodeBind(expandParams(params), types);
    const byTypes =
      (this.binds ??= new Map<HeldParams, Memo<string, Uint8Array>>()).get(params) ?? new Memo();
    this.binds.set(params, byTypes);
    return byTypes.get(types.map(shapeOf).join(), () => {
      if (isCompact && params.length > this.inlineWeight) {
        const encode = (): Promise<Uint8Array> =>
          this.run('bind', { params: forThread(params), types }, params.length);
        return this.keepLarge(encode, ({ length }) => length);
      }
      const message = encodeBind(expandParams(params), types);
      this.charge(message.length);
      return message;
    });
  }

  /** Gives the memory back, and stops the request's tasks. */
  close(): void {
    this.closed = true;
    this.context?.interrupt.trigger(new SqlError(SqlState.queryCanceled, 'the request has ended'));
    this.memory.planBytes -= this.bytes;
    if (this.context) this.memory.holders.delete(this);
    this.bytes = 0;
  }

  private get threadContext(): AcquireContext {
    return (this.context ??= newAcquireContext(this.owner));
  }

  private charge(bytes: number): void {
    if (this.closed) return;
    const isAllowed = this.request.session !== undefined && bytes <= SESSION_ALLOWANCE_BYTES;
    if (!isAllowed && !this.memory.hasRoomForPlan(bytes)) throw this.memory.noRoom(bytes);
    this.bytes += bytes;
    this.memory.planBytes += bytes;
  }
}

/**
 * Parsed lists go to a thread as JSON, since an ExactNumber would lose its class on the way. A thread is sent all the
 * memory behind a view, so a small part of it is copied first.
 */
export function forThread<Value extends HeldSql | HeldParams>(value: Value): Value | Uint8Array {
  if (Array.isArray(value)) return new TextEncoder().encode(jsonText(value));
  const isSmallPart = value instanceof Uint8Array && 2 * value.length < value.buffer.byteLength;
  return isSmallPart ? new Uint8Array(value) : value;
}

/** All that a parameter's text takes from its type. OIDs are left out, since they differ between databases. */
function shapeOf(type: PgType): string {
  return type.kind === 'array' ? `[${type.delimiter}${shapeOf(type.element)}]` : type.kind;
}
