// The tasks of a request thread: the work on large requests that would hold up the main thread.
import { getHeapStatistics } from 'node:v8';
import { move, transferableSymbol, valueSymbol } from 'piscina';
import { Refusal, SqlError } from '../src/errors.js';
import type { PackedPlan } from '../src/gateway/plan/packed-plan.js';
import { PLAN_TASKS } from '../src/gateway/plan/plan-tasks.js';
import type { TaskReply } from '../src/gateway/request-thread.js';
import { readLargeBody, readStoredQuery } from '../src/http/large-body.js';
import { packStatements } from '../src/listener/group/split-query.js';

/** `buffersOf` names the memory of the result that the main thread takes over instead of copying. */
function task<Input, Value>(
  work: (input: Input) => Value,
  buffersOf: (value: Value) => ArrayBufferLike[] = () => [],
): (input: Input) => unknown {
  return (input) => {
    try {
      const value = work(input);
      const reply: TaskReply = { value, heapBytes: getHeapStatistics().total_physical_size };
      return move({ [transferableSymbol]: buffersOf(value), [valueSymbol]: reply });
    } catch (error) {
      return failure(error);
    }
  };
}

function failure(error: unknown): TaskReply {
  if (error instanceof Refusal) return { refusal: { code: error.code, message: error.message } };
  if (!(error instanceof SqlError)) throw error;
  return { sqlError: { code: error.code, message: error.message, fields: error.fields } };
}

const buffersOfPlan = ({ bytes, ends, steps }: PackedPlan): ArrayBuffer[] => [
  bytes.buffer,
  ends.buffer,
  steps.buffer,
];

export const readBody = task(readLargeBody, ({ buffer }) => (buffer ? [buffer] : []));
export const readQuery = task(readStoredQuery, ({ buffer }) => (buffer ? [buffer] : []));
export const plan = task(PLAN_TASKS.plan, buffersOfPlan);
export const planSettings = task(PLAN_TASKS.planSettings, buffersOfPlan);
export const scanNeeds = task(PLAN_TASKS.scanNeeds);
export const scanMigration = task(PLAN_TASKS.scanMigration, ({ lineStarts }) => [lineStarts.buffer]);
export const outline = task(PLAN_TASKS.outline);
export const bind = task(PLAN_TASKS.bind, ({ buffer }) => [buffer]);
export const splitQuery = task(packStatements);

/** Piscina loads a default task when its thread starts. */
export default readBody;
