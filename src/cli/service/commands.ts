// The commands that work on a running service.
import { Option, type Command } from 'commander';
import { NOTICE_LEVELS, VERBOSITIES } from '../../config/types.js';
import {
  choice,
  milliseconds,
  names,
  pastTime,
  wholeNumber,
  withExamples,
  withInProcess,
  withUrl,
} from '../flags.js';

const JOB_STATUSES = ['queued', 'running', 'ok', 'partial', 'error', 'canceled'];
const DEFAULT_JOB_LIMIT = 50;
const ALL = "as an admin, include other tokens' work";

/** Imports the command when it runs, and makes its result the exit status. */
function lazily<Arguments extends unknown[]>(
  load: () => Promise<(...given: Arguments) => Promise<number>>,
): (...given: Arguments) => Promise<void> {
  return async (...given) => {
    // Commander passes the operands, the command's own flags, and the command. --url and --all may be its parent's.
    const [flags, command] = given.slice(-2) as [object, Command];
    Object.assign(flags, command.optsWithGlobals());
    process.exitCode = await (await load())(...given);
  };
}

function subcommand(parent: Command, usage: string, description: string, ...examples: string[]): Command {
  const command = parent.command(usage, { isDefault: usage === 'list' }).description(description);
  // As the default, `list` also gets a mistyped command's name.
  if (usage === 'list')
    command.allowExcessArguments().hook('preAction', () => refuseUnknown(parent, command));
  return withExamples(withUrl(command), ...examples);
}

function refuseUnknown(parent: Command, { args: [word] }: Command): void {
  const known = parent.commands.map((command) => command.name()).join(', ');
  if (word !== undefined) parent.error(`unknown command '${word}'; ${parent.name()} has ${known}`);
}

export function addActivityCommand(program: Command): void {
  const activity = withExamples(
    withUrl(program.command('activity')).description("see a service's work, and cancel it"),
    'pgfan activity --all --blockers',
    'pgfan activity cancel "$id" --all',
  );
  const module = (): Promise<typeof import('./activity.js')> => import('./activity.js');

  subcommand(
    activity,
    'list',
    'list the running queries, jobs, sessions and clients',
    'pgfan activity',
    'pgfan activity --all --blockers',
  )
    .option('--blockers', 'ask the servers what each target waits for')
    .action(lazily(async () => (await module()).list));

  subcommand(
    activity,
    'cancel <id>',
    'cancel work, and start no more of its targets',
    'pgfan activity cancel "$id" --all',
  ).action(lazily(async () => (await module()).cancel));

  for (const command of activity.commands)
    command.addOption(choice('--format <format>', 'of the output', ['table', 'json']));
  for (const command of [activity, ...activity.commands]) command.option('--all', ALL);
}

export function addJobsCommand(program: Command): void {
  const jobs = withExamples(
    withUrl(program.command('jobs')).description("list, follow, cancel and retry a service's jobs"),
    "id=$(pgfan query --detach 'call audit_orders()')",
    'pgfan jobs',
    'pgfan jobs wait "$id"',
  );
  const module = (): Promise<typeof import('./jobs.js')> => import('./jobs.js');

  subcommand(
    jobs,
    'list',
    'list jobs, the newest first',
    'pgfan jobs',
    'pgfan jobs --status running',
    'pgfan jobs --label weekly --since 30d --config pgfan.yaml',
  )
    .addOption(choice('--status <status>', 'only these', JOB_STATUSES))
    .option('--label <text>', "only those with this label, such as a schedule's name")
    .option('--since <time>', 'only those created since: an age such as 2h, or 2026-03-01T06:00Z', pastTime)
    .option('--until <time>', 'only those created before', pastTime)
    .option('--limit <n>', 'the most to list', wholeNumber(1), DEFAULT_JOB_LIMIT)
    .addOption(choice('--format <format>', 'of the list', ['table', 'json']))
    .action(lazily(async () => (await module()).list));

  subcommand(
    jobs,
    'show <id>',
    "print a job's results, or how far it has come",
    'pgfan jobs show "$id" --format csv',
  )
    .addOption(choice('--format <format>', 'of the results', ['table', 'json', 'csv']))
    .option('--no-escape-formulas', "in CSV, put no ' before text that a spreadsheet would run")
    .option('--bom', 'start CSV with a byte order mark, by which Excel knows UTF-8')
    .option('-q, --quiet', 'no notices or summary, unless something is wrong')
    .action(lazily(async () => (await module()).show));

  subcommand(
    jobs,
    'wait <id...>',
    'follow jobs to their end, and exit as pgfan query or migrate would',
    'pgfan jobs wait "$id"',
    'pgfan jobs wait "$a" "$b" --timeout 10min',
  )
    .option('--timeout <duration>', 'give up with status 1; the jobs run on', milliseconds)
    .addOption(choice('--format <format>', 'of the results', ['table', 'json', 'csv']))
    .option('--no-escape-formulas', "in CSV, put no ' before text that a spreadsheet would run")
    .option('--bom', 'start CSV with a byte order mark, by which Excel knows UTF-8')
    .option('-q, --quiet', 'no progress, notices or summary, unless something is wrong')
    .action(lazily(async () => (await module()).wait));

  subcommand(
    jobs,
    'cancel <id...>',
    'cancel jobs on the servers, and tell what committed',
    'pgfan jobs cancel "$id"',
  ).action(lazily(async () => (await module()).cancel));

  subcommand(
    jobs,
    'retry <id>',
    'run a job again where that is safe, and print the new id',
    'pgfan jobs wait "$(pgfan jobs retry "$id")"',
    'pgfan jobs retry "$id" -t eu2',
  )
    .option('-t, --target <names>', 'run these of its targets, safe or not; repeatable', names)
    .action(lazily(async () => (await module()).retry));

  subcommand(jobs, 'delete <id...>', 'cancel jobs and forget them', 'pgfan jobs delete "$id"').action(
    lazily(async () => (await module()).remove),
  );

  for (const command of [jobs, ...jobs.commands]) command.option('--all', ALL);

  const readers = jobs.commands.filter((command) => ['list', 'show'].includes(command.name()));
  const journal = "list or show every token's jobs from these settings' journal, with no service";
  for (const command of [jobs, ...readers])
    command.addOption(new Option('-c, --config <file>', journal).conflicts('url'));
  jobs.hook('preAction', (_, command) => {
    if (jobs.opts().config !== undefined && !readers.includes(command))
      jobs.error(`jobs ${command.name()} needs a running service; --config goes only with list and show`);
  });
}

