// What `pgfan check` says of the servers' prepared transactions. None of it is a failure.
import { groupBy } from '../../analysis/group-by.js';
import type { Backend } from '../../connection/backend.js';
import { command } from '../../connection/command.js';
import type { TerminalStyle } from '../terminal/style.js';
import { count, longDuration, nameList, paragraph } from '../terminal/text.js';

const MAX_NAMES = 10;

const PREPARED = `SELECT extract(epoch FROM pg_catalog.pg_postmaster_start_time()),
  pg_catalog.current_setting('max_prepared_transactions'),
  pg_catalog.count(*), extract(epoch FROM pg_catalog.clock_timestamp() - pg_catalog.min(prepared)) * 1000
FROM pg_catalog.pg_prepared_xacts`;

/** The prepared transactions of a whole server, whoever made them. */
export interface PreparedStats {
  /** The server's start time, which tells it from the others by whatever address it is reached. */
  server: string;
  limit: number;
  count: number;
  oldestMs: number;
}

/** Resolves to undefined if the role may not read them. Rejects only if the backend is lost. */
export async function readPrepared(backend: Backend): Promise<PreparedStats | undefined> {
  try {
    const [server, limit, amount, oldestMs] = (await command(backend, PREPARED))[0]!;
    return {
      server: server!,
      limit: Number(limit),
      count: Number(amount),
      oldestMs: Math.round(Number(oldestMs)),
    };
  } catch (error) {
    if (backend.closedBy) throw error;
    return undefined;
  }
}

export function preparedJson({ limit, count, oldestMs }: PreparedStats): object {
  return {
    maxPreparedTransactions: limit,
    preparedTransactions: count > 0 ? { count, oldestMs } : undefined,
  };
}

export function preparedLines(
  checked: { name: string; prepared?: PreparedStats }[],
  style: TerminalStyle,
): string[] {
  const targets = checked.flatMap(({ name, prepared }) => (prepared ? [{ name, ...prepared }] : []));
  const namesOf = (group: typeof targets): string =>
    nameList(
      group.map(({ name }) => name),
      MAX_NAMES,
    );
  const limits = [...groupBy(targets, ({ limit }) => String(limit)).values()].map((group) => {
    const { limit } = group[0]!;
    const consequence = limit === 0 ? ', so atomic requests cannot run there' : '';
    return `max_prepared_transactions is ${limit} for ${namesOf(group)}${consequence}.`;
  });
  const warnings = [...groupBy(targets, ({ server }) => server).values()].flatMap((group) => {
    const { count: amount, oldestMs } = group.reduce((a, b) => (b.count > a.count ? b : a));
    if (amount === 0) return [];
    return `The server of ${namesOf(group)} has ${count(amount, 'prepared transaction')}, the oldest for ${longDuration(oldestMs)}. Such a transaction holds locks and stops VACUUM; see pgfan transactions and pg_prepared_xacts.`;
  });
  const wrapped = (texts: string[]): string[] => texts.flatMap((text) => paragraph(text, style.width));
  return targets.length === 0 ? [] : ['', ...wrapped(limits), ...wrapped(warnings).map(style.yellow)];
}
