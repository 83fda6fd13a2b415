// What identifies one attempt at a target on its server, and the question that finds out what became of it.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Backend } from '../../connection/backend.js';
import { command } from '../../connection/command.js';
import { messageOf, SqlError, SqlState } from '../../errors.js';
import { newAcquireContext } from '../../pool/acquire-context.js';
import type { Server } from '../../pool/server.js';
import { quoteLiteral } from '../../sql/quote.js';
import type { Target } from '../targets/target.js';

/** The journal stores this as it is. Times are a timestamptz's bytes in hex, which no setting changes. */
export interface AttemptIdentity {
  pid: number;
  /** When the server's postmaster started. */
  serverStart?: string;
  /** The transaction that holds all of the SQL. */
  xid?: string;
  /** With `xid`: when the server's statistics were last reset, as they are by a crash that the postmaster outlives. */
  statsReset?: string;
  /** With `xid`: the system identifier, which a server keeps through crashes and shares with its standbys. */
  system?: string;
  /** Without `xid`: a time at which `pid` was this attempt's backend. It must serve no one else until the attempt is recorded. */
  backendAt?: string;
}

export type Fate = { kind: 'committed' } | { kind: 'aborted' } | { kind: 'unknown'; cause: string };

const hexOf = (time: string): string => `pg_catalog.encode(pg_catalog.timestamptz_send(${time}), 'hex')`;
const SERVER_START = hexOf('pg_catalog.pg_postmaster_start_time()');
const STATS_RESET = hexOf('pg_catalog.pg_stat_get_bgwriter_stat_reset_time()');
const XID = 'CASE WHEN NOT pg_catalog.pg_is_in_recovery() THEN pg_catalog.pg_current_xact_id() END';
const SYSTEM = `SELECT ${SERVER_START}, system_identifier FROM pg_catalog.pg_control_system()`;

const UNTRACKED: Fate = { kind: 'unknown', cause: 'it ran outside a transaction of its own' };

const POLL_MS = 20;
const RECONNECT_MS = 200;
const ANSWER_TIMEOUT_MS = 5000;

/** A crash ends every backend, so the server that one backend has seen stays the same. */
const serverOfBackend = new WeakMap<Backend, AttemptIdentity>();
const systemOfServer = new WeakMap<Server, { serverStart?: string; system?: string }>();

/** Asks for the system identifier, without waiting. Call it outside a transaction, since a role may be refused. */
export function learnSystem(backend: Backend, { pool: { server } }: Target): void {
  if (systemOfServer.has(server)) return;
  command(backend, SYSTEM).then(
    ([row]) => systemOfServer.set(server, { serverStart: row![0]!, system: row![1]! }),
    () => backend.closedBy ?? systemOfServer.set(server, {}),
  );
}

/** Gives the open transaction its id. A standby gives none, and commits nothing. */
export async function identifyTransaction(backend: Backend, target: Target): Promise<AttemptIdentity> {
  const known = serverOfBackend.get(backend);
  // An admin can reset the statistics at any time. Before Postgres 15, reading them means a wait for their collector.
  const readsStats = !known || parseInt(backend.parameters.get('server_version') ?? '') >= 15;
  const columns = [
    XID,
    ...(readsStats ? [STATS_RESET] : []),
    ...(known ? [] : ['pg_catalog.pg_backend_pid()', SERVER_START]),
  ];
  const [xid, statsReset, pid, serverStart] = (await command(backend, `SELECT ${columns.join(', ')}`))[0]!;
  if (known) return { ...known, xid: xid ?? undefined, statsReset: statsReset ?? known.statsReset };

  const learned = systemOfServer.get(target.pool.server);
  const system = learned?.serverStart === serverStart ? learned?.system : undefined;
  if (learned?.system && !system) systemOfServer.delete(target.pool.server);
  const server = { pid: Number(pid), serverStart: serverStart!, statsReset: statsReset ?? undefined, system };
  if (isDirect(backend, server.pid) && (system ?? !learned?.system)) serverOfBackend.set(backend, server);
  return { ...server, xid: xid ?? undefined };
}

export async function identifyBackend(backend: Backend): Promise<AttemptIdentity> {
  const sql = `SELECT pg_catalog.pg_backend_pid(), ${SERVER_START}, ${hexOf('pg_catalog.clock_timestamp()')}`;
  const [pid, serverStart, now] = (await command(backend, sql))[0]!;
  return {
    pid: Number(pid),
    serverStart: serverStart!,
    backendAt: isDirect(backend, Number(pid)) ? now! : undefined,
  };
}

