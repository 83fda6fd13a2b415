// Lets the primary list and cancel the work that runs in its children.
import type { ActivityList } from '../api/activity.js';
import { Refusal } from '../errors.js';
import type { ActivityFilter, ChildrenWork } from '../gateway/activity/activity.js';
import type { Caller } from '../gateway/caller.js';
import { askEach, type Children } from './children.js';
import type { CallerData } from './protocol.js';

export function workOf(children: Children): ChildrenWork {
  /** Resolves as soon as one child has canceled, so that a child that is stuck holds up no other's cancel. */
  const cancel = async (
    method: 'cancelWork' | 'cancelQuery',
    caller: Caller,
    id: string,
  ): Promise<boolean> => {
    const attempts = children.serving.map(async (child) => {
      const answers = await askEach([child], method, dataOf(caller), id);
      if (answers.length === 0) throw new Refusal('unknown_query', 'the process has ended');
    });
    try {
      await Promise.any(attempts);
      return true;
    } catch (error) {
      const failure = ((error as AggregateError).errors as Error[]).find(
        (each) => !(each instanceof Refusal),
      );
      if (failure) throw failure;
      return false;
    }
  };
  return {
    list: async (caller: Caller, filter: ActivityFilter): Promise<ActivityList['activity']> =>
      (await children.ask('listActivity', dataOf(caller), filter)).flatMap(({ activity }) => activity),
    cancel: (caller, id) => cancel('cancelWork', caller, id),
    cancelQuery: (caller, id) => cancel('cancelQuery', caller, id),
  };
}

function dataOf({ name, access, targets, isWireUser, oversees }: Caller): CallerData {
  return { name, access, targets, isWireUser, all: oversees !== undefined };
}
