import type { Connection, NoticeSettings } from '../../client/types.js';
import { SetupError } from '../../errors.js';
import { serviceClient } from '../open-client.js';
import { Exit } from '../exit-status.js';
import { TextTable } from '../terminal/table.js';
import { safeJson } from '../terminal/safe-text.js';
import { Terminal } from '../terminal/terminal.js';
import { paragraph } from '../terminal/text.js';

const HEADINGS = [
  ...['name', 'groups', 'log', 'client', 'verbosity'].map((name) => ({ name })),
  ...['open', 'max', 'waiting'].map((name) => ({ name, numeric: true })),
];

export async function list(flags: { url?: string; format?: 'table' | 'json' }): Promise<number> {
  const answer = await serviceClient(flags).connections.list();
  const terminal = new Terminal();
  if (flags.format === 'json') await terminal.print([safeJson(JSON.stringify(answer))]);
  else await printTable(answer.connections, terminal);
  for (const { name, discover } of answer.discovery) {
    if (!discover?.error) continue;
    const warning = `${name}: its databases could not be listed: ${discover.error.message}`;
    terminal.printErr(paragraph(warning, terminal.errStyle.width).map(terminal.errStyle.yellow));
  }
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

function printTable(connections: Connection[], terminal: Terminal): Promise<void> {
  const rows = connections.map(({ name, groups, notices, pool }) => [
    name,
    groups.join(', '),
    notices.log,
    notices.client,
    notices.verbosity,
    ...[pool.open, pool.max, pool.waiting].map(String),
  ]);
  return terminal.print(new TextTable(HEADINGS, terminal.outStyle).lines(rows));
}
