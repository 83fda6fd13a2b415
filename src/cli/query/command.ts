import { Option, type Command } from 'commander';
import { NOTICE_LEVELS, VERBOSITIES } from '../../config/types.js';
import {
  choice,
  repeated,
  setting,
  wholeNumber,
  withExamples,
  withScheduling,
  withTargets,
  withUrlOrConfig,
} from '../flags.js';
import { FORMATS, type QueryFlags } from './request.js';

const EXIT_STATUS = `
Exit status: 0 all ok; 1 a target failed, a reduce was refused, or the outcome
is unknown; 2 a bad call; 3 drift, with --fail-on-drift; 130 interrupted.`;

export function addQueryCommand(program: Command): void {
  const query = program
    .command('query')
    .description('run SQL on many databases at once')
    .argument('[SQL]', 'a statement or a script');

  query
    .optionsGroup('What to run, and where:')
    .option('-f, --file <file>', 'read the SQL from a file, or - for stdin; repeatable', repeated)
    .option('--request <file>', 'read a JSON request body from a file, or - for stdin; flags go over it');
  withTargets(query)
    .option('-p, --param <value>', 'the value of $1, then $2...; \\N is NULL; repeatable', repeated)
    .option('-s, --set <name=value>', 'a server setting for this run; repeatable', setting);

  withUrlOrConfig(query).option('--detach', "submit it as a job of the service, and print the job's id");

  withScheduling(query.optionsGroup('How to run it:'))
    .option('--atomic', 'commit on every target or on none; needs a journal')
    .option('--read-only', 'run in a read-only transaction')
    .option('--dry-run', 'run in a transaction, then roll it back')
    .option(
      '--no-transaction',
      'commit each statement by itself, as VACUUM and CREATE INDEX CONCURRENTLY need',
    )
    .addOption(
      new Option('--once <key>', 'apply at most once per database or schema under this key').conflicts(
        'readOnly',
      ),
    )
    .option('--label <text>', 'shown in job lists and logs');

  query
    .optionsGroup('What to print:')
    .addOption(choice('--format <format>', 'of the results (default: table)', FORMATS))
    .option('--max-rows <n>', 'keep this many rows of each statement and target', wholeNumber(0))
    .addOption(new Option('--compare', 'group the targets by identical results').conflicts('reduce'))
    .addOption(
      new Option('--fail-on-drift', 'compare, and exit 3 if the targets differ')
        .implies({ compare: true })
        .conflicts('reduce'),
    )
    .option('--reduce <sql>', 'print the answer of this SQL over "results", a table of all rows')
    .option('--reduce-on <target>', 'where that or pgfan_each runs (default: the first target)')
    .option('--reduce-param <value>', 'the value of $1, then $2... in --reduce; repeatable', repeated)
    .option('--reduce-write', 'let the reduce write on --reduce-on, and commit')
    .option('--allow-partial', 'reduce even if some targets failed')
    .option('--no-escape-formulas', "in CSV, put no ' before text that a spreadsheet would run")
    .option('--bom', 'start CSV with a byte order mark, by which Excel knows UTF-8')
    .addOption(choice('--notices <level>', 'the least severity shown', NOTICE_LEVELS))
    .addOption(choice('--verbosity <level>', 'of notices', VERBOSITIES))
    .option('-q, --quiet', 'no progress, notices or summary, unless something is wrong');

  withExamples(
    query.addHelpText('after', EXIT_STATUS),
    "pgfan query -t shards 'select count(*) from orders'",
    "pgfan query -d eu=postgres://db1/app -d us=postgres://db2/app 'table plans'",
    "pgfan query -t eu -p 42 'select * from orders where id = $1' --format csv",
    'pgfan query -c pgfan.yaml -f 007.sql --once 007 -j 4 --stop-on-error',
    "pgfan query 'with pgfan_each as (select count(*) n from orders)",
    "  select sum(n) from pgfan_each'",
    'pgfan query --request per-tenant.json --dry-run',
    'pgfan query --request transfer.json --atomic',
    "pgfan query --compare 'select indexdef from pg_indexes'",
  ).action(async (sql: string | undefined, flags: QueryFlags) => {
    process.exitCode = await (await import('./query.js')).query(sql, flags);
  });
}

/** SQL that starts with a comment would be taken for a flag, and a space before it changes nothing. */
export function escapeLeadingComments(program: Command, args: string[]): string[] {
  if (args[0] !== 'query') return args;
  const { options } = program.commands.find((command) => command.name() === 'query')!;
  const takesValue = (arg?: string): boolean =>
    options.some(({ required, short, long }) => required && (arg === short || arg === long));
  return args.map((arg, index) =>
    /^--[^=]*\s/.test(arg) && arg.includes('\n') && !takesValue(args[index - 1]) ? ` ${arg}` : arg,
  );
}
