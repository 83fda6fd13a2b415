import { Option, type Command } from 'commander';
import { choice, wholeNumber, withExamples, withScheduling, withTargets, withUrlOrConfig } from '../flags.js';
import type { LoadFlags } from './load.js';

const EXIT_STATUS = `
Exit status: 0 all ok; 1 a target failed, or the outcome is unknown; 2 a bad
call or a malformed file, and nothing was loaded; 130 interrupted.`;

export function addLoadCommand(program: Command): void {
  const load = program
    .command('load')
    .description('copy a CSV file into a table of many databases')
    .argument('<FILE>', 'a CSV file with a header, or - for stdin');

  load
    .optionsGroup('Where to load it:')
    .requiredOption('--table <table>', 'the table, whose columns are matched by name');
  withUrlOrConfig(withTargets(load));

  load
    .optionsGroup('How to load it:')
    .addOption(new Option('--replace', "replace the table's rows with the file's").conflicts('onConflict'))
    .addOption(choice('--on-conflict <action>', 'for a primary key that the table has', ['update', 'ignore']))
    .option('--atomic', 'commit on every target or on none; needs a journal')
    .option('--dry-run', 'load it, then roll it back')
    .option('--once <key>', 'load at most once per database or schema under this key');
  withScheduling(load).option('--label <text>', 'shown in the activity and logs');

  load
    .optionsGroup('How to read it, where the file does not show that:')
    .option('--separator <name>', 'comma, semicolon, tab, pipe, or one character')
    .option('--encoding <name>', 'such as windows-1252 (default: UTF-8 or UTF-16)')
    .addOption(
      choice('--decimal <mark>', 'of numbers, which may then have thousands separators', ['point', 'comma']),
    )
    .addOption(choice('--date-order <order>', 'of dates such as 01/02/03', ['dmy', 'mdy', 'ymd']))
    .option('--header-line <n>', "the header's line; those above it are left out", wholeNumber(1))
    .addOption(choice('--empty-rows <action>', 'for a row without values', ['skip', 'null']));

  load
    .optionsGroup('What to print:')
    .addOption(choice('--format <format>', 'of the results (default: table)', ['table', 'json', 'ndjson']))
    .option('-q, --quiet', 'no progress, notices or summary, unless something is wrong');

  withExamples(
    load.addHelpText('after', EXIT_STATUS),
    'pgfan load plans.csv --table plans -t shards',
    'pgfan load plans.csv --table plans --on-conflict update --waves 1,10%',
    'pgfan load rates.csv --table rates --replace --atomic',
    'pgfan load prices.csv --table prices --replace --decimal comma --dry-run',
    'gunzip -c zips.csv.gz | pgfan load - --table zips -c pgfan.yaml --once zips-1',
  ).action(async (file: string, flags: LoadFlags) => {
    process.exitCode = await (await import('./load.js')).load(file, flags);
  });
}