export function addSchedulesCommand(program: Command): void {
  const schedules = withExamples(
    withUrl(program.command('schedules')).description("list a service's schedules, and run one now"),
    'pgfan schedules',
    'pgfan schedules run weekly',
  );
  const module = (): Promise<typeof import('./schedules.js')> => import('./schedules.js');

  subcommand(schedules, 'list', 'list each with its next time and last job', 'pgfan schedules --all').action(
    lazily(async () => (await module()).list),
  );

  subcommand(
    schedules,
    'run <name>',
    "start a schedule's job now, and print its id",
    'pgfan jobs wait "$(pgfan schedules run weekly)"',
  ).action(lazily(async () => (await module()).run));

  for (const command of schedules.commands)
    command.addOption(choice('--format <format>', 'of the output', ['table', 'json']));
  for (const command of [schedules, ...schedules.commands]) command.option('--all', ALL);
}

export function addTransactionsCommand(program: Command): void {
  const transactions = withExamples(
    withUrl(program.command('transactions')).description('list and finish atomic transactions'),
    'pgfan transactions',
    'pgfan transactions show "$id"',
    'pgfan transactions recover --config pgfan.yaml',
  );
  const module = (): Promise<typeof import('./transactions.js')> => import('./transactions.js');

  subcommand(transactions, 'list', 'list the unfinished ones, the oldest first', 'pgfan transactions').action(
    lazily(async () => (await module()).list),
  );

  subcommand(
    transactions,
    'show <id>',
    'print the outcome of a query, job or load, and the gids that are left',
    'pgfan transactions show "$id"',
  ).action(lazily(async () => (await module()).show));

  subcommand(
    transactions,
    'recover',
    'finish those whose coordinator is gone; exit 1 if any is left',
    'pgfan transactions recover --config pgfan.yaml',
  ).action(lazily(async () => (await module()).recover));

  subcommand(
    transactions,
    'forget <id>',
    'stop trying a decided one, and print what is left to finish by hand',
    'pgfan transactions forget "$id"',
  ).action(lazily(async () => (await module()).forget));

  for (const command of transactions.commands)
    command.addOption(choice('--format <format>', 'of the output', ['table', 'json']));
  for (const command of [transactions, ...transactions.commands]) withInProcess(command);
}

export function addConnectionsCommand(program: Command): void {
  const connections = withExamples(
    withUrl(program.command('connections')).description(
      "list, adjust, pause and refresh a service's connections",
    ),
    'pgfan connections',
    'pgfan connections set eu1 --log debug --verbosity verbose',
    'pgfan connections pause eu1',
  );
  const module = (): Promise<typeof import('./connections.js')> => import('./connections.js');

  subcommand(
    connections,
    'list',
    'list the targets',
    'pgfan connections',
    'pgfan connections list --format json',
  )
    .addOption(choice('--format <format>', 'of the list', ['table', 'json']))
    .action(lazily(async () => (await module()).list));

  subcommand(
    connections,
    'set <name...>',
    'change notice levels, from the next query on',
    'pgfan connections set eu1 eu2 --log warning',
  )
    .addOption(choice('--log <level>', 'the least severity logged', NOTICE_LEVELS))
    .addOption(choice('--client <level>', 'the least severity returned', NOTICE_LEVELS))
    .addOption(choice('--verbosity <level>', 'the fields of a notice', VERBOSITIES))
    .action(lazily(async () => (await module()).set));

  const addAction = (action: 'refresh' | 'pause' | 'resume' | 'reconnect', description: string): Command =>
    subcommand(connections, `${action} <name>`, description, `pgfan connections ${action} tenants`)
      .addOption(choice('--format <format>', 'of the connection', ['table', 'json']))
      .action(lazily(async () => (await module())[action]));

  addAction('refresh', 'run its discovery now');
  addAction('pause', 'hold new work back, wait for the rest, and close its backends').option(
    '--timeout <duration>',
    'give up with status 1; the pause stays (30s)',
    milliseconds,
  );
  addAction('resume', 'let the work that waits go on');
  addAction('reconnect', 'replace its backends, each once it is idle');
}

export function addNoticesCommand(program: Command): void {
  subcommand(
    program,
    'notices',
    "follow a service's notice log, until Ctrl-C",
    'pgfan notices',
    'pgfan notices -t eu --min warning --format ndjson',
  )
    .option('-t, --target <names>', 'names, groups or globs; repeatable (default: all)', names)
    .addOption(choice('--min <level>', 'the least severity', NOTICE_LEVELS))
    .addOption(choice('--format <format>', 'of the lines', ['text', 'ndjson']))
    .action(lazily(async () => (await import('./notices.js')).follow));
}
