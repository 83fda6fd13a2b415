// What running targets wait for, and who blocks them.
import type { ReactNode } from 'react';
import { groupByWait } from '../../analysis/waits.js';
import { client, type ActivityList, type RunningTarget } from '../api/client.js';
import { usePoll, type Poll } from '../api/use-poll.js';
import { formatDuration } from '../ui/format.js';
import { Icon } from '../ui/icon.js';
import { NameList, ShortList } from '../ui/summaries.js';

const POLL_MS = 1000;
/** Each question costs a query on every server that runs a target. */
const BLOCKERS_POLL_MS = 2500;

/** The activity, with blockers. These are asked for apart, so that a server that is slow to answer holds nothing up. */
export function useActivity(
  filter: { all: boolean; id?: string },
  isWanted: boolean = true,
): Poll<ActivityList> {
  const key = JSON.stringify([filter, isWanted]);
  const poll = usePoll(
    async (signal) => {
      const list: ActivityList = isWanted ? await client.activity.list(filter, { signal }) : { activity: [] };
      return { ...list, readAt: Date.now() };
    },
    isWanted ? POLL_MS : Infinity,
    key,
  );
  const isBusy = poll.data?.activity.some(({ running }) => running.length > 0) ?? false;
  const waits = usePoll(
    async (signal) =>
      isBusy ? (await client.activity.list({ ...filter, blockers: true }, { signal })).activity : [],
    isBusy ? BLOCKERS_POLL_MS : Infinity,
    `${key} ${isBusy}`,
  );
  if (!poll.data) return poll;

  const keyOf = (id: string, { target, pid }: RunningTarget): string => `${id} ${pid} ${target}`;
  const known = new Map(
    waits.data?.flatMap(({ id, running }) => running.map((each) => [keyOf(id, each), each])),
  );
  // Each time is brought up to now, so that it agrees with those that are counted from a start.
  const ageMs = Date.now() - poll.data.readAt;
  const activity = poll.data.activity.map((work) => ({
    ...work,
    running: work.running.map((each) => ({
      ...(waits.error ? { blockersError: waits.error.message } : known.get(keyOf(work.id, each))),
      ...each,
      runMs: each.runMs + ageMs,
    })),
  }));
  return { ...poll, data: { ...poll.data, activity } };
}

export const isBlocked = ({ blockedBy }: RunningTarget): boolean => Boolean(blockedBy?.length);

export function Waits({ running }: { running: RunningTarget[] }): ReactNode {
  const items = groupByWait(running).map(({ cause, blockers, targets }) => (
    <li
      key={[cause, ...blockers].join()}
      className={blockers.length > 0 ? 'work-wait tone-warn blocked' : 'work-wait'}
    >
      <Icon name={blockers.length > 0 ? 'lock' : 'clock'} />
      <div>
        <strong>{cause}</strong>
        <NameList names={targets.map(({ target, pid }) => `${target} (pid ${pid})`)} most={4} />
        {blockers.map((text) => (
          <pre key={text}>{text}</pre>
        ))}
      </div>
      <span className="muted numeric">{formatDuration(targets[0]!.runMs)}</span>
    </li>
  ));
  return <ShortList items={items} most={4} />;
}
