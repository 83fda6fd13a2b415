import type { Connection, NoticeSettings } from '../../client/types.js';
import { SetupError } from '../../errors.js';
import { serviceClient } from '../open-client.js';
import { Exit, isClientError } from '../exit-status.js';
import { TextTable } from '../terminal/table.js';
import { safeJson, safeLine } from '../terminal/safe-text.js';
import { Terminal } from '../terminal/terminal.js';
import { count, paragraph } from '../terminal/text.js';

interface ConnectionFlags {
  url?: string;
  format?: 'table' | 'json';
}

const HEADINGS = [
  ...['name', 'groups', 'log', 'client', 'verbosity'].map((name) => ({ name })),
  ...['open', 'max', 'waiting'].map((name) => ({ name, numeric: true })),
];

export async function list(flags: ConnectionFlags): Promise<number> {
  const answer = await serviceClient(flags).connections.list();
  const terminal = new Terminal();
  if (flags.format === 'json') await terminal.print([safeJson(JSON.stringify(answer))]);
  else await printTable(answer.connections, terminal);
  for (const { name, discover } of answer.discovery)
    if (discover?.error)
      warn(`${name}: its targets could not be listed: ${discover.error.message}`, terminal);
  return Exit.ok;
}

export async function set(
  names: string[],
  { url, ...levels }: { url?: string } & Partial<NoticeSettings>,
): Promise<number> {
  if (Object.keys(levels).length === 0) throw new SetupError('give --log, --client or --verbosity');
  const { connections } = serviceClient({ url });
  // All names are looked up first, so that a mistyped one changes nothing.
  for (const name of names) await connections.get(name);
  const changed: Connection[] = [];
  for (const name of names) changed.push(await connections.setNotices(name, levels));
  await printTable(changed, new Terminal());
  return Exit.ok;
}

export async function refresh(name: string, flags: ConnectionFlags): Promise<number> {
  try {
    const connection = await serviceClient(flags).connections.refresh(name);
    return await printOutcome(
      connection,
      `is refreshed, and has ${count(connection.discover?.targets ?? 0, 'target')}`,
      flags,
    );
  } catch (error) {
    // A discovery that ran and failed is no bad call.
    if (!isClientError(error) || error.code !== 'target_unavailable') throw error;
    warn(`pgfan: ${error.detail}`, new Terminal());
    return Exit.failed;
  }
}

export async function pause(name: string, flags: ConnectionFlags & { timeout?: number }): Promise<number> {
  const { connections } = serviceClient(flags);
  const terminal = new Terminal();
  process.once('SIGINT', () => {
    warn(`Stopped waiting. The pause stays until pgfan connections resume ${name}.`, terminal);
    process.exit(Exit.SIGINT);
  });
  try {
    const connection = await connections.pause(name, { timeoutMs: flags.timeout });
    return await printOutcome(connection, 'is paused, and has no work and no backends', flags, terminal);
  } catch (error) {
    if (!isClientError(error) || error.status !== 409) throw error;
    // The service's message names the work that still runs, and says that the pause stays.
    warn(`pgfan: ${error.detail}`, terminal);
    warn('pgfan activity --all shows that work, and pgfan connections resume ends a pause.', terminal);
    return Exit.failed;
  }
}

export async function resume(name: string, flags: ConnectionFlags): Promise<number> {
  return printOutcome(await serviceClient(flags).connections.resume(name), 'is resumed', flags);
}

export async function reconnect(name: string, flags: ConnectionFlags): Promise<number> {
  const connection = await serviceClient(flags).connections.reconnect(name);
  return printOutcome(
    connection,
    'has closed its idle backends, and closes the others after their work',
    flags,
  );
}

async function printOutcome(
  connection: Connection,
  outcome: string,
  { format }: ConnectionFlags,
  terminal: Terminal = new Terminal(),
): Promise<number> {
  await terminal.print([
    format === 'json' ? safeJson(JSON.stringify(connection)) : safeLine(`${connection.name} ${outcome}.`),
  ]);
  return Exit.ok;
}

function warn(text: string, terminal: Terminal): void {
  terminal.printErr(paragraph(text, terminal.errStyle.width).map(terminal.errStyle.yellow));
}

function printTable(connections: Connection[], terminal: Terminal): Promise<void> {
  const rows = connections.map(({ name, groups, notices, pool, paused }) => [
    paused ? `${name} (paused)` : name,
    groups.join(', '),
    notices.log,
    notices.client,
    notices.verbosity,
    ...[pool.open, pool.max, pool.waiting].map(String),
  ]);
  return terminal.print(new TextTable(HEADINGS, terminal.outStyle).lines(rows));
}