/** A pooler gives its clients pids of its own, and passes its backends from one to another. */
function isDirect(backend: Backend, serverPid: number): boolean {
  return backend.pid === serverPid;
}

/**
 * Ends the attempt's backend if it is still at work, and says what became of its transaction. It keeps trying a server
 * that cannot answer for `patienceMs`, or until `isWanted` says otherwise. Never rejects.
 */
export async function endAttempt(
  target: Target,
  attempt: AttemptIdentity,
  patienceMs: number,
  isWanted: () => boolean,
): Promise<Fate> {
  let giveUpAt: number | undefined;
  for (;;) {
    let cause: string;
    let waitMs = POLL_MS;
    // The last try begins after the deadline, since a freeze of this process may have spoiled one that began before it.
    const isLast = giveUpAt !== undefined && performance.now() >= giveUpAt;
    try {
      const answer = await askOnSpare(target, attempt);
      if (typeof answer !== 'string') return answer;
      cause = answer;
    } catch (error) {
      cause = `its server could not be asked: ${messageOf(error)}`;
      waitMs = RECONNECT_MS;
    }
    giveUpAt ??= performance.now() + patienceMs;
    if (isLast || !isWanted()) return attempt.xid === undefined ? UNTRACKED : { kind: 'unknown', cause };
    await sleep(waitMs);
  }
}

/** The server's budget may be full of work that waits for the attempt's own locks. */
async function askOnSpare(target: Target, attempt: AttemptIdentity): Promise<Fate | string> {
  if (target.unavailable) throw target.unavailable;
  const lease = await target.pool.acquire(newAcquireContext(attempt), {
    queue: 'spare',
    accepts: () => true,
  });
  try {
    return await lease.pooled.within(ANSWER_TIMEOUT_MS, ask(lease.pooled.backend, attempt));
  } finally {
    lease.release();
  }
}

/** A text says why there is no answer yet. */
async function ask(backend: Backend, attempt: AttemptIdentity): Promise<Fate | string> {
  const { xid, serverStart = '', statsReset = '', pid, backendAt } = attempt;
  // Only the login's own role may end its backends.
  const select = async (list: string): Promise<(string | null)[] | undefined> =>
    (
      await command(
        backend,
        `SET LOCAL ROLE NONE; SET LOCAL search_path = pg_catalog, pg_temp; SELECT ${list}`,
      )
    )[0];
  const isSameStart = `${SERVER_START} = ${quoteLiteral(serverStart)}`;
  const endHolder = (condition: string): ReturnType<typeof select> =>
    select(`pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND ${condition}`);

  if (xid === undefined) {
    const isOlder = `${hexOf('backend_start')} COLLATE "C" <= ${quoteLiteral(backendAt ?? '')}`;
    const holder = await endHolder(`${isSameStart} AND pid = ${Number(pid)} AND ${isOlder}`);
    return holder ? 'its backend did not end' : UNTRACKED;
  }

  const id = `${quoteLiteral(xid)}::xid8`;
  const isSameRun = `${isSameStart} AND ${STATS_RESET} = ${quoteLiteral(statsReset)}`;
  const server = `${isSameRun}, pg_is_in_recovery()`;
  const [sameRun, isStandby, status] = (await select(`${server}, pg_xact_status(${id})`).catch(
    (error: unknown) => {
      if (!(error instanceof SqlError) || error.code !== SqlState.invalidParameter) throw error;
      return select(`${server}, 'future'`);
    },
  ))!;
  if (sameRun === 't') {
    if (status === 'committed' || status === 'aborted') return { kind: status };
    if (status !== 'in progress')
      return { kind: 'unknown', cause: 'its server no longer knows the transaction' };
    await endHolder(`${isSameRun} AND backend_xid = ${id}::xid`);
    return 'its transaction did not end';
  }

  // Only the statistics were reset, if the same process still has the same transaction.
  if (
    status === 'in progress' &&
    (await endHolder(`${isSameStart} AND pid = ${Number(pid)} AND backend_xid = ${id}::xid`))
  )
    return 'its transaction did not end';
  // After a crash or a failover the id may have been given out again, so only its absence from the commits counts.
  if (isStandby === 't') return 'the server that answers is a standby';
  const system = await command(backend, SYSTEM).catch(() => []);
  const isSameCluster = attempt.system !== undefined && attempt.system === system[0]?.[1];
  if (isSameCluster && (status === 'aborted' || status === 'future')) return { kind: 'aborted' };
  return {
    kind: 'unknown',
    cause: 'its server has restarted or been replaced, and may have reused the transaction id',
  };
}
