import { client } from '../api/client.js';
import { usePoll, type Poll } from '../api/use-poll.js';
import { TargetList } from './selection.js';

export function useTargetList(everyMs: number): Poll<TargetList> {
  return usePoll(async (signal) => new TargetList(await client.connections.list({ signal })), everyMs);
}
