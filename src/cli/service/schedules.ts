// `pgfan schedules`: lists a service's schedules, and runs one now.
import type { Schedule } from '../../client/types.js';
import { Exit } from '../exit-status.js';
import { serviceClient } from '../open-client.js';
import { safeJson, safeLine } from '../terminal/safe-text.js';
import { TextTable } from '../terminal/table.js';
import { Terminal } from '../terminal/terminal.js';
import { paragraph } from '../terminal/text.js';

interface ScheduleFlags {
  url?: string;
  all?: boolean;
  format?: 'table' | 'json';
}

export async function list(flags: ScheduleFlags): Promise<number> {
  const { all } = flags;
  const answer = await serviceClient(flags).schedules.list({ all });
  const terminal = new Terminal();
  if (flags.format === 'json') await terminal.print([safeJson(JSON.stringify(answer))]);
  else if (answer.schedules.length > 0) await terminal.print(tableOf(answer.schedules, flags, terminal));
  else
    terminal.printErr([
      all ? 'There are no schedules.' : "You have no schedules. An admin's --all shows everyone's.",
    ]);
  return Exit.ok;
}

export async function run(name: string, flags: ScheduleFlags): Promise<number> {
  const job = await serviceClient(flags).schedules.run(name, { all: flags.all });
  await new Terminal().print([flags.format === 'json' ? safeJson(JSON.stringify(job)) : safeLine(job.id)]);
  return Exit.ok;
}

function tableOf(schedules: Schedule[], { all }: ScheduleFlags, { outStyle }: Terminal): string[] {
  const headings = ['name', ...(all ? ['as'] : []), 'cron', 'next', 'last job', 'status', 'started'];
  const rows = schedules.map(({ name, as = '', cron, timezone, nextAt, lastJob }) => [
    name,
    ...(all ? [as] : []),
    cron,
    nextAt ? localTime(nextAt, timezone) : 'never',
    lastJob?.id ?? '',
    lastJob?.status ?? '',
    lastJob ? localTime(lastJob.createdAt, timezone) : '',
  ]);
  const misses = schedules.flatMap(({ name, timezone, lastJob, lastMiss }) => {
    if (!lastMiss || (lastJob && lastJob.createdAt > lastMiss.time)) return [];
    const text = `${name} was ${lastMiss.reason} at ${localTime(lastMiss.time, timezone)}: ${lastMiss.detail}`;
    return paragraph(safeLine(text), outStyle.width).map(outStyle.yellow);
  });
  const table = new TextTable(
    headings.map((name) => ({ name })),
    outStyle,
  );
  return [...table.lines(rows), ...(misses.length > 0 ? ['', ...misses] : [])];
}

/** A time on the clock of a schedule's zone, such as 2026-03-02 06:00:00 CET. Swedish dates are those of ISO 8601. */
function localTime(time: string, timeZone: string): string {
  return new Date(time)
    .toLocaleString('sv-SE', { timeZone, dateStyle: 'short', timeStyle: 'long' })
    .replace('\u2212', '-');
}
