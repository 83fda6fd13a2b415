// Asks servers what some of their backends are waiting for, and who holds the locks that they need.
import PQueue from 'p-queue';
import type { Blocker, RunningTarget } from '../../api/activity.js';
import { command, type TextRow } from '../../connection/command.js';
import { messageOf } from '../../errors.js';
import type { Server } from '../../pool/server.js';
import { startUp } from '../../pool/startup.js';
import type { Target } from '../targets/target.js';

const TIMEOUT_MS = 3000;
const MAX_MESSAGE_BYTES = 16 * 1024 * 1024;

/** The most blockers that are named for one backend. */
const MAX_BLOCKERS = 20;

/** The most lookups that may wait for one server. Further ones fail at once. */
const MAX_WAITING = 64;

export type BackendWait = Required<Pick<RunningTarget, 'waitEvent' | 'blockedBy'>> &
  Pick<RunningTarget, 'blockersError'>;

interface AskedBackend {
  target: Target;
  pid: number;
}

/** pg_blocking_pids is costly, so it is called only for a backend that waits for a lock. */
const waitsSql = (pids: number[]): string => `SET LOCAL ROLE NONE; SET LOCAL search_path = pg_catalog;
SELECT a.pid, a.wait_event_type || ':' || a.wait_event,
  CASE WHEN a.wait_event_type = 'Lock' THEN (
    SELECT json_agg(json_build_object('pid', p.pid, 'user', b.usename, 'applicationName', b.application_name,
      'state', b.state, 'query', left(b.query, 400)) ORDER BY p.pid)
    FROM (SELECT DISTINCT unnest(pg_blocking_pids(a.pid)) AS pid LIMIT ${MAX_BLOCKERS}) p LEFT JOIN pg_stat_activity b USING (pid)
  ) END
FROM pg_stat_activity a WHERE a.pid IN (${pids.join(', ')})`;

/** Logs in outside the pools and the budgets, since those may be what is stuck, but once at a time for each server. */
export class BlockerLookup {
  private readonly queues = new WeakMap<Server, PQueue>();

  /** Never rejects: the backends of a server that cannot be asked get a `blockersError`. */
  async find<Asked extends AskedBackend>(backends: Asked[]): Promise<Map<Asked, BackendWait>> {
    // A role sees the waits of its own backends only.
    const byLogin = new Map<string, Asked[]>();
    for (const backend of backends) {
      const { conninfo, behindPooler } = backend.target;
      const key = JSON.stringify([conninfo.hosts, conninfo.user, conninfo.targetSession, behindPooler]);
      if (!byLogin.get(key)?.push(backend)) byLogin.set(key, [backend]);
    }
    const waits = new Map<Asked, BackendWait>();
    const lookUp = async (group: Asked[]): Promise<void> => {
      const pids = group.map(({ pid }) => pid);
      const found = await this.ask(group[0]!.target, pids).catch(messageOf);
      for (const backend of group) {
        const wait = typeof found === 'string' ? undefined : found.get(backend.pid);
        const blockersError = typeof found === 'string' ? found : 'the server no longer lists this backend';
        waits.set(backend, wait ?? { waitEvent: null, blockedBy: [], blockersError });
      }
    };
    await Promise.all([...byLogin.values()].map(lookUp));
    return waits;
  }

  private async ask(target: Target, pids: number[]): Promise<Map<number, BackendWait>> {
    if (target.behindPooler) throw new Error("a transaction pooler hides the server's pids");
    const { server } = target.pool;
    const queue = this.queues.get(server) ?? new PQueue({ concurrency: 1 });
    this.queues.set(server, queue);
    if (queue.size >= MAX_WAITING) throw new Error('too many callers are asking this server');

    const signal = AbortSignal.timeout(TIMEOUT_MS);
    const rows = await queue.add(() => queryOnce(target, waitsSql(pids), signal), { signal });
    return new Map(
      rows.map(([pid, waitEvent = null, blockers]) => [
        Number(pid),
        { waitEvent, blockedBy: JSON.parse(blockers ?? '[]') as Blocker[] },
      ]),
    );
  }
}

async function queryOnce({ conninfo }: Target, sql: string, signal: AbortSignal): Promise<TextRow[]> {
  const limits = { timeoutMs: TIMEOUT_MS, maxMessageBytes: MAX_MESSAGE_BYTES, signal };
  const { backend } = await startUp({ conninfo, behindPooler: false, messageLevel: 'error', ...limits });
  signal.addEventListener('abort', () => void backend.close());
  try {
    return await command(backend, sql);
  } finally {
    await backend.close();
  }
}
