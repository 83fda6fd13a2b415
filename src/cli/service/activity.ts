// `pgfan activity`: shows the work under way in a service, and cancels it.
import { flatten, groupByWait } from '../../analysis/waits.js';
import type { ActivityEntry } from '../../client/types.js';
import { Exit } from '../exit-status.js';
import { serviceClient } from '../open-client.js';
import { safeJson, safeLine } from '../terminal/safe-text.js';
import type { TerminalStyle } from '../terminal/style.js';
import { Terminal } from '../terminal/terminal.js';
import { age, duration, nameList, paragraph } from '../terminal/text.js';

interface ActivityFlags {
  url?: string;
  all?: boolean;
  format?: 'table' | 'json';
}

const MAX_NAMES = 3;

export async function list(flags: ActivityFlags & { blockers?: boolean }): Promise<number> {
  const { all, blockers } = flags;
  const answer = await serviceClient(flags).activity.list({ all, blockers });
  const terminal = new Terminal();
  if (flags.format === 'json') await terminal.print([safeJson(JSON.stringify(answer))]);
  else if (answer.activity.length > 0)
    await terminal.print(
      answer.activity.flatMap((work) => ['', ...workLines(work, terminal.outStyle)]).slice(1),
    );
  else
    terminal.printErr([
      all ? 'Nothing is running.' : "Nothing of yours is running. An admin's --all shows everyone's work.",
    ]);
  return Exit.ok;
}

export async function cancel(id: string, flags: ActivityFlags): Promise<number> {
  await serviceClient(flags).activity.cancel(id, { all: flags.all });
  const terminal = new Terminal();
  await terminal.print([
    flags.format === 'json'
      ? safeJson(JSON.stringify({ id, cancelSent: true }))
      : safeLine(`The cancel of ${id} is sent, and no more of its targets start.`),
  ]);
  return Exit.ok;
}

/** On a screen, targets that wait for the same thing share a line. A file or a pipe gets each with its pid. */
function workLines(work: ActivityEntry, style: TerminalStyle): string[] {
  const { id, kind, caller, label, sql, startedAt, counts, running } = work;
  const say = (text: string, indent: string): string[] => paragraph(safeLine(text), style.width, indent);
  const totals = Object.entries(counts).flatMap(([status, amount]) => (amount ? `${amount} ${status}` : []));
  const groups = groupByWait(running).flatMap((group) =>
    style.isScreen ? group : group.targets.map((target) => ({ ...group, targets: [target] })),
  );
  return [
    ...say([id, `${kind} of ${caller}`, age(startedAt), totals.join(', ')].join('  '), '').map(style.bold),
    ...(label ? say(`Label: ${label}`, '  ') : []),
    ...(sql ? say(`SQL: ${flatten(sql)}`, '  ') : []),
    ...groups.flatMap(({ targets, cause, blockers }) => {
      const { pid, runMs } = targets[0]!;
      const names = nameList(
        targets.map(({ target }) => target),
        MAX_NAMES,
      );
      const figures =
        targets.length > 1 ? `up to ${duration(runMs)}` : `${pid ? `pid ${pid}, ` : ''}${duration(runMs)}`;
      const lines = say(`${names} (${figures}): ${cause}`, '  ');
      return blockers.length === 0
        ? lines
        : [...lines.map(style.yellow), ...blockers.flatMap((text) => say(text, '    '))];
    }),
  ];
}
